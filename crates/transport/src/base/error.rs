// SPDX-License-Identifier: Apache-2.0
//! Why a start-up or a host message failed.

use std::fmt::{self, Display};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The result of a call on the control plane.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call on the control plane failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    /// This rank's abort flag was raised.
    #[error("aborted")]
    Aborted,
    /// The caller gave a bad argument.
    #[error("{0}")]
    Invalid(String),
    /// A deadline passed, on this rank or on one that it waited with.
    #[error("timed out after {timeout:?}{}", explain(missing, detail))]
    TimedOut {
        /// How long that rank was willing to wait.
        timeout: Duration,
        /// The ranks that it waited for, in order.
        missing: Vec<usize>,
        /// What else is known, if anything.
        detail: String,
    },
    /// A rank that the call needs has left or died.
    #[error("rank {rank} has gone: {reason}")]
    Gone {
        /// Which rank.
        rank: usize,
        /// What it said, or how its loss showed.
        reason: String,
    },
    /// Too few ranks can be reached to speak for the job.
    #[error("only a minority can be reached: {}", Ranks(reachable))]
    Minority {
        /// Those that can, in order and with this one.
        reachable: Vec<usize>,
    },
    /// The others have declared this rank lost, for this reason.
    #[error("the other ranks have given this one up: {0}")]
    Expelled(String),
    /// The ranks disagree, or the system refused something.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    /// For `map_err`: says what could not be done.
    pub(crate) fn cannot<E: Display>(what: impl Display) -> impl FnOnce(E) -> Error {
        move |cause| Error::Failed(format!("cannot {what}: {cause}"))
    }

    /// For the ranks of a shrink that another has left out.
    pub(crate) fn left_out() -> Error {
        Error::Expelled("the others have shrunk without it".into())
    }

    /// This error of `rank`'s, as its peers should hear it.
    pub(crate) fn for_peers_of(&self, rank: usize) -> Error {
        match self {
            Error::Aborted => Error::Gone { rank, reason: "it was aborted".into() },
            other => other.clone(),
        }
    }
}

fn explain(missing: &[usize], detail: &str) -> String {
    let waiting = if missing.is_empty() { String::new() } else { format!(" waiting for {}", Ranks(missing)) };
    if detail.is_empty() { waiting } else { format!("{waiting}: {detail}") }
}

/// Rising ranks, shown as `rank 2` or `ranks 0-1, 3`.
#[derive(Clone, Copy, Debug)]
pub struct Ranks<'a>(pub &'a [usize]);

impl Display for Ranks<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut lead = if self.0.len() == 1 { "rank " } else { "ranks " };
        for run in self.0.chunk_by(|a, b| a.checked_add(1) == Some(*b)) {
            match run {
                [first, .., last] => write!(f, "{lead}{first}-{last}")?,
                _ => write!(f, "{lead}{}", run[0])?,
            }
            lead = ", ";
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_ranks_are_joined() {
        assert_eq!(Ranks(&[2]).to_string(), "rank 2");
        assert_eq!(Ranks(&[0, 1, 3, 5, 6, 7]).to_string(), "ranks 0-1, 3, 5-7");
    }
}
