// SPDX-License-Identifier: Apache-2.0
//! A schedule across hosts, as data: a list of steps, which each block of a host's ranks goes through in every *round*.
//!
//! A block numbers its tiles from 0. In round *r* a step works on tile *r* − `lag`, so the list is a pipeline. Each
//! tile goes by a way of its own through the [tree](super::HostTree), to which a step's guards say whether it belongs.
//! The planner writes a rank's programs to its scratch as it joins, and a launch names one.
//!
//! Between its steps a tile is in one of its block's *holds*, in scratch.

use crate::arch::{self, Address};

/// The holds that have a use of their own, so that steps may not keep tiles there.
pub struct Hold;

impl Hold {
    /// Where a gateway packs the cells of its own input, or finds those of its output.
    pub const PACKED: u8 = 0;
    /// The first of four in which a call that goes in lines has the plain form of its tiles. A program by doubling needs no more
    /// than the holds before them.
    pub const TO_HOST: u8 = 8;
    pub(crate) const FROM_HOST: u8 = 9;
    pub(crate) const TO_LINK: u8 = 10;
    pub(crate) const FROM_LINK: u8 = 11;
}

/// What guards test: the place at which a tile is reduced in the lower half, and the root's in the upper.
#[derive(Clone, Copy, Debug)]
pub struct Key(u32);

impl Key {
    /// Only the low bits of `tile` count.
    #[inline(always)]
    pub fn new(tile: u32, root_place: u32) -> Key {
        Key(tile & 0xffff | root_place << 16)
    }

    /// The side of the links on which the tile travels, where a host has a choice.
    #[inline(always)]
    pub fn side(self) -> u32 {
        self.0 & 1
    }
}

/// A condition on some bits of a [`Key`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    mask: u32,
    pattern: u32,
}

#[allow(missing_docs)]
impl Guard {
    pub const ALWAYS: Guard = Guard { mask: 0, pattern: 0 };
    pub const NEVER: Guard = Guard { mask: 0, pattern: 1 };

    /// The tile's place is `place` in the bits of `mask`.
    pub fn tile(mask: u32, place: u32) -> Guard {
        Guard { mask, pattern: place & mask }
    }

    /// The same for the root's.
    pub fn root(mask: u32, place: u32) -> Guard {
        Guard::tile(mask << 16, place << 16)
    }

    #[must_use]
    pub fn and(self, other: Guard) -> Guard {
        let conflicts = (self.pattern ^ other.pattern) & self.mask & other.mask != 0;
        if conflicts || self == Guard::NEVER || other == Guard::NEVER {
            return Guard::NEVER;
        }
        Guard { mask: self.mask | other.mask, pattern: self.pattern | other.pattern }
    }

    #[inline(always)]
    pub fn admits(self, key: Key) -> bool {
        key.0 & self.mask == self.pattern
    }

    /// Whether it admits any key whose tile is `tile` in the bits of `mask`.
    pub fn may_admit(self, tile: u32, mask: u32) -> bool {
        self.and(Guard::tile(mask, tile)) != Guard::NEVER
    }

    #[inline(always)]
    fn in_word(word: u64) -> Guard {
        Guard { mask: word as u32, pattern: (word >> 32) as u32 }
    }

    fn word(self) -> u64 {
        u64::from(self.mask) | u64::from(self.pattern) << 32
    }
}

/// Combines at most two tiles, the host's `own` and one that it `receives`, and `keeps` the result, or `sends` it, or both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// How many rounds after a tile set out this step has it.
    pub lag: u8,
    /// Whether it is every rank's, and copies between the rank's buffer and the gateways. Only its `own` guard then counts.
    pub stages: bool,
    /// Whether its own tile is the host's inputs, reduced in rank order; and not in the hold `from_hold`.
    pub reads_input: bool,
    /// Whether it keeps its result in the host's outputs; and not in the hold `to_hold`.
    pub writes_output: bool,
    /// Whether the tile that it receives is from the lower hosts, and so the first operand.
    pub receives_first: bool,
    /// See `reads_input`.
    pub from_hold: u8,
    /// See `writes_output`.
    pub to_hold: u8,
    /// The level of the link on which it receives.
    pub from_level: u8,
    /// The level of the link on which it sends.
    pub to_level: u8,
    /// A tile of ranks' pieces has a *part* for each of some places. This is the first that the step moves.
    pub first_part: u16,
    /// How many it moves.
    pub parts: u16,
    /// How many ranks' inputs are in its own tile, for an average.
    pub own_terms: u16,
    /// The same for the one that it receives.
    pub received_terms: u16,
    /// When it has a tile of its own.
    pub own: Guard,
    /// When it receives one.
    pub receives: Guard,
    /// When it keeps the result.
    pub keeps: Guard,
    /// When it sends that.
    pub sends: Guard,
}

