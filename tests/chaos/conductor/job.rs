// SPDX-License-Identifier: Apache-2.0
//! Makes a job, and between rounds brings it back to its full size.

use std::{mem, thread};

use anyhow::{Result, anyhow, ensure};
use quoit::Algorithm;
use quoit_tests::{ON_GPU, SCHEDULES};
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rustix::process::Signal;

use crate::fault::Fault;
use crate::messages::{Order, Report, Terms};
use crate::options::Options;
use crate::plan::any_delay;
use crate::pool::{Pool, Process};

const HOSTS: &[u8] = b"abcdefghijklmnop";

#[derive(Default)]
pub(super) struct Job {
    pub(super) ranks: Vec<Process>,
    pub(super) terms: Terms,
    /// A letter for each host that a newcomer may be on, unless namespaces decide.
    hosts: &'static [u8],
}

fn outcome_of_joining(process: &mut Process) -> Result<Result<usize, String>> {
    process.until("join, grow, shrink or split", |report| {
        if let Report::Joined(rank) = report { Some(rank.clone()) } else { None }
    })
}

impl Job {
    /// Returns how many processes it killed on the way.
    pub(super) fn fill(&mut self, pool: &mut Pool, options: &Options, random: &mut SmallRng) -> Result<usize> {
        let mut kills = 0;
        if self.ranks.len() > 2 && !options.kills_only && random.random_ratio(1, 8) {
            kills += self.shrink_by_name(pool, random)?;
        }
        if self.ranks.len() < options.processes {
            if self.ranks.len() > 1 && !options.kills_only && random.random_ratio(1, 40) {
                self.kill_during_growth(pool, options, random)?;
                kills += 1;
            }
            self.invite(random.random_range(0..self.ranks.len().max(1)), pool, options, random)?;
            self.await_joins()?;
        }
        // Otherwise the elder would nearly always be rank 0.
        if random.random_ratio(1, 4) {
            self.ranks.shuffle(random);
            self.ranks
                .iter_mut()
                .enumerate()
                .try_for_each(|(rank, process)| process.assign(&Order::Reorder { rank }))?;
            self.await_joins()?;
        }
        Ok(kills)
    }

    /// Has spares join: a new job if there are no ranks, or else those as they grow.
    fn invite(&mut self, inviter: usize, pool: &mut Pool, options: &Options, random: &mut SmallRng) -> Result<()> {
        let old = self.ranks.len();
        if old == 0 {
            self.draw_settings(options, random);
        }
        self.ranks.extend(pool.take(options.processes - old)?);
        self.ranks[old..].shuffle(random);
        self.ranks[inviter].assign(&Order::Invite)?;
        let id = self.ranks[inviter]
            .until("make an id", |report| if let Report::Id(id) = report { Some(id.clone()) } else { None })?;
        if !options.partitions {
            (old..self.ranks.len()).for_each(|rank| self.ranks[rank].host = self.draw_host(rank, options, random));
        }
        // The newcomers go first, as they may be still starting.
        for (rank, process) in self.ranks.iter_mut().enumerate().rev() {
            if rank < old {
                process.assign(&Order::Grow { id: (rank == inviter || random.random()).then(|| id.clone()) })?;
            } else {
                process.assign(&Order::Join { id: id.clone(), rank, host: process.host, terms: self.terms })?;
            }
        }
        Ok(())
    }

    /// For a newcomer, once the ranks before it have theirs.
    fn draw_host(&self, rank: usize, options: &Options, random: &mut SmallRng) -> char {
        let size = |host: char| self.ranks[..rank].iter().filter(|process| process.host == host).count();
        let mut hosts = Vec::from_iter(self.hosts.iter().copied().map(char::from));
        hosts.shuffle(random);
        if options.hosts.is_some() {
            hosts.sort_by_key(|&host| size(host));
        }
        hosts[0]
    }

    /// Leaves a rank out, and at times kills it or another meanwhile. Returns how many processes it killed.
    fn shrink_by_name(&mut self, pool: &mut Pool, random: &mut SmallRng) -> Result<usize> {
        let mortals = Vec::from_iter((0..self.ranks.len()).filter(|&rank| !self.ranks[rank].is_elder));
        let [excluded, victim] = [(); 2].map(|()| *mortals.choose(random).unwrap());
        let mut members = Vec::from_iter((0..self.ranks.len()).filter(|&rank| rank != excluded));
        members.iter().try_for_each(|&rank| self.ranks[rank].assign(&Order::Exclude { rank: excluded }))?;
        if random.random_ratio(3, 4) {
            members.iter().try_for_each(|&rank| outcome_of_joining(&mut self.ranks[rank]).map(drop))?;
            self.keep(&members, pool)?;
            return self.await_joins().map(|()| 0);
        }
        // The other ranks may succeed or fail, but must return. That is the end of the job.
        thread::sleep(any_delay(random));
        self.ranks[victim].signal(Signal::KILL)?;
        members.retain(|&rank| rank != victim);
        members.iter().try_for_each(|&rank| outcome_of_joining(&mut self.ranks[rank]).map(drop))?;
        self.ranks.remove(victim);
        self.disband(pool).map(|()| 1)
    }

