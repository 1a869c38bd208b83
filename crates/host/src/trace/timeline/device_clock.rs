// SPDX-License-Identifier: Apache-2.0
//! From a device's clock to this machine's. It does no I/O.
//!
//! An entry is seen after it was written, so each bounds the offset from above, and the one that was seen soonest is
//! nearest. An old bound is loosened by as much as the two clocks may have drifted since.

use std::ops::Range;

/// The clocks are taken to drift by no more than one part in this many.
const STEADINESS: u64 = 50_000;
/// A look that comes this soon after the one before gives a close bound.
const SHARP_NS: u64 = 10_000;

pub(super) struct DeviceClock {
    /// Whether it is known to be this machine's.
    is_own: bool,
    /// The best bound, and when it was found.
    best: Option<(i64, u64)>,
    sharp_at: Option<u64>,
}

impl DeviceClock {
    pub(super) fn new(is_own: bool) -> DeviceClock {
        DeviceClock { is_own, best: None, sharp_at: None }
    }

    /// An entry that the device stamped with `time` has appeared at some moment of `window`.
    pub(super) fn observe(&mut self, time: u64, window: Range<u64>) {
        let bound = window.end.wrapping_sub(time) as i64;
        if self.best.is_none_or(|(best, at)| bound <= best + ((window.end - at) / STEADINESS) as i64) {
            self.best = Some((bound, window.end));
        }
        if window.end - window.start <= SHARP_NS {
            self.sharp_at = Some(window.end);
        }
    }

    /// What to add to the device's times.
    pub(super) fn offset(&self) -> i64 {
        self.best.filter(|_| !self.is_own).map_or(0, |(offset, _)| offset)
    }

    /// Whether it is worth looking without a pause, for the sake of a closer bound.
    pub(super) fn is_rough(&self, now: u64) -> bool {
        !self.is_own && self.sharp_at.is_none_or(|at| now - at > SHARP_NS * STEADINESS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_offset_follows_a_clock_that_drifts_either_way() {
        const EPOCH: u64 = 1_800_000_000_000_000_000;
        for parts_per_million in [-15, 0, 15] {
            let mut clock = DeviceClock::new(false);
            let device = |now: u64| (EPOCH + now).wrapping_add_signed(now as i64 * parts_per_million / 1_000_000);
            for look in 1..=60_000u64 {
                // An entry a millisecond, of which one in a hundred is seen at once.
                let (written, delay) = (look * 1_000_000, if look % 100 == 1 { 2_000 } else { 90_000 });
                clock.observe(device(written), written..written + delay);
                let error = device(written).wrapping_add_signed(clock.offset()).abs_diff(written);
                assert!(error < 5_000 && !clock.is_rough(written + delay), "{error} at {look}");
            }
            assert!(clock.is_rough(61_000_000_000));
        }
    }
}
