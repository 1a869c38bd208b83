// SPDX-License-Identifier: Apache-2.0
//! A thread of the GPU: its place in its grid, its block's shared memory, and its warp.

use super::load_flag;
use crate::arch::{Address, Strided, ROW_WORDS, SHARED_WORDS, STASH_WORDS};
use core::arch::asm;
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering;
use cuda_std::thread;

/// Threads that run in step.
pub(crate) const WARP: u32 = 32;
/// Whether to read the input before the call is known to go ahead, to hide the latency.
pub(crate) const LOADS_EARLY: bool = true;
/// Whether one thread does best with plain loops over long runs.
pub(crate) const VECTORISES: bool = false;
/// Whether a peer's memory is as quick to read as to write.
pub(crate) const READS_PEERS: bool = false;
/// Whether a thread may lose its processor between two polls.
pub(crate) const PAUSE_YIELDS: bool = false;
/// A wait looks for a fault once in this many spins.
pub(crate) const FAULT_PERIOD: u32 = 16;
/// A wait reads host memory, which takes a microsecond, once in this many spins.
pub(crate) const HOST_PERIOD: u32 = 512;
/// A send waits so many spins for its receive, some tens of microseconds, before it is buffered.
pub(crate) const SPINS_BEFORE_BUFFERING: u32 = 32;
/// The ordering of a store that says only that earlier loads are over. The memory model asks for a release. But a GPU
/// issues a warp's instructions in order, so a load whose value has been used is over, and a fence would take a microsecond.
/// NCCL's receivers do without one too.
pub(crate) const AFTER_LOADS: Ordering = Ordering::Relaxed;
/// Two calls in this many read the host's commands even if they never wait.
pub(crate) const ABORT_CHECK_PERIOD: u32 = 512;

/// The running thread's place in its grid.
#[derive(Clone, Copy, Debug)]
pub struct Thread(());

impl Thread {
    /// The thread that calls this.
    #[inline(always)]
    pub fn current() -> Thread {
        Thread(())
    }

    /// Its place in its block.
    #[inline(always)]
    pub fn index(self) -> u32 {
        thread::thread_idx_x()
    }

    /// The same, read afresh. Otherwise the kernel compiler works out all that follows from it ahead of every loop, and
    /// fills the registers.
    #[inline(always)]
    pub(crate) fn pinned_index(self) -> u32 {
        let index;
        // SAFETY: touches only registers.
        unsafe { asm!("mov.u32 {}, %tid.x;", out(reg32) index) }
        index
    }

    /// The threads in a block.
    #[inline(always)]
    pub fn block_size(self) -> u32 {
        thread::block_dim_x()
    }

    /// Its block's place in the grid.
    #[inline(always)]
    pub fn block(self) -> u32 {
        thread::block_idx_x()
    }

    /// The same, read afresh like `pinned_index`.
    #[inline(always)]
    pub(crate) fn pinned_block(self) -> u32 {
        let block;
        // SAFETY: touches only registers.
        unsafe { asm!("mov.u32 {}, %ctaid.x;", out(reg32) block) }
        block
    }

