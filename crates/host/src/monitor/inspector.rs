// SPDX-License-Identifier: Apache-2.0
//! The thread that looks at a job's devices: for a dead context, a deadlock, or how far a lost neighbour got.
//! That takes driver calls, so nothing waits for it, and the watchdog ends every wait without it.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, select};
use quoit_kernels::abi::{Ledger, Scratch};

use super::Health;
use super::deadlock::{Detector, End, Outcome, Probe, Scene, Stall};
use super::diagnosis::is_launch_of_messages;
use super::story::{Plot, Story};
use crate::device::{Backend, Memory};

const ROUND: Duration = Duration::from_millis(100);
/// How long messages wait before each search for a cycle.
const SUSPICION: Duration = Duration::from_secs(1);
/// A kernel that has not polled in this time is busy, or is not running.
const POLLS_DUE: Duration = Duration::from_millis(200);

pub(super) enum Task {
    /// Finds the last call of a neighbour that was lost.
    Examine(usize),
    /// Takes a probe that has come to a rank.
    Follow(usize, Probe),
}

/// Where a job's counters are.
pub(crate) struct Evidence {
    /// Those of the ranks that have records here.
    backends: Vec<Arc<dyn Backend>>,
    /// Those of this host's ranks.
    scratches: Vec<Weak<dyn Memory>>,
    /// In the memory of the one rank that is here, if the job spans hosts.
    ledger: Ledger,
}

impl Evidence {
    pub(crate) fn new(backends: Vec<Arc<dyn Backend>>, scratches: &[Arc<dyn Memory>], ledger: Ledger) -> Evidence {
        Evidence { backends, scratches: scratches.iter().map(Arc::downgrade).collect(), ledger }
    }
}

pub(super) struct Inspector {
    pub(super) health: Arc<Health>,
    pub(super) evidence: Evidence,
}

impl Inspector {
    pub(super) fn serve(&self, dropped: &Receiver<()>) {
        let (health, mut detector) = (&self.health, Detector::default());
        let (mut waits, mut next_round) = (vec![(0, Instant::now()); health.ranks().len()], Instant::now() + ROUND);
        loop {
            select! {
                recv(dropped) -> _ => return,
                recv(health.tasks.1) -> task => match task {
                    Ok(Task::Examine(rank)) => _ = self.examine(rank),
                    Ok(Task::Follow(rank, probe)) => self.act(rank, detector.follow(self, rank, probe)),
                    Err(_) => return,
                },
                default(next_round.saturating_duration_since(Instant::now())) => {}
            }
            if Instant::now() < next_round {
                continue;
            }
            for ((rank, backend), wait) in health.ranks().zip(&self.evidence.backends).zip(&mut waits) {
                if let Err(error) = backend.pulse() {
                    health.bury(rank, error);
                }
                // Relaxed: it is only compared with itself.
                let waiting = health.control(rank).waiting().load(Relaxed);
                if waiting != wait.0 {
                    *wait = (waiting, Instant::now());
                } else if wait.1.elapsed() >= SUSPICION {
                    wait.1 = Instant::now();
                    self.act(rank, detector.start(self, rank));
                }
            }
            next_round = Instant::now() + ROUND;
        }
    }

    fn act(&self, rank: usize, outcome: Option<Outcome>) {
        let health = &self.health;
        match outcome {
            Some(Outcome::Found(launch, call, cycle)) => {
                health.condemn(rank, launch, Story::new(call, Plot::Deadlock(cycle)))
            }
            Some(Outcome::Pass(probes)) => {
                for (peer, probe) in probes {
                    match (&health.courier, postcard::to_stdvec(&probe)) {
                        (Some(courier), Ok(bytes)) => courier.mesh.tell(peer, bytes),
                        _ => health.assign(Task::Follow(peer, probe)),
                    }
                }
            }
            None => {}
        }
    }

