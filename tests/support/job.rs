// SPDX-License-Identifier: Apache-2.0
//! A job's communicators, wherever the layout puts them.

use std::ops::Deref;
use std::{env, panic, slice, thread};

use quoit::{Algorithm, Communicator, Config, Device, PeerAccess, TransportKind, UniqueId};

use crate::copying::CopyingTransport;
use crate::layout::Worker;
use crate::order::Order;
use crate::reordering::ReorderingTransport;
use crate::{Held, devices, gather, together};

/// The ranks of a job that this process holds, which may be none. Every process must make, use and drop its
/// jobs in the same order, because they wait for each other to do so.
pub struct Job {
    comms: Held<Communicator>,
    size: usize,
    /// The ranks of each host.
    hosts: Vec<Vec<usize>>,
}

/// Deals `size` ranks over the layout's seats in order. The last seat always gets one, so that two ranks are on
/// two hosts, and jobs of one size are dealt alike.
pub fn job(size: usize, config: &Config) -> Job {
    let Some(worker) = Worker::current() else { return Job::local(&devices(size), config) };
    let seat = |rank: usize| ((rank + 1) * worker.hosts.len() - 1) / size;
    let hosts: String = (0..size).map(|rank| &worker.hosts[seat(rank)..][..1]).collect();
    Job::join(
        &hosts,
        |rank| worker.seat.is_none_or(|own| own == seat(rank)),
        |rank| match worker.has_verbs {
            true => with_transport(config).ib_devices(format!("=rxe0{0},rxe1{0}", &hosts[rank..=rank])),
            false => with_transport(config),
        },
    )
}

/// The same for a test that needs at most two hosts. A layout that has more poses them in one process.
pub fn job_on_two_hosts(size: usize, config: &Config) -> Job {
    if !Worker::current().is_some_and(|worker| worker.hosts.contains('c')) {
        return job(size, config);
    }
    posing(&("a".repeat(size / 2) + &"b".repeat(size - size / 2)), |_| config.clone())
}

/// Adds the layout's transport, if it has one of its own.
pub fn with_transport(config: &Config) -> Config {
    match Worker::current() {
        Some(Worker { is_reordering: true, .. }) => config.clone().transport(ReorderingTransport::open),
        Some(Worker { is_copying: true, .. }) => config.clone().transport(CopyingTransport::open).testing_slots_apart(),
        Some(Worker { has_verbs: true, .. }) => config.clone().transport_kind(TransportKind::Ib).testing_slots_apart(),
        _ => config.clone(),
    }
}

/// For tests that need the first two of four ranks on one host. In the layout that has no peer access, it gives each pair
/// some, and the job still goes through host memory.
pub fn with_pairs_on_hosts(config: &Config) -> Config {
    match lacks_peer_access() {
        true => config.clone().peer_access(PeerAccess::Socket).testing_ranks_on_socket(2),
        false => config.clone(),
    }
}

/// Whether this is the layout whose ranks go through host memory.
pub fn lacks_peer_access() -> bool {
    Worker::current().is_some() && env::var("QUOIT_PEER_ACCESS").is_ok_and(|access| access == "off")
}

/// A job of this process's threads, with a rank for each letter of `hosts`, which names its host.
pub fn posing(hosts: &str, config: impl Fn(usize) -> Config + Sync) -> Job {
    Job::join(hosts, |_| true, config)
}

/// The one rank of a job of this process's own.
pub fn alone(config: &Config) -> Communicator {
    Communicator::local(&devices(1), config).unwrap().remove(0)
}

/// Runs `work` on every item at once, for work that blocks.
pub fn at_once<T: Send, U: Send>(items: impl IntoIterator<Item = T>, work: impl Fn(T) -> U + Sync) -> Vec<U> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))).collect()
    })
}

