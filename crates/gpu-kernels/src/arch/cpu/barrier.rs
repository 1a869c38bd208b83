// SPDX-License-Identifier: Apache-2.0
//! A block's barrier on the CPU. As on a GPU, it counts votes, and does not wait for threads that have ended.

extern crate std;

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

pub(super) struct Barrier {
    tally: Mutex<Tally>,
    opened: Condvar,
}

#[derive(Default)]
struct Tally {
    members: u32,
    arrived: u32,
    ayes: u32,
    round: u64,
    /// The ayes of the last round. The next cannot end before all have read this.
    result: u32,
}

/// Takes its thread out of the barrier when dropped.
pub(super) struct Member<'a>(&'a Barrier);

impl Barrier {
    pub(super) fn new(members: u32) -> Barrier {
        Barrier { tally: Mutex::new(Tally { members, ..Tally::default() }), opened: Condvar::new() }
    }

    pub(super) fn member(&self) -> Member<'_> {
        Member(self)
    }

    /// Waits for all members, and counts those that voted `true`.
    pub(super) fn count(&self, vote: bool) -> u32 {
        let mut tally = self.lock();
        let round = tally.round;
        tally.arrived += 1;
        tally.ayes += u32::from(vote);
        self.open_if_all_came(&mut tally);
        self.opened.wait_while(tally, |tally| tally.round == round).unwrap_or_else(PoisonError::into_inner).result
    }

    fn open_if_all_came(&self, tally: &mut Tally) {
        if tally.arrived == tally.members {
            *tally = Tally { arrived: 0, ayes: 0, round: tally.round + 1, result: tally.ayes, ..*tally };
            self.opened.notify_all();
        }
    }

    fn lock(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        let mut tally = self.0.lock();
        tally.members -= 1;
        self.0.open_if_all_came(&mut tally);
    }
}
