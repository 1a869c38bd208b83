// SPDX-License-Identifier: Apache-2.0
//! A ring of all ranks. Across hosts there may be several, each of which enters and leaves every host once, and blocks
//! take them in turn.

use super::ring_order::{self, Hop, RingSchedule};
use super::Pieces;
use crate::arch;
use crate::call::Block;
use crate::channel::{rank_after, DataPath, Endpoint, Fifo, Primitives, Protocol, Step, TILES_IN_FLIGHT};
use crate::reduce::{RedOp, RingStep};
use crate::sync::Aborted;

/// The whole of a call on one host, in the LL protocol or in Simple.
#[inline(always)]
pub(super) unsafe fn on_one_host<const LL: bool>(block: &Block) -> Result<(), Aborted> {
    block.post_header();
    run::<false, LL>(block, |path| if path.receives() || path.writes_output() { block.verify() } else { Ok(()) })?;
    block.verify()
}

/// `HOSTS` says whether the job spans hosts. `check_headers` returns once a step with that path may go ahead.
#[inline(always)]
pub(super) unsafe fn run<const HOSTS: bool, const LL: bool>(
    block: &Block,
    check_headers: impl FnMut(DataPath) -> Result<(), Aborted>,
) -> Result<(), Aborted> {
    let order = Order::<HOSTS>::new(block);
    let primitives = Primitives::new(block, 1, 1, move |receives, _| order.fifo(protocol::<LL>(), receives));
    ring_order::run(block, &mut Ring::<_, _, HOSTS, LL> { order, primitives, check_headers })
}

#[inline(always)]
fn protocol<const LL: bool>() -> Protocol {
    if LL {
        Protocol::Ll
    } else {
        Protocol::Simple
    }
}

/// Who is where in this block's ring.
#[derive(Clone, Copy)]
struct Order<'a, const HOSTS: bool> {
    block: &'a Block<'a>,
    /// Which of the job's rings it is.
    ring: u32,
}

impl<'a, const HOSTS: bool> Order<'a, HOSTS> {
    #[inline(always)]
    fn new(block: &'a Block<'a>) -> Self {
        let rings = if HOSTS { block.launch.network.table.rings.into() } else { 1 };
        Order { block, ring: block.index().checked_rem(rings).unwrap_or(0) }
    }

    #[inline(always)]
    fn pieces(self) -> Pieces<'a> {
        if HOSTS {
            Pieces::across_hosts(self.block.launch)
        } else {
            Pieces::of(self.block.launch)
        }
    }

    #[inline(always)]
    fn position(self) -> u32 {
        if HOSTS {
            self.block.launch.network.table.own_position(self.ring)
        } else {
            self.block.launch.ring.position.into()
        }
    }

    #[inline(always)]
    fn rank_at(self, position: u32) -> u32 {
        if HOSTS {
            self.block.launch.network.table.rank_at(self.ring, position)
        } else {
            self.block.launch.ring.rank_at(position)
        }
    }

    #[inline(always)]
    fn fifo(self, protocol: Protocol, receives: bool) -> Fifo {
        // Pinned, or all the FIFO's addresses are worked out ahead of the loops, and fill the registers.
        let (launch, block) = (self.block.launch, arch::pinned(self.block.index().into()) as u32);
        if !HOSTS {
            return Fifo::in_host_ring(launch, block, protocol, receives);
        }
        let size = self.pieces().ranks();
        let peer = self.rank_at(rank_after(self.position(), if receives { size - 1 } else { 1 }, size));
        Fifo::in_network_ring(launch, block, Endpoint { peer, receives })
    }
}

struct Ring<'a, F, C, const HOSTS: bool, const LL: bool> {
    order: Order<'a, HOSTS>,
    primitives: Primitives<'a, F, 1, 1>,
    check_headers: C,
}

impl<F, C, const HOSTS: bool, const LL: bool> RingSchedule for Ring<'_, F, C, HOSTS, LL>
where
    F: Fn(bool, u32) -> Fifo,
    C: FnMut(DataPath) -> Result<(), Aborted>,
{
    const DEPTH: u32 = if HOSTS { TILES_IN_FLIGHT } else { 1 };

    #[inline(always)]
    fn size(&self) -> u32 {
        self.order.pieces().ranks()
    }

    #[inline(always)]
    fn position(&self) -> u32 {
        self.order.position()
    }

    #[inline(always)]
    unsafe fn hop(&mut self, Hop { path, home, at, earlier }: Hop) -> Result<(), Aborted> {
        let (launch, pieces, owner) = (self.order.block.launch, self.order.pieces(), self.order.rank_at(home));
        let bytes = pieces.tile_bytes(owner, at);
        if bytes == 0 {
            return Ok(());
        }
        (self.check_headers)(path)?;
        let inputs = path.reads_input().into();
        let terms = RingStep { earlier, inputs, first_rank: launch.rank, finishes: path.writes_output() };
        let red_op = RedOp::at_ring_step(launch, terms);
        let step = Step { path, red_op, input: pieces.input(owner) + at, output: pieces.output(owner) + at, bytes };
        self.primitives.run(protocol::<LL>(), step)
    }
}
