// SPDX-License-Identifier: Apache-2.0
//! Ends a rank's waits once they are in vain. Kernels hear of near ranks' faults by themselves, but not
//! of far ones', nor of a death in mid-call.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use quoit_kernels::abi::{CallNumber, Control};

use super::diagnosis::is_launch_of_messages;

/// A lost rank may have finished the call that is running here. Until a neighbour of its has looked, that call gets this long.
const UNEXAMINED: Duration = Duration::from_millis(500);
/// Even what a departed rank finished may never arrive.
const FINISHED: Duration = Duration::from_secs(10);
/// Once a call has failed anywhere, a message's peer may have given up. One that waits this long does too.
const LAST_MESSAGE: Duration = Duration::from_millis(100);
/// How long a new doom is worth watching closely.
const ALERT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Doom {
    /// The first collective that some rank will not complete, that rank if it has departed, and since when.
    first: Option<(CallNumber, Option<usize>, Instant)>,
    /// When the running call is to be doomed for want of each lost rank, unless it is examined.
    unexamined: BTreeMap<usize, Instant>,
    examined: BTreeSet<usize>,
    /// The same for the first rank to go.
    last_chance: Option<(usize, Instant)>,
    /// Whether one of those times has come. It ends even a call whose first block has finished, and so counts as completed.
    is_overdue: bool,
    has_lost_neighbour: bool,
    /// What this rank's kernels were last seen waiting in, and since when.
    wait: Option<(u64, Instant)>,
    /// The latest launch whose wait was in vain. It may have been over by then.
    ended: Option<u64>,
}

impl Doom {
    pub(super) fn pronounce(&mut self, call: u64, culprit: Option<usize>) {
        let call = CallNumber::new(call);
        if self.first.is_none_or(|(doomed, ..)| call.is_before(doomed)) {
            self.first = Some((call, culprit, Instant::now()));
        }
    }

    pub(super) fn note_gone(&mut self, rank: usize) {
        self.last_chance.get_or_insert((rank, Instant::now() + FINISHED));
    }

    /// For a rank that went without naming its last call.
    pub(super) fn note_lost(&mut self, rank: usize, is_neighbour: bool) {
        if !self.examined.contains(&rank) {
            self.unexamined.insert(rank, Instant::now() + UNEXAMINED);
        }
        self.has_lost_neighbour |= is_neighbour;
    }

    pub(super) fn note_examined(&mut self, rank: usize, first_unfinished: u64) {
        self.examined.insert(rank);
        self.unexamined.remove(&rank);
        self.pronounce(first_unfinished, Some(rank));
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.first.is_some_and(|(.., since)| since.elapsed() < ALERT)
    }

    /// If the latest wait was ended here: the rank whose departure made it vain, or none if a fault did.
    pub(super) fn culprit(&self, control: Control) -> Option<Option<usize>> {
        // Relaxed: the caller has read the report, which follows it.
        (self.ended == Some(control.waiting().load(Relaxed))).then(|| self.first.and_then(|(_, culprit, _)| culprit))
    }

    /// `next_call` is the first that this rank has not completed.
    pub(super) fn enforce(&mut self, control: Control, next_call: u64, has_any_call_failed: bool, now: Instant) {
        let unexamined = self.unexamined.iter().map(|(&rank, &due)| (rank, due));
        if let Some((rank, _)) = unexamined.chain(self.last_chance).find(|&(_, due)| now >= due) {
            self.pronounce(next_call, Some(rank));
            (self.unexamined, self.last_chance) = Default::default();
            self.is_overdue = true;
        }
        let Some((doomed, ..)) = self.first else { return };
        // Relaxed: these words stand alone.
        let waiting = control.waiting().load(Relaxed);
        // A wait for the lines of a message that has begun names no rank, and so heeds no departure.
        let is_blind = self.has_lost_neighbour && control.waiting_for().load(Relaxed) == 0;
        let is_suspect = has_any_call_failed || is_blind;
        let since = self.wait.filter(|&(seen, _)| seen == waiting && is_suspect).map_or(now, |(_, since)| since);
        self.wait = Some((waiting, since));
        let is_in_vain = if is_launch_of_messages(waiting) {
            now >= since + LAST_MESSAGE
        } else {
            waiting != 0 && (self.is_overdue || !CallNumber::in_word(waiting).is_before(doomed))
        };
        if is_in_vain {
            self.ended = Some(waiting);
            control.expired().store(waiting, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_whose_first_block_has_finished_is_ended_too() {
        let mut memory = vec![0u128; Control::BYTES.div_ceil(16)];
        // SAFETY: the memory is zeroed and aligned, and outlives the test.
        let control = unsafe { Control::at(memory.as_mut_ptr() as u64) };
        let [collective, messages] = [1, 2].map(|tag| CallNumber::new(7).word(tag));
        let silently: fn(&mut Doom) = |doom| doom.note_lost(3, false);
        for (leave, patience) in [(silently, UNEXAMINED), (|doom| doom.note_gone(3), FINISHED)] {
            let (mut doom, before) = (Doom::default(), Instant::now());
            control.waiting().store(collective, Relaxed);
            control.expired().store(0, Relaxed);
            leave(&mut doom);
            doom.enforce(control, 8, false, before);
            assert_eq!((control.expired().load(Relaxed), doom.culprit(control)), (0, None));
            doom.enforce(control, 8, false, Instant::now() + patience);
            assert_eq!((control.expired().load(Relaxed), doom.culprit(control)), (collective, Some(Some(3))));

            // If that wait was long over, the survivors' messages go on, and time out in their own right.
            control.waiting().store(messages, Relaxed);
            doom.enforce(control, 8, false, Instant::now() + patience);
            assert_eq!((control.expired().load(Relaxed), doom.culprit(control)), (collective, None));
        }
    }
}
