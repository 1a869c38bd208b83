// SPDX-License-Identifier: Apache-2.0
//! The words about an *inbox*: the receiver's memory in which a message is buffered until its receive begins.

use super::{has_reached, BUFFERED_BYTES};
use crate::arch::{Address, Flag};

/// The size of a full inbox for one sender. Each of eight messages may be padded by a cache line.
pub const INBOX_BYTES: u64 = BUFFERED_BYTES + 8 * 128;

/// Why a send cannot end before its receiver does something. The search for cycles takes no other send to be waiting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Holdup(pub u64);

impl Holdup {
    /// It has ended, or can.
    pub const NONE: Holdup = Holdup(0);
    /// It is too large to be buffered.
    pub const TOO_LARGE: Holdup = Holdup(1);

    /// There was no room for it, when the receiver had `begun` so many messages and had given this `credit` for its inbox.
    #[inline(always)]
    pub const fn full(begun: u64, credit: u64) -> Holdup {
        Holdup(begun << 34 | (credit as u32 as u64) << 2 | 2)
    }
}

/// What a sender's first block tells its others: that long messages up to some number go through the FIFOs, or that the
/// one with some number is buffered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Verdict(pub(crate) u64);

impl Verdict {
    #[inline(always)]
    pub(crate) const fn direct_until(number: u64) -> Verdict {
        Verdict(number << 1)
    }

    #[inline(always)]
    pub(crate) const fn buffered(number: u64) -> Verdict {
        Verdict(number << 1 | 1)
    }

    #[inline(always)]
    pub(crate) fn is_buffered(self) -> bool {
        self.0 & 1 != 0
    }

    #[inline(always)]
    pub(crate) fn clears(self, number: u64) -> bool {
        !self.is_buffered() & has_reached(self.0, number << 1)
    }
}

/// What a remote receiver's proxy says to a sender that has asked for room. Zero is no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer(pub u64);

impl Answer {
    /// The message may be written to the [`Record`] at that offset in the proxy region.
    pub const fn granted(offset: u64) -> Answer {
        Answer(offset << 2 | 1)
    }

    /// There is no room, with so many records `freed` so far.
    pub const fn refused(freed: u64) -> Answer {
        Answer(freed << 2 | 2)
    }

    #[inline(always)]
    pub(crate) fn is_granted(self) -> bool {
        self.0 & 1 != 0
    }

    #[inline(always)]
    pub(crate) fn is_refused(self) -> bool {
        self.0 & 2 != 0
    }

    /// What it was made from.
    #[inline(always)]
    pub(crate) fn value(self) -> u64 {
        self.0 >> 2
    }
}

/// The place of one message from a remote rank in the inbox: its label, how many of its last bytes are here, a word that
/// says which message it is once all has landed, and those bytes.
#[derive(Clone, Copy)]
pub struct Record(Address);

impl Record {
    pub(crate) const SEAL: u64 = 16;
    /// Where its bytes begin.
    pub const HEAD_BYTES: u64 = 128;

    /// # Safety
    /// `address` is that of a record in a proxy region.
    #[inline(always)]
    pub unsafe fn at(address: Address) -> Record {
        Record(address)
    }

    /// The seal of the message with that number, which is never zero.
    #[inline(always)]
    pub(crate) fn seal_of(number: u64) -> u64 {
        number << 1 | 1
    }

    #[inline(always)]
    fn flag(self, offset: u64) -> Flag {
        // SAFETY: the offset is within the record's head.
        unsafe { Flag::at(self.0 + offset) }
    }

    #[inline(always)]
    pub(crate) fn label(self) -> Flag {
        self.flag(0)
    }

    #[inline(always)]
    pub(crate) fn bytes(self) -> Flag {
        self.flag(8)
    }

    /// The proxy zeroes it as it grants the record, and the sender sets it last.
    #[inline(always)]
    pub fn seal(self) -> Flag {
        self.flag(Record::SEAL)
    }
}
