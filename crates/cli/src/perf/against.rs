// SPDX-License-Identifier: Apache-2.0
//! `--against`: which library quoit is timed against.

use std::convert::Infallible;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

/// No peer has a deadline of its own.
pub(super) const PEER_TIMEOUT: Option<Duration> = Some(Duration::from_secs(120));

/// The peer as the flag names it.
#[derive(Clone)]
pub(super) enum Against {
    Nccl(PathBuf),
    Mpi(PathBuf),
    Socket,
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
}
