// SPDX-License-Identifier: Apache-2.0
//! The LL lines in which a header crosses a link between hosts, with the tile of a small call behind it.
//!
//! A kernel writes them to an *outbox*, with no fence. Its proxy sends them once all bear the call's stamp, to a *mailbox* of
//! the peer's, which is laid out alike. Even and odd calls have their own, so they need no credit: a rank that has
//! completed a call knows that all have finished the one before.

use super::{CallNumber, LINE_BYTES};
use crate::arch::{Address, Flag};
use core::sync::atomic::Ordering::Acquire;

/// The places of the lines in either. The first is not sent: in an outbox it says how many are, and in a mailbox the
/// put's signal has its place.
pub struct Mailbox;

impl Mailbox {
    /// The line of the call's count. That of its signature follows.
    pub(crate) const HEADER: u32 = 1;
    /// The first line of the tile.
    pub(crate) const TILE: u32 = 3;
    /// Where the bytes that are sent begin.
    pub const PAYLOAD: u64 = LINE_BYTES;

    /// The size of one that has room for a tile of so many `bytes`, which is a multiple of 16.
    #[inline(always)]
    pub(super) fn bytes(tile: u32) -> u32 {
        (Mailbox::TILE + 1 + tile / 8) * LINE_BYTES as u32
    }

    /// For the proxy: how many bytes there are to send, once the kernel has written them all.
    ///
    /// # Safety
    /// There is an outbox at `address`.
    pub unsafe fn written(address: Address, call: CallNumber) -> Option<u32> {
        let data = |offset: u64| {
            // Acquire: the transport goes on to read the word by other means.
            let word = Flag::at(address + offset).load(Acquire);
            ((word >> 32) as u32 == call.stamp()).then_some(word as u32)
        };
        let bytes = data(0)? * LINE_BYTES as u32;
        (0..u64::from(bytes) / 8).all(|word| data(Mailbox::PAYLOAD + 8 * word).is_some()).then_some(bytes)
    }
}
