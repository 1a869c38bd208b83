// SPDX-License-Identifier: Apache-2.0
//! What the conductor and a worker say to each other, as lines of JSON.
//!
//! Reports number ranks as they were when the round began, however often the job has shrunk since.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::complaint::Complaint;
use crate::leaks::Usage;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    /// Make an id.
    Invite,
    Join {
        id: String,
        rank: usize,
        host: char,
        terms: Terms,
    },
    Grow {
        id: Option<String>,
    },
    /// Split into one communicator, in which this is the rank.
    Reorder {
        rank: usize,
    },
    /// Shrink by name.
    Exclude {
        rank: usize,
    },
    Work(Shift),
    /// End a rest.
    Proceed,
    /// Vote to end the round. Ranks that are to be lost never do, so the others must shrink to end it.
    Finish,
    Abort,
    Revoke,
    Drop,
    Exit,
    Refuse(Refusal),
    /// Take all but so many of the descriptors that are left.
    TakeDescriptors(usize),
    ResetConnection,
    LoseLargePackets,
    /// End a refusal, a shortage or a loss of packets.
    Relent,
    /// Give up any communicator, or the making of one.
    Leave,
    Measure,
}

/// The settings that a job keeps through all its rounds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Terms {
    /// An index into `SCHEDULES`.
    pub(crate) schedule: Option<usize>,
    pub(crate) blocks: Option<usize>,
    pub(crate) scratch: Option<usize>,
    pub(crate) allows_pauses: bool,
    /// Whether the ranks of a host id go through host memory.
    pub(crate) lacks_peer_access: bool,
}

/// How a rank fails to make its next call.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Refusal {
    /// For want of memory, or else for a bad argument.
    pub(crate) is_shortage: bool,
    /// Whether that is its next set-up call, or else its next vote.
    pub(crate) is_of_set_up: bool,
    /// When it makes the call again, if it does.
    pub(crate) correction: Option<Duration>,
}

/// One rank's work in a round.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Shift {
    pub(crate) seed: u64,
    /// Whether it waits, in no call, for the first fault.
    pub(crate) rests: bool,
    /// Whether it also makes calls on a window, until its first recovery.
    pub(crate) has_window: bool,
    /// Whether it makes set-up calls too.
    pub(crate) has_set_ups: bool,
    /// The rank that makes the ids for those.
    pub(crate) inviter: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    Ready,
    Id(String),
    Joined(Result<usize, String>),
    /// The round's first collective is complete, and its next calls are ready to be made.
    Working {
        has_data_connection: bool,
    },
    /// A set-up call has failed, or a call on what it made. The rank goes on, as its communicator may be sound.
    Setback(Complaint),
    Failed {
        error: Complaint,
        at: Duration,
    },
    /// `completed` is this rank's last collective on the parent, and `agreed` is the lineage's.
    Shrunk {
        members: Vec<usize>,
        completed: u64,
        agreed: u64,
    },
    /// The first collective after a shrink is complete.
    Resumed {
        at: Duration,
    },
    Finished {
        members: Vec<usize>,
    },
    /// It could not shrink.
    Out(Complaint),
    Dropped,
    Left,
    Usage(Usage),
    /// A wrong result, or a panic.
    Wrong(String),
    /// The conductor's note that the process has closed its socket.
    Ended,
}

pub(crate) fn send(mut line: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    line.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

/// A clock that all processes share.
pub(crate) fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().expect("the clock is not negative")
}
