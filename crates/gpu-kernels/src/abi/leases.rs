// SPDX-License-Identifier: Apache-2.0
//! What a copy of a rank's flags tells its host about the kernels that may be using its windows.

use super::{has_reached, CallCounter, CallNumber, Header, Offer, Scratch, MAX_BLOCKS, MAX_RANKS};
use crate::arch::{self, Address, Flag};

/// A copy of the first [`Scratch::FLAG_BYTES`] of the scratch of `rank`.
#[derive(Clone, Copy)]
pub struct Leases<'a> {
    words: &'a [u64],
    rank: u32,
    /// At address 0, so that its flags' addresses are offsets.
    scratch: Scratch,
}

impl<'a> Leases<'a> {
    /// `rank` is the owner's place on its host.
    pub fn new(words: &'a [u64], rank: u32) -> Leases<'a> {
        Leases { words, rank, scratch: Scratch::NULL }
    }

    fn word(self, offset: Address) -> u64 {
        self.words[offset as usize / 8]
    }

    fn flag(self, flag: Flag) -> u64 {
        self.word(flag.address())
    }

    /// Whether none of the owner's own blocks is running.
    pub fn is_idle(self) -> bool {
        CallCounter(self.flag(self.scratch.call_counter()) | self.flag(self.scratch.message_counter())).is_idle()
    }

    /// The ranks that have a block which has announced itself and not left, one bit each.
    pub fn holders(self) -> u64 {
        let is_inside = |peer, block| {
            !has_reached(
                self.flag(self.scratch.arrived(block, peer)),
                self.flag(self.scratch.leased_until(block, peer)),
            )
        };
        let holds_lease = |&peer: &u32| peer != self.rank && (0..MAX_BLOCKS).any(|block| is_inside(peer, block));
        (0..MAX_RANKS).filter(holds_lease).fold(0, |all, peer| all | 1 << peer)
    }

    /// Whether they may be using the window with this key. That takes an offer in one of the owner's last two headers,
    /// or in one that a running call has yet to post.
    pub fn may_reach(self, key: u32) -> bool {
        let halves = |call: CallNumber, which| {
            let line = self.scratch.header_line(call, self.rank * Header::WORDS + which);
            [line, line + 8].map(|offset| arch::split(self.word(offset)))
        };
        let counter = self.flag(self.scratch.call_counter());
        let call = Scratch::first_unfinished(counter, 0);
        [Header::INPUT, Header::OUTPUT].iter().any(|&which| {
            let offers = |call| {
                let [[low, _], [high, _]] = halves(call, which);
                Offer(arch::join(low, high)).key() == Some(key)
            };
            let is_unposted =
                !CallCounter(counter).is_idle() && halves(call, which).iter().any(|&[_, stamp]| stamp != call.stamp());
            is_unposted || offers(call) || offers(call.next())
        })
    }
}
