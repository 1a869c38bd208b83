// SPDX-License-Identifier: Apache-2.0
//! Heartbeats.
//!
//! Silence is counted in ticks that this rank has taken, so time in which it did not run counts against
//! nobody. A lease goes by the clock: a peer that has echoed a beat cannot find this rank silent for a
//! whole timeout after that beat was sent.

use std::mem;
use std::time::{Duration, Instant};

use crate::wire::Beat;

/// Ticks in a timeout. There is a beat on every link at each.
pub(super) const TICKS: u32 = 16;
/// Quiet ticks after which a link is in doubt.
const DOUBT: u32 = 4;
/// Ticks' worth of a lease. The rest is a margin for clocks that differ.
const LEASE: u32 = 12;
/// A longer timeout is the same as none.
const LONGEST: Duration = Duration::from_secs(1 << 25);

/// A rank's clock for heartbeats.
pub(super) struct FailureDetector {
    pub(super) timeout: Duration,
    epoch: Instant,
    pub(super) next_tick: Instant,
    last_ran: Instant,
    /// When this rank last woke from a pause of more than the timeout.
    woke: Option<Instant>,
    /// The latest time at which it was in touch with anybody.
    pub(super) in_touch: Instant,
}

/// How a link is doing.
pub(super) struct Liveness {
    /// Ticks since the link was last seen to work both ways.
    pub(super) quiet: u32,
    /// When the latest beat was sent that the peer has echoed.
    pub(super) confirmed: Instant,
    their_stamp: u64,
    has_heard: bool,
}

impl FailureDetector {
    pub(super) fn new(timeout: Duration, now: Instant) -> Option<FailureDetector> {
        let detector =
            FailureDetector { timeout, epoch: now, next_tick: now, last_ran: now, woke: None, in_touch: now };
        (timeout < LONGEST).then_some(detector)
    }

    /// Notes that this rank runs, and returns for how long it has not, if it has missed a tick.
    pub(super) fn resume(&mut self, now: Instant) -> Option<Duration> {
        let pause = now.saturating_duration_since(self.last_ran);
        self.last_ran += pause;
        if pause > self.timeout {
            self.woke = Some(now);
        }
        (pause > 2 * self.period()).then_some(pause)
    }

    /// Whether this rank has lately been away for long enough to be given up.
    pub(super) fn has_overslept(&self, now: Instant) -> bool {
        self.woke.is_some_and(|woke| now < woke + 2 * self.timeout)
    }

    /// Takes a tick if one is due. Those that were missed are not made up for.
    pub(super) fn tick(&mut self, now: Instant) -> bool {
        let is_due = now >= self.next_tick;
        if is_due {
            self.next_tick = (self.next_tick + self.period()).max(now + self.period() / 2);
        }
        is_due
    }

    /// Whether a lease from `confirmed` still holds.
    pub(super) fn holds(&self, confirmed: Instant, now: Instant) -> bool {
        now < confirmed + LEASE * self.period()
    }

    pub(super) fn beat(&self, liveness: &mut Liveness, now: Instant) -> Beat {
        liveness.quiet += 1;
        let stamp = now.saturating_duration_since(self.epoch).as_micros() as u64;
        Beat { stamp, echo: mem::take(&mut liveness.has_heard).then_some(liveness.their_stamp) }
    }

    pub(super) fn confirm(&mut self, liveness: &mut Liveness, echo: u64, now: Instant) {
        let sent = self.epoch + Duration::from_micros(echo).min(now.saturating_duration_since(self.epoch));
        liveness.confirmed = liveness.confirmed.max(sent);
        self.in_touch = self.in_touch.max(sent);
    }

    fn period(&self) -> Duration {
        self.timeout / TICKS
    }
}

impl Liveness {
    pub(super) fn new(now: Instant) -> Liveness {
        Liveness { quiet: 0, confirmed: now, their_stamp: 0, has_heard: false }
    }

    /// Notes any frame. All but a beat without an echo show life, since beats can queue behind messages.
    pub(super) fn hear(&mut self, beat: Option<Beat>) {
        self.has_heard = true;
        self.their_stamp = beat.map_or(self.their_stamp, |beat| beat.stamp);
        if beat.is_none_or(|beat| beat.echo.is_some()) {
            self.quiet = 0;
        }
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.quiet >= DOUBT
    }
}
