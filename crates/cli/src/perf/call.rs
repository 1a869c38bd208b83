// SPDX-License-Identifier: Apache-2.0
//! One rank's arguments, worked out before the clock starts.

use std::ops::Range;

use quoit::{Op, RawStream, Routing};

use super::collective::Collective;
use super::element::Element;
use super::operator::Operator;

#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) collective: Collective,
    pub(super) rank: usize,
    pub(super) ranks: usize,
    pub(super) root: usize,
    pub(super) input: u64,
    pub(super) output: u64,
    pub(super) count: usize,
    pub(super) element: Element,
    /// A sum for collectives that take none.
    pub(super) operator: Operator,
    /// The same, as quoit takes it.
    pub(super) op: Op,
    pub(super) routes: &'a Routes,
    pub(super) stream: RawStream,
}

/// The elements that a rank sends to each peer, and receives from each.
pub(super) struct Routes {
    pub(super) sends: Vec<Range<usize>>,
    pub(super) receives: Vec<Range<usize>>,
    /// The same, as quoit takes it.
    pub(super) routing: Routing<'static>,
    /// In an uneven all-gather or reduce-scatter, the address and the count of each rank's part of the larger buffer.
    pub(super) parts: Vec<u64>,
    pub(super) counts: Vec<usize>,
}

impl<'a> Call<'a> {
    /// So many calls that together do what this one does, if its elements are independent.
    pub(super) fn cut(self, parts: usize) -> Vec<Call<'a>> {
        let start = |part: usize| (self.count as u128 * part as u128 / parts as u128) as usize;
        let part = |part| {
            let offset = (start(part) * self.element.size()) as u64;
            Call {
                input: self.input + offset,
                output: self.output + offset,
                count: start(part + 1) - start(part),
                ..self
            }
        };
        (0..parts).map(part).collect()
    }
}
