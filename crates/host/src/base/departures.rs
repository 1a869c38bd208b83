// SPDX-License-Identifier: Apache-2.0
//! Telling those who need to know which ranks have gone.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock, Weak};

use crossbeam::queue::SegQueue;
use quoit_transport::event_loop::Waker;

/// Yields each rank that has gone, once.
#[derive(Clone, Default)]
pub(crate) struct Subscription(Arc<Subscriber>);

#[derive(Default)]
struct Subscriber {
    ranks: SegQueue<usize>,
    waker: OnceLock<Waker>,
}

impl Subscription {
    pub(crate) fn pop(&self) -> Option<usize> {
        self.0.ranks.pop()
    }

    /// Has a task woken for each later departure.
    pub(crate) fn wake_on_departure(&self, waker: Waker) {
        self.0.waker.get_or_init(|| waker);
    }
}

#[derive(Default)]
pub(crate) struct Departures {
    gone: BTreeSet<usize>,
    subscribers: Vec<Weak<Subscriber>>,
}

impl Departures {
    /// Gives `subscription` the ranks that have gone, and each that goes until it is dropped.
    pub(crate) fn subscribe(&mut self, subscription: &Subscription) {
        self.gone.iter().for_each(|&rank| subscription.0.ranks.push(rank));
        self.subscribers.retain(|subscriber| subscriber.strong_count() > 0);
        self.subscribers.push(Arc::downgrade(&subscription.0));
    }

    pub(crate) fn publish(&mut self, rank: usize) {
        if !self.gone.insert(rank) {
            return;
        }
        for subscriber in self.subscribers.iter().filter_map(Weak::upgrade) {
            subscriber.ranks.push(rank);
            if let Some(waker) = subscriber.waker.get() {
                waker.wake();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dropped_subscriptions_are_forgotten_and_the_others_hear_all() {
        let (mut departures, kept) = (Departures::default(), Subscription::default());
        departures.publish(3);
        (0..100).for_each(|_| departures.subscribe(&Subscription::default()));
        departures.subscribe(&kept);
        departures.publish(1);
        assert_eq!(departures.subscribers.len(), 1);
        assert_eq!([kept.pop(), kept.pop(), kept.pop()], [Some(3), Some(1), None]);
    }
}
