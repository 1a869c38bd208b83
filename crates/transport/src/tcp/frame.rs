// SPDX-License-Identifier: Apache-2.0
//! Puts as a stream of bytes: a header of eight little-endian words, and then any payload.
//!
//! A large payload may instead be cut into *parts*, which go in turn over a peer's further streams, the *stripes*. The main
//! stream then has a *fence* in its place, which holds back all later signals until the parts so far have landed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::data::{Key, Payload, Put, Segment, Signal, words};

pub(super) const HEADER_BYTES: usize = 64;
/// In the first word: the payload is in the header's last two words.
const HAS_WORDS: u64 = 1;
const HAS_SIGNAL: u64 = 2;
/// In place of `HAS_WORDS`: the last two words are a `Fence`.
const HAS_FENCE: u64 = 4;
const TRESPASS: &str = "it wrote outside the memory that it may write to";

/// All in host memory.
pub(super) type Segments = BTreeMap<Key, Segment>;

/// How many parts a sender has dealt out, and over how many stripes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Fence {
    pub(super) parts: u64,
    pub(super) stripes: u8,
}

impl Fence {
    /// How many parts there are before the first that has not been moved, if each stripe has moved `count` of its own.
    pub(super) fn parts_in_order(self, count: impl Fn(u8) -> u64) -> u64 {
        (0..self.stripes).map(|stripe| self.first_missing(stripe, count(stripe))).min().unwrap_or(0)
    }

    /// The number of a stripe's next part, after `count` of its own.
    pub(super) fn first_missing(self, stripe: u8, count: u64) -> u64 {
        count * u64::from(self.stripes) + u64::from(stripe)
    }
}

pub(super) fn header(put: &Put) -> [u8; HEADER_BYTES] {
    match put.payload {
        Payload::Bytes { bytes, .. } => encode(put, 0, bytes, [0; 2]),
        Payload::Words { words, count } => encode(put, HAS_WORDS, count, words),
    }
}

/// What the main stream has for a put whose payload has gone in parts.
pub(super) fn fence_header(put: &Put, fence: Fence) -> [u8; HEADER_BYTES] {
    encode(put, HAS_FENCE, 0, [fence.parts, fence.stripes.into()])
}

fn encode(put: &Put, flags: u64, size: u32, [first, second]: [u64; 2]) -> [u8; HEADER_BYTES] {
    let (flags, signal, value) =
        put.signal.map_or((flags, 0, 0), |signal| (flags | HAS_SIGNAL, signal.offset, signal.value));
    bytemuck::cast([flags, size.into(), put.key, put.offset, signal, value, first, second].map(u64::to_le))
}

/// It holds offsets and not addresses, as its segment may be withdrawn at any time.
#[derive(Debug)]
struct Arriving {
    key: Key,
    offset: u64,
    left: usize,
    signal: Option<Signal>,
}

/// Carries out the puts in one stream, from its start. It does no I/O.
#[derive(Debug, Default)]
pub struct Decoder {
    header: Vec<u8>,
    arriving: Option<Arriving>,
    /// How many puts' payloads have landed.
    pub(super) puts: u64,
    /// The latest in the stream, and how many parts are known to have landed.
    pub(super) fence: Fence,
    landed_parts: u64,
    /// The signals that are behind a fence, each with the parts that it waits for.
    held: VecDeque<(u64, Key, Signal)>,
}

