// SPDX-License-Identifier: Apache-2.0
//! Heartbeats. A connection has one for each timeout that its links have, however many those are.
//!
//! Silence is counted in ticks that this process has taken, so time in which it did not run counts against
//! nobody. A lease goes by the clock: a peer that has echoed a beat cannot find this process silent for a
//! whole timeout after that beat was sent.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::base::lock;
use crate::wire::Beat;

/// Ticks in a timeout. There is a beat on every watched connection at each.
pub(crate) const TICKS: u32 = 16;
/// Quiet ticks after which a connection is in doubt.
pub(crate) const DOUBT: u32 = 4;
/// Ticks' worth of a lease. The rest is a margin for clocks that differ.
const LEASE: u32 = 12;
/// A longer timeout is the same as none.
const LONGEST: Duration = Duration::from_secs(1 << 25);

/// How long a peer may be silent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HeartbeatTimeout(pub(crate) Duration);

impl HeartbeatTimeout {
    /// None if heartbeats are off.
    pub(crate) fn new(timeout: Duration) -> Option<HeartbeatTimeout> {
        (timeout < LONGEST).then_some(HeartbeatTimeout(timeout))
    }

    /// Whether a lease from `confirmed` still holds.
    pub(crate) fn lease_holds(self, confirmed: Instant, now: Instant) -> bool {
        now < confirmed + LEASE * self.period()
    }

    pub(crate) fn period(self) -> Duration {
        self.0 / TICKS
    }
}

/// How a connection is doing. It has heartbeats for as long as any link keeps one of these.
#[derive(Clone, Debug)]
pub(crate) struct Liveness(Arc<Mutex<Record>>);

#[derive(Debug, Default)]
struct Record {
    quiet: u32,
    host_quiet: u32,
    confirmed: Option<Instant>,
    their_stamp: u64,
    has_heard: bool,
}

impl Liveness {
    /// Ticks since the connection was last seen to work both ways.
    pub(crate) fn quiet(&self) -> u32 {
        lock(&self.0).quiet
    }

    /// The same, or since the peer's host last answered for it.
    pub(crate) fn host_quiet(&self) -> u32 {
        lock(&self.0).host_quiet
    }

    /// When the latest beat was sent that the peer has echoed.
    pub(crate) fn confirmed(&self) -> Option<Instant> {
        lock(&self.0).confirmed
    }
}

/// A beat that is to be sent.
pub(crate) struct Probe<C> {
    pub(crate) connection: C,
    pub(crate) beat: Beat,
    /// If so, those that have links on the connection need the tick.
    pub(crate) is_in_doubt: bool,
}

/// A process's heartbeats of one timeout, on connections that are named by a `C`. It does no I/O.
pub(crate) struct FailureDetector<C> {
    timeout: HeartbeatTimeout,
    /// What stamps count from. It must not change while a connection lasts, as old stamps may yet be echoed.
    epoch: Instant,
    pub(crate) next_tick: Instant,
    last_ran: Instant,
    watched: BTreeMap<C, Weak<Mutex<Record>>>,
}

impl<C: Copy + Ord> FailureDetector<C> {
    pub(crate) fn new(timeout: HeartbeatTimeout, epoch: Instant, now: Instant) -> FailureDetector<C> {
        FailureDetector { timeout, epoch, next_tick: now, last_ran: now, watched: BTreeMap::new() }
    }

    pub(crate) fn watch(&mut self, connection: C) -> Liveness {
        let record = self.watched.get(&connection).and_then(Weak::upgrade).unwrap_or_default();
        self.watched.insert(connection, Arc::downgrade(&record));
        Liveness(record)
    }

    /// Notes that this process runs, and returns for how long it has not, if it has missed a tick.
    pub(crate) fn resume(&mut self, now: Instant) -> Option<Duration> {
        let pause = now.saturating_duration_since(self.last_ran);
        self.last_ran += pause;
        (pause > 2 * self.timeout.period()).then_some(pause)
    }

    /// Notes a beat, or any other packet. All but a beat without an echo show life, as beats can queue behind frames.
    pub(crate) fn hear(&mut self, connection: C, beat: Option<Beat>, now: Instant) {
        let Some(record) = self.watched.get(&connection).and_then(Weak::upgrade) else { return };
        let mut record = lock(&record);
        record.has_heard = true;
        if let Some(beat) = beat {
            record.their_stamp = beat.stamp;
            let Some(echo) = beat.echo else { return };
            let sent = self.epoch + Duration::from_micros(echo).min(now.saturating_duration_since(self.epoch));
            record.confirmed = record.confirmed.max(Some(sent));
        }
        (record.quiet, record.host_quiet) = (0, 0);
    }

    /// Notes that the peer's kernel acknowledges the beats on a connection that is in doubt.
    pub(crate) fn hear_host(&mut self, connection: C) {
        if let Some(record) = self.watched.get(&connection).and_then(Weak::upgrade) {
            lock(&record).host_quiet = 0;
        }
    }

    /// Takes a tick if one is due. Those that were missed are not made up for.
    pub(crate) fn tick(&mut self, now: Instant) -> Option<Vec<Probe<C>>> {
        if now < self.next_tick {
            return None;
        }
        let period = self.timeout.period();
        self.next_tick = (self.next_tick + period).max(now + period / 2);
        let stamp = now.saturating_duration_since(self.epoch).as_micros() as u64;
        let mut probes = Vec::new();
        self.watched.retain(|&connection, record| {
            let Some(record) = record.upgrade() else { return false };
            let mut record = lock(&record);
            record.quiet = record.quiet.saturating_add(1);
            record.host_quiet = record.host_quiet.saturating_add(1);
            let echo = mem::take(&mut record.has_heard).then_some(record.their_stamp);
            probes.push(Probe { connection, beat: Beat { stamp, echo }, is_in_doubt: record.quiet >= DOUBT });
            true
        });
        Some(probes)
    }
}
