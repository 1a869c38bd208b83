// SPDX-License-Identifier: Apache-2.0
//! What a timeline records, and the queue that takes it from the threads where it happens.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam::queue::ArrayQueue;
use quoit_kernels::Kernel;

use rustix::time::{ClockId, clock_gettime};

use super::record::CallRecord;

/// This machine's monotonic time, in nanoseconds.
pub(crate) fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    /// The rank has joined, in this process on this machine.
    Start {
        machine: String,
        process: u32,
        unix_time_ms: u64,
    },
    Issued(CallRecord),
    /// The kernel that ran it, and how many calls that fused, this one included.
    Ran {
        call: CallRecord,
        kernel: Option<Kernel>,
        calls: u32,
    },
    /// It failed, or was still running at the end.
    Unfinished(CallRecord),
    /// Within a call, all but its waits.
    Moving,
    /// For these ranks, if they are known.
    Waiting(Vec<usize>),
    /// A wait for those is still going on. A process that is killed leaves no other sign of it.
    Stalled(Vec<usize>),
    /// The proxy has taken so many requests, or else has only moved earlier ones on and landed its peers'.
    Proxy {
        puts: u64,
        bytes: u64,
    },
    /// A proxy of users' channels has done a step.
    Channels,
    Failovers(u64),
    Fault(String),
    /// So many events found no room.
    Lost(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Event {
    pub(super) rank: usize,
    /// By [`now`].
    pub(super) time: Range<u64>,
    pub(super) activity: Activity,
}

/// It never blocks or grows. What does not fit is counted.
pub(super) struct EventQueue {
    events: ArrayQueue<Event>,
    /// Relaxed: it is only a count.
    lost: AtomicU64,
}

impl EventQueue {
    const EVENTS: usize = 1 << 15;

    pub(super) fn new() -> EventQueue {
        EventQueue { events: ArrayQueue::new(EventQueue::EVENTS), lost: AtomicU64::new(0) }
    }

    pub(super) fn push(&self, rank: usize, time: Range<u64>, activity: Activity) {
        // The oldest goes, as the last events before a fault matter most.
        if self.events.force_push(Event { rank, time, activity }).is_some() {
            self.lost.fetch_add(1, Relaxed);
        }
    }

    /// Yields no more than a queue's worth, however fast events come.
    pub(super) fn drain(&self) -> impl Iterator<Item = Event> {
        std::iter::from_fn(|| self.events.pop()).take(EventQueue::EVENTS)
    }

    pub(super) fn take_lost(&self) -> u64 {
        self.lost.swap(0, Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_keeps_the_latest_and_counts_the_rest() {
        let (queue, events) = (EventQueue::new(), EventQueue::EVENTS as u64 + 5);
        (0..events).for_each(|time| queue.push(0, time..time, Activity::Channels));
        assert!(queue.drain().map(|event| event.time.start).eq(5..events));
        assert_eq!([queue.take_lost(), queue.take_lost()], [5, 0]);
    }
}
