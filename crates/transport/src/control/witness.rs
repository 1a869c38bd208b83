// SPDX-License-Identifier: Apache-2.0
//! A rank bears witness to the deaths of those that run under its kernel. Nothing else proves a death.
//!
//! A rank that has died may first have gone on with the other side of a partition. So a witness vouches only for one that
//! shares its network, and that it has not seen running since it was lost.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::net::Vitality;
use super::protocol::Overlay;
use super::wire::Process;

/// How often a rank is examined that is lost and stopped, and may yet be killed.
const PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub(super) struct Witness {
    /// The ranks that it can see.
    visible: HashMap<usize, Process>,
    /// Those that it could vouch for, and when each may next be examined.
    watched: HashMap<usize, Instant>,
}

impl Witness {
    /// For `rank`, given the process of every rank.
    pub(super) fn new(rank: usize, processes: Vec<Option<Process>>) -> Witness {
        let (Some(Some(own)), now) = (processes.get(rank).cloned(), Instant::now()) else { return Witness::default() };
        let seen = |(rank, process): (usize, Option<Process>)| Some((rank, process.filter(|it| own.can_see(it))?));
        let visible: HashMap<_, _> = processes.into_iter().enumerate().filter_map(seen).collect();
        let watched = visible.iter().filter(|(_, it)| it.host == own.host).map(|(&rank, _)| (rank, now)).collect();
        Witness { visible, watched }
    }

    pub(super) fn has_ended(&self, rank: usize) -> bool {
        self.visible.get(&rank).is_some_and(Process::has_ended)
    }

    /// Tells `overlay` which of its lost ranks are dead, and returns when to look again.
    pub(super) fn testify(&mut self, overlay: &mut Overlay, now: Instant) -> Option<Instant> {
        self.watched.retain(|&rank, due| {
            if now < *due || !overlay.awaits_proof(rank) {
                return true;
            }
            *due = now + PERIOD;
            let vitality = self.visible[&rank].vitality();
            if vitality == Vitality::Dead {
                overlay.certify_death(rank, now);
            }
            vitality == Vitality::Stopped
        });
        self.watched.iter().filter(|(rank, _)| overlay.awaits_proof(**rank)).map(|(_, &due)| due).min()
    }
}
