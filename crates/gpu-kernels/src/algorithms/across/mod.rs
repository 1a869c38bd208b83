// SPDX-License-Identifier: Apache-2.0
//! The schedules of a job that spans hosts. They move plain payload, through wires.

mod hierarchical;
mod in_order;
mod ring;

use super::ring_order::Step;
use crate::abi::{Launch, Schedule};
use crate::arch::Thread;
use crate::call::{Barrier, Prologue};
use crate::channel::{PeerBuffers, RemoteChannel, RemoteHeaderCheck, LEAD};
use crate::sync::Aborted;

#[inline(always)]
pub(crate) unsafe fn across_hosts(thread: Thread, launch: &Launch) {
    let launch = thread.stash(launch);
    Prologue::new(thread, launch).run(|block| {
        block.refuse_running_messages()?;
        block.post_scalar();
        // Across hosts a header offers windows or nothing.
        let is_hybrid = PeerBuffers::request(block, &Barrier::new(block))?;
        block.verify()?;
        let mut start = HeadStart { header_check: RemoteHeaderCheck::open_verified(block)?, steps: LEAD };
        match launch.signature.schedule {
            Schedule::RingSimple => ring::run(block, &mut start)?,
            Schedule::InOrder => start.header_check.reach().and_then(|()| in_order::run(block))?,
            _ => hierarchical::run(block, &mut start, is_hybrid)?,
        }
        start.header_check.reach()?;
        RemoteChannel::flush(block)
    });
}

/// Lets a block send its first tiles before the header check, but never so many that it would wait for a
/// receiver, which may in turn be waiting for this block's part of the header check.
struct HeadStart<'a> {
    header_check: RemoteHeaderCheck<'a>,
    steps: u32,
}

impl HeadStart<'_> {
    #[inline(always)]
    fn allow(&mut self, step: Step) -> Result<(), Aborted> {
        if step.receives || step.delivers || self.steps == 0 {
            return self.header_check.reach();
        }
        self.steps -= 1;
        Ok(())
    }
}
