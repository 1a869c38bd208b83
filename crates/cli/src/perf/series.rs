// SPDX-License-Identifier: Apache-2.0
//! The collectives, types and operators that a run combines, checked before anything starts.

use std::fmt;

use anyhow::{Result, ensure};

use super::collective::{Collective, Shape};
use super::element::{Element, Kind};
use super::operator::Operator;
use super::options::Options;

/// What is timed at every size.
#[derive(Clone, Copy)]
pub(super) struct Series {
    pub(super) collective: Collective,
    pub(super) element: Element,
    pub(super) operator: Option<Operator>,
}

impl Series {
    /// A collective is not repeated for types or operators that it does not take.
    pub(super) fn all(options: &Options) -> Result<Vec<Series>> {
        let Options { root, ranks, .. } = *options;
        ensure!(root < ranks, "--root {root} is not one of the ranks, which are 0 to {}", ranks - 1);
        let mut all = Vec::new();
        for &collective in &options.collectives {
            let types = if collective.has_data() { usize::MAX } else { 1 };
            let operators = match collective.reduces() {
                true => options.operators.iter().copied().map(Some).collect(),
                false => vec![None],
            };
            for &data_type in options.data_types.iter().take(types) {
                let element = Element::of(data_type)?;
                all.extend(operators.iter().map(|&operator| Series { collective, element, operator }));
            }
        }
        all.iter().try_for_each(|series| series.check(options))?;
        Ok(all)
    }

    fn check(self, options: &Options) -> Result<()> {
        let Options { ranks, in_place, .. } = *options;
        let name = self.collective.name();
        ensure!(!in_place || self.collective.has_in_place_form(), "{name} has no in-place form; leave out --in-place");
        let averages_floats = self.operator == Some(Operator::Avg) && matches!(self.element.kind, Kind::Float { .. });
        ensure!(
            !averages_floats || options.against.is_none() || ranks.is_power_of_two(),
            "cannot verify NCCL's avg of {} on {ranks} ranks: it multiplies each input by 1/{ranks}, which is exact \
             only if the ranks are a power of two",
            self.element.data_type
        );
        Ok(())
    }

    pub(super) fn shapes(self, sizes: &[usize], ranks: usize) -> Vec<Shape> {
        let mut shapes: Vec<_> = sizes.iter().map(|&bytes| self.collective.shape(bytes, self.element, ranks)).collect();
        // Small sizes can round down to the same count.
        shapes.dedup();
        shapes
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.collective.name())?;
        match self.operator {
            Some(operator) => write!(f, " ({}, {operator})", self.element.data_type),
            None if self.collective.has_data() => write!(f, " ({})", self.element.data_type),
            None => Ok(()),
        }
    }
}
