// SPDX-License-Identifier: Apache-2.0
//! The CPU device's threads: each is a thread of the operating system.

extern crate std;

use super::barrier::Barrier;
use crate::arch::{Address, ROW_WORDS, SHARED_WORDS};
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{self, Relaxed};
use half::f16;
use std::sync::{PoisonError, RwLock};
use std::{io, thread, vec::Vec};

pub(crate) use crate::arch::soft_float::{extreme_f32, f16_pair_of_f8, narrow_bf16_pair, saturate_f8_pair};

// Nothing runs in step, and no memory is farther than any other.
pub(crate) const WARP: u32 = 1;
pub(crate) const LOADS_EARLY: bool = false;
pub(crate) const READS_PEERS: bool = true;
pub(crate) const PAUSE_YIELDS: bool = true;
pub(crate) const FAULT_PERIOD: u32 = 1;
pub(crate) const HOST_PERIOD: u32 = super::SPINS_BEFORE_YIELD;
pub(crate) const SPINS_BEFORE_BUFFERING: u32 = HOST_PERIOD;
pub(crate) const AFTER_LOADS: Ordering = Ordering::Release;
pub(crate) const ABORT_CHECK_PERIOD: u32 = 2;

/// `pause` does all the resting here.
pub(crate) fn sleep() {}

/// What a block's threads share.
struct BlockState {
    barrier: Barrier,
    words: UnsafeCell<MaybeUninit<[u64; SHARED_WORDS + ROW_WORDS]>>,
}

// SAFETY: the methods that reach `words` leave it to their callers to order accesses by the barrier.
unsafe impl Sync for BlockState {}

impl BlockState {
    fn new(threads: u32) -> BlockState {
        BlockState { barrier: Barrier::new(threads), words: UnsafeCell::new(MaybeUninit::uninit()) }
    }
}

/// The running thread's place in its grid.
#[derive(Clone, Copy, Debug)]
pub struct Thread {
    index: u32,
    block_size: u32,
    block: u32,
    blocks: u32,
    state: NonNull<BlockState>,
}

/// Runs `body` on every thread of a grid, and returns when all have ended. If a thread cannot be
/// started, none runs it.
///
/// # Safety
/// `body` must not keep its `Thread` after it returns.
pub unsafe fn run_grid(blocks: u32, block_size: u32, body: impl Fn(Thread) + Sync) -> io::Result<()> {
    let run = |state: &BlockState, block, index| {
        body(Thread { index, block_size, block, blocks, state: state.into() });
    };
    if blocks * block_size == 1 {
        run(&BlockState::new(1), 0, 0);
        return Ok(());
    }
    let states: Vec<_> = (0..blocks).map(|_| BlockState::new(block_size)).collect();
    let all_started = RwLock::new(false);
    thread::scope(|scope| {
        let (all_started, mut gate) = (&all_started, all_started.write().unwrap_or_else(PoisonError::into_inner));
        for (block, state) in (0..).zip(&states) {
            for index in 0..block_size {
                thread::Builder::new().spawn_scoped(scope, move || {
                    if matches!(all_started.read().as_deref(), Ok(true)) {
                        let _member = state.barrier.member();
                        run(state, block, index);
                    }
                })?;
            }
        }
        *gate = true;
        Ok(())
    })
}

/// Runs `body` as one block, of one thread, in a grid of `blocks`. A model starts its own threads.
///
/// # Safety
/// As for `run_grid`.
#[cfg(all(test, loom))]
pub(crate) unsafe fn run_block(block: u32, blocks: u32, body: impl Fn(Thread)) {
    let state = BlockState::new(1);
    body(Thread { index: 0, block_size: 1, block, blocks, state: NonNull::from(&state) });
}

impl Thread {
    /// Its place in its block.
    pub fn index(self) -> u32 {
        self.index
    }

    #[inline]
    pub(crate) fn pinned_index(self) -> u32 {
        self.index
    }

    /// The threads in a block.
    pub fn block_size(self) -> u32 {
        self.block_size
    }

    /// Its block's place in the grid.
    pub fn block(self) -> u32 {
        self.block
    }

    #[inline]
    pub(crate) fn pinned_block(self) -> u32 {
        self.block
    }

    /// The blocks in the grid.
    pub fn blocks(self) -> u32 {
        self.blocks
    }

    /// Waits for the kernels before this one in its stream, if it was launched to overlap their end: CUDA's
    /// programmatic stream serialization. That needs the `sm90` feature, without which this does nothing.
    #[inline(always)]
    pub fn await_stream(self) {
        await_stream();
    }

    /// Lets the next such kernel's blocks take their places, once every block has called this or ended. This block must
    /// need nothing more from any other kernel, which those could keep from starting. It too needs `sm90`.
    #[inline(always)]
    pub fn admit_next_kernel(self) {
        admit_next_kernel();
    }

    #[inline]
    fn state(&self) -> &BlockState {
        // SAFETY: `run_grid` keeps the state for as long as a `Thread` may exist.
        unsafe { self.state.as_ref() }
    }

    /// A barrier for the block, which tells whether any thread voted `true`.
    #[inline]
    pub(crate) fn vote(self, vote: bool) -> bool {
        self.count_in_block(vote) != 0
    }

    #[inline]
    pub(crate) fn sync(self) {
        self.vote(false);
    }

    #[inline]
    pub(crate) fn open_ballots(self) {
        self.sync();
    }

