// SPDX-License-Identifier: Apache-2.0
//! The staged schedule among at most eight ranks, on aligned buffers.
//!
//! In each step the warps draw chunks of the transfers until none is left. The first warp comes late from its fence, and the
//! last from working out where the next step's transfers go, so the others do their share and nobody stops. All tell the
//! cache to keep the scratch, and nothing else. Peers cannot tell this from the general kernel.

use super::{Pieces, Step};
use crate::abi::{Launch, RankSet};
use crate::arch::{self, unroll, Address, Reuse, Thread, WARP};
use crate::call::{Barrier, Block, Prologue};
use crate::channel::rank_after;
use crate::reduce::{
    reduce_chunk, reduce_pack, Crew, Offsets, Packs, RedOp, ShortSpan, Transfer, CHUNK_BYTES, ROW_BYTES,
};
use crate::sync::SharedTable;

const MOST_RANKS: u32 = 8;
/// A copy has one source, so a warp can have twice a reduction's rows of it in flight.
const COPY_ROWS: usize = 8;
const COPY_BYTES: u32 = COPY_ROWS as u32 * ROW_BYTES;

/// The header does not offer the buffers.
#[inline(always)]
pub(crate) unsafe fn staged_aligned(thread: Thread, launch: &Launch) {
    let stashed = thread.stash(launch);
    let prologue = Prologue::new(thread, stashed);
    let epoch = Barrier::load_epoch(thread, stashed);
    prologue.run(
        #[inline(always)]
        |block| {
            block.post_header();
            block.post_scalar();
            Step::begin(block)?;
            let mut routes = Routes { block, first: 0 };
            routes.prepare(0, epoch);
            block.sync()?;
            loop {
                let (number, epoch) = routes.position();
                routes.other().prepare(number + 1, epoch.wrapping_add(1));
                routes.move_chunks(launch);
                // Read again, as a reduction leaves no registers for them.
                let (number, epoch) = routes.position();
                let mut barrier = Barrier::after(block, epoch);
                if !Step::new(block, &barrier, number).end(&mut barrier)? {
                    return Ok(());
                }
                routes = routes.other();
            }
        },
    );
}

// Where each transfer's routes begin. What has come is read first, so that less must stay in the cache.
const REDUCE: u32 = 0;
const COLLECT: u32 = MOST_RANKS;
const SEND: u32 = 2 * MOST_RANKS;
const ROUTES: u32 = 3 * MOST_RANKS;

// The entries of `SharedTable::Steps`.
/// The number of the next chunk that no warp has taken.
const NEXT_CHUNK: u32 = 0;
const NUMBER: u32 = 1;
const EPOCH: u32 = 2;

/// The sources, destinations and sizes of one step's transfers, in the block's tables. Those have room for two steps.
#[derive(Clone, Copy)]
struct Routes<'a> {
    block: &'a Block<'a>,
    first: u32,
}

