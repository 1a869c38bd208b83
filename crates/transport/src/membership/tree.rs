// SPDX-License-Identifier: Apache-2.0
//! A tree over the ranks that are not out.
//!
//! Each aligned block of 1, 2, 4... ranks is led by its lowest, who is the parent of its upper half's
//! leader. So nobody has more than log n children, and edges are links of the overlay except near a gap.

use super::event_log::EventLog;

/// How far ahead of a rank, round the ring, the ranks are that it dials: 1, 2, 4 and so on.
pub(crate) fn distances(size: usize) -> impl Iterator<Item = usize> {
    (0..usize::BITS).map(|round| 1 << round).take_while(move |&distance| distance < size)
}

pub(super) struct Tree<'a> {
    pub(super) size: usize,
    pub(super) log: &'a EventLog,
}

impl Tree<'_> {
    /// The root has none.
    pub(super) fn parent(&self, rank: usize) -> Option<usize> {
        distances(self.size).filter(|half| rank & half != 0).find_map(|half| self.leader(rank ^ half, half))
    }

    pub(super) fn children(&self, rank: usize) -> impl Iterator<Item = usize> {
        let is_led = move |&half: &usize| rank & half == 0 || self.leader(rank ^ half, half).is_none();
        let lower_halves = distances(self.size).take_while(is_led).filter(move |half| rank & half == 0);
        lower_halves.filter_map(move |half| self.leader(rank ^ half, half))
    }

    pub(super) fn members(&self) -> impl Iterator<Item = usize> {
        (0..self.size).filter(|&rank| !self.log.is_out(rank))
    }

    /// The leader of the block of `width` that has `rank` in it.
    fn leader(&self, rank: usize, width: usize) -> Option<usize> {
        let first = rank & !(width - 1);
        (first..self.size.min(first + width)).find(|&rank| !self.log.is_out(rank))
    }
}
