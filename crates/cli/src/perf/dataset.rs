// SPDX-License-Identifier: Apache-2.0
//! Random inputs of one type, the result that they must give, and the comparison with it.

use std::ops::Range;
use std::sync::OnceLock;

use anyhow::Result;

use super::collective::{Collective, Shape};
use super::element::Element;
use super::operator::Operator;
use super::workspace::{CHUNK, Workspace};

/// Whole numbers so small that their sum over the ranks is exact in any order.
#[derive(Clone, Copy)]
pub(super) struct Inputs {
    ranks: usize,
    magnitude: i32,
}

impl Inputs {
    /// Each value has a seed of its own, so any thread can make any rank's, and none is stored.
    fn value(self, rank: usize, index: usize) -> f64 {
        const SCRAMBLE: u64 = 0x9e37_79b9_7f4a_7c15;
        let seed = ((rank as u64) << 48 | index as u64).wrapping_mul(SCRAMBLE);
        fastrand::Rng::with_seed(seed).i32(-self.magnitude..=self.magnitude).into()
    }

    pub(super) fn of_all_ranks(self, index: usize) -> impl Iterator<Item = f64> {
        (0..self.ranks).map(move |rank| self.value(rank, index))
    }
}

/// The data for the largest call. A smaller one uses the start of it.
pub(super) struct Dataset {
    pub(super) collective: Collective,
    pub(super) element: Element,
    pub(super) operator: Operator,
    inputs: Inputs,
    largest: Shape,
    expected: Vec<OnceLock<Vec<u8>>>,
}

impl Dataset {
    pub(super) fn new(
        collective: Collective,
        element: Element,
        operator: Operator,
        ranks: usize,
        bytes: usize,
    ) -> Dataset {
        let inputs = Inputs { ranks, magnitude: (element.exact_up_to / ranks as u32) as i32 };
        let largest = collective.shape(bytes, element);
        let expected = chunks(largest.output_bytes).map(|_| OnceLock::new()).collect();
        Dataset { collective, element, operator, inputs, largest, expected }
    }

    /// Fills a rank's input, and works out that rank's share of the expected result.
    pub(super) fn load(&self, rank: usize, workspace: &mut dyn Workspace) -> Result<()> {
        for chunk in chunks(self.largest.input_bytes) {
            workspace.write_input(chunk.start, &self.element.encode(chunk, |index| self.inputs.value(rank, index)))?;
        }
        for chunk in chunks(self.largest.output_bytes).skip(rank).step_by(self.inputs.ranks) {
            self.expected_from(chunk.start);
        }
        Ok(())
    }

    /// How many elements in the first `bytes` of the output differ from the expected in any bit.
    pub(super) fn count_wrong(&self, workspace: &mut dyn Workspace, bytes: usize) -> Result<usize> {
        let (size, mut wrong) = (self.element.size(), 0);
        for chunk in chunks(bytes) {
            let expected = &self.expected_from(chunk.start)[..chunk.len()];
            let actual = workspace.read_output(chunk)?;
            if actual != expected {
                wrong += actual.chunks(size).zip(expected.chunks(size)).filter(|(a, b)| a != b).count();
            }
        }
        Ok(wrong)
    }

    fn expected_from(&self, start: usize) -> &[u8] {
        self.expected[start / CHUNK].get_or_init(|| {
            let value = |index| self.collective.expected(self.inputs, self.operator, index);
            self.element.encode(chunk_from(start, self.largest.output_bytes), value)
        })
    }
}

fn chunks(bytes: usize) -> impl Iterator<Item = Range<usize>> {
    (0..bytes).step_by(CHUNK).map(move |start| chunk_from(start, bytes))
}

fn chunk_from(start: usize, bytes: usize) -> Range<usize> {
    start..bytes.min(start + CHUNK)
}
