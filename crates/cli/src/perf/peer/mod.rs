// SPDX-License-Identifier: Apache-2.0
//! What quoit is timed against: NCCL, Open MPI or a plain socket.

mod mpi;
mod nccl;
mod socket;

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::job::Job;
use super::library::Library;
use super::local_ranks::LocalRanks;
use super::options::DeviceKind;
use super::series::Series;

/// No peer has a deadline of its own.
pub(super) const PEER_TIMEOUT: Option<Duration> = Some(Duration::from_secs(120));

/// The peer as the flag names it.
#[derive(Clone)]
pub(super) enum Against {
    Nccl(PathBuf),
    Mpi(PathBuf),
    Socket,
}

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

impl FromStr for Against {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Against, Infallible> {
        let file_name = text.rsplit('/').next().unwrap_or(text).trim().to_lowercase();
        Ok(match file_name.as_str() {
            "socket" => Against::Socket,
            name if name.starts_with("libmpi") => Against::Mpi(text.into()),
            _ => Against::Nccl(text.into()),
        })
    }
}

impl Against {
    /// What it is called in a sentence.
    pub(super) fn name(&self) -> &'static str {
        match self {
            Against::Nccl(_) => "NCCL",
            Against::Mpi(_) => "Open MPI",
            Against::Socket => "the socket",
        }
    }

    /// What it is called in a column's title, and in JSON.
    pub(super) fn label(&self) -> &'static str {
        match self {
            Against::Nccl(_) => "nccl",
            Against::Mpi(_) => "mpi",
            Against::Socket => "socket",
        }
    }

    /// Refuses a run that the peer cannot take part in.
    pub(super) fn check(&self, job: &Job, device: DeviceKind, series: &[Series], sizes: &[usize]) -> Result<()> {
        let (wanted, flag) = match self {
            Against::Nccl(_) => (DeviceKind::Cuda, "cuda"),
            Against::Mpi(_) | Against::Socket => (DeviceKind::Cpu, "cpu"),
        };
        match self {
            Against::Nccl(_) => nccl::check(job, series)?,
            Against::Mpi(_) => mpi::check(job, series, sizes)?,
            Against::Socket => socket::check(job, series)?,
        }
        ensure!(device == wanted, "--against needs --device {flag} to time {}", self.name());
        Ok(())
    }

    pub(super) fn load(&self) -> Result<Loaded> {
        if let Against::Nccl(path) | Against::Mpi(path) = self {
            // The loader would wait for a pipe's other end.
            ensure!(path.is_file() || !path.exists(), "cannot load {}: it is not a regular file", path.display());
        }
        // The loader would look for a bare name everywhere but in the current folder.
        let find = |path: &Path| if path.is_file() { Path::new(".").join(path) } else { path.to_owned() };
        Ok(match self {
            Against::Nccl(path) => Loaded::Nccl(nccl::Api::load(&find(path))?),
            Against::Mpi(path) => Loaded::Mpi(mpi::Api::load(&find(path))?),
            Against::Socket => Loaded::Socket,
        })
    }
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
