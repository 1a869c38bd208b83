// SPDX-License-Identifier: Apache-2.0
//! A job's monitors, and what their runtimes and kernels would do.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use quoit_kernels::abi::{Commands, Holdup};
use quoit_transport::simulation::Simulation;

use crate::Error;
use crate::monitor::cycle::Place;
use crate::monitor::deadlock::{Blocker, End, Probe};
use crate::monitor::events::{Action, Event, QueueState};
use crate::monitor::fault::FaultKind;
use crate::monitor::kernels::{Failure, KernelState, Reason, Wait};
use crate::monitor::machine::Monitor;
use crate::monitor::stall::StallWarning;
use crate::monitor::timers::Limits;
use crate::trace::Stall;

pub(in crate::monitor) const TIMEOUT: Duration = Duration::from_secs(30);
pub(in crate::monitor) const HOLD_TIMEOUT: Duration = Duration::from_secs(5);

pub(in crate::monitor) const LIMITS: Limits =
    Limits { timeout: TIMEOUT, hold_timeout: Some(HOLD_TIMEOUT), stall_warning: Duration::from_secs(30) };

/// A rank, its status block, and the state of its process.
pub(in crate::monitor) struct Rank {
    pub(in crate::monitor) monitor: Monitor,
    pub(in crate::monitor) kernels: KernelState,
    local_ranks: Vec<usize>,
    /// The count of each collective that it has begun.
    counts: Vec<u64>,
    /// How many messages it has begun to send to each rank and to receive from it, and those of its running launch.
    begun: Vec<[u64; 2]>,
    messages: Vec<(usize, usize)>,
    /// A launch of another communicator's that keeps its next from beginning.
    pub(in crate::monitor) blocker: Option<Blocker>,
    /// Why the monitor has ended set-up calls, by their ids.
    pub(in crate::monitor) ended_set_ups: BTreeMap<u64, Error>,
    pub(in crate::monitor) stall_warnings: Vec<StallWarning>,
    pub(in crate::monitor) commands: u64,
    pub(in crate::monitor) ended_wait: Option<u64>,
    departed: Vec<usize>,
    pub(in crate::monitor) is_running: bool,
    pub(in crate::monitor) is_aborted: bool,
    /// Whether its kernels do nothing by themselves, as its device has died or a test plays their part.
    pub(in crate::monitor) is_frozen: bool,
}

pub(in crate::monitor) struct Job {
    pub(in crate::monitor) network: Simulation,
    pub(in crate::monitor) ranks: Vec<Rank>,
    /// The ranks on one side of a partition.
    cut_off: Vec<usize>,
    /// Two ranks between which no data passes, though heartbeats do.
    pub(in crate::monitor) broken: Option<[usize; 2]>,
    /// The probes that are for other communicators.
    pub(in crate::monitor) handed: Vec<(Blocker, Probe)>,
}

/// That of an all-reduce.
fn header(count: u64) -> [u64; 2] {
    [count, 0]
}

/// A launch that has waited long in `call`, or in messages before it.
pub(in crate::monitor) fn wait_in(call: u64, is_collective: bool, awaited: Vec<usize>) -> Wait {
    let id = call << 16 | if is_collective { 1 } else { 2 };
    let names_a_rank = !awaited.is_empty();
    Wait { id, collective: is_collective.then_some(call), stall: Some(Stall { call, awaited }), names_a_rank }
}

impl Job {
    /// `hosts` has each rank's.
    pub(in crate::monitor) fn new(hosts: &[u64], seed: u64, heartbeat: Duration) -> Job {
        Job::with(hosts, seed, heartbeat, LIMITS, 1)
    }

    /// `job` is what logs call it.
    pub(in crate::monitor) fn with(hosts: &[u64], seed: u64, heartbeat: Duration, limits: Limits, job: u32) -> Job {
        let network = Simulation::new(hosts.len(), seed, heartbeat);

        let rank = |rank: usize| {
            let local_ranks: Vec<_> = (0..hosts.len()).filter(|&peer| hosts[peer] == hosts[rank]).collect();
            Rank {
                monitor: Monitor::new(Place { job, rank }, hosts.len(), local_ranks.clone(), limits, network.now()),
                kernels: KernelState::default(),
                local_ranks,
                counts: Vec::new(),
                begun: vec![[0; 2]; hosts.len()],
                messages: Vec::new(),
                blocker: None,
                ended_set_ups: BTreeMap::new(),
                stall_warnings: Vec::new(),
                commands: 0,
                ended_wait: None,
                departed: Vec::new(),
                is_running: true,
                is_aborted: false,
                is_frozen: false,
            }
        };
        Job {
            ranks: (0..hosts.len()).map(rank).collect(),
            network,
            cut_off: Vec::new(),
            broken: None,
            handed: Vec::new(),
        }
    }