    /// The blocks in the grid.
    #[inline(always)]
    pub fn blocks(self) -> u32 {
        thread::grid_dim_x()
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

    /// A barrier for the block.
    #[inline(always)]
    pub(crate) fn sync(self) {
        // SAFETY: it only orders accesses, and so is not `nomem`.
        // Unlike `bar`, `barrier` lets threads arrive from different places.
        unsafe { asm!("barrier.sync 0;") }
    }

    /// # Safety
    /// `index` is below `SHARED_WORDS`, and a barrier separates this from other accesses to the word.
    #[inline(always)]
    pub(crate) unsafe fn share(self, index: u32, value: u64) {
        *shared_words().add(index as usize) = value;
    }

    /// # Safety
    /// The word was written by `share`, before a barrier.
    #[inline(always)]
    pub(crate) unsafe fn shared(self, index: u32) -> u64 {
        *shared_words().add(index as usize)
    }

    /// # Safety
    /// As for `share`, with `ROW_WORDS`.
    #[inline(always)]
    pub(crate) unsafe fn set_row_word(self, index: u32, value: u64) {
        *row_words().add(index as usize) = value;
    }

    /// # Safety
    /// The word was written by this thread, or before a barrier.
    #[inline(always)]
    pub(crate) unsafe fn row_word(self, index: u32) -> u64 {
        *row_words().add(index as usize)
    }

    /// Adds 1 to a shared word, and returns what it held.
    ///
    /// # Safety
    /// As for `shared`; and since that barrier threads have only drawn from the word.
    #[inline(always)]
    pub(crate) unsafe fn draw_shared(self, index: u32) -> u32 {
        let drawn;
        // Relaxed: the number vouches for no other memory.
        asm!(
            "{{ .reg .u64 a; cvta.to.shared.u64 a, {1}; atom.relaxed.cta.shared.inc.u32 {0}, [a], 0xffffffff; }}",
            out(reg32) drawn,
            in(reg64) shared_words().add(index as usize),
        );
        drawn
    }

    /// Replaces what was stashed with the `T` at `address`, which differs from it only in its first `words`.
    ///
    /// # Safety
    /// As for `stash`; and the earlier copy is not used again.
    #[inline(always)]
    pub(crate) unsafe fn stash_next<'a, T>(self, address: Address, words: u32) -> &'a T {
        self.sync();
        for index in Strided::new(self.index(), self.block_size(), words) {
            // Relaxed, and so never from a stale cache: the host wrote it before the launch.
            *stash_words().add(index as usize) = load_flag(address + u64::from(index) * 8, Ordering::Relaxed);
        }
        self.sync();
        &*stash_words().cast()
    }

    /// Copies a kernel's parameters to shared memory. In a large kernel the compiler would put them
    /// in local memory, or hold them all in registers.
    ///
    /// # Safety
    /// The whole block calls this, once. `T` is 8-byte aligned and fits `STASH_WORDS`.
    #[inline(always)]
    pub(crate) unsafe fn stash<T>(self, parameters: &T) -> &T {
        let (from, to) = ((parameters as *const T).cast::<MaybeUninit<u64>>(), stash_words());
        for index in Strided::new(self.index(), self.block_size(), core::mem::size_of::<T>() as u32 / 8) {
            *to.cast::<MaybeUninit<u64>>().add(index as usize) = *from.add(index as usize);
        }
        self.sync();
        &*to.cast()
    }
}

#[inline(always)]
unsafe fn shared_words() -> *mut u64 {
    #[nvvm_internal(addrspace(3))]
    static mut WORDS: MaybeUninit<[u64; SHARED_WORDS]> = MaybeUninit::uninit();
    core::ptr::addr_of_mut!(WORDS).cast()
}

#[inline(always)]
unsafe fn stash_words() -> *mut u64 {
    #[nvvm_internal(addrspace(3))]
    static mut WORDS: MaybeUninit<[u64; STASH_WORDS]> = MaybeUninit::uninit();
    core::ptr::addr_of_mut!(WORDS).cast()
}

#[inline(always)]
unsafe fn row_words() -> *mut u64 {
    #[nvvm_internal(addrspace(3))]
    static mut WORDS: MaybeUninit<[u64; ROW_WORDS]> = MaybeUninit::uninit();
    core::ptr::addr_of_mut!(WORDS).cast()
}

/// Makes the kernel compiler work a value out here, rather than where it is used.
#[inline(always)]
pub(crate) fn pinned(value: u64) -> u64 {
    let same;
    // SAFETY: touches only registers.
    unsafe { asm!("mov.b64 {}, {};", out(reg64) same, in(reg64) value) }
    same
}

#[inline(always)]
pub(crate) fn pause(_spins: u32) {}

/// Does nothing for about as long as a read of host memory takes.
#[inline(always)]
pub(crate) fn sleep() {
    // SAFETY: touches no memory.
    unsafe { asm!("nanosleep.u32 1000;") }
}

/// Nanoseconds, by a clock that the whole GPU shares.
#[inline(always)]
pub(crate) fn now() -> u64 {
    let time;
    // SAFETY: touches only registers.
    unsafe { asm!("mov.u64 {}, %globaltimer;", out(reg64) time) }
    time
}

/// The same in all blocks of a grid, and seldom in two grids that run at once.
#[inline(always)]
pub(crate) fn grid_id() -> u64 {
    let id;
    // SAFETY: touches only registers.
    unsafe { asm!("mov.u64 {}, %gridid;", out(reg64) id) }
    id
}

/// Ends the context, so that every later CUDA call fails.
#[inline(always)]
pub(crate) fn trap() {
    // SAFETY: touches no memory.
    unsafe { asm!("trap; // deliberate") }
}

/// The value that the thread at `lane` of the warp has. The whole warp calls this.
#[inline(always)]
pub(crate) fn from_lane(value: u32, lane: u32) -> u32 {
    let theirs;
    // SAFETY: touches only registers.
    unsafe { asm!("shfl.sync.idx.b32 {}, {}, {}, 31, -1;", out(reg32) theirs, in(reg32) value, in(reg32) lane) }
    theirs
}

/// The value that the thread `lanes` further on in the warp has, if there is one. The whole warp calls this.
#[inline(always)]
pub(crate) fn from_later_lane(value: u32, lanes: u32) -> u32 {
    let later;
    // SAFETY: touches only registers.
    unsafe { asm!("shfl.sync.down.b32 {}, {}, {}, 31, -1;", out(reg32) later, in(reg32) value, in(reg32) lanes) }
    later
}

/// Keeps the assembler from moving loads below this point, as it would to save registers. The
/// whole warp calls this.
#[inline(always)]
pub(crate) fn issue_loads() {
    // SAFETY: it only orders accesses, and so is not `nomem`.
    unsafe { asm!("bar.warp.sync -1;") }
}

/// Waits for the kernels before this one in the stream. From sm_90 on, a launch overlaps their end.
#[inline(always)]
pub(crate) fn await_stream() {
    if cfg!(feature = "sm90") {
        // SAFETY: it only orders accesses, and so is not `nomem`.
        unsafe { asm!("griddepcontrol.wait;") }
    }
}

/// Lets the next kernel's blocks take their places, once every block has said so. This block must need
/// nothing more from any other kernel, which those blocks could keep from starting.
#[inline(always)]
pub(crate) fn admit_next_kernel() {
    if cfg!(feature = "sm90") {
        // SAFETY: it only orders accesses, and so is not `nomem`.
        unsafe { asm!("griddepcontrol.launch_dependents;") }
    }
}
