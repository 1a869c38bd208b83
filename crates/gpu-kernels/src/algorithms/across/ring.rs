// SPDX-License-Identifier: Apache-2.0
//! Rings of all ranks. Each enters and leaves every host once, and blocks take them in turn.

use super::HeadStart;
use crate::algorithms::ring_order::{self, RingSchedule, Step};
use crate::algorithms::Pieces;
use crate::call::Block;
use crate::channel::{between_wires, rank_after, Wire, LEAD};
use crate::sync::Aborted;

struct Ring<'a, 'b> {
    block: &'a Block<'a>,
    start: &'b mut HeadStart<'a>,
    index: u32,
}

#[inline(always)]
pub(super) unsafe fn run<'a>(block: &'a Block<'a>, start: &mut HeadStart<'a>) -> Result<(), Aborted> {
    let index = block.index().checked_rem(block.launch.network.table.rings).unwrap_or(0);
    ring_order::run(block, &mut Ring { block, start, index })
}

impl RingSchedule for Ring<'_, '_> {
    const DEPTH: u32 = LEAD;

    #[inline(always)]
    fn stops(&self) -> u32 {
        self.block.launch.network.table.ranks
    }

    #[inline(always)]
    fn position(&self) -> u32 {
        self.block.launch.network.table.own_position(self.index)
    }

    #[inline(always)]
    unsafe fn hop(&mut self, step: Step) -> Result<(), Aborted> {
        let (block, launch) = (self.block, self.block.launch);
        let rank_at = |position| launch.network.table.rank_at(self.index, position);
        let hop = step.as_hop(Pieces::across_hosts(launch), rank_at(step.home));
        if hop.bytes == 0 {
            return Ok(());
        }
        self.start.allow(step)?;
        let wire = |receives| {
            let neighbour = rank_after(self.position(), if receives { self.stops() - 1 } else { 1 }, self.stops());
            Wire::in_ring(launch, block.index(), rank_at(neighbour), receives)
        };
        between_wires(block, (step.receives, step.sends), hop.bytes, wire, || {
            hop.transfer(block, || wire(true).slot(), || wire(false).slot())
        })
    }
}
