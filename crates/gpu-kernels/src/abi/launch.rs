// SPDX-License-Identifier: Apache-2.0
//! A kernel's parameters.

use super::{Control, Flow, Header, Layout, Network, Routes, Scratch, Signature, Stripes, Upstream, MAX_RANKS};
use crate::arch::{self, Address, Flag, StateAddress, FAULT_PERIOD, STASH_WORDS};
use core::sync::atomic::Ordering::Relaxed;

/// Everything that one rank's kernel is told about one call. Nothing here counts calls on the
/// device, so a graph can replay it.
///
/// A GPU fetches parameters 64 bytes at a time, and each fetch shows in a small call's time. So what those read lies
/// together, from the end of the `layout` to the start of the `table`.
///
/// A launch is sound if:
/// - the scratch regions, the state, the control block, the network's memory and any trace ring stay mapped while it runs;
/// - all scratch regions have this `layout`, and all are in host memory or none is;
/// - a GPU's kernel is from the build `through-host` if they are, and only then;
/// - `input` and `output` hold what `flow` or `routes` says, aligned for the element type and either in place or disjoint;
/// - `header` describes the same call, and equal headers imply equal flows, tiles and grids. But a rank that has work for
///   only its first block may launch that alone;
/// - a GPU's blocks are whole warps.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Launch {
    /// The bytes that a block moves to a peer in one step of a pipeline. A multiple of 16.
    pub tile: u64,
    /// The host's count of eager calls, from 1; or 0 in a graph.
    pub ticket: u64,
    /// The next launch of a chain, in host-mapped memory; or 0.
    pub next_launch: Address,
    /// This rank's factor in a pre-multiplied sum.
    pub scalar: Scalar,
    /// The length of the launch's *list*: of messages, or of counts and offsets. An uneven flow's has the offset and the
    /// size of each rank's part, in bytes.
    pub list_words: u64,
    /// How every scratch region is divided.
    pub layout: Layout,
    /// This rank's [state](Scratch). That is its scratch, as in the `table`, unless that is in host memory.
    pub state: Address,
    /// This rank's host-mapped control block.
    pub control: Control,
    /// The buffer to read.
    pub input: Address,
    /// The buffer to write.
    pub output: Address,
    /// What is to be done with them.
    pub flow: Flow,
    /// What peers are told.
    pub header: Header,
    /// The host's own description of the call, which it gets back on success. So it knows what graphs ran.
    pub summary: u64,
    /// Differs between any two of the rank's launches, in its low 48 bits.
    pub id: u64,
    /// The call on another communicator that wrote the input.
    pub upstream: Upstream,
    /// This rank.
    pub rank: u32,
    /// How many ranks there are.
    pub ranks: u32,
    /// The header's signature, in a form that is quick to branch on.
    pub signature: Signature,
    /// Whether there is a `trace_ring`.
    pub tracing: Tracing,
    /// How many connections with remote ranks the list of messages ends with.
    pub remote_ends: u16,
    /// How its messages to remote ranks are cut.
    pub stripes: Stripes,
    /// The address of each rank's scratch, and then the list if it fits. From here on, the launches of a chain are alike.
    pub table: [u64; MAX_RANKS as usize],
    /// The list, in host-mapped memory, if it does not fit the `table`; or 0.
    pub long_list: Address,
    /// An uneven all-to-all's counts and offsets.
    pub routes: Routes,
    /// This rank's place in the ring.
    pub ring: Ring,
    /// Whether a failed call keeps its stream waiting until the host releases it.
    pub holds_on_fault: bool,
    /// How long a barrier's flags are held back, to measure what a slower link would cost.
    pub flag_delay_us: u8,
    /// The kernel's place in [`Kernel::ALL`](crate::Kernel::ALL), for the timeline.
    pub kernel: u8,
    /// Which of the rank's [programs](super::Program) it follows, if its schedule has one.
    pub program: u8,
    /// If that program's tile travels as LL lines, its size, which is a multiple of 16; and otherwise 0. The launch then has one block.
    pub lines_tile: u16,
    /// The other hosts.
    pub network: Network,
    /// If the header offers windows, the tables of the input's and of the output's.
    pub windows: [Address; 2],
    /// The state of a traced rank's [`TraceRing`](crate::TraceRing).
    pub trace_ring: Address,
}

const _: () = assert!(core::mem::size_of::<Launch>() <= 8 * STASH_WORDS);

impl Launch {
    /// For the kernel that sums the pack of `f32` at one multicast address, and stores that at another.
    pub fn of_proof(input: Address, output: Address) -> Launch {
        // SAFETY: a launch is all numbers, and enums that begin at 0.
        Launch { input, output, ..unsafe { core::mem::zeroed() } }
    }

    /// Whether a list of so many `words` fits the table of a host with so many `ranks`. That is worth it, as a GPU serves
    /// reads of host memory one at a time, at about 0.1 µs each.
    pub fn can_carry(ranks: usize, words: usize) -> bool {
        ranks + words <= MAX_RANKS as usize
    }

