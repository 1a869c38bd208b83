// SPDX-License-Identifier: Apache-2.0
//! A transport, and what has become of the ranks that it reaches.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use quoit_transport::event_loop::{Context, Waker};

use crate::Error;
use crate::transport::{Event, Transport};

/// The longest sleep of a proxy that must poll.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The news that a rank has left, and the end of its connections, travel apart. Each may lag the other by this much.
const LAG: Duration = Duration::from_secs(3);
/// Other ranks' traffic counts as movement, so without this it would hide a host that has died in silence.
const LONGEST_DRAIN: Duration = Duration::from_secs(10);

pub(crate) struct Peers {
    pub(super) transport: Box<dyn Transport>,
    departed: BTreeSet<usize>,
    /// Departed ranks whose last puts may be still on their way, when they left, and since when nothing has moved.
    draining: Vec<(usize, Instant, Instant)>,
    /// Connections that have ended, with ranks that are not known to have left.
    broken: BTreeMap<usize, (Instant, String)>,
    /// The first rank that is there but out of reach, and why.
    unreachable: Option<(usize, String)>,
    events: Vec<Event>,
    /// How often the transport needs `progress` while it has nothing to send, if it does.
    idle_interval: Option<Duration>,
    /// The task that is woken by the transport's descriptor.
    watcher: Option<Waker>,
}

impl Peers {
    pub(super) fn new(transport: Box<dyn Transport>, idle_interval: Option<Duration>) -> Peers {
        Peers {
            transport,
            departed: BTreeSet::new(),
            draining: Vec::new(),
            broken: BTreeMap::new(),
            unreachable: None,
            events: Vec::new(),
            idle_interval,
            watcher: None,
        }
    }

    /// Has `task` polled whenever a peer has sent something, or undoes that.
    pub(super) fn watch(&mut self, task: &Context, is_wanted: bool) {
        if !is_wanted {
            self.unwatch();
        } else if self.watcher.is_none()
            && let Some(descriptor) = self.transport.readiness()
            && task.watch(descriptor).is_ok()
        {
            self.watcher = Some(task.waker());
        }
    }

    fn unwatch(&mut self) {
        if let (Some(watcher), Some(descriptor)) = (self.watcher.take(), self.transport.readiness()) {
            watcher.unwatch(descriptor);
        }
    }

    /// How long it may go without `progress` while there is nothing to send. None is until its task is woken.
    pub(super) fn longest_sleep(&self) -> Option<Duration> {
        let has_timers = !self.draining.is_empty() || self.broken.values().any(|(since, _)| since.elapsed() <= 2 * LAG);
        if has_timers || self.watcher.is_none() { Some(POLL_INTERVAL) } else { self.idle_interval }
    }

    pub(super) fn note_departure(&mut self, peer: usize) {
        self.transport.forget(peer);
        self.departed.insert(peer);
        self.broken.remove(&peer);
        self.draining.push((peer, Instant::now(), Instant::now()));
    }

    /// Tells `sent` of each put that is, and `drained` of each departed rank once all that it sent has landed.
    /// Returns whether anything moved.
    pub(super) fn progress(&mut self, mut sent: impl FnMut(u64), mut drained: impl FnMut(usize)) -> bool {
        let has_moved = self.transport.progress(&mut self.events);
        self.draining.retain_mut(|(peer, left_at, since)| {
            if has_moved {
                *since = Instant::now();
            }
            let is_draining =
                self.transport.is_hearing(*peer) && since.elapsed() < LAG && left_at.elapsed() < LONGEST_DRAIN;
            if !is_draining {
                drained(*peer);
            }
            is_draining
        });
        for event in self.events.drain(..) {
            match event {
                Event::Sent(id) => sent(id),
                Event::Broken { peer, reason } if !self.departed.contains(&peer) => {
                    quoit_transport::event_loop::log_debug(format_args!(
                        "a data connection with rank {peer} has ended: {reason}"
                    ));
                    self.broken.entry(peer).or_insert((Instant::now(), reason));
                }
                Event::Unreachable { peer, reason } if !self.departed.contains(&peer) => {
                    self.unreachable.get_or_insert((peer, reason));
                }
                _ => {}
            }
        }
        has_moved
    }

    /// A connection that has ended although its rank has not left.
    pub(super) fn breakage(&self) -> Option<Error> {
        let overdue = || self.broken.iter().find(|(_, (since, _))| since.elapsed() > LAG);
        let (rank, reason) =
            self.unreachable.clone().or_else(|| overdue().map(|(&rank, (_, why))| (rank, why.clone())))?;
        Some(Error::Network { rank, reason })
    }
}

impl Drop for Peers {
    fn drop(&mut self) {
        self.unwatch();
    }
}
