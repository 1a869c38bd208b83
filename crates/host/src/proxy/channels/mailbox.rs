// SPDX-License-Identifier: Apache-2.0
//! The memory through which proxies pass messages: a ring of bytes for each ordered pair of ranks.
//!
//! A local rank writes straight into the receiver's ring. A remote one writes into a copy of its own, and its transport
//! carries that over. Either way the writer then stores how much it has written, and the reader answers with how much
//! it has read. Both are stores and not additions, so a transport may repeat them.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use quoit_kernels::arch::Flag;
use serde::{Deserialize, Serialize};

use crate::proxy::context::ContextId;

/// The size of a message, and what all that is in a ring is a multiple of.
pub(super) const MESSAGE_BYTES: u64 = 64;

/// What one proxy tells another. Windows go by their keys.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum ControlMessage {
    /// So many bytes follow, to be copied into a window; if `is_words`, a word at a time.
    Bytes {
        window: u32,
        offset: u64,
        bytes: u64,
        is_words: bool,
    },
    /// Add to a context's signal, once all that went before has landed.
    Signal {
        context: ContextId,
        index: u64,
        amount: u64,
    },
    /// Likewise for a word in a window.
    SignalAt {
        window: u32,
        offset: u64,
        amount: u64,
    },
    /// May my transport write straight to this window?
    Ask {
        window: u32,
    },
    Answer {
        window: u32,
        is_open: bool,
    },
    /// It will do so no more.
    Close {
        window: u32,
    },
}

/// One rank's counts and rings, with a slot for each of its host's ranks or of the job's.
#[derive(Clone, Copy)]
pub(super) struct Mailbox {
    pub(super) address: u64,
    slots: u64,
    /// The size of a ring, which is a power of two.
    pub(super) ring: u64,
}

impl Mailbox {
    /// For local ranks, whose puts do not pass through it. It is not yet anywhere.
    pub(super) fn local(ranks: usize) -> Mailbox {
        Mailbox { address: 0, slots: ranks as u64, ring: 16 << 10 }
    }

    /// For remote ones, in about `scratch` bytes.
    pub(super) fn remote(ranks: usize, scratch: usize) -> Mailbox {
        Mailbox { address: 0, slots: ranks as u64, ring: 1 << (scratch / 2 / ranks).clamp(1 << 10, 2 << 20).ilog2() }
    }

    /// # Safety
    /// `address` holds zeroes aligned to a page, as far as any offset that is used, while the mailbox is.
    pub(super) unsafe fn at(self, address: u64) -> Mailbox {
        Mailbox { address, ..self }
    }

    /// The offset of the count of bytes that the slot's rank has written here.
    pub(super) fn written(self, slot: u64) -> u64 {
        slot * 8
    }

    /// The offset of the count of this rank's bytes that it has read.
    pub(super) fn read(self, slot: u64) -> u64 {
        (self.slots + slot) * 8
    }

    pub(super) fn incoming(self, slot: u64) -> u64 {
        (self.slots * 16).next_multiple_of(4096) + slot * self.ring
    }

    pub(super) fn outgoing(self, slot: u64) -> u64 {
        self.incoming(self.slots + slot)
    }

    /// All that peers write to, and all that a local mailbox has.
    pub(super) fn landing(self) -> Range<u64> {
        0..self.outgoing(0)
    }

    pub(super) fn remote_bytes(self) -> u64 {
        self.outgoing(self.slots)
    }

    pub(super) fn flag(self, offset: u64) -> Flag {
        // SAFETY: the offset is that of one of its counts.
        unsafe { Flag::at(self.address + offset) }
    }

    /// The slots whose ranks have ever written here.
    pub(super) fn writers(self) -> impl Iterator<Item = usize> {
        // Relaxed: a reader looks again.
        let has_written = move |&slot: &usize| self.flag(self.written(slot as u64)).load(Relaxed) != 0;
        (0..self.slots as usize).filter(has_written)
    }
}

/// Where the rings between this rank and one peer are.
#[derive(Clone, Copy)]
pub(super) struct Ends {
    pub(super) peer: usize,
    pub(super) own: Mailbox,
    /// The peer's mailbox, if it is local.
    pub(super) theirs: Option<Mailbox>,
    /// The peer's slot here, and this rank's there. For local ranks these are their places on the host.
    pub(super) their_slot: u64,
    pub(super) own_slot: u64,
}

#[test]
fn stored_samples_keep_their_meaning() {
    crate::samples::check_message::<ControlMessage>("channel note");
}