    /// Puts the list in the table if it fits, and tells whether it did.
    pub fn carry_list(&mut self, words: &[u64]) -> bool {
        self.list_words = words.len() as u64;
        let fits = Launch::can_carry(self.ranks as usize, words.len());
        if fits {
            self.table[self.ranks as usize..][..words.len()].copy_from_slice(words);
        }
        fits
    }

    /// How many of its first words differ between the launches of a chain.
    #[inline(always)]
    pub(crate) fn call_words(&self) -> u32 {
        ((core::ptr::addr_of!(self.table) as usize - self as *const Launch as usize) / 8) as u32
    }

    /// A word of a list that is known to be in the table.
    #[inline(always)]
    pub(crate) fn carried_word(&self, index: u32) -> u64 {
        self.table[((self.ranks + index) % MAX_RANKS) as usize]
    }

    /// A word of the list, wherever that is.
    ///
    /// # Safety
    /// The launch is sound, and its list has that word.
    #[inline(always)]
    pub(crate) unsafe fn list_word(&self, index: u32) -> u64 {
        match self.long_list {
            0 => self.carried_word(index),
            // Relaxed, and so never from a stale cache: the host wrote it before the launch.
            list => Flag::at(list + u64::from(index) * 8).load(Relaxed),
        }
    }

    /// Whether the scratch is in host memory, for want of peer access.
    #[inline(always)]
    pub fn is_through_host(&self) -> bool {
        self.scratch().is_through_host()
    }

    /// This rank's.
    #[inline(always)]
    pub(crate) fn scratch(&self) -> Scratch {
        let address = if StateAddress::CAN_BE_APART { self.scratch_of(self.rank).address() } else { self.state };
        // SAFETY: a sound launch has both, and a build that cannot tell them apart is given the same for each.
        unsafe { Scratch::with_state(address, self.state) }
    }

    #[inline(always)]
    pub(crate) fn scratch_of(&self, rank: u32) -> Scratch {
        // SAFETY: a sound launch's table begins with scratch regions, and no caller uses that of a rank beyond them.
        unsafe { Scratch::of_peer(self.table[(rank % MAX_RANKS) as usize]) }
    }

    /// Whether its program's tile travels as LL lines.
    #[inline(always)]
    pub(crate) fn is_in_lines(&self) -> bool {
        self.lines_tile != 0
    }

    /// Where one of a block's [holds](super::Program) is.
    #[inline(always)]
    pub(crate) fn hold(&self, hold: u8, block: u32) -> Address {
        self.scratch().slot(self.layout.ring, u32::from(hold) * self.network.region.blocks + block)
    }

    #[inline(always)]
    pub(crate) fn header_word(&self, index: u32) -> u64 {
        self.header.0[(index % Header::WORDS) as usize]
    }
}

/// Whether a launch is traced, in a form that costs an untraced wait nothing.
///
/// A wait leaves its loop to look for faults whenever its count of spins has no bit of a mask. This is that mask. A traced
/// launch has an empty one, so its waits leave at every spin, and are timed there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Tracing(u32);

#[allow(missing_docs)]
impl Tracing {
    pub const OFF: Tracing = Tracing(15);
    pub const ON: Tracing = Tracing(0);

    #[inline(always)]
    pub(crate) fn is_on(self) -> bool {
        self.0 == Tracing::ON.0
    }

    /// Whether a wait that has left its loop at this spin is timed. On a GPU a spin is either timed or looks for faults,
    /// as doing both would take more registers than its callers can spare.
    #[inline(always)]
    pub(crate) fn times(self, spins: u32) -> bool {
        if FAULT_PERIOD == 1 {
            self.is_on()
        } else {
            spins & Tracing::OFF.0 != 0
        }
    }

    /// What a wait passes to [`spin_with_mask`](crate::sync::spin_with_mask). The CPU looks for faults at every spin anyway.
    #[inline(always)]
    pub(crate) fn spin_mask(self) -> u32 {
        if FAULT_PERIOD == 1 {
            0
        } else {
            self.0
        }
    }
}

const _: () = assert!(FAULT_PERIOD == 1 || FAULT_PERIOD == Tracing::OFF.0 + 1);

/// A rank's place in a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Ring {
    /// How far round it is.
    pub position: u16,
    /// The rank that it receives from.
    pub previous: u16,
    /// The rank that it sends to.
    pub next: u16,
    /// The rank at each position.
    pub order: [u8; MAX_RANKS as usize],
}

impl Ring {
    #[inline(always)]
    pub(crate) fn rank_at(&self, position: u32) -> u32 {
        self.order[(position % MAX_RANKS) as usize].into()
    }
}

/// An element.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Scalar {
    /// Its bits, or its address.
    pub word: u64,
    /// Whether `word` is an address.
    pub on_device: bool,
}

impl Scalar {
    /// # Safety
    /// If it is on the device, it is mapped and aligned for an element of so many `bytes`.
    #[inline(always)]
    pub(crate) unsafe fn bits(self, bytes: u64) -> u64 {
        if self.on_device {
            arch::load(self.word, bytes)
        } else {
            self.word
        }
    }
}