impl Routes<'_> {
    #[inline(always)]
    fn other(self) -> Self {
        Routes { first: self.first ^ 32, ..self }
    }

    /// The step's number, and the barrier's epoch as it begins.
    #[inline(always)]
    unsafe fn position(self) -> (u64, u64) {
        let entry = |place| SharedTable::Steps.get(self.block.thread, self.first + place);
        (entry(NUMBER), entry(EPOCH))
    }

    /// How many warps begin a step with the chunk of their own number, and so need no draw: all but the first and the last.
    #[inline(always)]
    fn prompt_warps(self) -> u32 {
        (self.block.thread.block_size() / WARP).saturating_sub(2)
    }

    /// Fills the tables, which may be read after the block's next barrier.
    #[inline(always)]
    unsafe fn prepare(self, number: u64, epoch: u64) {
        let thread = self.block.thread;
        for place in self.block.share_from_last(ROUTES) {
            let step = Step::new(self.block, &Barrier::after(self.block, epoch), number);
            let (transfer, index) = (place & !(MOST_RANKS - 1), place % MOST_RANKS);
            let (from, to, bytes) = self.route(step, transfer, index);
            SharedTable::Sources.set(thread, self.first + place, from);
            SharedTable::Destinations.set(thread, self.first + place, to);
            SharedTable::Sizes.set(thread, self.first + place, bytes);
            if place == 0 {
                SharedTable::Steps.set(thread, self.first + NEXT_CHUNK, self.prompt_warps().into());
                SharedTable::Steps.set(thread, self.first + NUMBER, number);
                SharedTable::Steps.set(thread, self.first + EPOCH, epoch);
            }
        }
    }

    /// A reduction's sources are in rank order. If this rank is among its destinations, it is the first.
    #[inline(always)]
    fn route(self, step: Step, transfer: u32, index: u32) -> (Address, Address, u64) {
        let (launch, pieces) = (self.block.launch, Pieces::of(self.block.launch));
        let after = |hops: u32| rank_after(launch.rank, hops.min(launch.ranks), launch.ranks);
        match (transfer, step.reduced()) {
            (COLLECT, _) => {
                let (from, to) = step.collected(after(index + 1));
                (from, to.address, to.bytes)
            }
            (SEND, _) => {
                let (from, to) = step.sent(after(index + 1));
                (from.address, to, from.bytes)
            }
            (_, None) => (0, 0, 0),
            (_, Some(at)) => {
                let source = pieces.member(launch.flow.sources, index.min(launch.ranks - 1), launch.rank);
                let destination = pieces.member(launch.flow.destinations, after(index), launch.rank);
                (step.given_by(source, at), step.result_for(destination, at), pieces.tile_bytes(launch.rank, at))
            }
        }
    }

    #[inline(always)]
    unsafe fn bytes(self, place: u32) -> u32 {
        SharedTable::Sizes.get(self.block.thread, self.first + place) as u32
    }

    /// The number of a chunk that no warp has taken, in the warp's first thread.
    #[inline(always)]
    unsafe fn draw(self) -> u32 {
        let thread = self.block.thread;
        if Crew::block(thread).lane() == 0 {
            SharedTable::Steps.draw(thread, self.first + NEXT_CHUNK)
        } else {
            0
        }
    }

    /// Moves this warp's share of the step's chunks. A reduction's take longest, so they come first.
    ///
    /// `launch` is the kernel's own parameter, as the block's copy in shared memory is slow to read under load.
    #[inline(always)]
    unsafe fn move_chunks(self, launch: &Launch) {
        let mut chunk = (Crew::block(self.block.thread).index / WARP).wrapping_sub(1);
        if chunk >= self.prompt_warps() {
            chunk = arch::from_lane(self.draw(), 0);
        }
        while chunk * CHUNK_BYTES < self.bytes(REDUCE) {
            self.reduce(launch, chunk * CHUNK_BYTES);
            chunk = arch::from_lane(self.draw(), 0);
        }
        let reduced = (self.bytes(REDUCE) + CHUNK_BYTES - 1) / CHUNK_BYTES;
        // Under load a read of shared memory queues behind stores, so the next chunk is found while this one's loads fly.
        let mut copy = self.copy(launch, chunk - reduced);
        while copy.exists {
            let drawn = self.draw();
            let packs = copy.read();
            let next = self.copy(launch, arch::from_lane(drawn, 0) - reduced);
            copy.write(packs);
            copy = next;
        }
    }

    #[inline(always)]
    unsafe fn reduce(self, launch: &Launch, at: u32) {
        let (thread, pieces) = (self.block.thread, Pieces::of(launch));
        let transfer = Transfer {
            first: (self.first + REDUCE) as u8,
            sources: pieces.size_of(launch.flow.sources) as u8,
            // Shared results are written only for this rank and for the next.
            destinations: match pieces.size_of(launch.flow.destinations) {
                all if launch.is_through_host() => all.min(2) as u8,
                all => all as u8,
            },
            outputs: pieces.gets(launch.rank, launch.rank).into(),
        };
        let (red_op, bytes) = (RedOp::whole(launch), self.bytes(REDUCE));
        if at == 0 && bytes & 15 != 0 && Crew::block(thread).lane() == 0 {
            reduce_pack(thread, red_op, transfer, (bytes & !15).into(), bytes & 15);
        }
        reduce_chunk::<true>(thread, red_op, transfer, at.into(), (bytes - at) & !15);
    }

    /// One of the chunks that are collected or, after those, sent. Consecutive ones go by different routes, so that all
    /// links are busy at once.
    #[inline(always)]
    unsafe fn copy(self, launch: &Launch, chunk: u32) -> CopyChunk {
        let thread = self.block.thread;
        // Pinned, or all that follows from these is worked out ahead of the reductions, and fills their registers.
        let in_tile = (arch::pinned(launch.tile) as u32 + COPY_BYTES - 1) / COPY_BYTES;
        let peers = arch::pinned(launch.ranks.into()) as u32 - 1;
        let has_results = launch.flow.concatenates | (launch.flow.destinations != RankSet::Own);
        let collected_routes = if has_results { peers + u32::from(launch.flow.concatenates) } else { 0 };
        let is_sent = chunk >= in_tile * collected_routes;
        let (transfer, routes, chunk) = match is_sent {
            true => {
                (SEND, if launch.flow.sources == RankSet::Own { 0 } else { peers }, chunk - in_tile * collected_routes)
            }
            false => (COLLECT, collected_routes, chunk),
        };
        let turn = chunk.checked_div(routes.max(1)).unwrap_or(0);
        let place = transfer + (chunk - turn * routes) % MOST_RANKS;
        CopyChunk {
            exists: chunk < in_tile * routes,
            is_sent,
            from: SharedTable::Sources.get(thread, self.first + place),
            to: SharedTable::Destinations.get(thread, self.first + place),
            bytes: self.bytes(place),
            start: turn * COPY_BYTES + Crew::block(thread).lane() * 16,
        }
    }
}

/// A thread's part in one chunk of a route that copies `bytes` bytes.
#[derive(Clone, Copy)]
struct CopyChunk {
    /// False past the step's last chunk.
    exists: bool,
    is_sent: bool,
    from: Address,
    to: Address,
    bytes: u32,
    start: u32,
}

impl CopyChunk {
    #[inline(always)]
    fn offsets(self) -> Offsets<COPY_ROWS> {
        let mut on = [0; COPY_ROWS];
        unroll!(for row in COPY_ROWS => { on[row] = row as u32 * ROW_BYTES });
        Offsets { start: self.start, on }
    }

    #[inline(always)]
    unsafe fn read(self) -> Packs<1, COPY_ROWS> {
        Packs::read(|_| ShortSpan::whole_packs(self.from, self.bytes, Reuse::Never), self.offsets(), 0)
    }

    /// The thread with the route's first pack also moves the bytes after its last.
    #[inline(always)]
    unsafe fn write(self, packs: Packs<1, COPY_ROWS>) {
        let CopyChunk { from, to, bytes, .. } = self;
        if self.is_sent {
            packs.write(|_| ShortSpan::whole_packs(to, bytes, Reuse::Soon), self.offsets());
        } else {
            packs.write(|_| ShortSpan::whole_packs(to, bytes, Reuse::Never), self.offsets());
        }
        if self.start == 0 && bytes & 15 != 0 {
            let rest = Offsets { start: bytes & !15, on: [0] };
            Packs::<1, 1>::read(|_| ShortSpan::of(from, bytes), rest, 0).write(|_| ShortSpan::of(to, bytes), rest);
        }
    }
}
