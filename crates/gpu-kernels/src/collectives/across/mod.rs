// SPDX-License-Identifier: Apache-2.0
//! The schedules of a job that spans hosts. They move plain payload, through wires.

mod hierarchical;
mod in_order;
mod ring;

use super::laps::Step;
use crate::abi::{Launch, Schedule};
use crate::arch::Thread;
use crate::channel::{PeerBuffers, PortChannel, Verdict, LEAD};
use crate::sync::{Aborted, Arrival, Barrier};

#[inline(always)]
pub(crate) unsafe fn across_hosts(thread: Thread, launch: &Launch) {
    let launch = thread.stash(launch);
    Arrival::new(thread, launch).run_journaled(|block| {
        block.refuse_running_messages()?;
        block.post_scalar();
        // Across hosts a header offers windows or nothing.
        let is_hybrid = PeerBuffers::request(block, &Barrier::new(block))?;
        block.verify()?;
        let mut start = HeadStart { verdict: Verdict::open_verified(block)?, steps: LEAD };
        match launch.signature.schedule {
            Schedule::RingSimple => ring::run(block, &mut start)?,
            Schedule::InOrder => start.verdict.reach().and_then(|()| in_order::run(block))?,
            _ => hierarchical::run(block, &mut start, is_hybrid)?,
        }
        start.verdict.reach()?;
        PortChannel::flush(block)
    });
}

/// Lets a block send its first tiles before the verdict, but never so many that it would wait for a
/// receiver, which may in turn be waiting for this block's part of the verdict.
struct HeadStart<'a> {
    verdict: Verdict<'a>,
    steps: u32,
}

impl HeadStart<'_> {
    #[inline(always)]
    fn allow(&mut self, step: Step) -> Result<(), Aborted> {
        if step.receives || step.delivers || self.steps == 0 {
            return self.verdict.reach();
        }
        self.steps -= 1;
        Ok(())
    }
}