    #[inline]
    pub(crate) fn is_unanimous(self, vote: bool) -> bool {
        self.count_in_block(vote) == self.block_size
    }

    #[inline]
    fn count_in_block(self, vote: bool) -> u32 {
        if self.block_size == 1 {
            vote.into()
        } else {
            self.state().barrier.count(vote)
        }
    }

    // The GPU's versions of these state what they need.

    #[inline]
    pub(crate) unsafe fn stash<T>(self, parameters: &T) -> &T {
        parameters
    }

    #[inline]
    pub(crate) unsafe fn stash_next<'a, T>(self, address: Address, _words: u32) -> &'a T {
        self.sync();
        &*(address as *const T)
    }

    #[inline]
    pub(crate) unsafe fn draw_shared(self, index: u32) -> u32 {
        let word = self.state().words.get().cast::<core::sync::atomic::AtomicU64>().add(index as usize);
        // Relaxed: the number vouches for no other memory.
        (*word).fetch_add(1, Relaxed) as u32
    }

    #[inline]
    pub(crate) unsafe fn share(self, index: u32, value: u64) {
        debug_assert!((index as usize) < SHARED_WORDS + ROW_WORDS);
        self.state().words.get().cast::<u64>().add(index as usize).write(value);
    }

    #[inline]
    pub(crate) unsafe fn shared(self, index: u32) -> u64 {
        self.state().words.get().cast::<u64>().add(index as usize).read()
    }

    #[inline]
    pub(crate) unsafe fn set_row_word(self, index: u32, value: u64) {
        self.share(SHARED_WORDS as u32 + index, value);
    }

    #[inline]
    pub(crate) unsafe fn row_word(self, index: u32) -> u64 {
        self.shared(SHARED_WORDS as u32 + index)
    }
}

#[inline(always)]
pub(crate) fn pinned(value: u64) -> u64 {
    value
}

#[inline(always)]
pub(crate) fn from_lane(value: u32, _lane: u32) -> u32 {
    value
}

#[inline(always)]
pub(crate) fn from_later_lane(value: u32, _lanes: u32) -> u32 {
    value
}

#[inline(always)]
pub(crate) fn count_in_warp(vote: bool) -> u32 {
    vote.into()
}

#[inline(always)]
pub(crate) fn ballot_in_warp(vote: bool) -> u32 {
    vote.into()
}

#[inline(always)]
pub(crate) fn union_in_warp(bits: u32) -> u32 {
    bits
}

#[inline(always)]
pub(crate) unsafe fn load_flag_pair_if(wanted: bool, at: Address, otherwise: [u64; 2]) -> [u64; 2] {
    if wanted {
        super::load_flag_pair(at, Relaxed)
    } else {
        otherwise
    }
}

#[inline(always)]
pub(crate) unsafe fn store_flag_pair_if(wanted: bool, at: Address, pair: [u64; 2]) {
    if wanted {
        super::store_flag_pair(at, pair);
    }
}

/// Starts again after `last`. Only one thread draws that, and it is the last to draw.
#[inline(always)]
pub(in crate::arch) unsafe fn draw_from_flag(at: Address, last: u32) -> u32 {
    let drawn = super::add_to_flag(at, 1) as u32;
    if drawn == last {
        super::store_flag(at, 0, Relaxed);
    }
    drawn
}

#[inline(always)]
pub(crate) fn issue_loads() {}

#[inline(always)]
pub(crate) fn await_stream() {}

#[inline(always)]
pub(crate) fn admit_next_kernel() {}

#[inline(always)]
pub(crate) unsafe fn load_if(wanted: bool, at: Address, otherwise: u64) -> u64 {
    if wanted {
        super::load(at, 8)
    } else {
        otherwise
    }
}

#[inline(always)]
pub(crate) unsafe fn store_if(wanted: bool, at: Address, word: u64) {
    if wanted {
        super::store(at, 8, word);
    }
}

/// Nanoseconds, by the machine's monotonic clock, which `Instant` keeps to itself.
pub(crate) fn now() -> u64 {
    const CLOCK_MONOTONIC: i32 = 1;
    extern "C" {
        fn clock_gettime(clock: i32, time: *mut [i64; 2]) -> i32;
    }
    let mut time = [0; 2];
    // SAFETY: on 64-bit Linux it writes the seconds and the nanoseconds.
    unsafe { clock_gettime(CLOCK_MONOTONIC, &mut time) };
    time[0] as u64 * 1_000_000_000 + time[1] as u64
}

/// The CPU device replays nothing, so a launch's own id is enough.
pub(crate) fn grid_id() -> u64 {
    0
}

/// The CPU device has no stream to hold and no context to end, so it goes on waiting.
pub(crate) fn trap() {}

#[inline(always)]
pub(crate) fn split(word: u64) -> [u32; 2] {
    [word as u32, (word >> 32) as u32]
}

#[inline(always)]
pub(crate) fn join(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

#[inline(always)]
pub(crate) fn widen_f16_pair(pair: u32) -> [f32; 2] {
    [pair as u16, (pair >> 16) as u16].map(|bits| f16::from_bits(bits).to_f32_const())
}

#[inline(always)]
pub(crate) fn narrow_f16_pair(low: f32, high: f32) -> u32 {
    let narrow = |value| u32::from(f16::from_f32_const(value).to_bits());
    narrow(low) | narrow(high) << 16
}
