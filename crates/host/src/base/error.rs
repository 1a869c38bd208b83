// SPDX-License-Identifier: Apache-2.0
//! What can go wrong, in words that name the rank, the call and the cause.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use quoit_transport::control::{self, Ranks};
use quoit_transport::fork::Origin;

use crate::Device;

/// Begins the goodbye of a rank that lives on, and only lacks something that it needs in order to join.
pub(crate) const COULD_NOT_JOIN: &str = "it could not join: ";

/// A result whose error is quoit's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error. Collectives are numbered from 1 on each communicator, graph replays included. A send or
/// a receive bears the number of the rank's next collective.
///
/// ```
/// use quoit::{Communicator, Config, Device, Error, Op};
///
/// let comms = Communicator::local(&[Device::cpu(); 2], &Config::default())?;
/// comms[0].all_reduce_in_place(&mut comms[0].buffer::<f32>(4000)?, Op::Sum)?;
/// comms[1].all_reduce_in_place(&mut comms[1].buffer::<f32>(4001)?, Op::Sum)?;
/// let Err(Error::Mismatch { call, sides, .. }) = comms[0].synchronize() else { panic!("it went unnoticed") };
/// assert!(call == 1 && sides.contains("rank 1 gave all_reduce(4001 x f32, sum)"));
/// # Ok::<(), quoit::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The call was refused, and the communicator is unharmed.
    #[error("invalid argument: {reason}")]
    #[non_exhaustive]
    InvalidArgument {
        /// The cause, in words.
        reason: String,
    },

    /// A [`Config`](crate::Config) field or its variable has a bad value.
    #[error("invalid {variable}: {reason}")]
    #[non_exhaustive]
    InvalidSetting {
        /// The setting's variable, such as `QUOIT_TIMEOUT`.
        variable: &'static str,
        /// The cause, in words.
        reason: String,
    },

    /// A device is missing, or cannot do what was asked.
    #[error("device unavailable: {reason}")]
    #[non_exhaustive]
    Unavailable {
        /// The cause, in words.
        reason: String,
    },

    /// The operating system or the network refused something that quoit needs, such as a thread or a socket.
    #[error("{reason}")]
    #[non_exhaustive]
    System {
        /// The cause, in words.
        reason: String,
    },

    /// An allocation failed.
    #[error("out of memory: cannot allocate {bytes} bytes on {device}")]
    #[non_exhaustive]
    OutOfMemory {
        /// How much was asked for.
        bytes: usize,
        /// Where.
        device: Device,
    },

    /// The CUDA driver returned an error.
    #[error("{function} failed: {description}")]
    #[non_exhaustive]
    Cuda {
        /// The driver's function.
        function: &'static str,
        /// Its `CUresult`.
        code: u32,
        /// The driver's words for that.
        description: String,
    },

    /// A rank was aborted.
    #[error("{}rank {rank} was aborted{}", During(*call), WaitingFor(missing))]
    #[non_exhaustive]
    Aborted {
        /// The rank that was aborted.
        rank: usize,
        /// The call that it ended, if any.
        call: Option<u64>,
        /// The ranks that the call had not heard from.
        missing: Vec<usize>,
    },

    /// A rank revoked its communicator.
    #[error("{}rank {rank} revoked the communicator", During(*call))]
    #[non_exhaustive]
    Revoked {
        /// The rank that did so.
        rank: usize,
        /// The call that it ended, if any.
        call: Option<u64>,
    },

    /// The others gave this rank up for lost, as it was stopped or cut off, or have shrunk without it.
    #[error("rank {rank} is out of the job: {reason}")]
    #[non_exhaustive]
    Expelled {
        /// This rank.
        rank: usize,
        /// The cause, in words.
        reason: String,
    },

    /// A call needed a rank that has gone. Unless it said goodbye, it may be alive where it cannot be reached.
    #[error("call {call}: rank {rank} is gone: {reason}")]
    #[non_exhaustive]
    PeerLost {
        /// The rank that has gone.
        rank: usize,
        /// The call's number.
        call: u64,
        /// The cause, in words.
        reason: String,
    },

    /// A call was still waiting at its deadline.
    #[error(
        "call {call}: timed out after {}{}{}",
        humantime::format_duration(*timeout), WaitingFor(missing), LastCalls(missing, last_calls)
    )]
    #[non_exhaustive]
    Timeout {
        /// The call's number.
        call: u64,
        /// How long the call waited.
        timeout: Duration,
        /// The ranks that had not begun it.
        missing: Vec<usize>,
        /// The last call of each of those, in words.
        last_calls: Vec<String>,
    },

    /// Each of `ranks` was waiting for the next, and the last for the first.
    #[error("call {call}: deadlock: {waits}")]
    #[non_exhaustive]
    Deadlock {
        /// The call's number.
        call: u64,
        /// The ranks in the cycle.
        ranks: Vec<usize>,
        /// What each waits for, in words.
        waits: String,
    },

    /// Ranks made different calls.
    #[error("call {call}: {sides}")]
    #[non_exhaustive]
    Mismatch {
        /// The call's number.
        call: u64,
        /// Which ranks gave what, in words.
        sides: String,
    },

    /// A call needed one of another rank's, which was refused there and has not been made again.
    #[error("call {call}: rank {rank} has not made its part of the call, as {reason}")]
    #[non_exhaustive]
    Refused {
        /// That rank.
        rank: usize,
        /// The call's number.
        call: u64,
        /// What was refused, and why, in words.
        reason: String,
    },

    /// Two of a rank's calls ran at the same time.
    #[error("call {call}: rank {rank} ran another call at the same time; order the streams that replay its graphs")]
    #[non_exhaustive]
    Overlap {
        /// The rank at fault.
        rank: usize,
        /// The call's number.
        call: u64,
    },

    /// Two calls of a [`Group`](crate::Group) share memory, and would not have run in the order in which they were added.
    /// None of the group was queued, and all its communicators have failed.
    #[error("{reason}")]
    #[non_exhaustive]
    Conflict {
        /// Which calls, in words.
        reason: String,
    },

    /// A rank's input was the result of a call that failed on another communicator.
    #[error("call {call}: the input of rank {rank} came from a call that failed")]
    #[non_exhaustive]
    FailedInput {
        /// The rank at fault.
        rank: usize,
        /// The call's number.
        call: u64,
    },

    /// The counts and offsets in a rank's device memory did not fit its buffers.
    #[error("call {call}: the routing of rank {rank} runs past the end of a buffer, or has receives that overlap")]
    #[non_exhaustive]
    BadRouting {
        /// The rank at fault.
        rank: usize,
        /// The call's number.
        call: u64,
    },

    /// The communicator's memory was needed while it was suspended.
    #[error("rank {rank} is suspended; resume its communicator before using it or replaying its graphs")]
    #[non_exhaustive]
    Suspended {
        /// The rank that is suspended.
        rank: usize,
    },

    /// A forked child used its copy of a communicator, or of something made from one. It can only drop those.
    #[error("this process was forked after the communicator was made, and only its parent can use that")]
    #[non_exhaustive]
    Forked,

    /// A user's own kernel on `rank` misused its [`DeviceCommunicator`](crate::DeviceCommunicator).
    #[error("a kernel of rank {rank} {reason}")]
    #[non_exhaustive]
    Kernel {
        /// The rank at fault.
        rank: usize,
        /// What the kernel did.
        reason: String,
    },

    /// The action of a [host step](crate::Communicator::host_step_raw) returned an error of its own, or panicked.
    #[error("a host step of rank {rank} failed: {reason}")]
    #[non_exhaustive]
    HostStep {
        /// The rank that took the step.
        rank: usize,
        /// The action's error, in words.
        reason: String,
    },

    /// Ranks could not meet, or a [`Bootstrap`](crate::Bootstrap) message failed.
    #[error("bootstrap failed: {reason}")]
    #[non_exhaustive]
    Bootstrap {
        /// The cause, in words.
        reason: String,
        /// The ranks for want of which it failed, if any.
        missing: Vec<usize>,
    },

    /// Too few of the `size` ranks are `reachable` for them to carry on as the job, which the others may be doing.
    #[error("only {} of {size} can be reached, and the others may have carried on", Ranks(reachable))]
    #[non_exhaustive]
    Minority {
        /// The ranks that can be reached, rising.
        reachable: Vec<usize>,
        /// How many ranks the job had.
        size: usize,
    },

    /// The connection with `rank`, which has not left, failed.
    #[error("the connection with rank {rank} failed: {reason}")]
    #[non_exhaustive]
    Network {
        /// The rank at the other end.
        rank: usize,
        /// The cause, in words.
        reason: String,
    },
}

