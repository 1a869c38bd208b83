// SPDX-License-Identifier: Apache-2.0
//! Every time limit of the monitor, in one table.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::waits::Waiter;

/// How often kernels that may be running are looked at.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The same once a call is sure to fail, so that its wait ends at once.
const ALERT_INTERVAL: Duration = Duration::from_millis(1);
/// The same when none should be running. A call counts as finished when its first block has, and another may yet wait.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

/// The limits that a user sets.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) timeout: Duration,
    /// None is the default, which allows for a caller who knows of the fault.
    pub(crate) hold_timeout: Option<Duration>,
    pub(crate) stall_warning: Duration,
}

/// How long a caller has to make a call again that was refused, while another rank waits for it.
pub(crate) const CORRECTION: Duration = Duration::from_secs(5);
/// A caller that polls a call more often than this counts as waiting for it.
pub(crate) const POLL_GAP: Duration = Duration::from_secs(1);
/// How long a wait lasts before it is looked into.
pub(super) const SUSPICION: Duration = Duration::from_secs(1);

/// Each says from when it runs, and what happens when it expires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    /// From when a kernel is seen to wait. Its wait is ended.
    Deadline,
    /// From the last progress, while a caller waits. A running kernel would have met its own deadline by then, so the
    /// next has not begun, and the rank is stopped.
    NotBegun,
    /// From when a caller last found a call unfinished. Until it expires, that caller counts as waiting.
    Polled,
    /// From when a caller waits for a rank that is stopping. Its kernels are behind other work, and the caller gives up.
    Drain,
    /// From when this rank was lost, or its device died. It may have finished the running call, which then fails anyway.
    LastCall(usize),
    /// From when the first rank departed that may have been in mid-call, though its first block had finished. The running call fails.
    LastDelivery,
    /// From when a message waits after a call has failed anywhere. Its peer may have given up, so its wait is ended.
    LastMessage,
    /// From when a wait is seen, and from each search. The rank sends a probe, to find a cycle of waits or a refusal.
    Search(Waiter),
    /// From when a wait is seen. The rank asks who is late.
    Stall(Waiter),
    /// From that question. The rank says on stderr whom it waits for.
    StallWarning(Waiter),
    /// From the start of a step, until just before its deadline. The rank asks who is late, for the error to name them.
    LastQuestion,
    /// From a question that all ranks have heard, and from this rank's answer to one. Until they expire neither is repeated.
    Question,
    Answer,
    /// From when a rank vanishes during a step. It may have done its part, and the step fails anyway.
    LastStep,
    /// From when a caller waits for a rank that is stopping, and from each look. Kernels that have yet to begin are made to do nothing.
    Fence,
    /// From when a kernel finds a mismatch. It stops waiting for the other ranks' headers.
    OtherHeaders,
    /// From the first report. If that is of a mismatch, this rank stops waiting to make the call, and reports without it.
    OwnHeader,
    /// From when a kernel fails. If no rank has said why, this one reports what it can guess.
    Explanation,
    /// From the first report. The root cause is found without the ranks that are silent.
    Reports,
    /// From the end of `Reports`. No report has a finding, and the error says so.
    Finding,
    /// From when a failed call's cause is known. Its kernel traps, if it still holds its stream.
    Hold,
    /// In place of that, from when the caller has been given the error.
    InformedHold,
    /// Likewise, if it still waits for a frozen peer to let go of its buffers.
    Revocation,
    /// From the last progress in taking windows back. That work is taken to be behind a held stream, with which it can
    /// share a hardware queue, and the stream is let go.
    Reclaim,
    /// From when a call is known to be lost. Until it expires, kernels are looked at more often.
    Alert,
    /// From the last change. Until it expires, the rank does not count as idle.
    Active,
}

impl Timer {
    fn duration(self, limits: Limits) -> Duration {
        let (seconds, millis) = (Duration::from_secs, Duration::from_millis);
        match self {
            Timer::Deadline => limits.timeout,
            Timer::NotBegun => limits.timeout.saturating_add(seconds(2)),
            Timer::Hold => limits.hold_timeout.unwrap_or(seconds(60)),
            Timer::InformedHold => seconds(30 * 60),
            Timer::Stall(_) => limits.stall_warning,
            Timer::LastQuestion => limits.timeout,
            Timer::Search(_) => SUSPICION,
            Timer::Polled => POLL_GAP,
            Timer::Fence => millis(5),
            Timer::LastMessage => millis(100),
            Timer::LastCall(_) | Timer::LastStep => millis(500),
            Timer::StallWarning(_) | Timer::Question | Timer::Answer => seconds(1),
            Timer::OtherHeaders | Timer::OwnHeader => seconds(1),
            Timer::Reclaim | Timer::Alert | Timer::Active => seconds(1),
            Timer::Drain | Timer::Explanation | Timer::Reports => seconds(2),
            Timer::Finding => seconds(4),
            Timer::LastDelivery => seconds(10),
            Timer::Revocation => seconds(60),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Until then, or for ever if the limit is off.
    Running(Option<Instant>),
    Expired,
}

pub(super) struct Timers {
    pub(super) limits: Limits,
    states: BTreeMap<Timer, State>,
}

impl Timers {
    pub(super) fn new(limits: Limits) -> Timers {
        Timers { limits, states: BTreeMap::new() }
    }

    pub(super) fn restart(&mut self, timer: Timer, now: Instant) {
        self.restart_for(timer, timer.duration(self.limits), now);
    }

    /// For a timer whose duration depends on more than the limits.
    pub(super) fn restart_for(&mut self, timer: Timer, duration: Duration, now: Instant) {
        self.states.insert(timer, State::Running(now.checked_add(duration)));
    }

    /// Does nothing if it is running or has expired.
    pub(super) fn start(&mut self, timer: Timer, now: Instant) {
        if !self.states.contains_key(&timer) {
            self.restart(timer, now);
        }
    }

    /// Leaves it neither running nor expired.
    pub(super) fn clear(&mut self, timer: Timer) {
        self.states.remove(&timer);
    }

    /// Starts it if `condition` holds, and otherwise clears it.
    pub(super) fn run_while(&mut self, timer: Timer, condition: bool, now: Instant) {
        if condition { self.start(timer, now) } else { self.clear(timer) }
    }

    pub(super) fn is_running(&self, timer: Timer) -> bool {
        matches!(self.states.get(&timer), Some(State::Running(_)))
    }

    pub(super) fn has_expired(&self, timer: Timer) -> bool {
        self.states.get(&timer) == Some(&State::Expired)
    }

    pub(super) fn earliest(&self) -> Option<(Instant, Timer)> {
        let due = |(&timer, &state): (&Timer, &State)| match state {
            State::Running(time) => Some((time?, timer)),
            State::Expired => None,
        };
        self.states.iter().filter_map(due).min()
    }

    /// Marks the earliest as expired, if its time has come.
    pub(super) fn expire_next(&mut self, now: Instant) -> Option<Timer> {
        let (_, timer) = self.earliest().filter(|&(time, _)| time <= now)?;
        self.states.insert(timer, State::Expired);
        Some(timer)
    }

    /// How often to look at the kernels, and whether that is because none should be running.
    pub(super) fn poll_interval(&self, may_be_running: bool) -> (Duration, bool) {
        if self.is_running(Timer::Alert) {
            (ALERT_INTERVAL, false)
        } else if may_be_running || self.is_running(Timer::Active) {
            ((self.limits.timeout / 16).clamp(ALERT_INTERVAL, POLL_INTERVAL), false)
        } else {
            (IDLE_INTERVAL, true)
        }
    }
}
