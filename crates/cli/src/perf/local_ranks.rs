// SPDX-License-Identifier: Apache-2.0
//! Running a step on every rank, a thread each, so that one rank's failure leaves none waiting.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail};
use indicatif::ProgressBar;
use quoit::Communicator;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::job::Job;
use super::workspace::Workspace;
use crate::exit;

/// How often the watch looks for a failure that no rank can report, being stuck in a launch.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The ranks of this process.
pub(super) struct LocalRanks<'a> {
    pub(super) job: &'a Job,
    pub(super) workspaces: &'a mut [Box<dyn Workspace>],
    /// All of quoit's, to watch and to abort.
    pub(super) comms: Vec<&'a Communicator>,
    pub(super) progress: ProgressBar,
}

/// One rank's part in a step.
pub(super) struct Rank<'a> {
    pub(super) index: usize,
    /// Its number among the ranks of this process.
    pub(super) slot: usize,
    pub(super) workspace: &'a mut dyn Workspace,
    barriers: &'a Barriers<'a>,
}

struct Barriers<'a> {
    threads: usize,
    barrier: Barrier,
    arrivals: AtomicUsize,
    processes: Option<&'a Communicator>,
}

impl Rank<'_> {
    pub(super) fn is_process(&self) -> bool {
        self.barriers.processes.is_some()
    }

    /// Waits for all ranks, and lets threads go within microseconds of each other.
    pub(super) fn barrier(&self) -> Result<()> {
        if let Some(comm) = self.barriers.processes {
            return Ok(comm.bootstrap().barrier()?);
        }
        self.barriers.barrier.wait();
        // Sleepers wake one by one.
        self.spin_barrier();
        Ok(())
    }

    /// Lets processes go as closely together as `barrier` does threads, by a barrier on their GPUs.
    pub(super) fn gpu_barrier(&self) -> Result<()> {
        let Some(comm) = self.barriers.processes else { return Ok(()) };
        // SAFETY: the stream is the workspace's, which is current, and it is waited for at once.
        unsafe { comm.barrier_raw(self.workspace.stream()) }?;
        self.workspace.wait(Some(comm))
    }

    /// The same as `barrier` without sleeping, for threads that are close together.
    pub(super) fn spin_barrier(&self) {
        let Barriers { threads, arrivals, .. } = self.barriers;
        // Relaxed: it only lines threads up in time.
        let everyone = (arrivals.fetch_add(1, Relaxed) + 1).next_multiple_of(*threads);
        while arrivals.load(Relaxed) < everyone {
            thread::yield_now();
        }
    }
}

impl<'a> LocalRanks<'a> {
    /// What reaches the other processes, if a launcher started any.
    fn processes(&self) -> Option<&'a Communicator> {
        self.job.launcher().and(self.comms.first().copied())
    }

    /// The same ranks, with more communicators to watch.
    pub(super) fn with<'b>(&'b mut self, more: impl Iterator<Item = &'b Communicator>) -> LocalRanks<'b> {
        let comms = self.comms.iter().copied().chain(more).collect();
        LocalRanks { job: self.job, workspaces: self.workspaces, comms, progress: self.progress.clone() }
    }

    /// Every process's values, in the order of their ranks.
    pub(super) fn gather<T: Serialize + DeserializeOwned>(&self, values: Vec<T>) -> Result<Vec<T>> {
        let Some(comm) = self.processes() else { return Ok(values) };
        let mut all = Vec::new();
        for message in comm.bootstrap().all_gather(&serde_json::to_vec(&values)?)? {
            all.extend(serde_json::from_slice::<Vec<T>>(&message).context("the ranks' flags or versions differ")?);
        }
        Ok(all)
    }

    /// Gives every process what `produce` returns in the one that has `rank`.
    pub(super) fn broadcast<T: Serialize + DeserializeOwned>(
        &self,
        rank: usize,
        produce: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let produced = self.job.here().contains(&rank).then(produce).transpose()?;
        self.gather(Vec::from_iter(produced))?.pop().with_context(|| format!("rank {rank} sent nothing"))
    }

    pub(super) fn fail(&self, error: &Error) -> ! {
        abort_and_exit(&self.comms, &self.progress, error)
    }

    /// Returns what `step` returned on each rank. If it fails on any, or takes longer than `limit`,
    /// the process ends, as the other ranks may be where nothing can wake them.
    pub(super) fn run<T: Send>(
        &mut self,
        doing: &str,
        limit: Option<Duration>,
        step: impl Fn(&mut Rank) -> Result<T> + Sync,
    ) -> Vec<T> {
        let threads = self.workspaces.len();
        let processes = self.processes();
        let first = self.job.here().start;
        let LocalRanks { workspaces, comms, progress, .. } = self;
        progress.set_message(doing.to_owned());
        let fail = |error: Error| -> ! { abort_and_exit(comms, progress, &error.context(doing.to_owned())) };
        let barriers = Barriers { threads, barrier: Barrier::new(threads), arrivals: AtomicUsize::new(0), processes };
        let (sender, outcomes) = mpsc::channel();

        let take_part = |slot: usize, workspace: &mut dyn Workspace| {
            let mut rank = Rank { index: first + slot, slot, workspace, barriers: &barriers };
            let attempt = AssertUnwindSafe(|| rank.workspace.make_current().and_then(|()| step(&mut rank)));
            let outcome = catch_unwind(attempt).unwrap_or_else(|_| Err(anyhow!("its thread panicked")));
            // The watch lasts until every rank has sent, or else ends the process.
            let _ = sender.send(outcome.map(|result| (slot, result)).with_context(|| format!("rank {}", first + slot)));
        };
        let mut results = Vec::new();
        let keep_watch = || results = watch(outcomes, threads, comms, limit).unwrap_or_else(|error| fail(error));
        thread::scope(|scope| {
            let spawn = |name: String, work: Box<dyn FnOnce() + Send>| {
                let spawned = thread::Builder::new().name(name).spawn_scoped(scope, work);
                spawned.context("cannot start a thread").unwrap_or_else(|error| fail(error));
            };
            if processes.is_some() {
                // MPI is at its fastest when it may assume that one thread makes all the calls.
                spawn("watch".into(), Box::new(keep_watch));
                take_part(0, &mut *workspaces[0]);
            } else {
                for (slot, workspace) in workspaces.iter_mut().enumerate() {
                    spawn(format!("rank-{slot}"), Box::new(move || take_part(slot, &mut **workspace)));
                }
                keep_watch();
            }
        });
        results
    }
}

/// Collects the result of each slot, or the first sign of trouble.
fn watch<T>(
    outcomes: Receiver<Result<(usize, T)>>,
    slots: usize,
    comms: &[&Communicator],
    limit: Option<Duration>,
) -> Result<Vec<T>> {
    let began = Instant::now();
    let mut results = Vec::new();
    while results.len() < slots {
        if let Ok(outcome) = outcomes.recv_timeout(POLL_INTERVAL) {
            results.push(outcome?);
            continue;
        }
        comms.iter().try_for_each(|comm| comm.check())?;
        if let Some(limit) = limit.filter(|&limit| began.elapsed() > limit) {
            bail!("timed out after {limit:?}");
        }
    }
    results.sort_by_key(|&(slot, _)| slot);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

fn abort_and_exit(comms: &[&Communicator], progress: &ProgressBar, error: &Error) -> ! {
    progress.finish_and_clear();
    // The cause is told before the abort makes other processes fail too.
    exit::at_once_after(error, || comms.iter().for_each(|comm| comm.abort()))
}
