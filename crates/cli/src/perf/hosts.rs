// SPDX-License-Identifier: Apache-2.0
//! The hosts that ranks pose as, so that one machine can exercise the network.

use std::iter;
use std::num::NonZeroUsize;
use std::str::FromStr;

use anyhow::{Result, ensure};

#[derive(Clone)]
pub(super) enum Hosts {
    /// So many hosts, as equal as they can be.
    Count(usize),
    /// So many ranks on each.
    Sizes(Vec<usize>),
}

impl Hosts {
    /// How many ranks to run if nothing else says.
    pub(super) fn default_ranks(&self) -> usize {
        match self {
            Hosts::Count(hosts) => 2.max(*hosts),
            Hosts::Sizes(sizes) => sizes.iter().copied().fold(0, usize::saturating_add),
        }
    }

    /// Each rank's host. A host's ranks are consecutive.
    pub(super) fn deal(&self, ranks: usize) -> Result<Vec<usize>> {
        match self {
            &Hosts::Count(hosts) => {
                ensure!(hosts <= ranks, "--hosts {hosts} needs at least as many ranks, but there are {ranks}");
                Ok((0..ranks).map(|rank| rank * hosts / ranks).collect())
            }
            Hosts::Sizes(sizes) => {
                let total = self.default_ranks();
                ensure!(total == ranks, "the sizes in --hosts add up to {total} ranks, but there are {ranks}");
                Ok(sizes.iter().enumerate().flat_map(|(host, &size)| iter::repeat_n(host, size)).collect())
            }
        }
    }
}

impl FromStr for Hosts {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Hosts, Self::Err> {
        let numbers = text.split([',', '+']).map(|number| number.trim().parse().map(NonZeroUsize::get));
        match numbers.collect::<Result<Vec<_>, _>>() {
            Ok(numbers) if numbers.len() == 1 => Ok(Hosts::Count(numbers[0])),
            Ok(numbers) => Ok(Hosts::Sizes(numbers)),
            Err(_) => Err("it is not a number of hosts such as 2, or each host's ranks such as 3,1"),
        }
    }
}