impl Error {
    /// The number of the call that failed, if the error is about one.
    pub fn call(&self) -> Option<u64> {
        use Error::*;
        match *self {
            Aborted { call, .. } | Revoked { call, .. } => call,
            PeerLost { call, .. } | Timeout { call, .. } | Deadlock { call, .. } | Mismatch { call, .. } => Some(call),
            Refused { call, .. } | Overlap { call, .. } | FailedInput { call, .. } | BadRouting { call, .. } => {
                Some(call)
            }
            _ => None,
        }
    }

    /// The ranks that the error names as its cause: the one that was lost, aborted or at fault, those that were missing at a
    /// deadline, or those in a deadlock. A mismatch names its ranks only in words.
    pub fn ranks(&self) -> &[usize] {
        use Error::*;
        match self {
            Aborted { rank, .. }
            | Revoked { rank, .. }
            | Expelled { rank, .. }
            | PeerLost { rank, .. }
            | Refused { rank, .. }
            | Overlap { rank, .. }
            | FailedInput { rank, .. }
            | BadRouting { rank, .. }
            | Suspended { rank }
            | Kernel { rank, .. }
            | HostStep { rank, .. }
            | Network { rank, .. } => std::slice::from_ref(rank),
            Timeout { missing: ranks, .. } | Bootstrap { missing: ranks, .. } | Deadlock { ranks, .. } => ranks,
            _ => &[],
        }
    }

