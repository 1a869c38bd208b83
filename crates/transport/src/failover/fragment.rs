// SPDX-License-Identifier: Apache-2.0
//! The pieces that a put travels in.

use std::sync::atomic::Ordering::{Relaxed, Release};

use bytemuck::{Pod, Zeroable};

use crate::data::words;
use crate::data::{Key, Payload, Put, Segment};

/// A smaller stripe costs more in notices than it gains.
const SMALLEST_STRIPE: u64 = 32 << 10;
/// Bounds what a failure wastes, and how unevenly paths are loaded.
const LARGEST_STRIPE: u64 = 512 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Fragment {
    /// None if it has no bytes, or if they are known to have landed.
    pub(crate) write: Option<Write>,
    pub(crate) notice: Notice,
}

/// Bytes for the segment that the notice names.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Write {
    pub(crate) source: u64,
    pub(crate) offset: u64,
    pub(crate) bytes: u32,
}

/// Says that a fragment's write has landed, and what to store once all earlier ones have.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Notice {
    pub(crate) number: u64,
    pub(crate) key: Key,
    words_offset: u64,
    words: [u64; 2],
    word_count: u32,
    signal_count: u32,
    signal_offset: u64,
    signal_value: u64,
}

impl Fragment {
    /// Cuts `put` into at least one, numbered from `first`, to be shared among so many `paths`.
    pub(super) fn cut(put: Put, first: u64, paths: usize) -> impl Iterator<Item = Fragment> {
        let (source, bytes, words, word_count) = match put.payload {
            Payload::Bytes { address: source, bytes } => (source, u64::from(bytes), [0; 2], 0),
            Payload::Words { words, count } => (0, 0, words, count),
        };
        let stripe = bytes.div_ceil(paths as u64).next_multiple_of(4096).clamp(SMALLEST_STRIPE, LARGEST_STRIPE);
        let count = bytes.div_ceil(stripe).max(1);
        (0..count).map(move |index| {
            let start = index * stripe;
            let signal = put.signal.filter(|_| index + 1 == count);
            let offset = put.offset.saturating_add(start);
            let length = stripe.min(bytes - start) as u32;
            Fragment {
                write: (length > 0).then_some(Write { source: source + start, offset, bytes: length }),
                notice: Notice {
                    number: first + index,
                    key: put.key,
                    words_offset: put.offset,
                    words,
                    word_count,
                    signal_count: signal.is_some().into(),
                    signal_offset: signal.map_or(0, |signal| signal.offset),
                    signal_value: signal.map_or(0, |signal| signal.value),
                },
            }
        })
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.write.map_or(0, |write| write.bytes.into())
    }

    /// Whether it takes long enough on the wire to be worth a completion of its own.
    #[cfg(feature = "ib")]
    pub(crate) fn is_large(&self) -> bool {
        self.bytes() >= SMALLEST_STRIPE
    }
}

impl Notice {
    pub(crate) fn has_signal(&self) -> bool {
        self.signal_count > 0
    }

    /// Stores its words and its signal, unless they are outside what peers may write to.
    pub(crate) fn carry_out(&self, segment: &Segment) -> Option<()> {
        let place = |offset, count: u32| match count {
            0 => Some(&[][..]),
            _ if segment.is_on_gpu() => None,
            _ => words(segment, offset, count.into()),
        };
        let targets = place(self.words_offset, self.word_count)?;
        let signal = place(self.signal_offset, self.signal_count)?;
        // Relaxed: a signal releases them.
        for (word, value) in targets.iter().zip(self.words) {
            word.store(value, Relaxed);
        }
        if let Some(word) = signal.first() {
            // Release: whoever sees the signal sees the payloads before it.
            word.store(self.signal_value, Release);
        }
        Some(())
    }
}

#[test]
fn stored_samples_keep_their_meaning() {
    crate::samples::check("verbs notice", |bytes| format!("{:?}", bytemuck::pod_read_unaligned::<Notice>(bytes)));
}
