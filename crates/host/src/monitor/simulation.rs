// SPDX-License-Identifier: Apache-2.0
//! Monitors on the control plane's simulator, in virtual time, over a model of what their kernels do.

use std::time::{Duration, Instant};

use quoit_kernels::abi::Commands;
use quoit_transport::simulation::Simulation;

use super::events::{Action, Event};
use super::fault::FaultKind;
use super::kernels::{Failure, KernelState, Reason, Wait};
use super::machine::Monitor;
use super::timers::Limits;
use crate::Error;
use crate::trace::Stall;

pub(super) const TIMEOUT: Duration = Duration::from_secs(30);
pub(super) const HOLD_TIMEOUT: Duration = Duration::from_secs(5);

/// A rank, its status block, and the state of its process.
pub(super) struct Rank {
    pub(super) monitor: Monitor,
    pub(super) kernels: KernelState,
    local_ranks: Vec<usize>,
    /// The count of each collective that it has begun.
    counts: Vec<u64>,
    pub(super) commands: u64,
    pub(super) ended_wait: Option<u64>,
    departed: Vec<usize>,
    is_running: bool,
    /// Whether its kernels do nothing by themselves, as its device has died or a test plays their part.
    pub(super) is_frozen: bool,
}

pub(super) struct Job {
    pub(super) network: Simulation,
    pub(super) ranks: Vec<Rank>,
    /// The ranks on one side of a partition.
    cut_off: Vec<usize>,
}

/// That of an all-reduce.
fn header(count: u64) -> [u64; 2] {
    [count, 0]
}

/// A launch that has waited long in `call`, or in messages before it.
pub(super) fn wait_in(call: u64, is_collective: bool, awaited: Vec<usize>) -> Wait {
    let id = call << 16 | if is_collective { 1 } else { 2 };
    let names_a_rank = !awaited.is_empty();
    Wait { id, collective: is_collective.then_some(call), stall: Some(Stall { call, awaited }), names_a_rank }
}

impl Job {
    /// `hosts` has each rank's.
    pub(super) fn new(hosts: &[u64], seed: u64, heartbeat: Duration) -> Job {
        let network = Simulation::new(hosts.len(), seed, heartbeat);
        let limits = Limits { timeout: TIMEOUT, hold_timeout: HOLD_TIMEOUT };
        let rank = |rank: usize| {
            let local_ranks: Vec<_> = (0..hosts.len()).filter(|&peer| hosts[peer] == hosts[rank]).collect();
            Rank {
                monitor: Monitor::new(rank, hosts.len(), local_ranks.clone(), limits, network.now()),
                kernels: KernelState::default(),
                local_ranks,
                counts: Vec::new(),
                commands: 0,
                ended_wait: None,
                departed: Vec::new(),
                is_running: true,
                is_frozen: false,
            }
        };
        Job { ranks: (0..hosts.len()).map(rank).collect(), network, cut_off: Vec::new() }
    }

    /// Begins a collective, unless the rank's callers would be refused. The one before must have ended.
    pub(super) fn call(&mut self, rank: usize, count: u64) {
        let own = &mut self.ranks[rank];
        if own.is_running && !own.monitor.has_fault() && own.commands & Commands::STOP == 0 {
            assert_eq!(own.kernels.finished, own.counts.len() as u64);
            own.counts.push(count);
        }
    }

    pub(super) fn handle(&mut self, rank: usize, event: Event) {
        self.ranks[rank].monitor.handle(event, self.network.now());
        self.perform_actions(rank);
    }

    pub(super) fn kill(&mut self, rank: usize) {
        self.ranks[rank].is_running = false;
        self.network.kill(rank);
    }

    pub(super) fn stop(&mut self, rank: usize) {
        self.ranks[rank].is_running = false;
        self.network.stop(rank);
    }

    pub(super) fn wake(&mut self, rank: usize) {
        self.ranks[rank].is_running = true;
        self.network.wake(rank);
    }

    pub(super) fn leave(&mut self, rank: usize, reason: &str) {
        self.handle(rank, Event::Leave(reason.into()));
        self.network.leave(rank, reason);
        self.ranks[rank].is_running = false;
    }

    pub(super) fn cut_off(&mut self, ranks: Vec<usize>) {
        self.cut_off = ranks.clone();
        self.network.cut(move |from, to| ranks.contains(&from) != ranks.contains(&to));
    }

