// SPDX-License-Identifier: Apache-2.0
//! The schedules of a job that spans hosts. They move plain payload, through FIFOs.

mod hierarchical;
mod in_order;

use super::ring;
use crate::abi::{Launch, Schedule};
use crate::arch::Thread;
use crate::call::{Barrier, Prologue};
use crate::channel::{flush, PeerBuffers, RemoteHeaderCheck};

#[inline(always)]
pub(crate) unsafe fn across_hosts(thread: Thread, launch: &Launch) {
    let launch = thread.stash(launch);
    Prologue::new(thread, launch).run(|block| {
        block.refuse_running_messages()?;
        block.post_scalar();
        // Across hosts a header offers windows or nothing.
        let is_hybrid = PeerBuffers::request(block, &Barrier::new(block))?;
        block.verify()?;
        let mut headers = RemoteHeaderCheck::open_verified(block)?;
        match launch.signature.schedule {
            Schedule::RingSimple => ring::run::<true, false>(block, |path| headers.allow(path))?,
            Schedule::InOrder => {
                headers.reach()?;
                in_order::run(block)?;
            }
            _ => hierarchical::run(block, &mut headers, is_hybrid)?,
        }
        headers.reach()?;
        flush(block)
    });
}
