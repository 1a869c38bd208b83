// SPDX-License-Identifier: Apache-2.0
//! Faults, each small enough for one flag.

use super::CallNumber;

/// Why a call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The rank's host stopped it, and knows why.
    Withdrew = 1,
    /// The rank's host ended its wait.
    TimedOut,
    /// The rank saw a header that differed from its own.
    Mismatch,
    /// Two of the rank's calls ran at once.
    Overlap,
    /// The rank's input came from a call that failed.
    FailedInput,
    /// The rank saw that the two ends of a message differed.
    MessageMismatch,
    /// The rank's counts and offsets did not fit its buffers.
    BadRouting,
    /// A remote rank that one of the rank's messages needs has gone.
    RemoteGone,
    /// The rank's memory had been given back.
    Suspended,
}

/// A call, a cause, and the rank where it arose. Never zero as a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Fault(u64);

impl Fault {
    #[inline(always)]
    pub(crate) const fn new(call: CallNumber, cause: Cause, origin: u32) -> Fault {
        Fault(call.word((origin as u16) << 8 | cause as u16))
    }

    #[inline(always)]
    pub(crate) const fn in_word(word: u64) -> Option<Fault> {
        if word == 0 {
            None
        } else {
            Some(Fault(word))
        }
    }

    #[inline(always)]
    pub(crate) const fn word(self) -> u64 {
        self.0
    }

    /// The same fault, as it ends another call.
    #[inline(always)]
    pub(crate) const fn during(self, call: CallNumber) -> Fault {
        Fault(call.word(self.0 as u16))
    }

    /// The first call that the rank which holds this fault will not complete.
    #[inline(always)]
    pub const fn call(self) -> CallNumber {
        CallNumber::in_word(self.0)
    }

    /// The rank where it arose, within its host.
    pub const fn origin(self) -> usize {
        (self.0 >> 8) as u8 as usize
    }

    /// Why.
    pub const fn cause(self) -> Cause {
        match self.0 as u8 {
            1 => Cause::Withdrew,
            2 => Cause::TimedOut,
            3 => Cause::Mismatch,
            4 => Cause::Overlap,
            5 => Cause::FailedInput,
            6 => Cause::MessageMismatch,
            7 => Cause::BadRouting,
            8 => Cause::RemoteGone,
            _ => Cause::Suspended,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_keeps_its_parts() {
        use Cause::*;
        for cause in
            [Withdrew, TimedOut, Mismatch, Overlap, FailedInput, MessageMismatch, BadRouting, RemoteGone, Suspended]
        {
            let (first, later) = (CallNumber::in_word(0), CallNumber::new(7));
            let fault = Fault::in_word(Fault::new(first, cause, 63).word()).unwrap().during(later);
            assert_eq!((fault.call(), fault.cause(), fault.origin()), (later, cause, 63));
        }
    }
}
