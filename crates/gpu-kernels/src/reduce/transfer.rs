// SPDX-License-Identifier: Apache-2.0
//! A thread's part in reducing buffers in global memory, for any type and operator.

use super::combine::{combine, try_combine, Sources};
use super::{for_number, Crew, Number, Offsets, Packs, RedOp, ShortSpan};
use crate::arch::{self, unroll, Address, Pack, Reuse, Strided, Thread, WARP};
use crate::sync::SharedTable;

/// What a warp moves with one instruction.
pub(crate) const ROW_BYTES: u32 = WARP * 16;
/// The rows of each source that a warp has in flight. It reads two sources at a time.
const ROWS: usize = 4;
/// What a warp reduces at a time.
pub(crate) const CHUNK_BYTES: u32 = ROWS as u32 * ROW_BYTES;

/// Where a transfer's addresses are in the block's tables of sources and destinations. It fits one register.
///
/// It is sound if all those places are mapped and aligned for the elements, destinations are equal to a source or apart
/// from it, and the block has received any factors that the call has.
#[derive(Clone, Copy)]
#[repr(C, align(4))]
pub(crate) struct Transfer {
    pub(crate) first: u8,
    pub(crate) sources: u8,
    pub(crate) destinations: u8,
    /// How many of the first destinations will not be read again soon. It matters only to `STREAMED` accesses.
    pub(crate) outputs: u8,
}

impl Transfer {
    /// As [`RedOp::pinned`].
    #[inline(always)]
    fn pinned(self) -> Transfer {
        let word = u32::from_le_bytes([self.first, self.sources, self.destinations, self.outputs]);
        let [first, sources, destinations, outputs] = (arch::pinned(word.into()) as u32).to_le_bytes();
        Transfer { first, sources, destinations, outputs }
    }

    /// Past the last source it gives that again.
    #[inline(always)]
    unsafe fn source(self, thread: Thread, index: u32) -> Address {
        SharedTable::Sources.get(thread, u32::from(self.first) + index.min(u32::from(self.sources) - 1))
    }

    #[inline(always)]
    unsafe fn destination(self, thread: Thread, index: u32) -> Address {
        SharedTable::Destinations.get(thread, u32::from(self.first) + index.min(u32::from(self.destinations) - 1))
    }
}

/// `DEPTH` packs of each source, a row apart, from `offset` on. Those that begin `left` bytes on or more are not wanted.
struct AlignedSources<const DEPTH: usize, const STREAMED: bool> {
    thread: Thread,
    transfer: Transfer,
    offset: u64,
    left: u32,
    /// The source that was asked for last, and the one after it.
    packs: [[Pack; DEPTH]; 2],
}

impl<const DEPTH: usize, const STREAMED: bool> AlignedSources<DEPTH, STREAMED> {
    #[inline(always)]
    fn new(thread: Thread, transfer: Transfer, offset: u64, left: u32) -> Self {
        AlignedSources { thread, transfer, offset, left, packs: [[[0; 2]; DEPTH]; 2] }
    }
}

impl<const DEPTH: usize, const N: usize, const STREAMED: bool> Sources<N> for AlignedSources<DEPTH, STREAMED> {
    #[inline(always)]
    unsafe fn words(&mut self, source: u32) -> [u64; N] {
        if source % 2 == 0 {
            let reuse = if STREAMED { Reuse::Never } else { Reuse::Unknown };
            let firsts = [self.transfer.source(self.thread, source), self.transfer.source(self.thread, source + 1)];
            unroll!(for which in 2 => {
                let left = if which == 0 || source + 1 < self.transfer.sources.into() { self.left } else { 0 };
                unroll!(for row in DEPTH => {
                    let on = row as u32 * ROW_BYTES;
                    let at = firsts[which] + self.offset + u64::from(on);
                    self.packs[which][row] = arch::load_pack_if(on < left, at, reuse, [0; 2]);
                });
            });
            arch::issue_loads();
        } else {
            self.packs[0] = self.packs[1];
        }
        let mut words = [0; N];
        unroll!(for word in N => { words[word] = self.packs[0][word / 2 % DEPTH][word % 2] });
        words
    }
}