    /// Begins a collective, unless the rank's callers would be refused. The one before must have ended.
    pub(in crate::monitor) fn call(&mut self, rank: usize, count: u64) {
        let own = &mut self.ranks[rank];
        if own.is_running && !own.monitor.has_fault() && own.commands & Commands::STOP == 0 {
            assert_eq!(own.kernels.finished, own.counts.len() as u64);
            own.counts.push(count);
            own.kernels.issued += 1;
        }
    }

    /// Begins a launch of messages. Each is a peer, and 0 for a send or 1 for a receive. A send is too large to be buffered.
    pub(in crate::monitor) fn exchange(&mut self, rank: usize, messages: &[(usize, usize)]) {
        let own = &mut self.ranks[rank];
        messages.iter().for_each(|&(peer, way)| own.begun[peer][way] += 1);
        own.messages = messages.into();
        own.kernels.issued_messages += 1;
    }

    /// Whether a launch has been issued, and has neither succeeded nor failed.
    pub(in crate::monitor) fn is_busy(&self, rank: usize) -> bool {
        let Rank { kernels, counts, messages, .. } = &self.ranks[rank];
        kernels.failure.is_none() && (kernels.finished < counts.len() as u64 || !messages.is_empty())
    }

    pub(in crate::monitor) fn are_in_touch(&self, one: usize, other: usize) -> bool {
        self.cut_off.contains(&one) == self.cut_off.contains(&other)
    }

    pub(in crate::monitor) fn handle(&mut self, rank: usize, event: Event) {
        let (now, own) = (self.network.now(), &mut self.ranks[rank]);
        own.is_aborted |= matches!(event, Event::Abort);
        own.monitor.handle(Event::Observed(own.kernels.clone()), now);
        own.monitor.handle(event, now);
        self.perform_actions(rank);
    }

    pub(in crate::monitor) fn kill(&mut self, rank: usize) {
        self.ranks[rank].is_running = false;
        self.network.kill(rank);
    }

    pub(in crate::monitor) fn stop(&mut self, rank: usize) {
        self.ranks[rank].is_running = false;
        self.network.stop(rank);
    }

    pub(in crate::monitor) fn wake(&mut self, rank: usize) {
        self.ranks[rank].is_running = true;
        self.network.wake(rank);
    }

    pub(in crate::monitor) fn leave(&mut self, rank: usize, reason: &str) {
        self.handle(rank, Event::Leave(reason.into()));
        self.network.leave(rank, reason);
        self.ranks[rank].is_running = false;
    }

    pub(in crate::monitor) fn cut_off(&mut self, ranks: Vec<usize>) {
        self.cut_off = ranks.clone();
        self.network.cut(move |from, to| ranks.contains(&from) != ranks.contains(&to));
    }

    pub(in crate::monitor) fn run_for(&mut self, time: Duration) {
        let end = self.network.now() + time;
        self.settle();
        while self.network.now() < end {
            self.advance(end);
            self.settle();
        }
    }

    /// Does all that takes no time.
    pub(in crate::monitor) fn settle(&mut self) {
        while (0..self.ranks.len()).fold(false, |any, rank| self.step(rank) | any) {}
    }

    /// To the next packet or timer, or to `until`.
    pub(in crate::monitor) fn advance(&mut self, until: Instant) {
        let running = self.ranks.iter().filter(|rank| rank.is_running);
        self.network.advance(running.filter_map(|rank| rank.monitor.poll_timeout()).fold(until, Instant::min));
    }

    pub(in crate::monitor) fn error(&self, rank: usize) -> Option<&Error> {
        self.ranks[rank].monitor.root_cause()
    }

