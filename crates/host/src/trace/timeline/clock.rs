// SPDX-License-Identifier: Apache-2.0
//! One clock for a job's ranks: that of rank 0.
//!
//! Ranks under one kernel read the same clock already. The first rank of each other machine times a few exchanges with
//! one nearer to rank 0, down a binomial tree, and believes the quickest.

use std::sync::Mutex;

use quoit_transport::control::Secret;
use quoit_transport::fork::PerProcess;

use serde::{Deserialize, Serialize};

use crate::base::control_plane::ControlPlane;
use crate::trace::event::now;
use crate::{Result, lock};

const EXCHANGES: usize = 16;

/// The size and the clock of the largest job that this process has traced. A smaller one that is led from here keeps to
/// that clock, so the two line up in one file.
static LARGEST: PerProcess<Mutex<(usize, Clock)>> = PerProcess::new();

/// How to get from [`now`] to the job's time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Clock {
    pub(super) offset: i64,
    /// The most by which the offset may have been wrong when it was measured.
    pub(super) error: u64,
}

impl Clock {
    fn of_process() -> Clock {
        lock(&LARGEST).1
    }

    /// Collective. A test may `skew` this rank's clock, as if it were on another machine.
    pub(crate) fn agree(control_plane: &ControlPlane, skew: i64) -> Result<Clock> {
        let (rank, size) = (control_plane.mesh.rank(), control_plane.mesh.size());
        let names = control_plane.all_gather(&name_of_clock(skew)?)?;
        let mut seen = std::collections::BTreeSet::new();
        let leaders: Vec<_> = (0..size).filter(|&rank| seen.insert(names[rank])).collect();
        let lead = |place| lead(control_plane, &leaders, place, skew);
        let clocks = control_plane.all_gather(&leaders.binary_search(&rank).ok().map(lead).transpose()?)?;
        let leaders_clock = names.iter().zip(clocks).find_map(|(name, clock)| clock.filter(|_| *name == names[rank]));
        let clock = leaders_clock.map_or_else(Clock::of_process, |clock| clock.shifted(skew));
        let mut largest = lock(&LARGEST);
        if size > largest.0 {
            *largest = (size, clock);
        }
        Ok(clock)
    }

    pub(super) fn convert(self, time: u64) -> u64 {
        time.saturating_add_signed(self.offset)
    }

    fn shifted(self, by: i64) -> Clock {
        Clock { offset: self.offset + by, ..self }
    }

    /// From one exchange, in which the other side read `theirs` with that much `error`.
    fn between(asked: u64, (theirs, error): (u64, u64), answered: u64) -> Clock {
        let half = (answered - asked).div_ceil(2);
        Clock { offset: theirs.wrapping_sub(asked + half) as i64, error: error + half }
    }
}

/// The same for ranks whose monotonic clocks are.
fn name_of_clock(skew: i64) -> Result<[u8; 32]> {
    let unique = || crate::base::name::random_name().map(|name| name.to_le_bytes().to_vec());
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id").or_else(|_| unique())?;
    let namespace = std::fs::read("/proc/self/timens_offsets").unwrap_or_default();
    Ok(Secret::derive(&[&boot, &namespace, &skew.to_le_bytes()]).tag(&[b"clock"]))
}

/// Learns the time from the leader above `place`, and tells it to those below.
fn lead(control_plane: &ControlPlane, leaders: &[usize], place: usize, skew: i64) -> Result<Clock> {
    let read = || now().saturating_add_signed(skew);
    let mut clock = Clock::of_process().shifted(-skew);
    if let Some(parent) = place.checked_ilog2().map(|top| leaders[place - (1 << top)]) {
        clock.error = u64::MAX;
        for _ in 0..EXCHANGES {
            let asked = read();
            control_plane.send(parent, &())?;
            let answer = control_plane.recv(parent)?;
            clock = std::cmp::min_by_key(clock, Clock::between(asked, answer, read()), |clock| clock.error);
        }
    }
    let hops = std::iter::successors(Some((place + 1).next_power_of_two()), |hop| Some(2 * hop));
    for &child in hops.map_while(|hop| leaders.get(place + hop)) {
        for _ in 0..EXCHANGES {
            control_plane.recv::<()>(child)?;
            control_plane.send(child, &(clock.convert(read()), clock.error))?;
        }
    }
    Ok(clock)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exchange_is_wrong_by_no_more_than_it_says() {
        for (offset, there, back) in [(5_000i64, 10u64, 10), (-700, 0, 91), (0, 91, 0)] {
            let clock = Clock::between(1000, ((1000 + there).wrapping_add_signed(offset), 3), 1000 + there + back);
            assert!(clock.offset.abs_diff(offset) + 3 <= clock.error && clock.error <= 49, "{clock:?}");
        }
    }
}