/// Which of a step's guards admit a tile.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Operands {
    pub own: bool,
    pub receives: bool,
    pub keeps: bool,
    pub sends: bool,
}

impl Operands {
    /// Whether the step has anything to do.
    #[inline(always)]
    pub fn are_whole(self) -> bool {
        (self.own | self.receives) & (self.keeps | self.sends)
    }
}

impl Step {
    /// The size of a step in memory.
    pub const WORDS: u32 = 6;

    /// What it does with the tile that has `key`.
    #[inline(always)]
    pub fn operands(&self, key: Key) -> Operands {
        Operands {
            own: self.own.admits(key),
            receives: self.receives.admits(key),
            keeps: self.keeps.admits(key),
            sends: self.sends.admits(key),
        }
    }

    /// Its form in memory.
    pub fn words(&self) -> [u64; Step::WORDS as usize] {
        let flags = [self.stages, self.reads_input, self.writes_output, self.receives_first];
        let flags = flags.iter().rev().fold(0, |all, &flag| all << 1 | u8::from(flag));
        let bytes = [self.lag, flags, self.from_hold, self.to_hold, self.from_level, self.to_level, 0, 0];
        let halves = [self.first_part, self.parts, self.own_terms, self.received_terms];
        let halves = halves.iter().rev().fold(0, |all, &half| all << 16 | u64::from(half));
        [u64::from_le_bytes(bytes), halves, self.own.word(), self.receives.word(), self.keeps.word(), self.sends.word()]
    }

    /// Reads it back, given each `word` by its index.
    #[inline(always)]
    pub fn in_words(word: impl Fn(u32) -> u64) -> Step {
        let (bytes, halves) = (word(0), word(1));
        Step {
            lag: bytes as u8,
            stages: bytes & 1 << 8 != 0,
            reads_input: bytes & 2 << 8 != 0,
            writes_output: bytes & 4 << 8 != 0,
            receives_first: bytes & 8 << 8 != 0,
            from_hold: (bytes >> 16) as u8,
            to_hold: (bytes >> 24) as u8,
            from_level: (bytes >> 32) as u8,
            to_level: (bytes >> 40) as u8,
            first_part: halves as u16,
            parts: (halves >> 16) as u16,
            own_terms: (halves >> 32) as u16,
            received_terms: (halves >> 48) as u16,
            own: Guard::in_word(word(2)),
            receives: Guard::in_word(word(3)),
            keeps: Guard::in_word(word(4)),
            sends: Guard::in_word(word(5)),
        }
    }
}

/// An entry of the directory with which a rank's programs begin.
#[derive(Clone, Copy, Debug)]
pub struct Program {
    /// Where its steps are, in words from the start of the directory. Their lags never rise.
    pub first_word: u32,
    /// How many there are.
    pub steps: u8,
    /// Up to this level a tile goes only one way along a link, towards its place. Above it hosts swap tiles. A tile of
    /// ranks' pieces has a part for each place that is its own in these levels' bits.
    pub tree_levels: u8,
}

impl Program {
    /// The round in which the header of level 0 is sent. Each later level's is sent in the round in which that of the
    /// level before is heard: one is heard as a round begins, and sent as it ends, or with the round's tile.
    pub const FIRST_HEADER_ROUND: u32 = 1;

    /// Its form in memory.
    pub fn word(self) -> u64 {
        u64::from(self.first_word) | u64::from(self.steps) << 32 | u64::from(self.tree_levels) << 40
    }

    /// # Safety
    /// There is a directory at `address`, which has that `index`.
    #[inline(always)]
    pub unsafe fn at(address: Address, index: u8) -> Program {
        let word = arch::load(address + u64::from(index) * 8, 8);
        Program { first_word: word as u32, steps: (word >> 32) as u8, tree_levels: (word >> 40) as u8 }
    }
}
