// SPDX-License-Identifier: Apache-2.0
//! Running a step on every rank, a thread each, so that one rank's failure leaves none waiting.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow};
use indicatif::ProgressBar;
use quoit::Communicator;

use super::workspace::Workspace;
use crate::exit;

/// How often the main thread looks for a failure that no rank can report, being stuck in a launch.
const GLANCE: Duration = Duration::from_millis(100);

pub(super) struct Team<'a> {
    pub(super) workspaces: Vec<Box<dyn Workspace>>,
    /// All of quoit's, to watch and to abort.
    pub(super) comms: Vec<&'a Communicator>,
    pub(super) progress: ProgressBar,
}

/// One thread's part in a step.
pub(super) struct Rank<'a> {
    pub(super) index: usize,
    pub(super) workspace: &'a mut dyn Workspace,
    meeting: &'a Meeting,
}

struct Meeting {
    ranks: usize,
    barrier: Barrier,
    arrivals: AtomicUsize,
}

impl Rank<'_> {
    /// Waits for all ranks, and lets them go within microseconds of each other.
    pub(super) fn meet(&self) {
        self.meeting.barrier.wait();
        // Sleepers wake one by one.
        self.meet_awake();
    }

    /// The same without sleeping, for ranks that are close together.
    pub(super) fn meet_awake(&self) {
        let Meeting { ranks, arrivals, .. } = self.meeting;
        // Relaxed: it only lines threads up in time.
        let everyone = (arrivals.fetch_add(1, Relaxed) + 1).next_multiple_of(*ranks);
        while arrivals.load(Relaxed) < everyone {
            thread::yield_now();
        }
    }
}

impl Team<'_> {
    /// Returns what `step` returned on each rank. If it fails on any, or takes longer than `limit`,
    /// the process ends, as the other ranks may be where nothing can wake them.
    pub(super) fn run<T: Send>(
        &mut self,
        doing: &str,
        limit: Option<Duration>,
        step: impl Fn(&mut Rank) -> Result<T> + Sync,
    ) -> Vec<T> {
        let Team { workspaces, comms, progress } = self;
        progress.set_message(doing.to_owned());
        let give_up = |error: Error| -> ! {
            comms.iter().for_each(|comm| comm.abort());
            progress.finish_and_clear();
            exit::at_once(&error.context(doing.to_owned()))
        };
        let ranks = workspaces.len();
        let meeting = Meeting { ranks, barrier: Barrier::new(ranks), arrivals: AtomicUsize::new(0) };
        let (began, mut results) = (Instant::now(), Vec::new());
        let (sender, outcomes) = mpsc::channel();
        thread::scope(|scope| {
            for (index, workspace) in workspaces.iter_mut().enumerate() {
                let (sender, step, meeting) = (&sender, &step, &meeting);
                let spawned = thread::Builder::new().name(format!("rank-{index}")).spawn_scoped(scope, move || {
                    let mut rank = Rank { index, workspace: &mut **workspace, meeting };
                    let attempt = AssertUnwindSafe(|| rank.workspace.make_current().and_then(|()| step(&mut rank)));
                    let outcome = catch_unwind(attempt).unwrap_or_else(|_| Err(anyhow!("its thread panicked")));
                    // The receiver outlives the scope.
                    let _ = sender.send((index, outcome));
                });
                spawned.context("cannot start a thread").unwrap_or_else(|error| give_up(error));
            }
            while results.len() < ranks {
                match outcomes.recv_timeout(GLANCE) {
                    Ok((index, Ok(result))) => results.push((index, result)),
                    Ok((index, Err(error))) => give_up(error.context(format!("rank {index}"))),
                    Err(_) => {
                        comms.iter().try_for_each(|comm| comm.check()).unwrap_or_else(|error| give_up(error.into()));
                        if let Some(limit) = limit.filter(|&limit| began.elapsed() > limit) {
                            give_up(anyhow!("timed out after {limit:?}"));
                        }
                    }
                }
            }
        });
        results.sort_by_key(|&(index, _)| index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}
