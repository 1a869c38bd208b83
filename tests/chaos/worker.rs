// SPDX-License-Identifier: Apache-2.0
//! A process that holds one rank at a time. It works, and recovers from errors, with no help from the conductor.

mod listener;
mod set_up;
mod sockets;
mod window;

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::thread;
use std::time::Duration;

use listener::{listen, say, shared};
use quoit::{Communicator, Config, Op, PeerAccess, Result, UniqueId};
use quoit_tests::{Caller, Registrable, SCHEDULES, alone, devices, eventually};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rustix::process::{Resource, Rlimit, setrlimit};
use set_up::{SetUp, Site};
use window::Lent;

use crate::batch::{Batch, MOST_STEPS, RAW_ROOM};
use crate::complaint::Complaint;
use crate::leaks::{self, Usage};
use crate::messages::{Order, Report, Shift, Terms, now};
use crate::options::{Options, Sabotage};

struct Worker<'a> {
    options: &'a Options,
    orders: Receiver<Order>,
    callers: &'a [Caller],
    lent: Lent,
    /// For set-up calls to register.
    memory: Registrable,
    comm: Option<Arc<Communicator>>,
    /// Communicators that have been shrunk, and are yet to be dropped.
    parents: Vec<Arc<Communicator>>,
    /// Calls that an error cut short, and the last collective that was completed. They are checked after
    /// the recovery, so as not to slow it.
    unchecked: Option<(Batch<'a>, u64)>,
}

pub(crate) fn serve(options: &Options) -> ! {
    let limit = Some(sockets::DESCRIPTORS as u64);
    setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit }).unwrap();
    let orders = listen();
    // This also starts CUDA, which a spare should have done before it is needed.
    let own = alone(&Config::default());
    let callers = [(); MOST_STEPS].map(|()| Caller::new(&own, RAW_ROOM));
    let mut worker = Worker {
        options,
        orders,
        callers: &callers,
        lent: Lent::new(&own),
        memory: Registrable::new(&own, set_up::LEN),
        comm: None,
        parents: Vec::new(),
        unchecked: None,
    };
    say(&Report::Ready);
    loop {
        let order = worker.orders.recv().unwrap();
        say(&worker.obey(order, &own));
    }
}

impl<'a> Worker<'a> {
    fn obey(&mut self, order: Order, own: &Communicator) -> Report {
        let size = self.options.processes;
        self.lent.check();
        let made = match order {
            Order::Invite => return Report::Id(UniqueId::new(&self.config(Terms::default())).unwrap().to_string()),
            Order::Work(shift) => return self.play(shift),
            Order::Measure => return Report::Usage(Usage::now()),
            Order::Leave => {
                self.comm = None;
                self.tidy_up(own);
                return Report::Left;
            }
            Order::Join { id, rank, host, terms } => {
                let config = self.config(terms).host_id(host).abort_handle(shared().joining.clone());
                Communicator::join(&id.parse().unwrap(), rank, size, devices(1)[0], &config)
            }
            Order::Grow { id } => self.comm().grow(id.map(|id| id.parse().unwrap()).as_ref(), size),
            Order::Reorder { rank } => self.comm().split(Some(0), rank as i64).map(Option::unwrap),
            Order::Exclude { rank } => self.comm().shrink(&[rank]),
            order => unreachable!("{order:?} came out of turn"),
        };
        Report::Joined(made.map(|comm| self.adopt(comm).rank()).map_err(|error| error.to_string()))
    }

    /// No deadline comes to the rescue.
    fn config(&self, Terms { schedule, blocks, scratch, allows_pauses, lacks_peer_access }: Terms) -> Config {
        let mut config = Config::default().timeout(Duration::MAX).heartbeat_timeout(self.options.heartbeat_timeout);
        config = schedule.into_iter().map(|index| SCHEDULES[index]).fold(config, Config::algorithm);
        config = blocks.into_iter().fold(config, Config::max_blocks);
        config = scratch.into_iter().fold(config, Config::scratch);
        config = config.peer_access(if lacks_peer_access { PeerAccess::Off } else { PeerAccess::Auto });
        // A run that hangs then shows what each rank waits for.
        config = config.stall_warning(self.options.patience / 2);
        config.allow_pauses(allows_pauses).interface(if self.options.partitions { "eth0" } else { "lo" })
    }

