// SPDX-License-Identifier: Apache-2.0
//! The one binary tree in which a job's hosts are reduced, and the links between hosts that follow from it.
//!
//! The tree is complete, and its leaves are numbered by their *places*. Where hosts are fewer than places, the first ones
//! are in pairs, and each of the rest is *alone* at two neighbouring places. At each *level* a place is linked to the one
//! that differs in that bit. So any number of hosts takes the rounds, and sends the bytes, of the next power of two.
//!
//! The lowest bit of a place is its *side*. A host that is alone has a link on each side, and none at level 0.

/// The most links that a gateway has. A job has at most 2^14 hosts.
pub const MAX_LINKS: u32 = 27;

/// The slots in a block's FIFO on a link: enough for the tiles of four rounds, two on their way and two whose credits are.
/// Level 0 carries a tile in every round, and the others in at most every other.
#[inline(always)]
pub fn link_slots(link: u32) -> u32 {
    if link == 0 {
        4
    } else {
        2
    }
}

/// Hosts, places and levels given to its methods exist.
#[derive(Clone, Copy, Debug)]
pub struct HostTree {
    hosts: u32,
}

impl HostTree {
    /// For two or more hosts.
    #[inline(always)]
    pub fn new(hosts: u32) -> HostTree {
        HostTree { hosts }
    }

    /// How many levels it has.
    #[inline(always)]
    pub fn levels(self) -> u32 {
        32 - (self.hosts - 1).leading_zeros()
    }

    #[inline(always)]
    fn pairs(self) -> u32 {
        self.hosts - (1 << (self.levels() - 1))
    }

    /// Whether `host` stands at two places.
    #[inline(always)]
    pub fn is_alone(self, host: u32) -> bool {
        host >= 2 * self.pairs()
    }

    /// The place at which the pieces of `host`'s ranks are. Hosts that are alone take either side equally often in every
    /// subtree, so that both hosts of a pair have as much to pass on.
    #[inline(always)]
    pub fn place_of(self, host: u32) -> u32 {
        let both = host.wrapping_sub(self.pairs());
        if self.is_alone(host) {
            both << 1 | both.count_ones() & 1
        } else {
            host
        }
    }

    /// The host that stands at `place`.
    #[inline(always)]
    pub fn host_at(self, place: u32) -> u32 {
        place.min(self.pairs() + place / 2)
    }

    /// How many links are numbered. A host has only some of them.
    #[inline(always)]
    pub fn links(self) -> u32 {
        self.link(self.levels() - 1, 1) + 1
    }

    /// The number of a link, which is the same at both its ends.
    #[inline(always)]
    pub fn link(self, level: u32, side: u32) -> u32 {
        if self.hosts.is_power_of_two() || level == 0 {
            level
        } else {
            2 * level - 1 + side
        }
    }

    /// The side of `host`'s links. One that is alone has both, and takes `wanted`.
    #[inline(always)]
    pub fn side_of(self, host: u32, wanted: u32) -> u32 {
        if self.is_alone(host) {
            wanted
        } else {
            host & 1
        }
    }

    /// The host at the other end of a link. It is `host` itself if there is no such link.
    #[inline(always)]
    pub fn peer(self, host: u32, level: u32, side: u32) -> u32 {
        self.host_at((self.place_of(host) & !1 | side) ^ 1 << level)
    }

    /// Whether `host` sends its header on a link. Both hosts of a pair know the same, so one that is alone hears only side 0.
    #[inline(always)]
    pub fn tells(self, host: u32, level: u32, side: u32) -> bool {
        let peer = self.peer(host, level, side);
        (peer != host) & (self.side_of(host, side) == side) & ((side == 0) | !self.is_alone(peer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn five_hosts_are_a_pair_and_three_that_are_alone() {
        let tree = HostTree::new(5);
        assert_eq!([0, 1, 2, 3, 4, 5, 6, 7].map(|place| tree.host_at(place)), [0, 1, 2, 2, 3, 3, 4, 4]);
        assert_eq!([0, 1, 2, 3, 4].map(|host| tree.place_of(host)), [0, 1, 3, 5, 6]);
        assert_eq!((tree.levels(), tree.links(), HostTree::new((1 << 14) - 1).links()), (3, 5, MAX_LINKS));
    }
}
