// SPDX-License-Identifier: Apache-2.0
//! What goes into a monitor, and what comes out.

use quoit_transport::control::{self, News};

use super::deadlock::{Blocker, End, Probe, Query};
use super::kernels::KernelState;
use super::refusals::Refused;
use super::stall::StallWarning;
use crate::Error;
use crate::base::set_up::SetUpCall;

#[derive(Debug)]
pub(crate) enum Event {
    /// What the rank's kernels show now.
    Observed(KernelState),
    /// From the control plane.
    News(News),
    /// No more news will come.
    Disconnected,

    Abort,
    Revoke,
    /// The rank is about to leave, and no launch is seen to be under way. Unless that `is_certain`, blocks other than a
    /// call's first may be, or a graph's replay.
    Finished {
        is_certain: bool,
    },
    /// The rank is being dropped, or its process is exiting, for this reason.
    Leave(String),
    /// Something on the host keeps the rank from making more calls. Other ranks fail when they need it.
    Stop(Error),
    /// The same, but the job fails at once, as both ends of the connection that broke are to say the same.
    NetworkFailed(Error),
    /// Some of what that rank sent before it finished and left will never land, for this reason.
    Undelivered(usize, String),
    /// The rank's device will run nothing more, not even the end of a failing kernel.
    DeviceDied(Error),
    UserKernelFailed(KernelError),

    /// A caller has begun to wait for the rank's queue, or has stopped.
    CallerWaits,
    CallerReturns,
    /// A caller has found a call unfinished, and may look again.
    CallerPolls,
    /// A send has been launched to this rank, which had departed before that. Its kernel could buffer it, and never find out.
    SendsInVain(usize),
    /// A caller has been given the rank's error.
    CallerInformed,
    /// A call could not be made, for this reason, and nothing of it was queued.
    Refused(Refused, String),
    /// Memory has been had after all.
    ShortageEnded,
    /// A caller has come to a step or a meeting. [`Monitor::latest_set_up`](super::Monitor::latest_set_up) then has its id.
    SetUpBegan(SetUpCall),
    /// The exchange of the open step has succeeded, and the rank goes on with the group whose first member this is.
    SetUpDivided(usize),
    /// The caller has left the one with this id, with an error that the other ranks may not have.
    SetUpEnded(u64, Option<control::Error>),
    /// The rank is taking its windows back. Until that ends or stalls, held streams stay held.
    ReclaimBegan,
    ReclaimProgressed,
    ReclaimEnded,

    /// The answer to [`Action::Examine`]: that rank completed the calls before this one, and no other.
    Examined {
        rank: usize,
        first_unfinished: u64,
    },
    /// The answer to [`Action::ReadConnections`].
    Connections(Query, Vec<[End; 2]>),
    /// The answer to [`Action::ReadQueue`], unless a launch is running or about to.
    Queue(Probe, QueueState),
    /// From [`Action::Hand`] on another communicator, for the wait with this id.
    Handed(u64, Probe),
    /// The answer to [`Action::Fence`]: whether no kernel of the rank's is running.
    Fenced(bool),
}

#[derive(Debug)]
pub(crate) enum QueueState {
    /// All of so many launches have ended.
    Drained(u64),
    Behind(Blocker),
}

/// Why a user's kernel gave up.
#[derive(Debug)]
pub(crate) enum KernelError {
    /// The host told it to.
    Stopped,
    /// It waited too long, for that rank if for any.
    TimedOut(Option<usize>),
    /// It waited for a rank that has departed.
    Lost(usize),
    /// What it did wrong.
    Misuse(String),
}

#[derive(Debug)]
pub(crate) enum Action {
    /// To all other ranks.
    Announce(Vec<u8>),
    /// To one.
    Tell(usize, Vec<u8>),
    /// The others are not to wait for this rank as they recover, for this reason.
    Resign(String),

    /// Show the kernels these [`Commands`](quoit_kernels::abi::Commands).
    Command(u64),
    /// End the wait with this id. If it is over, no kernel takes any notice.
    EndWait(u64),
    /// That rank will start no more calls.
    MarkDeparted(usize),
    /// That local rank's device will touch no memory again.
    MarkDead(usize),

    /// Read in the scratch of that local rank, which outlives its process, how far it got.
    Examine(usize),
    /// Read this rank's sending and receiving end with each of the query's peers. There is no answer unless they stand
    /// still while the kernel has nothing to do.
    ReadConnections(Query),
    /// Find out why none of the rank's kernels is running.
    ReadQueue(Probe),
    /// Give the probe to the monitor of that launch.
    Hand(Blocker, Probe),
    /// Have every kernel that has yet to begin leave at once, and look whether one is running.
    Fence,
    /// End the step or the meeting with this id.
    EndSetUp(u64, Error),
    /// Say on stderr whom the rank waits for.
    LogStall(StallWarning),

    /// Log that a call of this rank's has failed.
    LogCall(Error),
    /// Log that a user's kernel has.
    LogUserKernel(Error),
    /// Log that what this rank sent cannot be decoded.
    LogGarbled(usize),
}
