// SPDX-License-Identifier: Apache-2.0
//! What a sender knows of one of its paths.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{DEPTH, Fragment};

/// The pause after a failure. It doubles with each further one, unless puts have no other way to go.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Down,
    /// It carries no fragment until a probe has crossed it, so trying a dead path holds nothing up.
    Opening,
    Up,
    /// It is shut at this end, and the receiver has yet to say what it took.
    Closing,
}

#[derive(Debug, Default)]
pub(super) struct Path {
    pub(super) state: State,
    /// The others carry fragments only while no such path is up.
    pub(super) is_near: bool,
    /// When and why it last failed, if it has not been up since.
    pub(super) fault: Option<(Instant, String)>,
    /// Failures since it last carried a fragment.
    pub(super) failures: u32,
    /// Openings since it was last up.
    pub(super) attempts: u32,
    /// Whether those have been counted afresh since it was last up.
    pub(super) has_started_over: bool,
    /// Whether it failed while it was up, and has not been up since.
    pub(super) is_lost: bool,
    /// Failures since the sender stalled.
    pub(super) strikes: u32,
    /// Whether it has failed too often, and once since the sender's timeout passed.
    pub(super) is_hopeless: bool,
    pub(super) log: Log,
}

impl Path {
    pub(super) fn is_due(&self, now: Instant, is_urgent: bool) -> bool {
        let doublings = if is_urgent { 0 } else { self.failures.saturating_sub(1).min(16) };
        let pause = LONGEST_PAUSE.min(SHORTEST_PAUSE * (1 << doublings));
        self.state == State::Down && self.fault.as_ref().is_none_or(|(since, _)| now >= *since + pause)
    }
}

/// The fragments that have been posted since a path was opened. All counts run from there.
#[derive(Debug, Default)]
pub(super) struct Log {
    /// Those after the first `retired`.
    fragments: VecDeque<Fragment>,
    retired: u64,
    /// How many the receiver's NIC has acknowledged, and how many the receiver has given credit for.
    acknowledged: u64,
    credited: u64,
    /// The bytes that are not yet acknowledged.
    pub(super) load: u64,
}

impl Log {
    pub(super) fn has_room(&self) -> bool {
        self.fragments.len() < DEPTH
    }

    pub(super) fn posted(&self) -> u64 {
        self.retired + self.fragments.len() as u64
    }

    pub(super) fn push(&mut self, fragment: Fragment) {
        self.load += fragment.bytes();
        self.fragments.push_back(fragment);
    }

    /// Notes that the first `count` have arrived, and tells `landed` the number of each for which that is news.
    pub(super) fn acknowledge(&mut self, count: u64, mut landed: impl FnMut(u64)) {
        while self.acknowledged < count.min(self.posted()) {
            let fragment = &mut self.fragments[(self.acknowledged - self.retired) as usize];
            self.load -= fragment.bytes();
            // Its source may now change. The notice is kept, as a receiver that closes a path may miss the last ones.
            fragment.write = None;
            landed(fragment.notice.number);
            self.acknowledged += 1;
        }
        self.retire();
    }

    pub(super) fn credit(&mut self, count: u64) {
        self.credited = self.credited.max(count);
        self.retire();
    }

    fn retire(&mut self) {
        let count = self.acknowledged.min(self.credited);
        self.fragments.drain(..(count - self.retired) as usize);
        self.retired = count;
    }

    /// The fragments after the first `taken`.
    pub(super) fn after(self, taken: u64) -> impl Iterator<Item = Fragment> {
        self.fragments.into_iter().skip(taken.saturating_sub(self.retired) as usize)
    }
}