    /// Does for one rank what its runtime and its kernels would, and tells whether that changed anything.
    fn step(&mut self, rank: usize) -> bool {
        if !self.ranks[rank].is_running {
            return false;
        }
        let before = self.ranks[rank].kernels.clone();
        self.run_kernel(rank);
        self.run_messages(rank);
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
                Action::ReadConnections(query) => {
                    let ends = query.peers.iter().map(|&peer| {
                        self.ranks[rank].begun[peer].map(|begun| End {
                            begun,
                            is_moving: false,
                            holdup: Holdup::TOO_LARGE,
                        })
                    });
                    let ends = ends.collect();
                    self.ranks[rank].monitor.handle(Event::Connections(query, ends), self.network.now());
                }
                Action::ReadQueue(probe) => {
                    let Rank { kernels, blocker, .. } = &self.ranks[rank];
                    let drained =
                        (!self.is_busy(rank)).then_some(QueueState::Drained(kernels.issued + kernels.issued_messages));
                    if let Some(state) = blocker.map(QueueState::Behind).or(drained) {
                        self.ranks[rank].monitor.handle(Event::Queue(probe, state), self.network.now());
                    }
                }
                Action::Hand(blocker, probe) => self.handed.push((blocker, probe)),
                Action::Fence if self.ranks[rank].blocker.is_some() => {
                    self.ranks[rank].monitor.handle(Event::Fenced(true), self.network.now())
                }
                Action::EndSetUp(id, error) => _ = self.ranks[rank].ended_set_ups.insert(id, error),
                Action::LogStall(warning) => self.ranks[rank].stall_warnings.push(warning),
                Action::Fence | Action::MarkDead(_) | Action::LogCall(_) | Action::LogUserKernel(_) => {}
            }
        }
        has_acted
    }

    /// A collective ends once all ranks have sent the same header. Its kernel sees the faults of its own host alone.
    fn run_kernel(&mut self, rank: usize) {
        let own = &self.ranks[rank];
        let call = own.kernels.next_call();
        let count_of = |peer: usize| {
            let is_reachable = self.are_in_touch(peer, rank);
            self.ranks[peer].counts.get(call as usize - 1).copied().filter(|_| is_reachable)
        };
        let Some(count) = count_of(rank).filter(|_| own.kernels.failure.is_none() && !own.is_frozen) else { return };
        let awaited: Vec<_> = own.local_ranks.iter().copied().filter(|&peer| count_of(peer).is_none()).collect();
        let differing = (0..self.ranks.len()).find_map(|peer| Some((peer, count_of(peer).filter(|&it| it != count)?)));
        let told = own.local_ranks.iter().find_map(|&peer| self.ranks[peer].kernels.failure.as_ref());
        let wait = wait_in(call, true, awaited.clone());
        // A connection has nothing more to carry once both its ends have finished the call.
        let is_held_up = self.broken.iter().flatten().any(|&end| self.ranks[end].kernels.finished < call);

        let failure = if own.commands & Commands::STOP != 0 {
            Some((rank, Reason::Departed(rank)))
        } else if let Some((peer, theirs)) = differing {
            let headers = [(rank, header(count)), (peer, header(theirs))].into();
            Some((rank, Reason::Found(FaultKind::Mismatch { headers, placements: [].into(), set_ups: [].into() })))
        } else if (0..self.ranks.len()).all(|peer| count_of(peer).is_some()) && !is_held_up {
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

    /// A message ends once both its ends have begun.
    fn run_messages(&mut self, rank: usize) {
        let own = &self.ranks[rank];
        if own.messages.is_empty() || own.kernels.failure.is_some() || own.is_frozen {
            return;
        }
        let has_begun = |&(peer, way): &(usize, usize)| self.ranks[peer].begun[rank][1 - way] >= own.begun[peer][way];
        let has_ended = |message: &(usize, usize)| {
            has_begun(message)
                && self.are_in_touch(rank, message.0)
                && self.broken != Some([rank.min(message.0), rank.max(message.0)])
        };
        let awaited = Vec::from_iter(own.messages.iter().filter(|message| !has_ended(message)).map(|&(peer, _)| peer));
        let call = own.kernels.next_call();
        let wait = Wait { id: own.kernels.issued_messages << 16 | 2, ..wait_in(call, false, awaited.clone()) };
        let failure = if own.commands & Commands::STOP != 0 {
            Some((rank, Reason::Departed(rank)))
        } else if awaited.is_empty() {
            let own = &mut self.ranks[rank];
            own.messages.clear();
            (own.kernels.finished_id, own.kernels.wait) = (wait.id, None);
            return;
        } else if let Some(&gone) = awaited.iter().find(|peer| own.departed.contains(peer)) {
            Some((gone, Reason::Departed(gone)))
        } else {
            (own.ended_wait == Some(wait.id)).then_some((rank, Reason::WaitEnded(awaited)))
        };
        let kernels = &mut self.ranks[rank].kernels;
        kernels.wait = Some(wait);
        kernels.failure =
            failure.map(|(origin, reason)| Failure { call, origin, reason, header: None, placement: None });
    }
}