    /// A process's shared memory outlives it, and shows which calls it completed.
    fn examine(&self, lost: usize) -> Option<()> {
        let (health, rank) = (&self.health, self.health.ranks().start);
        let [turns, fault] = self.read(rank, lost, |scratch| scratch.call_counter().address())?;
        health.courier.as_ref()?.note_examined(health, lost, Scratch::first_unfinished(turns, fault).get());
        Some(())
    }

    /// Has `rank` read flags in the memory of `owner`, which is itself or a neighbour.
    fn read<const N: usize>(&self, rank: usize, owner: usize, first: impl Fn(Scratch) -> u64) -> Option<[u64; N]> {
        let _resident = self.health.suspension(rank).read().ok().filter(|is_suspended| !**is_suspended)?;
        let memory = self.evidence.scratches[self.health.near.binary_search(&owner).ok()?].upgrade()?;
        let (backend, mut words) = (&self.evidence.backends[rank - self.health.ranks().start], [0; N]);
        // SAFETY: the memory is a scratch region that the backend has mapped, and the callers name flags in it.
        unsafe { backend.peek(first(Scratch::at(memory.address())), &mut words) }.ok().map(|()| words)
    }

    fn end(&self, rank: usize, peer: usize, receives: bool) -> Option<End> {
        if let Ok(index) = self.health.near.binary_search(&peer) {
            let [begun] = self.read(rank, rank, |scratch| scratch.messages(receives, index as u32).address())?;
            // A message that waits for its peer in one warp has begun, for all that matters here.
            let [ready] = self.read(rank, rank, |scratch| scratch.ready(receives, index as u32).address())?;
            return Some(End { begun: if ready == begun.wrapping_add(1) { ready } else { begun }, is_moving: false });
        }
        let place = (peer < self.health.size).then(|| self.evidence.ledger.end(peer as u32, receives))?;
        let [begun, bytes, unmatched] = self.read(rank, rank, |_| place)?;
        Some(End { begun, is_moving: bytes | unmatched != 0 })
    }

    /// Whether the rank's messages are looked at once more, from first to last, and none can move.
    fn polls_in_vain(&self, rank: usize) -> bool {
        // Acquire: the connections are read next.
        let polls = || self.health.control(rank).idle_polls().load(Acquire);
        let (began, mut latest, mut rises) = (Instant::now(), polls(), 0);
        while rises < 2 && began.elapsed() < POLLS_DUE {
            thread::sleep(Duration::from_micros(500));
            let count = polls();
            if count < latest {
                return false;
            }
            (rises, latest) = (rises + u32::from(count > latest), count);
        }
        rises == 2
    }
}

impl Scene for Inspector {
    fn stall(&self, rank: usize) -> Option<Stall> {
        let (health, control) = (&self.health, self.health.control(rank));
        // Relaxed: `ends` looks again.
        let (waiting, (call, mask)) = (control.waiting().load(Relaxed), control.stall()?);
        let peers = || health.recorder(rank).awaited(mask).into_iter().filter(|&peer| peer != rank).collect();
        let messages = is_launch_of_messages(waiting).then(|| (waiting, peers()));
        let is_whole = messages.is_some() || waiting == call.word(1);
        (is_whole && !health.is_stopping(rank)).then_some(Stall { call: call.get(), messages })
    }

    fn ends(&self, rank: usize, stall: &Stall, peers: &[usize]) -> Option<Vec<[End; 2]>> {
        let both = |&peer: &usize| Some([self.end(rank, peer, false)?, self.end(rank, peer, true)?]);
        let look = || peers.iter().map(both).collect::<Option<Vec<_>>>();
        let ends = look()?;
        let is_still = stall.messages.is_none() || self.polls_in_vain(rank) && look()? == ends;
        let launch = |stall: &Stall| (stall.call, stall.messages.as_ref().map(|&(launch, _)| launch));
        (is_still && launch(&self.stall(rank)?) == launch(stall)).then_some(ends)
    }
}