impl Decoder {
    /// Takes the stream's next bytes. After an error the stream is of no more use.
    pub fn feed(&mut self, segments: &Segments, mut bytes: &[u8]) -> Result<(), &'static str> {
        while !bytes.is_empty() {
            let room = self.room(segments)?;
            let wanted = room.map_or(HEADER_BYTES - self.header.len(), |(_, left)| left);
            let (part, rest) = bytes.split_at(wanted.min(bytes.len()));
            bytes = rest;
            if let Some((at, _)) = room {
                // SAFETY: the segment has that much room there.
                unsafe { (at as *mut u8).copy_from_nonoverlapping(part.as_ptr(), part.len()) };
                self.landed(segments, part.len());
                continue;
            }
            self.header.extend_from_slice(part);
            if let Ok(header) = bytemuck::try_pod_read_unaligned::<[u64; 8]>(&self.header) {
                self.header.clear();
                self.begin(segments, header.map(u64::from_le)).ok_or(TRESPASS)?;
            }
        }
        Ok(())
    }

    fn begin(&mut self, segments: &Segments, header: [u64; 8]) -> Option<()> {
        let [flags, size, key, offset, signal, value, first, second] = header;
        let segment = segments.get(&key)?;
        let signal = (flags & HAS_SIGNAL != 0).then_some(Signal { offset: signal, value });
        if let Some(signal) = signal {
            words(segment, signal.offset, 1)?;
        }
        let left = match (flags & !HAS_SIGNAL, size) {
            (0, bytes) => segment.locate(offset, bytes).map(|_| bytes as usize)?,
            (HAS_WORDS, count @ ..=2) => {
                for (word, value) in words(segment, offset, count)?.iter().zip([first, second]) {
                    // Relaxed: a signal releases it.
                    word.store(value, Relaxed);
                }
                0
            }
            (HAS_FENCE, 0) if first >= self.fence.parts && second > 0 => {
                self.fence = Fence { parts: first, stripes: second.try_into().ok()? };
                0
            }
            _ => return None,
        };
        self.arriving = Some(Arriving { key, offset, left, signal });
        self.landed(segments, 0);
        Some(())
    }

    /// The address and the size of the payload that the stream goes on with, for a reader that can put it there.
    pub(super) fn room(&self, segments: &Segments) -> Result<Option<(u64, usize)>, &'static str> {
        let Some(put) = &self.arriving else { return Ok(None) };
        let address = segments.get(&put.key).and_then(|segment| segment.locate(put.offset, put.left as u64));
        Ok(Some((address.ok_or(TRESPASS)?, put.left)))
    }

    pub(super) fn is_between_puts(&self) -> bool {
        self.arriving.is_none()
    }

    /// Takes note that the first `bytes` bytes of the `room` are filled.
    pub(super) fn landed(&mut self, segments: &Segments, bytes: usize) {
        let Some(put) = &mut self.arriving else { return };
        put.offset += bytes as u64;
        put.left -= bytes;
        let Some(Arriving { key, signal, .. }) = self.arriving.take_if(|put| put.left == 0) else { return };
        self.puts += 1;
        self.held.extend(signal.map(|signal| (self.fence.parts, key, signal)));
        self.release(segments, self.landed_parts);
    }

    /// Takes note that so many of the first `parts` have landed, and stores the signals that waited for no more.
    pub(super) fn release(&mut self, segments: &Segments, parts: u64) {
        self.landed_parts = parts;
        while let Some(&(_, key, signal)) = self.held.front().filter(|&&(needed, ..)| needed <= parts) {
            self.held.pop_front();
            if let Some([word]) = segments.get(&key).and_then(|segment| words(segment, signal.offset, 1)) {
                // Release: whoever sees the signal sees the payloads before it.
                word.store(signal.value, Release);
            }
        }
    }

    /// Whether a fence has come ahead of some of its parts.
    pub(super) fn awaits_parts(&self) -> bool {
        self.landed_parts < self.fence.parts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Key = 7;

    /// Lets peers write to words 2 to 13.
    fn segments(memory: &mut [u64; 16]) -> Segments {
        // SAFETY: each test's memory outlives its segments, and is read only after their last use.
        [(KEY, unsafe { Segment::new(memory.as_mut_ptr() as u64, 128) }.writable_within(16..112))].into()
    }

    fn land(stream: &[u8], step: usize) -> (Result<(), &'static str>, [u64; 16]) {
        let mut memory = [0; 16];
        let (segments, mut decoder) = (segments(&mut memory), Decoder::default());
        (stream.chunks(step).try_for_each(|part| decoder.feed(&segments, part)), memory)
    }

    fn put(payload: Payload, offset: u64, signal: u64) -> Vec<u8> {
        header(&Put::new(0, 0, payload, (KEY, offset), Some(Signal { offset: signal, value: 9 }))).to_vec()
    }

    #[test]
    fn puts_land_however_the_stream_is_cut() {
        let silent = header(&Put::new(0, 0, Payload::Bytes { address: 0, bytes: 1 }, (KEY, 48), None)).to_vec();
        let (bytes, word) = (
            put(Payload::Bytes { address: 0, bytes: 9 }, 16, 32),
            put(Payload::Words { words: [5, 6], count: 1 }, 104, 40),
        );
        let stream = [bytes, vec![1; 9], silent, vec![3], word].concat();
        for step in 1..=stream.len() {
            let expected = [0, 0, 0x0101_0101_0101_0101, 1, 9, 9, 3, 0, 0, 0, 0, 0, 0, 5, 0, 0];
            assert_eq!(land(&stream, step), (Ok(()), expected));
        }
    }

    #[test]
    fn stored_samples_keep_their_meaning() {
        crate::samples::check("put over TCP", |bytes| match land(bytes, bytes.len()) {
            (Ok(()), memory) => format!("words {:?}", &memory[..5]),
            (Err(error), _) => error.into(),
        });
    }

    #[test]
    fn a_signal_waits_for_the_last_byte() {
        assert_eq!(land(&[put(Payload::Bytes { address: 0, bytes: 9 }, 16, 32), vec![1; 8]].concat(), 100).1[4], 0);
    }

    #[test]
    fn signals_behind_a_fence_wait_for_its_parts_and_keep_their_order() {
        let empty = Payload::Bytes { address: 0, bytes: 0 };
        let fence = |parts, value| {
            let put = Put::new(0, 0, empty, (KEY, 16), Some(Signal { offset: 32, value }));
            fence_header(&put, Fence { parts, stripes: 2 }).to_vec()
        };
        let stream = [fence(1, 5), put(empty, 16, 40), fence(3, 6)].concat();
        for (parts, signals) in [(0, [0, 0]), (1, [5, 9]), (2, [5, 9]), (3, [6, 9])] {
            let (mut memory, mut decoder) = ([0; 16], Decoder::default());
            let segments = segments(&mut memory);
            assert_eq!(decoder.feed(&segments, &stream), Ok(()));
            decoder.release(&segments, parts);
            assert_eq!((&memory[4..6], decoder.awaits_parts()), (&signals[..], parts < 3));
        }
    }

    #[test]
    fn a_stripe_that_is_ahead_makes_up_for_none_that_is_behind() {
        let in_order = |counts: [u64; 3]| Fence { parts: 0, stripes: 3 }.parts_in_order(|it| counts[usize::from(it)]);
        assert_eq!([[0, 9, 9], [1, 0, 9], [2, 2, 1], [2, 2, 2]].map(in_order), [0, 1, 5, 6]);
    }

    #[test]
    fn nothing_lands_in_a_segment_that_is_withdrawn_in_mid_put() {
        let (mut memory, mut decoder) = ([0; 16], Decoder::default());
        assert_eq!(decoder.feed(&segments(&mut memory), &put(Payload::Bytes { address: 0, bytes: 8 }, 16, 32)), Ok(()));
        assert_eq!((decoder.feed(&Segments::new(), &[1; 8]), memory), (Err(TRESPASS), [0; 16]));
    }

    #[test]
    fn nothing_lands_outside_a_segment() {
        let (bytes, words) =
            (|count| Payload::Bytes { address: 0, bytes: count }, |count| Payload::Words { words: [5, 6], count });
        let puts = [
            header(&Put::new(0, 0, bytes(8), (KEY + 1, 16), None)).to_vec(),
            put(bytes(8), 8, 32),
            put(bytes(9), 104, 32),
            put(bytes(8), u64::MAX - 3, 32),
            put(bytes(u32::MAX), 16, 32),
            put(bytes(0), 16, 112),
            put(bytes(0), 16, 33),
            put(words(2), 104, 32),
            put(words(1), 20, 32),
            put(words(3), 16, 32),
        ];
        for put in puts {
            let (outcome, memory) = land(&[put, vec![1; 16]].concat(), 100);
            assert!(outcome.is_err() && memory == [0; 16]);
        }
    }
}