    pub(crate) fn invalid(reason: impl fmt::Display) -> Error {
        Error::InvalidArgument { reason: reason.to_string() }
    }

    /// Comes before anything that takes a lock, touches shared memory or counts on a thread.
    #[inline]
    pub(crate) fn if_inherited_from(origin: Origin) -> Result<()> {
        if origin.is_ancestor() { Err(Error::Forked) } else { Ok(()) }
    }

    pub(crate) fn no_thread(cause: &std::io::Error) -> Error {
        Error::system(format_args!("cannot start a thread: {cause}"))
    }

    pub(crate) fn out_of_descriptors() -> Error {
        Error::system(format_args!("the process {}", quoit_transport::descriptors::SHORTAGE))
    }

    pub(crate) fn unavailable(reason: impl fmt::Display) -> Error {
        Error::Unavailable { reason: reason.to_string() }
    }

    pub(crate) fn system(reason: impl fmt::Display) -> Error {
        Error::System { reason: reason.to_string() }
    }

    pub(crate) fn bootstrap(reason: impl fmt::Display) -> Error {
        Error::Bootstrap { reason: reason.to_string(), missing: Vec::new() }
    }

    /// The control plane's `error`, as `rank` reports it.
    pub(crate) fn from_control(rank: usize, error: control::Error) -> Error {
        match error {
            control::Error::Aborted => Error::Aborted { rank, call: None, missing: Vec::new() },
            control::Error::Invalid(reason) => Error::InvalidArgument { reason },
            control::Error::TimedOut { timeout, missing, detail } => {
                let (time, colon) = (humantime::format_duration(timeout), if detail.is_empty() { "" } else { ": " });
                Error::Bootstrap {
                    reason: format!("timed out after {time}{}{colon}{detail}", WaitingFor(&missing)),
                    missing,
                }
            }
            control::Error::Gone { rank, reason } => {
                let reason = match reason.strip_prefix(COULD_NOT_JOIN) {
                    Some(cause) => format!("rank {rank} could not join: {cause}"),
                    None => format!("rank {rank} is gone: {reason}"),
                };
                Error::Bootstrap { reason, missing: vec![rank] }
            }
            control::Error::Failed(reason) => Error::bootstrap(reason),
            control::Error::Expelled(reason) => Error::Expelled { rank, reason },
            control::Error::Minority { .. } => Error::bootstrap(error),
        }
    }
}

struct During(Option<u64>);

impl fmt::Display for During {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.map_or(Ok(()), |call| write!(f, "call {call}: "))
    }
}

pub(crate) struct WaitingFor<'a>(pub(crate) &'a [usize]);

impl fmt::Display for WaitingFor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0.is_empty() { Ok(()) } else { write!(f, " while waiting for {}", Ranks(self.0)) }
    }
}

pub(crate) struct LastCalls<'a>(pub(crate) &'a [usize], pub(crate) &'a [String]);

impl fmt::Display for LastCalls<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let groups = grouped(self.0.iter().copied().zip(self.1));
        groups.iter().try_for_each(|(call, ranks)| write!(f, "; last call of {}: {call}", Ranks(ranks)))
    }
}

/// Gathers rising ranks by their values, in the order of each group's first rank.
pub(crate) fn grouped<T: Ord>(values: impl IntoIterator<Item = (usize, T)>) -> Vec<(T, Vec<usize>)> {
    let mut groups: BTreeMap<T, Vec<usize>> = BTreeMap::new();
    values.into_iter().for_each(|(rank, value)| groups.entry(value).or_default().push(rank));
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, ranks)| ranks[0]);
    groups
}
