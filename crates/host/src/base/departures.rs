// SPDX-License-Identifier: Apache-2.0
//! The news of which ranks have gone, for those who follow it.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use crossbeam::queue::SegQueue;

/// Yields each rank that has gone, once.
pub(crate) type Subscription = Arc<SegQueue<usize>>;

#[derive(Default)]
pub(crate) struct Departures {
    gone: BTreeSet<usize>,
    members: Vec<Weak<SegQueue<usize>>>,
}

impl Departures {
    /// Tells `follower` of the ranks that have gone, and of each that goes until it is dropped.
    pub(crate) fn admit(&mut self, follower: &Subscription) {
        self.gone.iter().for_each(|&rank| follower.push(rank));
        self.members.retain(|member| member.strong_count() > 0);
        self.members.push(Arc::downgrade(follower));
    }

    pub(crate) fn tell(&mut self, rank: usize) {
        if self.gone.insert(rank) {
            self.members.iter().filter_map(Weak::upgrade).for_each(|member| member.push(rank));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dropped_followers_are_forgotten_and_the_others_hear_all() {
        let (mut followers, kept) = (Departures::default(), Subscription::default());
        followers.tell(3);
        (0..100).for_each(|_| followers.admit(&Subscription::default()));
        followers.admit(&kept);
        followers.tell(1);
        assert_eq!(followers.members.len(), 1);
        assert_eq!([kept.pop(), kept.pop(), kept.pop()], [Some(3), Some(1), None]);
    }
}
