// SPDX-License-Identifier: Apache-2.0
//! How far a rank's kernels have got, from the words that they leave in its status block. It does no I/O.

use quoit_kernels::abi::CallNumber;

use super::record::{CallRecord, Stall};
use crate::base::call::Summary;

/// A count of collectives, and one of launches of sends and receives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Launches {
    pub(crate) collectives: u64,
    pub(crate) messages: u64,
}

impl Launches {
    pub(crate) fn total(self) -> u64 {
        self.collectives + self.messages
    }

    fn zip(self, other: Launches, combine: impl Fn(u64, u64) -> u64) -> Launches {
        let collectives = combine(self.collectives, other.collectives);
        Launches { collectives, messages: combine(self.messages, other.messages) }
    }
}

/// A rank at one moment.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sample {
    /// The status block's word of that name, and the summary beside it.
    pub(crate) finished: u64,
    pub(crate) summary: Summary,
    /// Its word of that name.
    pub(crate) waiting: u64,
    pub(crate) stall: Option<Stall>,
    pub(super) has_failed: bool,
    /// It is read after `finished`, so it has every eager launch that has ended.
    pub(crate) issued: Launches,
}

impl Sample {
    /// The latest launch that has succeeded.
    pub(super) fn last(&self) -> CallRecord {
        CallRecord { summary: self.summary, collectives: CallNumber::in_word(self.finished).get() }
    }
}

/// What has happened between two samples.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Delta {
    pub(super) ended: Launches,
    pub(super) replayed: Launches,
}

pub(super) struct Progress {
    call: CallNumber,
    /// The low bits of the number of the latest launch of messages.
    tag: u16,
    pub(super) ended: Launches,
    /// What has ended beyond all that was issued. It is exact whenever no eager call is queued.
    pub(super) replayed: Launches,
}

/// In `finished`, it marks a collective. One launch of messages in 65,536 has it too, and is counted with the next.
const COLLECTIVE_TAG: u16 = 1;

impl Progress {
    /// `start` is where the device's counters began.
    pub(super) fn new(start: u64) -> Progress {
        let (call, tag) = (CallNumber::new(start), (start as u16).wrapping_sub(1));
        Progress { call, tag, ended: Launches::default(), replayed: Launches::default() }
    }

    pub(super) fn advance(&mut self, sample: &Sample) -> Delta {
        let call = CallNumber::in_word(sample.finished);
        let is_of_messages = sample.finished as u16 != COLLECTIVE_TAG && sample.summary != Summary::default();
        let tag = if is_of_messages { sample.finished as u16 } else { self.tag };
        let ended = Launches {
            collectives: call.word(0).wrapping_sub(self.call.word(0)) >> 16,
            messages: tag.wrapping_sub(self.tag).into(),
        };
        (self.call, self.tag, self.ended) = (call, tag, self.ended.zip(ended, u64::wrapping_add));
        let replayed = self.ended.zip(sample.issued, u64::saturating_sub).zip(self.replayed, u64::saturating_sub);
        self.replayed = self.replayed.zip(replayed, u64::wrapping_add);
        Delta { ended, replayed }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launches(collectives: u64, messages: u64) -> Launches {
        Launches { collectives, messages }
    }

    fn sample(call: u64, tag: u16, issued: Launches) -> Sample {
        Sample { finished: call << 16 | u64::from(tag), summary: Summary(1 << 7), issued, ..Sample::default() }
    }

    #[test]
    fn what_ends_without_having_been_issued_was_replayed() {
        let (mut progress, none) = (Progress::new(0), Launches::default());
        assert_eq!(progress.advance(&Sample::default()), Delta { ended: none, replayed: none });
        assert_eq!(progress.advance(&sample(2, 1, launches(3, 0))), Delta { ended: launches(2, 0), replayed: none });
        assert_eq!(progress.advance(&sample(103, 1, launches(3, 0))).replayed, launches(100, 0));
        // Eager calls that are queued behind replays hide some of those, until they have ended too.
        assert_eq!(progress.advance(&sample(105, 1, launches(8, 0))).replayed, none);
        assert_eq!(progress.advance(&sample(110, 6, launches(8, 2))).replayed, launches(2, 5));
        assert_eq!((progress.ended, progress.replayed), (launches(110, 7), launches(102, 5)));
    }

    #[test]
    fn counts_go_on_across_a_wrap() {
        let mut progress = Progress::new(3u64.wrapping_neg());
        assert_eq!(progress.advance(&sample(2, 4, launches(5, 8))).ended, launches(5, 8));
        assert_eq!(progress.replayed, Launches::default());
    }
}