    fn comm(&self) -> Arc<Communicator> {
        self.comm.clone().expect("this process has a rank")
    }

    fn adopt(&mut self, comm: Communicator) -> &Communicator {
        let comm = Arc::new(comm);
        shared().aim_at(&comm);
        self.comm.insert(comm)
    }

    /// Works and shrinks until the round is over for this rank.
    fn play(&mut self, shift @ Shift { seed, has_window, .. }: Shift) -> Report {
        if self.options.sabotage == Some(Sabotage::Leak) {
            leaks::leak();
        }
        if has_window {
            let comm = self.comm();
            self.lent.register(&comm);
        }
        if shift.has_set_ups {
            exchange_host_messages(&self.comm());
        }
        let (mut members, mut generation) = (Vec::from_iter(0..self.options.processes), 0);
        let mut parent = members.clone();
        loop {
            let comm = self.comm();
            let outcome = self.work(&comm, &members, shift, generation);
            shared().relent();
            match outcome {
                Ok(true) => return Report::Finished { members },
                Ok(false) => {}
                Err(error) => say(&Report::Failed { at: now(), error: Complaint::new(&error, &members, &parent) }),
            }
            while self.options.sabotage == Some(Sabotage::Hang) {
                thread::park();
            }
            if shared().must_drop {
                (self.comm, self.parents) = (None, Vec::new());
                drop(comm);
                self.lent.seal();
                return Report::Dropped;
            }
            let child = match comm.shrink_to_survivors() {
                Ok(child) => child,
                Err(error) => return Report::Out(Complaint::new(&error, &members, &members)),
            };
            self.lent.seal();
            if self.options.sabotage == Some(Sabotage::LateWrite) {
                self.lent.spoil();
            }
            let lineage = child.lineage().expect("a child has a lineage");
            parent = members;
            members = lineage.parent_ranks().iter().map(|&rank| parent[rank]).collect();
            let (completed, agreed) = (comm.last_completed_call(), lineage.last_completed_call());
            say(&Report::Shrunk { members: members.clone(), completed, agreed });
            // Some ranks drop the parent at once, and some once the child has worked.
            if self.options.kills_only || seed >> comm.rank() & 1 == 0 {
                self.parents.push(comm);
            }
            self.adopt(child);
            generation += 1;
        }
    }

    /// Returns true once all ranks have voted to finish, and false, perhaps with calls queued, if this one is to drop.
    fn work(&mut self, comm: &Communicator, members: &[usize], shift: Shift, generation: u64) -> Result<bool> {
        let (mut random, is_first) = (SmallRng::seed_from_u64(shift.seed ^ generation), generation == 0);
        let is_steady = is_first && self.options.kills_only;
        for turn in 0.. {
            if is_withheld(comm, false, || comm.broadcast_in_place(&mut comm.buffer::<u8>(1)?, comm.size())) {
                // The others have an error by now, which is on its way here.
                eventually(|| comm.check().is_err() || shared().must_finish);
            }
            let is_over = vote(comm, turn)?;
            if turn == 0 && !is_first {
                say(&Report::Resumed { at: now() });
                self.tidy_up(comm);
            }
            if is_over {
                break;
            }
            if shift.has_set_ups && (turn == 0 || random.random()) {
                if turn == 0 && is_first {
                    self.await_faults(shift);
                }
                self.set_up(SetUp::draw(&mut random), comm, members, shift.inviter);
                // A host step is only queued, and the batch counts from the last call that is complete.
                comm.synchronize()?;
            }
            let batch = Batch::new(comm, self.callers, self.options.sabotage == Some(Sabotage::Result));
            let mut batch = if is_steady { batch.steady(comm, &mut random) } else { batch.random(comm, &mut random) };
            if turn == 0 && is_first && !shift.has_set_ups {
                self.await_faults(shift);
            }
            let outcome = loop {
                let queued = batch.issue(comm);
                if shared().must_drop {
                    break Ok(false);
                }
                // Earlier calls may be running when one is refused.
                let outcome = queued.and(comm.synchronize());
                if outcome.is_err() || !is_steady {
                    break outcome.map(|()| true);
                }
            };
            if outcome != Ok(true) {
                self.unchecked = Some((batch, comm.last_completed_call()));
                return outcome;
            }
            assert_eq!(comm.last_completed_call(), batch.last_call, "the number of the last call");
            batch.audit(batch.last_call, false).unwrap_or_else(|wrong| say(&Report::Wrong(wrong)));
            self.lent.work(comm)?;
        }
        Ok(true)
    }

