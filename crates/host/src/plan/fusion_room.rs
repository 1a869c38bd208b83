// SPDX-License-Identifier: Apache-2.0
//! Whether a fused group's words fit the lines between two ranks, and in how many phases they go.

#[derive(Clone, Copy, Debug)]
pub(super) struct FusionRoom {
    pub(super) ranks: u64,
    /// In a slot.
    pub(super) lines: u64,
    /// The words in a row that have one owner.
    pub(super) warp: u64,
    /// The least that a second phase must spare a rank from sending.
    pub(super) worthwhile_bytes: u64,
}

impl FusionRoom {
    /// The [`second_phase`](quoit_kernels::abi::FusedGroup::second_phase) for so many `words`, of which the first call has
    /// `first_words`, if they fit.
    pub(super) fn second_phase(self, first_words: u64, words: u64) -> Option<u32> {
        let FusionRoom { ranks, lines, warp, worthwhile_bytes } = self;
        let share = words.div_ceil(warp * ranks) * warp;
        let saved_bytes = 8 * (words - first_words) * (ranks - 1) * ranks.saturating_sub(2) / ranks;
        match (words <= lines, first_words + 2 * share <= lines) {
            (false, false) => None,
            (true, fits_two) if !fits_two || saved_bytes < worthwhile_bytes => Some(0),
            _ => Some(share as u32),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROOM: FusionRoom = FusionRoom { ranks: 8, lines: 1000, warp: 32, worthwhile_bytes: 21_000 };

    #[test]
    fn there_are_two_phases_if_they_save_enough_or_one_does_not_fit() {
        assert_eq!([509, 510].map(|words| ROOM.second_phase(10, words)), [Some(0), Some(64)]);
        let reluctant = FusionRoom { worthwhile_bytes: u64::MAX, ..ROOM };
        let phases = [1000, 1001, 3840, 3841].map(|words| reluctant.second_phase(10, words));
        assert_eq!(phases, [Some(0), Some(128), Some(480), None]);
    }

    #[test]
    fn two_ranks_gain_nothing_by_a_second_leg() {
        let pair = FusionRoom { ranks: 2, worthwhile_bytes: 1, ..ROOM };
        assert_eq!([1000, 1001].map(|words| pair.second_phase(10, words)), [Some(0), None]);
    }
}
