// SPDX-License-Identifier: Apache-2.0
//! What a rank's header offers its peers.

use crate::arch::Address;

/// One of the two last words of a header, which ranks need not agree on. Its top two bits say what the rest is:
///
/// | bits | the rest |
/// |---|---|
/// | 00 | the address of a buffer that peers may use |
/// | 01 | a window's key, and the offset there of such a buffer |
/// | 10 | the address of a buffer that they may not use, which still tells two launches of the rank apart |
/// | 11 | half of the digest of a [`FusedGroup`](super::FusedGroup) |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Offer(pub(crate) u64);

const PRIVATE: u64 = 1 << 63;
const IN_WINDOW: u64 = 1 << 62;
const KIND: u64 = PRIVATE | IN_WINDOW;
const OFFSET_BITS: u32 = 39;
const OFFSET: u64 = (1 << OFFSET_BITS) - 1;

impl Offer {
    /// A buffer that every peer can address.
    pub fn address(address: Address) -> Offer {
        Offer(address)
    }

    /// A buffer that peers must leave alone.
    pub fn private(address: Address) -> Offer {
        Offer(address | PRIVATE)
    }

    /// A buffer in a window, unless the key or the offset is too large to tell.
    pub fn window(key: u32, offset: u64) -> Option<Offer> {
        let fits = u64::from(key) < IN_WINDOW >> OFFSET_BITS && offset <= OFFSET;
        fits.then_some(Offer(IN_WINDOW | u64::from(key) << OFFSET_BITS | offset))
    }

    /// It keeps 62 bits of `digest`.
    pub fn fusion(digest: u64) -> Offer {
        Offer(digest | KIND)
    }

    /// Whether it offers a buffer, by its address or in a window.
    #[inline(always)]
    pub(crate) fn is_reachable(self) -> bool {
        self.0 & PRIVATE == 0
    }

    #[inline(always)]
    pub(crate) fn is_address(self) -> bool {
        self.0 & KIND == 0
    }

    #[inline(always)]
    pub(crate) fn is_window(self) -> bool {
        self.0 & KIND == IN_WINDOW
    }

    /// The key of its window, if it has one.
    pub(crate) fn key(self) -> Option<u32> {
        self.is_window().then_some(((self.0 & !KIND) >> OFFSET_BITS) as u32)
    }

    /// The offset in that window.
    #[inline(always)]
    pub(crate) fn offset(self) -> u64 {
        self.0 & OFFSET
    }

    /// Whether a peer offers its buffer as this does: by address, or in the same window.
    #[inline(always)]
    pub(crate) fn is_like(self, theirs: Offer) -> bool {
        (self.0 ^ theirs.0) & if self.is_window() { !OFFSET } else { KIND } == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_kind_of_offer_is_taken_for_another() {
        let window = Offer::window((1 << 23) - 1, OFFSET).unwrap();
        let offers = [Offer::address(1 << 56), window, Offer::private(1 << 56), Offer::fusion(window.0)];
        assert_eq!(offers.map(Offer::is_address), [true, false, false, false]);
        assert_eq!(offers.map(Offer::is_reachable), [true, true, false, false]);
        assert_eq!(offers.map(Offer::key), [None, Some((1 << 23) - 1), None, None]);
        assert_eq!(offers.map(|theirs| offers[0].is_like(theirs)), [true, false, false, false]);
        assert_eq!([Offer::window(1 << 23, 0), Offer::window(1, OFFSET + 1)], [None, None]);
    }

    #[test]
    fn offers_in_one_window_are_alike_at_any_offset() {
        let [own, moved, other] = [(7, 16), (7, 4096), (8, 16)].map(|(key, at)| Offer::window(key, at).unwrap());
        assert!(own.is_like(moved) && !own.is_like(other) && moved.offset() == 4096);
    }
}
