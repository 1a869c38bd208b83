// SPDX-License-Identifier: Apache-2.0
//! What quoit is timed against: NCCL, Open MPI or a plain socket.

mod mpi;
mod nccl;
mod socket;

use std::path::Path;

use anyhow::{Result, ensure};

use super::against::{Against, PEER_TIMEOUT};
use super::job::Job;
use super::library::Library;
use super::local_ranks::LocalRanks;
use super::options::DeviceKind;
use super::series::Series;

/// A peer that is ready to start.
pub(super) enum Loaded {
    Nccl(nccl::Api),
    Mpi(mpi::Api),
    Socket,
}

pub(super) struct Peer<'a> {
    /// Its name, with its version.
    pub(super) title: String,
    /// The ranks of this process.
    pub(super) ranks: Vec<Box<dyn Library + 'a>>,
}

/// Refuses a run that the peer cannot take part in.
pub(super) fn check(
    against: &Against,
    job: &Job,
    device: DeviceKind,
    series: &[Series],
    sizes: &[usize],
) -> Result<()> {
    let (wanted, flag) = match against {
        Against::Nccl(_) => (DeviceKind::Cuda, "cuda"),
        Against::Mpi(_) | Against::Socket => (DeviceKind::Cpu, "cpu"),
    };
    match against {
        Against::Nccl(_) => nccl::check(job, series)?,
        Against::Mpi(_) => mpi::check(job, series, sizes)?,
        Against::Socket => socket::check(job, series)?,
    }
    ensure!(device == wanted, "--against needs --device {flag} to time {}", against.name());
    Ok(())
}

pub(super) fn load(against: &Against, no_peer_access: bool) -> Result<Loaded> {
    if let Against::Nccl(path) | Against::Mpi(path) = against {
        // The loader would wait for a pipe's other end.
        ensure!(path.is_file() || !path.exists(), "cannot load {}: it is not a regular file", path.display());
    }
    // The loader would look for a bare name everywhere but in the current folder.
    let find = |path: &Path| if path.is_file() { Path::new(".").join(path) } else { path.to_owned() };
    Ok(match against {
        Against::Nccl(path) => {
            let api = nccl::Api::load(&find(path))?;
            if no_peer_access {
                nccl::forbid_peer_access(&api)?;
            }
            Loaded::Nccl(api)
        }
        Against::Mpi(path) => Loaded::Mpi(mpi::Api::load(&find(path))?),
        Against::Socket => Loaded::Socket,
    })
}

impl Loaded {
    pub(super) fn start(&self, local: &mut LocalRanks, on_windows: bool) -> Result<Peer<'_>> {
        Ok(match self {
            Loaded::Nccl(api) => Peer::new(format!("NCCL {}", api.version()?), nccl::start(api, local, on_windows)?),
            Loaded::Mpi(api) => {
                Peer::new(api.version()?, local.run("starting Open MPI", PEER_TIMEOUT, |_| api.start()))
            }
            Loaded::Socket => Peer::new("a TCP socket".into(), socket::connect(local)?),
        })
    }
}

impl<'a> Peer<'a> {
    fn new(title: String, ranks: Vec<impl Library + 'a>) -> Peer<'a> {
        Peer { title, ranks: ranks.into_iter().map(|rank| Box::new(rank) as _).collect() }
    }

    pub(super) fn stop(self, local: &mut LocalRanks) {
        // SAFETY: each leaves once, and is then dropped.
        local.run(&format!("stopping {}", self.title), PEER_TIMEOUT, |rank| unsafe { self.ranks[rank.slot].leave() });
    }
}
