// SPDX-License-Identifier: Apache-2.0
//! Where one rank's data lies, before a call and after it. Positions and lengths are in elements.

use std::ops::Range;

use super::collective::{Collective, Shape};

/// Uneven parts start at multiples of so many elements, as the rows of a tensor do.
const ROW: usize = 16;

/// Who takes part in a call, and how.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) collective: Collective,
    pub(super) shape: Shape,
    pub(super) ranks: usize,
    pub(super) root: usize,
    pub(super) in_place: bool,
}

/// What a span of the output buffer holds.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Input { rank: usize },
    Reduction,
    Poison,
}

/// The elements at `place` are those of `source` from `first` on.
pub(super) struct Span {
    pub(super) place: Range<usize>,
    pub(super) source: Source,
    pub(super) first: usize,
}

/// A part of one rank's input, and the part of another's output that it goes to. Both may be empty.
#[derive(Default)]
pub(super) struct Route {
    pub(super) send: Range<usize>,
    pub(super) receive: Range<usize>,
}

impl Layout {
    /// Where the input and the output start. In place both are in the output buffer, and the smaller
    /// is the rank's own part of the larger.
    pub(super) fn starts(&self, rank: usize) -> (usize, usize) {
        let Shape { count, input_len, output_len, .. } = self.shape;
        let start = |len, other| if len < other { rank * count } else { 0 };
        match self.collective {
            _ if !self.in_place => (0, 0),
            Collective::AllGatherV => (self.uneven_part(rank).start, 0),
            Collective::ReduceScatterV => (0, self.uneven_part(rank).start),
            _ => (start(input_len, output_len), start(output_len, input_len)),
        }
    }

    /// How long a rank's input and output are.
    pub(super) fn lens(&self, rank: usize) -> (usize, usize) {
        let Shape { input_len, output_len, .. } = self.shape;
        match self.collective {
            Collective::AllGatherV => (self.uneven_part(rank).len(), output_len),
            Collective::ReduceScatterV => (input_len, self.uneven_part(rank).len()),
            _ => (input_len, output_len),
        }
    }

    /// What a rank gives to an uneven all-gather, or gets of an uneven reduce-scatter. Rank `r` has `r + 1` shares.
    pub(super) fn uneven_part(&self, rank: usize) -> Range<usize> {
        let start = |rank| if rank == self.ranks { self.shape.count } else { self.shares_of(rank) / ROW * ROW };
        start(rank)..start(rank + 1)
    }

    /// How many elements the first so many ranks have, if each has a share more than the one before.
    fn shares_of(&self, ranks: usize) -> usize {
        let shares = |ranks: usize| (ranks * (ranks + 1) / 2) as u128;
        (self.shape.count as u128 * shares(ranks) / shares(self.ranks)) as usize
    }

    /// How much of the output buffer the call is given.
    pub(super) fn extent(&self) -> usize {
        let Shape { input_len, output_len, .. } = self.shape;
        if self.in_place { input_len.max(output_len) } else { output_len }
    }

    /// What goes unchanged from one rank to another.
    pub(super) fn route(&self, from: usize, to: usize) -> Route {
        let count = self.shape.count;
        let parts = |send: usize, receive: usize| Route {
            send: send * count..(send + 1) * count,
            receive: receive * count..(receive + 1) * count,
        };
        match self.collective {
            Collective::AllGather => parts(0, from),
            Collective::AllGatherV => Route { send: 0..self.uneven_part(from).len(), receive: self.uneven_part(from) },
            Collective::Broadcast if from == self.root => parts(0, 0),
            Collective::Gather if to == self.root => parts(0, from),
            Collective::Scatter if from == self.root => parts(to, 0),
            Collective::AllToAll => parts(to, from),
            Collective::SendRecv if to == (from + 1) % self.ranks => parts(0, 0),
            Collective::AllToAllV => {
                let send: usize = (0..to).map(|peer| self.uneven_count(from, peer)).sum();
                let receive: usize = (0..from).map(|peer| self.uneven_count(peer, to)).sum();
                let len = self.uneven_count(from, to);
                Route { send: send..send + len, receive: receive..receive + len }
            }
            _ => Route::default(),
        }
    }

    /// The rank `k` places on gets `k + 1` shares, so every rank sends and receives a whole buffer.
    fn uneven_count(&self, from: usize, to: usize) -> usize {
        let distance = (to + self.ranks - from) % self.ranks;
        self.shares_of(distance + 1) - self.shares_of(distance)
    }

    /// All of `extent` after one call: the result, and around it what the call must leave alone.
    pub(super) fn expected(&self, rank: usize) -> Vec<Span> {
        let (input_start, output_start) = self.starts(rank);
        let mut spans = self.result(rank);
        for Span { place, .. } in &mut spans {
            *place = output_start + place.start..output_start + place.end;
        }
        let result_end = output_start + spans.iter().map(|span| span.place.len()).sum::<usize>();
        let input_end = input_start + if self.in_place { self.lens(rank).0 } else { 0 };
        let before = [
            (0..input_start, Source::Poison),
            (input_start..input_end, Source::Input { rank }),
            (input_end..self.extent(), Source::Poison),
        ];
        for (whole, source) in before {
            for place in [whole.start..whole.end.min(output_start), whole.start.max(result_end)..whole.end] {
                spans.push(Span { first: place.start - whole.start, place, source });
            }
        }
        spans.retain(|span| !span.place.is_empty());
        spans
    }

    /// What the call writes: the whole output, or off the root of a gather or a reduce, nothing.
    fn result(&self, rank: usize) -> Vec<Span> {
        let count = self.shape.count;
        let reduction = |first| vec![Span { place: 0..self.lens(rank).1, source: Source::Reduction, first }];
        let moved = |from| {
            let Route { send, receive } = self.route(from, rank);
            Span { place: receive, source: Source::Input { rank: from }, first: send.start }
        };
        match self.collective {
            Collective::AllReduce => reduction(0),
            Collective::Reduce if rank == self.root => reduction(0),
            Collective::ReduceScatter => reduction(rank * count),
            Collective::ReduceScatterV => reduction(self.uneven_part(rank).start),
            _ => (0..self.ranks).map(moved).collect(),
        }
    }
}
