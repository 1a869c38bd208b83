// SPDX-License-Identifier: Apache-2.0
//! Which launches of other communicators a rank's queue is behind. Asking takes the driver's thread.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use quoit_transport::fork::PerProcess;

use crate::device::{Queue, Ticket};
use crate::lock;
use crate::monitor::{Blocker, Place, QueueState};
use crate::trace::Recorder;

static QUEUES: PerProcess<Mutex<Vec<Weak<QueueOrder>>>> = PerProcess::new();

pub(crate) struct QueueOrder {
    place: Place,
    recorder: Arc<Recorder>,
    queue: Weak<dyn Queue>,
    /// The rank's launches that use a buffer after a launch of another queue, earliest first.
    followers: Mutex<VecDeque<Follower>>,
}

struct Follower {
    ticket: Ticket,
    other: Weak<dyn Queue>,
    other_ticket: Ticket,
}

impl QueueOrder {
    pub(super) fn new(place: Place, recorder: Arc<Recorder>, queue: &Arc<dyn Queue>) -> Arc<QueueOrder> {
        let order = Arc::new(QueueOrder { place, recorder, queue: Arc::downgrade(queue), followers: Mutex::default() });
        let mut all = lock(&QUEUES);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&order));
        order
    }

    /// Notes that the rank's next launch waits for `other_ticket` of `other`.
    pub(crate) fn note_follower(&self, other: &Arc<dyn Queue>, other_ticket: Ticket) {
        let (Some(queue), mut followers) = (self.queue.upgrade(), lock(&self.followers)) else { return };
        while followers.front().is_some_and(|first| queue.has_ended(first.ticket) != Some(false)) {
            followers.pop_front();
        }
        followers.push_back(Follower { ticket: queue.last_ticket() + 1, other: Arc::downgrade(other), other_ticket });
    }

    /// None if a launch is running, or may begin at any time.
    pub(super) fn state(&self) -> Option<QueueState> {
        let (launches, queue) = (self.recorder.sample().issued.total(), self.queue.upgrade()?);
        if queue.has_ended(queue.last_ticket())? {
            return Some(QueueState::Drained(launches));
        }
        let mut others = Vec::from_iter(lock(&QUEUES).iter().filter_map(Weak::upgrade));
        others.retain(|other| other.place != self.place);
        self.find_blocker(&mut others).map(QueueState::Behind)
    }

    /// Each of `others` is looked into at most once.
    fn find_blocker(&self, others: &mut Vec<Arc<QueueOrder>>) -> Option<Blocker> {
        // The waits are read first. So one is of a launch that is ahead, and not of one that began when that had ended.
        let waits = Vec::from_iter(others.iter().map(|other| (Arc::clone(other), other.recorder.sample())));
        for (other, sample) in waits.into_iter().filter(|(other, _)| self.is_behind(other)) {
            if sample.stall.is_some() {
                return Some(Blocker { place: other.place, wait: sample.waiting });
            }
            others.retain(|it| it.place != other.place);
            // That one's launches have yet to begin too. It must still be ahead once its own blocker is known.
            if let Some(blocker) = other.find_blocker(others).filter(|_| self.is_behind(&other)) {
                return Some(blocker);
            }
        }
        None
    }

    fn is_behind(&self, other: &QueueOrder) -> bool {
        let (Some(own), Some(theirs)) = (self.queue.upgrade(), other.queue.upgrade()) else { return false };
        let followers = lock(&self.followers);
        let mut followers = followers.iter().filter(|follower| Weak::ptr_eq(&follower.other, &other.queue));
        let is_held = |follower: &Follower| {
            let is_next = follower.ticket <= own.last_ticket() && own.has_ended(follower.ticket - 1) == Some(true);
            is_next && theirs.has_ended(follower.other_ticket) == Some(false)
        };
        followers.any(is_held) || own.is_behind(&*theirs)
    }
}
