// SPDX-License-Identifier: Apache-2.0
//! The schedules of a job that spans hosts. They move plain payload, but for the smallest calls.

mod in_order;
mod lines;
mod program;
mod tiles;
mod within_host;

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
        RemoteHeaderCheck::request_all(block)?;
        let program = program::load(block);
        // Across hosts a header offers windows or nothing.
        let is_hybrid = PeerBuffers::request(block, &Barrier::new(block))?;
        block.verify()?;
        if matches!(launch.signature.schedule, Schedule::Doubling | Schedule::Hierarchical) {
            program::run(block, program, is_hybrid)?;
        } else {
            RemoteHeaderCheck::run(block)?;
            if launch.signature.schedule == Schedule::InOrder {
                in_order::run(block)?;
            } else {
                ring::run::<true, false>(block, |_| Ok(()))?;
            }
        }
        flush(block)
    });
}
