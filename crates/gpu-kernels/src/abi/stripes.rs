// SPDX-License-Identifier: Apache-2.0
//! How a long message to another host is cut into *stripes*, so that several blocks and FIFOs carry it.
//!
//! Each stripe has a connection of its own with each rank, which numbers and labels the messages that it takes part in.
//! Both ends work that out from the message alone. Their labels also say how many stripes each end wants, and the message is
//! cut into the fewer. So a launch with many peers does not have them all compete for the pool with all their stripes.

use super::{Label, BUFFERED_BYTES};

/// The most stripes of a message, and the most blocks that serve remote ranks. It is a power of two.
pub const MAX_REMOTE_BLOCKS: u32 = 8;
/// A smaller stripe would not fill its FIFO.
const LEAST_STRIPE_BYTES: u64 = 256 << 10;

/// A launch's stripes. Both numbers are powers of two, unless it has no messages for other hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Stripes {
    /// The most that take part in any of its messages.
    pub most: u8,
    /// How many it wants a message cut into. In a collective that is `most`, and all ranks have the same.
    pub wanted: u8,
}

impl Stripes {
    /// How many stripes take part in a message of so many `bytes`, if no more than `limit` may. A message that can be
    /// buffered has one.
    #[inline(always)]
    pub fn taking_part(bytes: u64, limit: u32) -> u32 {
        let worthwhile = (bytes / LEAST_STRIPE_BYTES).min(limit.into()) as u32;
        if bytes > BUFFERED_BYTES {
            1 << (31 - worthwhile.leading_zeros())
        } else {
            1
        }
    }

    /// The word in which an end sends its `label`, and how many stripes it has `wanted`.
    #[inline(always)]
    pub(crate) fn label_word(label: Label, wanted: u32) -> u64 {
        label.0 | u64::from(wanted.trailing_zeros()) << Label::BITS
    }

    /// Takes those apart again.
    #[inline(always)]
    pub(crate) fn in_label_word(word: u64) -> (Label, u32) {
        (Label(word & ((1 << Label::BITS) - 1)), 1 << (word >> Label::BITS))
    }

    /// Where the `stripe` begins in a message of so many `bytes` that is cut into `count`, and its size.
    #[inline(always)]
    pub(crate) fn part(bytes: u64, stripe: u32, count: u32) -> (u64, u64) {
        let share = ((bytes >> count.trailing_zeros()) + 128) & !127;
        let start = (u64::from(stripe) * share).min(bytes);
        (start, share.min(bytes - start))
    }
}

const _: () = assert!(MAX_REMOTE_BLOCKS.trailing_zeros() < 1 << (64 - Label::BITS));

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn only_a_message_that_cannot_be_buffered_has_stripes() {
        let sizes = [0, BUFFERED_BYTES, BUFFERED_BYTES + 1, 2 << 20, 1 << 50];
        assert_eq!(sizes.map(|bytes| Stripes::taking_part(bytes, 8)), [1, 1, 4, 8, 8]);
        assert_eq!(sizes.map(|bytes| Stripes::taking_part(bytes, 2)), [1, 1, 2, 2, 2]);
    }

    #[test]
    fn the_stripes_cover_a_message_once() {
        for bytes in [BUFFERED_BYTES + 1, (2 << 20) - 1, 2 << 20, 1_234_567_891_011] {
            for count in [1, 2, 4, 8] {
                let end = (0..MAX_REMOTE_BLOCKS).fold(0, |end, stripe| {
                    let (start, size) = Stripes::part(bytes, stripe, count);
                    assert_eq!((start, size > 0), (end, stripe < count));
                    start + size
                });
                assert_eq!(end, bytes);
            }
        }
    }
}