    fn draw_settings(&mut self, options: &Options, random: &mut SmallRng) {
        (self.hosts, self.terms) =
            (&HOSTS[..1], Terms { lacks_peer_access: options.no_peer_access, ..Terms::default() });
        if options.windows {
            self.hosts = &HOSTS[..random.random_range(1..=2)];
        } else if !options.kills_only {
            let needs_hosts = options.faults.iter().any(|fault| fault.breaks_a_connection());
            let drawn_hosts = if needs_hosts { 4 } else { *[1, 1, 1, 2, 2, 4].choose(random).unwrap() };
            self.hosts = &HOSTS[..options.hosts.unwrap_or(drawn_hosts)];
            // By default small calls go by doubling, and large ones by the hierarchical schedule.
            let schedule = match options.hosts {
                Some(2..) => {
                    SCHEDULES.iter().position(|&it| it == Algorithm::Hierarchical).filter(|_| random.random_ratio(1, 3))
                }
                _ => random.random_ratio(2, 3).then(|| random.random_range(0..SCHEDULES.len())),
            };
            let may_expel = options.draws(Fault::CloseStop) || options.draws(Fault::LongStop);
            self.terms = Terms {
                schedule,
                blocks: random.random_ratio(1, 3).then_some(2),
                // Each step of a pipeline waits for a turn on a shared GPU.
                scratch: (!ON_GPU && random.random()).then_some(1 << 20),
                allows_pauses: options.draws(Fault::Pause) && (!may_expel || random.random_ratio(1, 3)),
                lacks_peer_access: options.no_peer_access || random.random_ratio(1, 4),
            };
        }
    }

    fn await_joins(&mut self) -> Result<()> {
        for (rank, process) in self.ranks.iter_mut().enumerate() {
            let given =
                outcome_of_joining(process)?.map_err(|error| anyhow!("a false alarm on rank {rank}: {error}"))?;
            ensure!(given == rank, "rank {rank} was made rank {given}");
        }
        Ok(())
    }

    /// The other ranks may succeed or fail, but must return. That is the end of the job.
    fn kill_during_growth(&mut self, pool: &mut Pool, options: &Options, random: &mut SmallRng) -> Result<()> {
        let old = self.ranks.len();
        let mortals = Vec::from_iter((0..old).filter(|&rank| !self.ranks[rank].is_elder));
        // An id listens until all have joined or its time is up, which in the elder would count as a leak.
        self.invite(*mortals.choose(random).unwrap(), pool, options, random)?;
        thread::sleep(any_delay(random));
        self.ranks.remove(*mortals.choose(random).unwrap()).signal(Signal::KILL)?;
        self.ranks[..old - 1].iter_mut().try_for_each(|process| outcome_of_joining(process).map(drop))?;
        self.disband(pool)
    }

    /// Lets all other ranks go. Their processes, if they live, become spares.
    pub(super) fn keep(&mut self, survivors: &[usize], pool: &mut Pool) -> Result<()> {
        let has_ended = |process: &Process| matches!(process.journal.last(), Some(Report::Ended));
        let leaves = |(rank, process): &(usize, &mut Process)| !survivors.contains(rank) && !has_ended(process);
        self.ranks.iter_mut().enumerate().filter(leaves).for_each(|(_, process)| process.tell(&Order::Leave));
        for (_, process) in self.ranks.iter_mut().enumerate().filter(leaves) {
            process.until("drop its communicator", |report| matches!(report, Report::Left).then_some(()))?;
        }
        for (rank, process) in mem::take(&mut self.ranks).into_iter().enumerate() {
            if survivors.contains(&rank) {
                self.ranks.push(process);
            } else if !has_ended(&process) {
                pool.put_back(process);
            }
        }
        Ok(())
    }

    pub(super) fn disband(&mut self, pool: &mut Pool) -> Result<()> {
        self.keep(&[], pool)
    }
}