    /// Says that the round's first calls are about to be made.
    fn await_faults(&self, shift: Shift) {
        let data_connection = sockets::find_data_connection();
        shared().data_connection = data_connection;
        say(&Report::Working { has_data_connection: data_connection.is_some() });
        assert!(!shift.rests || matches!(self.orders.recv(), Ok(Order::Proceed)));
    }

    fn set_up(&self, set_up: SetUp, comm: &Communicator, members: &[usize], inviter: usize) {
        let config = &self.config(Terms::default());
        let site = Site { comm, members, inviter, config, memory: &self.memory, caller: &self.callers[0] };
        if !(set_up.needs_all(&site) && is_withheld(comm, true, || comm.grow(None, 0).map(drop))) {
            set_up.make(&site).unwrap_or_else(|complaint| say(&Report::Setback(complaint)));
        }
    }

    /// Drops what failed, and checks what it left. `healthy` has no calls queued.
    fn tidy_up(&mut self, healthy: &Communicator) {
        self.parents.clear();
        if let Some((batch, completed)) = self.unchecked.take() {
            self.callers.iter().for_each(|caller| caller.stream.finish(healthy));
            batch.audit(completed, true).unwrap_or_else(|wrong| say(&Report::Wrong(wrong)));
        }
    }
}

/// If a refusal has been ordered for the next call, has `bad_call` or an allocation refused. Unless the rank is to make
/// the call after all, it returns true once the others have given up on it.
fn is_withheld(comm: &Communicator, is_set_up: bool, bad_call: impl FnOnce() -> Result<()>) -> bool {
    let Some(refusal) = shared().refusal.filter(|refusal| refusal.is_of_set_up == is_set_up) else { return false };
    let outcome = if refusal.is_shortage { comm.buffer::<u8>(1 << 60).map(drop) } else { bad_call() };
    assert!(outcome.is_err(), "a bad call was taken");
    if let Some(delay) = refusal.correction {
        shared().refusal = None;
        thread::sleep(delay);
        return false;
    }
    eventually(|| shared().refusal.is_none() || comm.check().is_err());
    true
}

/// No fault of a call ends a wait for one of these, so they come before the round's faults.
fn exchange_host_messages(comm: &Communicator) {
    let (bootstrap, rank, size) = (comm.bootstrap(), comm.rank(), comm.size());
    let part = |rank: usize| vec![rank as u8; 3000];
    bootstrap.send(&part(rank), (rank + 1) % size).unwrap();
    assert!(bootstrap.all_gather(&part(rank)).unwrap() == Vec::from_iter((0..size).map(part)));
    assert!(bootstrap.recv((rank + size - 1) % size).unwrap() == part((rank + size - 1) % size));
}

/// Whether all ranks have been told to finish.
fn vote(comm: &Communicator, turn: u64) -> Result<bool> {
    let (size, wants_to_finish) = (comm.size() as u64, shared().must_finish);
    let mut votes = comm.buffer_from(&[u64::from(wants_to_finish), turn + comm.rank() as u64])?;
    comm.all_reduce_in_place(&mut votes, Op::Sum)?;
    let sums = votes.to_vec()?;
    if sums[1] != turn * size + size * (size - 1) / 2 {
        say(&Report::Wrong(format!("a wrong result: vote {turn} of {size} ranks gave {sums:?}")));
    }
    Ok(sums[0] == size)
}
