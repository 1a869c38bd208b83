// SPDX-License-Identifier: Apache-2.0
//! A random set-up call, and a check of what it has made. Every rank draws the same one.

use std::thread;
use std::time::Duration;

use quoit::{Communicator, Config, Error, Op, Requirements, UniqueId, Window, tools};
use quoit_tests::{Caller, Registrable, ramp, ramp_sum, sum_ramp};
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use super::listener::say;
use crate::complaint::Complaint;
use crate::messages::Report;

/// The elements of each call, and of the memory that is registered.
pub(super) const LEN: usize = 1 << 12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SetUp {
    /// Each rank's colour is two bits of this.
    Split(u64),
    Connect,
    /// To the same size. Newcomers join between rounds.
    Grow,
    Window,
    Registration,
    Suspension,
    DeviceCommunicator,
    HostStep,
}

/// What a rank brings to one.
pub(super) struct Site<'a> {
    pub(super) comm: &'a Communicator,
    /// The ranks' numbers when the round began, and that of the one that makes ids.
    pub(super) members: &'a [usize],
    pub(super) inviter: usize,
    pub(super) config: &'a Config,
    pub(super) memory: &'a Registrable,
    pub(super) caller: &'a Caller,
}

impl SetUp {
    pub(super) fn draw(random: &mut SmallRng) -> SetUp {
        use SetUp::*;
        let split = Split(random.random());
        *[split, split, Connect, Grow, Window, Registration, Suspension, DeviceCommunicator, HostStep]
            .choose(random)
            .unwrap()
    }

    /// Whether all ranks wait in its first step, and fail if one never comes.
    pub(super) fn needs_all(self, site: &Site) -> bool {
        match self {
            SetUp::Grow => site.members.contains(&site.inviter),
            _ => !matches!(self, SetUp::Connect | SetUp::HostStep),
        }
    }

    pub(super) fn make(self, site: &Site) -> Result<(), Complaint> {
        let Site { comm, members, .. } = *site;
        let (rank, size) = (comm.rank(), comm.size());
        let complain = |error: Error| Complaint::new(&error, members, members);
        let child = match self {
            SetUp::Split(colours) => {
                let colour = [None, Some(0), Some(0), Some(1)][(colours >> (2 * rank)) as usize % 4];
                comm.split(colour, -(rank as i64))
            }
            SetUp::Connect => (rank ^ 1 < size).then(|| comm.connect(rank ^ 1)).transpose(),
            SetUp::Grow if !self.needs_all(site) => Ok(None),
            SetUp::Grow => {
                comm.grow((members[rank] == site.inviter).then(|| new_id(site.config)).as_ref(), size).map(Some)
            }
            SetUp::Window => comm.window(LEN).and_then(|window| sum_in(window, comm)).map(|()| None),
            SetUp::Registration => site.memory.register(comm).and_then(|window| sum_in(window, comm)).map(|()| None),
            SetUp::Suspension => return suspend_and_resume(comm, complain),
            SetUp::DeviceCommunicator => signal_round_the_ring(comm).map(|()| None),
            // SAFETY: the caller's stream lasts as long as the process.
            SetUp::HostStep => unsafe { comm.host_step_raw(|| Ok(()), site.caller.stream.raw()) }.map(|()| None),
        };
        let Some(child) = child.map_err(complain)? else { return Ok(()) };
        let ranks = child.lineage().expect("a child has a lineage").parent_ranks();
        let own_members = Vec::from_iter(ranks.iter().map(|&rank| members[rank]));
        let sum = sum_ramp(&child, LEN).and_then(|sum| sum.to_vec());
        check(&sum.map_err(|error| Complaint::new(&error, &own_members, members))?, &child);
        // As `ncclCommFinalize` does.
        tools::note_finalized(&child);
        Ok(())
    }
}

/// It waits out a shortage of descriptors, as the others could make nothing of a call with no id.
fn new_id(config: &Config) -> UniqueId {
    loop {
        match UniqueId::new(config) {
            Ok(id) => return id,
            Err(_) => thread::sleep(Duration::from_millis(5)),
        }
    }
}

fn check(sum: &[f32], comm: &Communicator) {
    if sum != ramp_sum(comm.size(), LEN) {
        say(&Report::Wrong("a wrong result from what a set-up call made".into()));
    }
}

fn sum_in(mut window: Window<f32>, comm: &Communicator) -> quoit::Result<()> {
    window.copy_from(&ramp(comm.rank(), LEN))?;
    comm.all_reduce_in_place(&mut window, Op::Sum)?;
    window.to_vec().map(|sum| check(&sum, comm))
}

/// A resumption that fails on a sound communicator leaves all ranks suspended, and is tried again.
fn suspend_and_resume(comm: &Communicator, complain: impl Fn(Error) -> Complaint) -> Result<(), Complaint> {
    let mut outcome = comm.suspend();
    while comm.memory_stats().is_suspended() && comm.check().is_ok() {
        outcome = outcome.and(comm.resume());
    }
    outcome.map_err(complain)
}

fn signal_round_the_ring(comm: &Communicator) -> quoit::Result<()> {
    let (rank, size) = (comm.rank(), comm.size());
    let device_comm = comm.device_communicator(&Requirements::default().proxy_contexts(1).signals(1))?;
    let ahead = device_comm.host_channel(0, (rank + 1) % size)?;
    ahead.signal(0, 1)?;
    device_comm.host_channel(0, (rank + size - 1) % size)?.wait(0, 1)?;
    ahead.flush()
}