/// Reduces this thread's packs of the chunk at `offset`, of which `bytes` bytes are wanted. `STREAMED` tells the cache
/// that the sources will not be read again.
///
/// # Safety
/// The transfer is sound, and the whole warp calls this. `bytes` and all addresses at `offset` are multiples of 16.
#[inline(always)]
pub(crate) unsafe fn reduce_chunk<const STREAMED: bool>(
    thread: Thread,
    red_op: RedOp,
    transfer: Transfer,
    offset: u64,
    bytes: u32,
) {
    let (red_op, transfer, start) = (red_op.pinned(), transfer.pinned(), Crew::block(thread).lane() * 16);
    let (offset, left) = (offset + u64::from(start), bytes.min(CHUNK_BYTES).saturating_sub(start));
    let (words, are_right) = if red_op.copies(transfer.sources.into()) {
        (AlignedSources::<ROWS, STREAMED>::new(thread, transfer, offset, left).words(0), true)
    } else {
        for_number!(red_op.data_type, try_chunk::<STREAMED>(thread, red_op, transfer, offset, left))
    };
    let mut destination = transfer.destination(thread, 0);
    for index in Strided::below(transfer.destinations.into()) {
        let (first, left) = (destination + offset, if are_right { left } else { 0 });
        destination = transfer.destination(thread, index + 1);
        let write = |reuse| {
            unroll!(for row in ROWS => {
                let on = row as u32 * ROW_BYTES;
                arch::store_pack_if(on < left, first + u64::from(on), reuse, [words[2 * row], words[2 * row + 1]]);
            });
        };
        match (STREAMED, index < transfer.outputs.into()) {
            (false, _) => write(Reuse::Unknown),
            (true, true) => write(Reuse::Never),
            (true, false) => write(Reuse::Soon),
        }
    }
    for on in Strided::new(0, ROW_BYTES, if are_right { 0 } else { left }) {
        reduce_pack(thread, red_op, transfer, offset + u64::from(on), 16);
    }
}

#[inline(always)]
unsafe fn try_chunk<T: Number, const STREAMED: bool>(
    thread: Thread,
    red_op: RedOp,
    transfer: Transfer,
    offset: u64,
    left: u32,
) -> ([u64; 2 * ROWS], bool) {
    // As many rows at a time as leave registers for their elements.
    match (T::BYTES, arch::CONVERTS_NARROW_FLOATS) {
        (1, false) => try_rows::<T, 1, 2, STREAMED>(thread, red_op, transfer, offset, left),
        (1, true) | (2, false) => try_rows::<T, 2, 4, STREAMED>(thread, red_op, transfer, offset, left),
        _ => {
            let mut sources = AlignedSources::<ROWS, STREAMED>::new(thread, transfer, offset, left);
            try_combine::<T, 8>(thread, red_op, transfer.sources.into(), &mut sources)
        }
    }
}

/// Takes the chunk `DEPTH` rows at a time, of which a thread has `N` words.
#[inline(always)]
unsafe fn try_rows<T: Number, const DEPTH: usize, const N: usize, const STREAMED: bool>(
    thread: Thread,
    red_op: RedOp,
    transfer: Transfer,
    offset: u64,
    left: u32,
) -> ([u64; 2 * ROWS], bool) {
    let (mut words, mut are_right) = ([0; 2 * ROWS], true);
    for on in Strided::new(0, DEPTH as u32 * ROW_BYTES, CHUNK_BYTES) {
        let (offset, left) = (offset + u64::from(on), left.saturating_sub(on));
        let mut sources = AlignedSources::<DEPTH, STREAMED>::new(thread, transfer, offset, left);
        let (part, is_right) = try_combine::<T, N>(thread, red_op, transfer.sources.into(), &mut sources);
        // Registers have no index, so the earlier words move down.
        unroll!(for word in 2 * ROWS => {
            words[word] = if word + N < 2 * ROWS { words[(word + N) % (2 * ROWS)] } else { part[word % N] };
        });
        are_right &= is_right;
    }
    (words, are_right)
}

const ONE_PACK: Offsets<1> = Offsets { start: 0, on: [0] };

/// Reads up to 16 `bytes` at any address.
#[inline(never)]
unsafe fn read_ragged(at: Address, bytes: u32) -> (u64, u64) {
    let Packs([[[low, high]]]) = Packs::<1, 1>::read(|_| ShortSpan::of(at, bytes), ONE_PACK, 0);
    (low, high)
}

/// Reduces the `bytes` bytes at `offset`, which are at most 16.
///
/// # Safety
/// The transfer is sound.
#[inline(never)]
pub(crate) unsafe fn reduce_pack(thread: Thread, red_op: RedOp, transfer: Transfer, offset: u64, bytes: u32) {
    let count = transfer.sources.into();
    let mut pack_of = |source| {
        let (low, high) = read_ragged(transfer.source(thread, source) + offset, bytes);
        [low, high]
    };
    let pack = if red_op.copies(count) {
        pack_of(0)
    } else {
        for_number!(red_op.data_type, combine_packs(thread, red_op, count, &mut pack_of))
    };
    for index in Strided::below(transfer.destinations.into()) {
        Packs([[pack]]).write(|_| ShortSpan::of(transfer.destination(thread, index) + offset, bytes), ONE_PACK);
    }
}

#[inline(always)]
unsafe fn combine_packs<T: Number>(thread: Thread, red_op: RedOp, count: u32, packs: &mut impl Sources<2>) -> Pack {
    combine::<T, 2>(thread, red_op, count, packs)
}
