// SPDX-License-Identifier: Apache-2.0
//! A kernel's parameters.

use super::{Control, Flow, Header, Layout, Network, Routes, Scratch, Signature, MAX_RANKS};
use crate::arch::{Address, Flag};
use core::sync::atomic::Ordering::Relaxed;

/// Everything that one rank's kernel is told about one call. Nothing here counts calls on the
/// device, so a graph can replay it.
///
/// What the smallest calls read lies together, from the end of the `layout` to the first `scratches`, as each 64 bytes are
/// fetched apart.
///
/// A launch is sound if the scratch regions, the control block and the network's memory stay mapped while it runs, all scratch regions
/// have this `layout`, `input` and `output` hold what `flow` or `routes` says, aligned for the
/// element type and either in place or disjoint, `header` describes the same call, and equal
/// headers imply equal flows, tiles and grids. But a rank that has work for only its first block may launch
/// that alone. A GPU's blocks are whole warps.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Launch {
    /// The bytes that a block moves to a peer in one step of a pipeline. A multiple of 16.
    pub tile: u64,
    /// The host's count of eager calls, from 1; or 0 in a graph.
    pub ticket: u64,
    /// Host-mapped memory that holds the next launch of a chain, or a long list; or 0.
    pub next: Address,
    /// This rank's factor in a pre-multiplied sum.
    pub scalar: Scalar,
    /// The length of the list of messages, or of counts and offsets.
    pub list_words: u64,
    /// How many connections with remote ranks the list of messages ends with.
    pub remote_ends: u32,
    /// Whether a failed call keeps its stream waiting until the host releases it.
    pub holds_on_fault: bool,
    /// How long a barrier's flags are held back, to measure what a slower link would cost.
    pub flag_delay_us: u8,
    /// The scratch areas of every scratch.
    pub layout: Layout,
    /// This rank's scratch.
    pub scratch: Scratch,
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
    /// Every rank's scratch. The places past `ranks` may hold a short list. From here on, the launches of a chain are alike.
    pub scratches: [Scratch; MAX_RANKS as usize],
    /// An uneven all-to-all's counts and offsets. An uneven flow has a list of each rank's offset and size in bytes. If
    /// that is too long to be carried, the first of the `offsets` here is its address in host-mapped memory.
    pub routes: Routes,
    /// This rank's place in the ring.
    pub ring: Ring,
    /// The other hosts.
    pub network: Network,
    /// If the header offers windows, the tables of the input's and of the output's.
    pub windows: [Address; 2],
    /// The state of a traced rank's [`TraceRing`](crate::TraceRing), which stays mapped likewise; or 0.
    pub trace_ring: Address,
}

// `Thread::stash` has room for this much.
const _: () = assert!(core::mem::size_of::<Launch>() <= 1024);

impl Launch {
    /// For the kernel that sums the pack of `f32` at one multicast address, and stores that at another.
    pub fn of_proof(input: Address, output: Address) -> Launch {
        // SAFETY: a launch is all numbers, and enums that begin at 0.
        Launch { input, output, ..unsafe { core::mem::zeroed() } }
    }

    /// Carries `words` among the parameters if they fit, and tells whether they did. A GPU serves
    /// reads of host memory one at a time, at about 0.1 µs each.
    pub fn carry_list(&mut self, words: &[u64]) -> bool {
        self.list_words = words.len() as u64;
        let room = self.scratches.get_mut(self.ranks as usize..self.ranks as usize + words.len());
        room.map(|room| room.iter_mut().zip(words).for_each(|(place, &word)| *place = Scratch::from_word(word)))
            .is_some()
    }

    /// How many of its first words differ between the launches of a chain.
    #[inline(always)]
    pub(crate) fn call_words(&self) -> u32 {
        ((core::ptr::addr_of!(self.scratches) as usize - self as *const Launch as usize) / 8) as u32
    }

    #[inline(always)]
    pub(crate) fn carried_word(&self, index: u32) -> u64 {
        self.scratch_of(self.ranks + index).word()
    }

    #[inline(always)]
    pub(crate) fn scratch_of(&self, rank: u32) -> Scratch {
        self.scratches[(rank % MAX_RANKS) as usize]
    }

    #[inline(always)]
    pub(crate) fn header_word(&self, index: u32) -> u64 {
        self.header.0[(index % Header::WORDS) as usize]
    }
}

/// A rank's place in a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Ring {
    /// How far round it is.
    pub position: u32,
    /// The rank that it receives from.
    pub previous: u32,
    /// The rank that it sends to.
    pub next: u32,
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

/// A call that must have succeeded for this one to make sense.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Upstream {
    /// Its rank's [`Control::failed_ticket`], or 0 if there is no such call.
    pub failed_ticket: Address,
    /// Its ticket.
    pub ticket: u64,
}

impl Upstream {
    /// # Safety
    /// The word is mapped, and that call has ended.
    #[inline(always)]
    pub(crate) unsafe fn has_failed(self) -> bool {
        // Relaxed: the stream orders this kernel after that one.
        self.failed_ticket != 0 && (1..=self.ticket).contains(&Flag::at(self.failed_ticket).load(Relaxed))
    }
}
