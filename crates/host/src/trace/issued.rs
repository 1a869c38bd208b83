// SPDX-License-Identifier: Apache-2.0
//! What a rank has issued outside graphs.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::progress::Launches;
use super::record::REMEMBERED;
use crate::base::call::Summary;

/// Twice what is read, so that a reader is seldom overtaken.
const SLOTS: usize = 2 * REMEMBERED;

/// It is written under the lock of the rank's queue, so a call pays for a few plain stores and no more.
/// The counters vouch for nothing, and are relaxed.
pub(super) struct Issued {
    collectives: AtomicU64,
    messages: AtomicU64,
    bytes: AtomicU64,
    /// How many slots have been filled.
    filled: AtomicU64,
    /// Each has a call's summary, and the count of collectives up to and including it.
    slots: [[AtomicU64; 2]; SLOTS],
}

#[inline]
fn add(counter: &AtomicU64, amount: u64) -> u64 {
    let sum = counter.load(Relaxed).wrapping_add(amount);
    counter.store(sum, Relaxed);
    sum
}

impl Issued {
    pub(super) fn new() -> Issued {
        Issued {
            collectives: AtomicU64::new(0),
            messages: AtomicU64::new(0),
            bytes: AtomicU64::new(0),
            filled: AtomicU64::new(0),
            slots: std::array::from_fn(|_| Default::default()),
        }
    }

    /// Returns the count of collectives.
    #[inline]
    pub(super) fn push(&self, summary: Summary, bytes: u64) -> u64 {
        let (is_collective, index) = (summary.is_collective(), self.filled.load(Relaxed));
        let collectives = add(&self.collectives, is_collective.into());
        add(&self.messages, (!is_collective).into());
        add(&self.bytes, bytes);
        // Release: a reader that sees a slot's new words sees that `filled` had come to it, and the other way round.
        let slot = &self.slots[index as usize % SLOTS];
        slot[0].store(summary.0, Release);
        slot[1].store(collectives, Release);
        self.filled.store(index + 1, Release);
        collectives
    }

    pub(super) fn launches(&self) -> Launches {
        Launches { collectives: self.collectives.load(Relaxed), messages: self.messages.load(Relaxed) }
    }

    /// Whether the latest is a launch of sends and receives.
    pub(super) fn ends_with_messages(&self) -> bool {
        // Acquire: pairs with `push`. Relaxed: a slot that has been overwritten since is a later launch's.
        let latest = self.filled.load(Acquire).wrapping_sub(1);
        Summary(self.slots[latest as usize % SLOTS][0].load(Relaxed)).is_messages()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// The latest calls, oldest first, less any that were overwritten while this read them.
    pub(super) fn latest(&self) -> Vec<(Summary, u64)> {
        // Acquire, for all: pairs with `push`.
        let end = self.filled.load(Acquire);
        let first = end.saturating_sub(REMEMBERED as u64);
        let read = |index| self.slots[index as usize % SLOTS].each_ref().map(|word| word.load(Acquire));
        let calls: Vec<_> = (first..end).map(read).collect();
        let overwritten = (self.filled.load(Acquire) + 1).saturating_sub(first + SLOTS as u64);
        calls.into_iter().skip(overwritten as usize).map(|[summary, number]| (Summary(summary), number)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_never_sees_a_slot_that_is_half_written() {
        const CALLS: u64 = 200_000;
        let (issued, barrier_of) = (Issued::new(), |count: u64| Summary(count << 27 | 10 << 7));
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| (1..=CALLS).for_each(|call| _ = issued.push(barrier_of(call), 2)));
            while !writer.is_finished() {
                let calls = issued.latest();
                assert!(calls.iter().all(|&(summary, number)| summary == barrier_of(number)), "{calls:?}");
                assert!(calls.windows(2).all(|pair| pair[0].1 + 1 == pair[1].1), "{calls:?}");
            }
        });
        assert!(issued.latest().iter().map(|call| call.1).eq(CALLS + 1 - REMEMBERED as u64..=CALLS));
        assert_eq!(issued.bytes(), 2 * CALLS);
    }
}
