// SPDX-License-Identifier: Apache-2.0
//! What the flight recorder holds, as callers and logs see it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use quoit_transport::control::Ranks;

use crate::base::call::Summary;

/// How many calls a record holds of each kind.
pub(super) const REMEMBERED: usize = 32;

/// One of a rank's calls, or one group's sends and receives. It displays as errors show calls, such as
/// `call 17, all_reduce(4000 x f32, sum)`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CallRecord {
    pub(super) summary: Summary,
    /// The rank's collectives, up to and including this.
    pub(super) collectives: u64,
}

impl CallRecord {
    /// A collective's number, from 1. Sends and receives have none.
    pub fn number(&self) -> Option<u64> {
        self.summary.is_collective().then_some(self.collectives)
    }
}

impl fmt::Display for CallRecord {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.summary.describe(self.collectives))
    }
}

impl fmt::Debug for CallRecord {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "CallRecord({self})")
    }
}

/// A rank's last calls and its counters, from [`Communicator::flight_record`](crate::Communicator::flight_record). It displays as a report of a few lines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlightRecord {
    pub(super) rank: usize,
    pub(super) issued: Vec<CallRecord>,
    pub(super) completed: Vec<CallRecord>,
    pub(super) stall: Option<Stall>,
    pub(super) collectives: u64,
    pub(super) replayed: u64,
    pub(super) bytes: u64,
    pub(super) waited: Duration,
    pub(super) waits: BTreeMap<usize, Duration>,
    pub(super) failovers: u64,
}

impl FlightRecord {
    pub(crate) fn empty(rank: usize) -> FlightRecord {
        FlightRecord {
            rank,
            issued: Vec::new(),
            completed: Vec::new(),
            stall: None,
            collectives: 0,
            replayed: 0,
            bytes: 0,
            waited: Duration::ZERO,
            waits: BTreeMap::new(),
            failovers: 0,
        }
    }

    /// The last 32 calls that were issued outside graphs, oldest first, whether or not they have run. Their numbers
    /// leave out replays.
    pub fn issued(&self) -> &[CallRecord] {
        &self.issued
    }

    /// The last 32 calls that were seen to have succeeded, oldest first, replayed ones included. The recorder looks
    /// every 10 ms, so it skips calls that come faster, but it ends with the latest.
    pub fn completed(&self) -> &[CallRecord] {
        &self.completed
    }

    /// The ranks that a call is known to be waiting for, or was as it failed.
    pub fn awaited(&self) -> &[usize] {
        self.stall.as_ref().map_or(&[], |stall| &stall.awaited)
    }

    /// How many collectives have succeeded, replayed ones included.
    pub fn collectives(&self) -> u64 {
        self.collectives
    }

    /// How many of those were replayed from graphs. It may lag while other calls are queued.
    pub fn replayed(&self) -> u64 {
        self.replayed
    }

    /// The sum of the calls' sizes, where a call's size is that of its larger buffer. A call outside a graph counts
    /// exactly, once it is issued. Replays are estimated: each counts as large as the next call that is seen to succeed.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// How long calls have waited for other ranks or for the network. It is sampled every 10 ms, and leaves out waits
    /// of well under a millisecond. Under [`Config::trace`](crate::Config::trace) the kernels time each call's waits instead.
    pub fn waited(&self) -> Duration {
        self.waited
    }

    /// How much of that time was for `rank`. Several may be awaited at once. A collective can name only the ranks of
    /// its own host, while sends and receives can name any.
    pub fn waited_for(&self, rank: usize) -> Duration {
        self.waits.get(&rank).copied().unwrap_or_default()
    }

    /// What [`NetworkStats::failovers`](crate::NetworkStats::failovers) was.
    pub fn failovers(&self) -> u64 {
        self.failovers
    }
}

impl fmt::Display for FlightRecord {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 8;
        let FlightRecord { rank, collectives, replayed, bytes, waited, failovers, .. } = self;
        write!(f, "flight record of rank {rank}: {collectives} collectives ({replayed} replayed), {bytes} bytes, ")?;
        write!(f, "{failovers} failovers\n  waited: {waited:.1?}")?;
        let mut waits: Vec<_> = self.waits.iter().collect();
        waits.sort_by_key(|&(_, time)| std::cmp::Reverse(time));
        waits.iter().take(SHOWN).try_for_each(|(rank, time)| write!(f, ", {time:.1?} for rank {rank}"))?;
        if !self.awaited().is_empty() {
            write!(f, "\n  awaits: {}", Ranks(self.awaited()))?;
        }
        for (label, calls) in [("issued", &self.issued), ("completed", &self.completed)] {
            calls[calls.len().saturating_sub(SHOWN)..].iter().try_for_each(|call| write!(f, "\n  {label}: {call}"))?;
        }
        Ok(())
    }
}

/// A launch that has waited long.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stall {
    /// Its collective, or for messages the rank's next.
    pub(crate) call: u64,
    /// The ranks that it is known to wait for.
    pub(crate) awaited: Vec<usize>,
}
