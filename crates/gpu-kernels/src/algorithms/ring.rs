// SPDX-License-Identifier: Apache-2.0
//! The ring within one host.

use super::ring_order::{self, RingSchedule, Step};
use super::Pieces;
use crate::call::Block;
use crate::channel::Pipe;
use crate::sync::Aborted;

struct Ring<'a, P> {
    block: &'a Block<'a>,
    pipe: P,
}

#[inline(always)]
pub(super) unsafe fn run(block: &Block, pipe: impl Pipe) -> Result<(), Aborted> {
    block.post_header();
    ring_order::run(block, &mut Ring { block, pipe })?;
    block.verify()
}

impl<P: Pipe> RingSchedule for Ring<'_, P> {
    const DEPTH: u32 = 1;

    #[inline(always)]
    fn stops(&self) -> u32 {
        self.block.launch.ranks
    }

    #[inline(always)]
    fn position(&self) -> u32 {
        self.block.launch.ring.position
    }

    #[inline(always)]
    unsafe fn hop(&mut self, step: Step) -> Result<(), Aborted> {
        let (pieces, owner) = (Pieces::of(self.block.launch), self.block.launch.ring.rank_at(step.home));
        if !pieces.owns(owner) {
            return Ok(());
        }
        if step.receives || step.delivers {
            self.block.verify()?;
        }
        self.pipe.hop(step.as_hop(pieces, owner))
    }
}
