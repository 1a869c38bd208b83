// SPDX-License-Identifier: Apache-2.0
//! Sends and receives, as a kernel is told of them.

use super::header::{match_as_bytes, TYPE_BITS, UNTYPED};
use super::{DataType, Upstream};
use crate::arch::Address;

/// What the two ends of a message must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Label(pub u64);

impl Label {
    /// Set by a local sender whose message is in the inbox.
    pub(crate) const BUFFERED: u64 = 32;

    /// How many of its word's bits it takes.
    pub(crate) const BITS: u32 = 62;

    /// The message has fewer than 2^55 bytes. A `routed` one is part of a collective.
    #[inline(always)]
    pub const fn new(count: u64, data_type: DataType, routed: bool) -> Label {
        Label(count.wrapping_mul(data_type.bytes()) << 7 | (routed as u64) << 6 | data_type as u64)
    }

    /// The same for plain bytes, which match as many bytes of any type.
    #[inline(always)]
    #[must_use]
    pub const fn untyped(self) -> Label {
        Label(self.0 | UNTYPED)
    }

    /// Whether it is for plain bytes.
    pub fn is_untyped(self) -> bool {
        self == self.untyped()
    }

    #[inline(always)]
    pub(crate) fn matches(self, theirs: Label) -> bool {
        match_as_bytes(self.0, theirs.0, 0)
    }

    #[inline(always)]
    pub(crate) fn is_routed(self) -> bool {
        self.0 & 64 != 0
    }

    /// What it was made from.
    pub fn parts(self) -> (u64, Option<DataType>, bool) {
        let data_type = DataType::from_code((self.0 & TYPE_BITS) as u8);
        ((self.0 >> 7) / data_type.map_or(1, DataType::bytes), data_type, self.is_routed())
    }
}

/// A send or a receive.
///
/// A launch's list of them begins with `2 * ranks + 1` words: the index of the first send to each
/// rank, then of the first receive from each, then the total. The messages follow. Last
/// come two words for each connection with a remote rank: twice that rank, plus one to receive; and the
/// index of its first message, with the index after its last in the upper half.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Message {
    /// The buffer.
    pub address: Address,
    /// Its size.
    pub bytes: u64,
    /// What the other end is told.
    pub label: Label,
    /// The call that wrote what is to be sent.
    pub upstream: Upstream,
}

impl Message {
    /// The message as it stands in a list.
    pub fn words(self) -> [u64; 5] {
        [self.address, self.bytes, self.label.0, self.upstream.failed_ticket, self.upstream.ticket]
    }

    #[inline(always)]
    pub(crate) fn from_words(word: impl Fn(u64) -> u64) -> Message {
        let upstream = Upstream { failed_ticket: word(3), ticket: word(4) };
        Message { address: word(0), bytes: word(1), label: Label(word(2)), upstream }
    }
}

/// A send or a receive for the small kernels. Their list holds these alone, sends first.
#[derive(Clone, Copy)]
pub struct ShortMessage {
    /// The buffer.
    pub address: Address,
    /// Its size, which is at most `Layout::short_message`.
    pub bytes: u64,
    /// What the other end is told.
    pub label: Label,
    /// The other end, among the local ranks.
    pub peer: u32,
    /// Whether this end receives.
    pub receives: bool,
}

impl ShortMessage {
    /// The message as it stands in a list.
    pub fn words(self) -> [u64; 3] {
        [self.address, self.label.0, self.bytes << 32 | u64::from(2 * self.peer + u32::from(self.receives))]
    }

    #[inline(always)]
    pub(crate) fn from_words(word: impl Fn(usize) -> u64) -> ShortMessage {
        let (address, bytes, end) = (word(0), word(2) >> 32, word(2));
        ShortMessage { address, bytes, label: Label(word(1)), peer: end as u32 / 2, receives: end & 1 != 0 }
    }
}

/// Where an all-to-all finds its counts and offsets, each an array of a word for every rank. If
/// they are 0, the launch's list holds the send counts and offsets, then the receive counts and offsets.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Routes {
    /// For sends, then for receives.
    pub counts: [Address; 2],
    /// Likewise, in elements.
    pub offsets: [Address; 2],
    /// The elements in the input, and in the output.
    pub lengths: [u64; 2],
}

/// The local ranks that a launch sends to and receives from, a bit for each. A collective has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Partners {
    pub sends: u64,
    pub receives: u64,
    /// Those of the `sends` that get a message which is too large to be buffered.
    pub large_sends: u64,
}
