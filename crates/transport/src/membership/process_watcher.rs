// SPDX-License-Identifier: Apache-2.0
//! A rank watches the processes of those that run under its kernel, and reports their deaths. Nothing else proves a death.
//!
//! A rank that has died may first have gone on with the other side of a partition. So a death is reported only of one
//! that shares its network, and that it has not seen running since it was lost.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::overlay::Overlay;
use crate::base::{Process, ProcessState};

/// How often a rank is examined that is lost and stopped, and may yet be killed.
const PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub(crate) struct ProcessWatcher {
    /// The ranks that it can see.
    visible: HashMap<usize, Process>,
    /// Those that it could vouch for, and when each may next be examined.
    watched: HashMap<usize, Instant>,
}

impl ProcessWatcher {
    /// For `rank`, given the process of every rank.
    pub(crate) fn new(rank: usize, processes: Vec<Option<Process>>) -> ProcessWatcher {
        let (Some(Some(own)), now) = (processes.get(rank).cloned(), Instant::now()) else {
            return ProcessWatcher::default();
        };
        let seen = |(rank, process): (usize, Option<Process>)| Some((rank, process.filter(|it| own.can_see(it))?));
        let visible: HashMap<_, _> = processes.into_iter().enumerate().filter_map(seen).collect();
        let watched = visible.iter().filter(|(_, it)| it.host == own.host).map(|(&rank, _)| (rank, now)).collect();
        ProcessWatcher { visible, watched }
    }

    pub(crate) fn has_ended(&self, rank: usize) -> bool {
        self.visible.get(&rank).is_some_and(Process::has_ended)
    }

    /// Tells `overlay` which of its lost ranks are dead, and returns when to look again.
    pub(crate) fn report_deaths(&mut self, overlay: &mut Overlay, now: Instant) -> Option<Instant> {
        self.watched.retain(|&rank, due| {
            if now < *due || !overlay.awaits_proof(rank) {
                return true;
            }
            *due = now + PERIOD;
            let state = self.visible[&rank].state();
            if state == ProcessState::Dead {
                overlay.certify_death(rank, now);
            }
            state == ProcessState::Stopped
        });
        self.watched.iter().filter(|(rank, _)| overlay.awaits_proof(**rank)).map(|(_, &due)| due).min()
    }
}
