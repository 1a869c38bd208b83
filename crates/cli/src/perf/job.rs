// SPDX-License-Identifier: Apache-2.0
//! Which ranks a run has, which of them are in this process, and how they come together.

use std::ops::Range;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use quoit::{Communicator, Config, Device, Launcher, UniqueId};
use serde::{Deserialize, Serialize};

use super::options::{MAX_THREADS, Options};
use crate::exit;
use crate::variable::variable;

/// Every process holds a table of every rank's input.
const MAX_PROCESSES: usize = 1024;

pub(super) struct Job {
    pub(super) ranks: usize,
    /// Without a launcher, every rank is a thread of this process.
    pub(super) process: Option<Process>,
    /// The host that each rank poses as.
    poses: Option<Vec<usize>>,
}

/// The one rank that a launcher has given this process.
pub(super) struct Process {
    pub(super) launcher: String,
    pub(super) rank: usize,
    pub(super) local_rank: usize,
}

/// Where one rank runs.
#[derive(Deserialize, Serialize)]
pub(super) struct Location {
    pub(super) device: String,
    pub(super) host: String,
    /// The cores that its process may use, such as `0-3`.
    pub(super) cores: Option<String>,
}

impl Job {
    pub(super) fn new(options: &Options) -> Result<Job> {
        let launcher = if options.ranks.is_some() { None } else { Launcher::detect()? };
        // A launcher's only process may as well have threads.
        let threads = options.ranks_in_process();
        let launcher = launcher.filter(|launcher| launcher.size() > 1 || threads <= Some(1));
        ensure!(
            launcher.is_none() || threads <= Some(1),
            "each of several processes is one rank: start a process for each GPU, with -g 1 and -t 1"
        );
        let ranks = options.ranks.or(launcher.as_ref().map(Launcher::size)).or(threads);
        let ranks = ranks.or(options.hosts.as_ref().map(|hosts| hosts.default_ranks())).unwrap_or(2);
        let (most, kind) = if launcher.is_some() { (MAX_PROCESSES, "processes") } else { (MAX_THREADS, "threads") };
        ensure!(ranks <= most, "{ranks} ranks are too many: quoit perf takes at most {most} as {kind}");
        let poses = options.hosts.as_ref().map(|hosts| hosts.deal(ranks)).transpose()?;
        let process = launcher.map(|launcher| Process {
            launcher: if options.child { "--processes" } else { launcher.name() }.into(),
            rank: launcher.rank(),
            local_rank: launcher.local_rank(),
        });
        Ok(Job { ranks, process, poses })
    }

    /// The ranks of this process.
    pub(super) fn here(&self) -> Range<usize> {
        self.process.as_ref().map_or(0..self.ranks, |process| process.rank..process.rank + 1)
    }

    /// How many ranks share this machine's GPUs. Of a launcher's processes, that is known only if it says so as
    /// torchrun does.
    pub(super) fn ranks_on_machine(&self) -> usize {
        let processes = || variable("LOCAL_WORLD_SIZE")?.parse().ok().filter(|size| (1..=self.ranks).contains(size));
        if self.process.is_some() { processes().unwrap_or(1) } else { self.ranks }
    }

    /// The name of the launcher, if the ranks are processes.
    pub(super) fn launcher(&self) -> Option<&str> {
        self.process.as_ref().map(|process| process.launcher.as_str())
    }

    /// Whether there is more to a rank's place than its device.
    pub(super) fn is_spread(&self) -> bool {
        self.process.is_some() || self.poses.is_some()
    }

    /// Makes the ranks of this process. A machine's ranks are dealt to `devices` in turn.
    pub(super) fn connect(&self, devices: &[Device], config: &Config) -> Result<Vec<Communicator>> {
        let device = |turn: usize| devices[turn % devices.len()];
        let Some(process) = &self.process else {
            let placement: Vec<_> = self.here().map(device).collect();
            return match self.poses {
                Some(_) => self.join_threads(&placement, config),
                None => Ok(Communicator::local(&placement, config)?),
            };
        };
        let mut config = config.clone();
        if !devices[0].is_cuda() || variable("QUOIT_DEVICE").is_none() {
            config = config.device(device(process.local_rank));
        }
        if self.poses.is_some() {
            config = config.host_id(self.host(process.rank));
        }
        Ok(vec![Communicator::from_env(&config)?])
    }

    fn join_threads(&self, placement: &[Device], config: &Config) -> Result<Vec<Communicator>> {
        let config =
            if variable("QUOIT_INTERFACE").is_some() { config.clone() } else { config.clone().interface("lo") };
        let id = UniqueId::new(&config)?;
        let mut comms: Vec<_> = placement.iter().map(|_| None).collect();
        thread::scope(|scope| {
            for (rank, (&device, comm)) in placement.iter().zip(&mut comms).enumerate() {
                let config = config.clone().host_id(self.host(rank));
                // The others would wait until their deadline for a rank that has failed.
                let join = move || match Communicator::join(&id, rank, self.ranks, device, &config) {
                    Ok(joined) => *comm = Some(joined),
                    Err(error) => exit::at_once(&anyhow::Error::from(error).context(format!("rank {rank}"))),
                };
                let spawned = thread::Builder::new().spawn_scoped(scope, join).context("cannot start a thread");
                spawned.unwrap_or_else(|error| exit::at_once(&error));
            }
        });
        Ok(comms.into_iter().flatten().collect())
    }

    pub(super) fn location(&self, comm: &Communicator) -> Location {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let cores = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
        Location {
            device: comm.device().to_string(),
            host: self.host(comm.rank()),
            cores: cores.map(|list| list.trim().into()),
        }
    }

    /// The host that this process's one rank poses as, if it does.
    pub(super) fn posed_host(&self) -> Option<String> {
        self.poses.as_ref().and(self.process.as_ref()).map(|process| self.host(process.rank))
    }

    /// A pose divides a machine, and never joins two.
    fn host(&self, rank: usize) -> String {
        let machine = variable("QUOIT_HOST_ID").unwrap_or_else(machine_name);
        self.poses.as_ref().map(|poses| format!("{machine}/{}", poses[rank])).unwrap_or(machine)
    }
}

pub(super) fn machine_name() -> String {
    sysinfo::System::host_name().unwrap_or_else(|| "localhost".into())
}