    pub(super) fn run_for(&mut self, time: Duration) {
        let end = self.network.now() + time;
        loop {
            while (0..self.ranks.len()).fold(false, |any, rank| self.step(rank) | any) {}
            if self.network.now() >= end {
                return;
            }
            let running = self.ranks.iter().filter(|rank| rank.is_running);
            self.network.advance(running.filter_map(|rank| rank.monitor.poll_timeout()).fold(end, Instant::min));
        }
    }

    pub(super) fn error(&self, rank: usize) -> Option<&Error> {
        self.ranks[rank].monitor.root_cause()
    }

    /// Does for one rank what its runtime and its kernels would, and tells whether that changed anything.
    fn step(&mut self, rank: usize) -> bool {
        if !self.ranks[rank].is_running {
            return false;
        }
        let before = self.ranks[rank].kernels.clone();
        self.run_kernel(rank);
        let (now, own) = (self.network.now(), &mut self.ranks[rank]);
        own.monitor.handle(Event::Observed(own.kernels.clone()), now);
        self.network.take_news(rank).into_iter().for_each(|news| own.monitor.handle(Event::News(news), now));
        own.monitor.handle_timeout(now);
        self.perform_actions(rank) || self.ranks[rank].kernels != before
    }

    fn perform_actions(&mut self, rank: usize) -> bool {
        let mut has_acted = false;
        while let Some(action) = self.ranks[rank].monitor.poll_action() {
            has_acted = true;
            match action {
                Action::Announce(bytes) => self.network.announce(rank, bytes),
                Action::Tell(peer, bytes) => self.network.tell(rank, peer, bytes),
                Action::Resign(reason) => self.network.resign(rank, &reason),
                Action::Command(commands) => self.ranks[rank].commands = commands,
                Action::EndWait(id) => self.ranks[rank].ended_wait = Some(id),
                Action::MarkDeparted(peer) => self.ranks[rank].departed.push(peer),
                Action::Examine(peer) => {
                    let event = Event::Examined { rank: peer, first_unfinished: self.ranks[peer].kernels.next_call() };
                    self.ranks[rank].monitor.handle(event, self.network.now());
                }
                Action::LogGarbled(sender) => panic!("rank {rank} cannot read rank {sender}"),
                Action::MarkDead(_) | Action::ReadConnections(_) | Action::LogCall(_) | Action::LogUserKernel(_) => {}
            }
        }
        has_acted
    }

    /// A collective ends once all ranks have sent the same header. Its kernel sees the faults of its own host alone.
    fn run_kernel(&mut self, rank: usize) {
        let own = &self.ranks[rank];
        let call = own.kernels.next_call();
        let count_of = |peer: usize| {
            let is_reachable = self.cut_off.contains(&peer) == self.cut_off.contains(&rank);
            self.ranks[peer].counts.get(call as usize - 1).copied().filter(|_| is_reachable)
        };
        let Some(count) = count_of(rank).filter(|_| own.kernels.failure.is_none() && !own.is_frozen) else { return };
        let awaited: Vec<_> = own.local_ranks.iter().copied().filter(|&peer| count_of(peer).is_none()).collect();
        let differing = (0..self.ranks.len()).find_map(|peer| Some((peer, count_of(peer).filter(|&it| it != count)?)));
        let told = own.local_ranks.iter().find_map(|&peer| self.ranks[peer].kernels.failure.as_ref());
        let wait = wait_in(call, true, awaited.clone());

        let failure = if own.commands & Commands::STOP != 0 {
            Some((rank, Reason::Departed(rank)))
        } else if let Some((peer, theirs)) = differing {
            let headers = [(rank, header(count)), (peer, header(theirs))].into();
            Some((rank, Reason::Found(FaultKind::Mismatch { headers, placements: [].into() })))
        } else if (0..self.ranks.len()).all(|peer| count_of(peer).is_some()) {
            let kernels = &mut self.ranks[rank].kernels;
            (kernels.finished, kernels.finished_id) = (call, wait.id);
            kernels.wait = Some(Wait { stall: None, ..wait });
            return;
        } else if let Some(&gone) = awaited.iter().find(|peer| own.departed.contains(peer)) {
            Some((gone, Reason::Departed(gone)))
        } else if let Some(Failure { origin, reason, .. }) = told {
            Some((*origin, if matches!(reason, Reason::Departed(_)) { reason.clone() } else { Reason::Told }))
        } else {
            (own.ended_wait == Some(wait.id)).then_some((rank, Reason::WaitEnded(awaited)))
        };
        let kernels = &mut self.ranks[rank].kernels;
        kernels.wait = Some(wait);
        kernels.failure = failure.map(|(origin, reason)| Failure {
            call,
            origin,
            reason,
            header: Some(header(count)),
            placement: None,
        });
    }
}
