// SPDX-License-Identifier: Apache-2.0
//! The collectives, types, operators and roots that a run combines, checked before anything starts.

use std::fmt;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::choice::Choice;
use super::collective::{Collective, Shape};
use super::element::Element;
use super::operator::Operator;
use super::options::Options;
use super::pick::Pick;

/// What is timed at every size.
#[derive(Clone, Copy)]
pub(super) struct Series {
    pub(super) collective: Collective,
    pub(super) element: Element,
    pub(super) operator: Option<Operator>,
    /// 0 if the collective has none.
    pub(super) root: usize,
    /// Its one size, if it does not take those of the flags.
    pub(super) bytes: Option<usize>,
}

impl Series {
    /// A collective is not repeated for types, operators or roots that it does not take.
    pub(super) fn all(options: &Options, ranks: usize) -> Result<Vec<Series>> {
        let Options { root, in_place, .. } = *options;
        let roots = Pick::among(&[root], &Vec::from_iter(0..ranks));
        ensure!(roots[0] < ranks, "--root {} is not one of the ranks, which are 0 to {}", roots[0], ranks - 1);
        let all_types = Pick::among(&options.data_types, &Element::TYPES);
        let all_operators = Pick::among(&options.operators, Operator::value_variants());
        let mut all = Vec::new();
        for &Choice { collective, data_type, operator, bytes } in &options.collectives {
            let name = collective.name();
            ensure!(!in_place || collective.has_in_place_form(), "{name} has no in-place form; leave out --in-place");
            let can_be_cut = matches!(collective, Collective::AllReduce | Collective::Broadcast | Collective::Reduce);
            ensure!(
                options.group.is_none() || can_be_cut,
                "--group takes all_reduce, broadcast and reduce, not {name}"
            );
            let types = if collective.has_data() { usize::MAX } else { 1 };
            let operators = match collective.reduces() {
                true if operator.is_none() => all_operators.iter().copied().map(Some).collect(),
                _ => vec![operator],
            };
            for &root in if collective.has_root() { &roots[..] } else { &[0] } {
                for data_type in data_type.map_or(all_types.clone(), |own| vec![own]).into_iter().take(types) {
                    let element = Element::of(data_type)?;
                    all.extend(operators.iter().map(|&operator| Series { collective, element, operator, root, bytes }));
                }
            }
        }
        Ok(all)
    }

    pub(super) fn shapes(self, sizes: &[usize], ranks: usize) -> Vec<Shape> {
        let sizes = if self.bytes.is_some() { self.bytes.as_slice() } else { sizes };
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
