// SPDX-License-Identifier: Apache-2.0
//! A kernel's parameters.

use super::{Control, Header, Inbox, Layout, Signature, MAX_RANKS};
use crate::arch::Address;

/// Everything that one rank's kernel is told about one call. Nothing here counts calls on the
/// device, so a graph can replay it.
///
/// A launch is sound if the inboxes and the control block stay mapped while it runs, all inboxes
/// have this `layout`, `input` and `output` each hold `bytes` bytes, aligned for the element type
/// and either equal or disjoint, `header` describes the same call, and equal headers imply equal
/// grids, slices and tiles.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Launch {
    /// This rank's inbox.
    pub inbox: Inbox,
    /// This rank's host-mapped control block.
    pub control: Control,
    /// The buffer to read.
    pub input: Address,
    /// The buffer to write.
    pub output: Address,
    /// The size of each buffer.
    pub bytes: u64,
    /// The bytes that each rank reduces, where the schedule divides the work. A multiple of 16.
    pub slice: u64,
    /// The bytes that a block moves to a peer in one step of a pipeline. A multiple of 16.
    pub tile: u64,
    /// What peers are told.
    pub header: Header,
    /// The host's count of eager calls, from 1; or 0 in a graph.
    pub ticket: u64,
    /// The call on another communicator that wrote the input.
    pub upstream: Upstream,
    /// This rank.
    pub rank: u32,
    /// How many ranks there are.
    pub ranks: u32,
    /// The header's signature, in a form that is quick to branch on.
    pub signature: Signature,
    /// Whether a failed call keeps its stream waiting until the host releases it.
    pub holds_on_fault: bool,
    /// The scratch areas of every inbox.
    pub layout: Layout,
    /// This rank's place in the ring.
    pub ring: Ring,
    /// Every rank's inbox. Those past `ranks` are never used.
    pub inboxes: [Inbox; MAX_RANKS as usize],
}

// `Thread::stash` has room for this much.
const _: () = assert!(core::mem::size_of::<Launch>() <= 1024);

impl Launch {
    #[inline(always)]
    pub(crate) fn inbox_of(&self, rank: u32) -> Inbox {
        self.inboxes[(rank % MAX_RANKS) as usize]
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
