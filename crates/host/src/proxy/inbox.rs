// SPDX-License-Identifier: Apache-2.0
//! Shares a rank's inbox among the remote ranks that ask to buffer messages there. It does no I/O.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::ops::Range;

use quoit_kernels::abi::{BUFFERED_BYTES, BUFFERED_MESSAGES, Record};

pub(super) struct Inbox {
    room: Range<u64>,
    /// Where each record begins and ends.
    taken: BTreeMap<u64, u64>,
    /// Each sender's records, oldest first: their offsets, and their messages' bytes.
    queues: BTreeMap<usize, VecDeque<(u64, u64)>>,
    /// Those who have been refused since a record was last freed.
    refused: BTreeSet<usize>,
    freed: u64,
}

impl Inbox {
    pub(super) fn new(room: Range<u64>) -> Inbox {
        Inbox { room, taken: BTreeMap::new(), queues: BTreeMap::new(), refused: BTreeSet::new(), freed: 0 }
    }

    /// How many records have ever been freed.
    pub(super) fn freed(&self) -> u64 {
        self.freed
    }

    pub(super) fn oldest_record(&self, sender: usize) -> Option<u64> {
        self.queues.get(&sender)?.front().map(|&(offset, _)| offset)
    }

    /// The offset of a new record for so many `bytes`, unless there is no room or the sender has had its share.
    pub(super) fn grant(&mut self, sender: usize, bytes: u64) -> Option<u64> {
        let queue = self.queues.entry(sender).or_default();
        let held: u64 = queue.iter().map(|&(_, bytes)| bytes).sum();
        let is_within_share = (queue.len() as u64) < BUFFERED_MESSAGES && bytes <= BUFFERED_BYTES - held;
        let size = Record::HEAD_BYTES + bytes.min(BUFFERED_BYTES).next_multiple_of(Record::HEAD_BYTES);
        let gap_starts = [self.room.start].into_iter().chain(self.taken.values().copied());
        let mut gaps = gap_starts.zip(self.taken.keys().copied().chain([self.room.end]));
        let Some((offset, _)) = gaps.find(|(start, end)| is_within_share && end - start >= size) else {
            self.refused.insert(sender);
            return None;
        };
        self.taken.insert(offset, offset + size);
        queue.push_back((offset, bytes));
        Some(offset)
    }

    /// Frees the sender's oldest record, and returns the ranks that should ask again.
    pub(super) fn free(&mut self, sender: usize) -> BTreeSet<usize> {
        if let Some((offset, _)) = self.queues.get_mut(&sender).and_then(VecDeque::pop_front) {
            self.taken.remove(&offset);
        }
        self.freed += 1;
        mem::take(&mut self.refused)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sender_has_its_share_whatever_it_had_before() {
        let mut inbox = Inbox::new(128..4 << 20);
        let mut seed = 1u64;
        for _ in 0..1000 {
            let mut left = BUFFERED_BYTES;
            for _ in 0..8 {
                seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
                let bytes = (seed >> 33) % (left + 1);
                left -= bytes;
                assert!(inbox.grant(1, bytes).is_some());
            }
            assert_eq!(inbox.grant(1, left + 1), None);
            assert_eq!(inbox.free(1), [1].into());
            (1..8).for_each(|_| assert!(inbox.free(1).is_empty()));
        }
        (0..BUFFERED_MESSAGES).for_each(|_| assert!(inbox.grant(1, 0).is_some()));
        assert_eq!((inbox.grant(1, 0), inbox.grant(2, u64::MAX)), (None, None));
    }

    #[test]
    fn room_goes_to_whoever_asks_and_the_refused_hear_of_more() {
        let mut inbox = Inbox::new(1024..1024 + 3 * 256);
        let offsets = [7, 9000, 7, 5].map(|sender| inbox.grant(sender, 100));
        assert_eq!(offsets, [Some(1024), Some(1280), Some(1536), None]);
        assert_eq!((inbox.free(7), inbox.oldest_record(7), inbox.freed()), ([5].into(), Some(1536), 1));
        assert_eq!((inbox.grant(5, 129), inbox.grant(5, 128)), (None, Some(1024)));
    }
}