/// Hosts go by their first ranks. In a job of more than 64 ranks, one has at most 32.
fn ranks_by_host(letters: &str) -> Vec<Vec<usize>> {
    let mut ranks = Vec::from_iter(0..letters.len());
    ranks.sort_by_key(|&rank| letters.as_bytes()[rank]);
    let machines = ranks.chunk_by(|&one, &next| letters.as_bytes()[one] == letters.as_bytes()[next]);
    let most = if letters.len() > 64 { 32 } else { 64 };
    let mut hosts = Vec::from_iter(machines.flat_map(|ranks| ranks.chunks(most)).map(<[_]>::to_vec));
    hosts.sort();
    hosts
}

impl Job {
    pub fn local(devices: &[Device], config: &Config) -> Job {
        let comms = Communicator::local(devices, config).unwrap().into_iter().enumerate().collect();
        Job { comms, size: devices.len(), hosts: vec![(0..devices.len()).collect()] }
    }

    fn join(hosts: &str, is_held: impl Fn(usize) -> bool, config: impl Fn(usize) -> Config + Sync) -> Job {
        let is_first = Worker::current().and_then(|worker| worker.seat).is_none_or(|seat| seat == 0);
        let id = gather(is_first.then(|| UniqueId::new(&config(0)).unwrap().to_string()));
        let (id, size, devices): (UniqueId, _, _) = (id[0].parse().unwrap(), hosts.len(), devices(hosts.len()));
        let comms = at_once((0..size).filter(|&rank| is_held(rank)), |rank| {
            let config = config(rank).host_id(&hosts[rank..=rank]);
            (rank, Communicator::join(&id, rank, size, devices[rank], &config).unwrap())
        });
        together();
        Job { comms: Held::from_iter(comms), size, hosts: ranks_by_host(hosts) }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// The order in which it reduces, if it was made with `algorithm`.
    pub fn order(&self, algorithm: Algorithm) -> Order {
        match algorithm {
            Algorithm::Ring | Algorithm::RingLl => Order::Unknown,
            Algorithm::Auto | Algorithm::Hierarchical => Order::Tree(self.hosts.clone()),
            _ => Order::of_ranks(self.size),
        }
    }

    /// Acts in the process that holds `rank`: after all that any process did before, and before all that any
    /// does next. The others get `None`.
    pub fn on<T>(&self, rank: usize, act: impl FnOnce(&Communicator) -> T) -> Option<T> {
        together();
        let outcome = self.holds(rank).then(|| act(&self[rank]));
        together();
        outcome
    }

    /// Acts on one rank after another, for calls that would be refused if the last rank's came first.
    pub fn in_turn<T>(&self, mut act: impl FnMut(&Communicator) -> T) -> Held<T> {
        (0..self.size).filter_map(|rank| Some((rank, self.on(rank, &mut act)?))).collect()
    }

    /// Takes a rank's communicator out, once every process has come this far.
    pub fn take(&mut self, rank: usize) -> Option<Communicator> {
        together();
        self.comms.take(rank)
    }

    /// Drops a rank's communicator before any process goes on.
    pub fn dismiss(&mut self, rank: usize) {
        drop(self.take(rank));
        together();
    }

    /// Waits for each rank's calls, which must succeed.
    #[track_caller]
    pub fn synchronize(&self) {
        for comm in self {
            assert_eq!(comm.synchronize(), Ok(()), "{comm:?}");
        }
    }
}

impl Deref for Job {
    type Target = Held<Communicator>;

    fn deref(&self) -> &Held<Communicator> {
        &self.comms
    }
}

impl<'a> IntoIterator for &'a Job {
    type Item = &'a Communicator;
    type IntoIter = slice::Iter<'a, Communicator>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl Drop for Job {
    /// A rank that left early would change how a slower process's calls end.
    fn drop(&mut self) {
        if !thread::panicking() {
            together();
        }
    }
}

/// Whether this is the virtual machine with Soft-RoCE, whose processors are slow.
pub fn is_emulated() -> bool {
    Worker::current().is_some_and(|worker| worker.has_verbs)
}
