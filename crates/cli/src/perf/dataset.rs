// SPDX-License-Identifier: Apache-2.0
//! Every rank's input for one type and operator, their reduction, and the comparison with them.

use std::iter;
use std::ops::Range;

use anyhow::Result;

use super::element::Element;
use super::layout::{Source, Span};
use super::operator::Operator;
use super::values;
use super::workspace::{CHUNK, POISON, Workspace};

/// The data repeats after this many elements, so checking any size is a comparison with little
/// memory. It is prime, so that no stride of a schedule is likely to be a multiple of it.
const PERIOD: usize = 262_139;
const SEED: u64 = 0x9e37_79b9_7f4a_7c15;

/// One period of each source. A smaller call uses the start of what the largest uses.
pub(super) struct Dataset {
    pub(super) element: Element,
    pub(super) operator: Option<Operator>,
    largest_len: usize,
    inputs: Vec<Vec<u8>>,
    reduction: Vec<u8>,
    poison: Vec<u8>,
}

impl Dataset {
    pub(super) fn new(element: Element, operator: Option<Operator>, ranks: usize, largest_bytes: usize) -> Dataset {
        let size = element.size();
        let largest_len = largest_bytes / element.size();
        let mut inputs = vec![Vec::new(); ranks];
        let mut reduction = Vec::new();
        let mut rng = fastrand::Rng::with_seed(SEED);
        let mut drawn = vec![0; ranks];
        for _ in 0..largest_len.clamp(1, PERIOD) {
            let reduced = values::draw(&mut rng, element, operator, &mut drawn);
            reduction.extend_from_slice(&reduced.to_le_bytes()[..size]);
            for (input, bits) in inputs.iter_mut().zip(&drawn) {
                input.extend_from_slice(&bits.to_le_bytes()[..size]);
            }
        }
        Dataset { element, operator, largest_len, inputs, poison: vec![POISON; reduction.len()], reduction }
    }

    /// Whether it is the data for such calls, up to that size.
    pub(super) fn serves(&self, element: Element, operator: Option<Operator>, bytes: usize) -> bool {
        (self.element.data_type, self.operator) == (element.data_type, operator)
            && bytes / element.size() <= self.largest_len
    }

    /// Fills a rank's input.
    pub(super) fn load(&self, rank: usize, workspace: &mut dyn Workspace) -> Result<()> {
        let whole = Span { place: 0..self.largest_len, source: Source::Input { rank }, first: 0 };
        self.pieces(&whole).try_for_each(|(place, bytes)| workspace.write_input(place.start, bytes))
    }

    /// How many elements of the output buffer differ from the expected in any bit.
    pub(super) fn count_wrong(&self, workspace: &mut dyn Workspace, expected: &[Span]) -> Result<usize> {
        let size = self.element.size();
        let mut wrong = 0;
        for (place, expected) in expected.iter().flat_map(|span| self.pieces(span)) {
            let actual = workspace.read_output(place)?;
            if actual != expected {
                wrong += actual.chunks(size).zip(expected.chunks(size)).filter(|(a, b)| a != b).count();
            }
        }
        Ok(wrong)
    }

    /// A span as ranges of bytes, none longer than a chunk, each with what it holds.
    fn pieces<'a>(&'a self, span: &Span) -> impl Iterator<Item = (Range<usize>, &'a [u8])> + use<'a> {
        let period = match span.source {
            Source::Input { rank } => &self.inputs[rank],
            Source::Reduction => &self.reduction,
            Source::Poison => &self.poison,
        };
        let (mut left, mut from) = (self.element.bytes(span.place.clone()), span.first * self.element.size());
        iter::from_fn(move || {
            from %= period.len();
            let len = left.len().min(period.len() - from).min(CHUNK);
            let piece = (left.start..left.start + len, &period[from..from + len]);
            (left.start, from) = (left.start + len, from + len);
            (len != 0).then_some(piece)
        })
    }
}
