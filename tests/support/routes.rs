// SPDX-License-Identifier: Apache-2.0
//! Random routing for an all-to-all whose parts differ.

use std::ops::Range;

use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

/// One rank's ranges, for each peer.
#[derive(Clone, Debug)]
pub struct Routes {
    pub sends: Vec<Range<usize>>,
    pub receives: Vec<Range<usize>>,
}

impl Routes {
    /// Every rank's routes. A part is empty, short, or of up to `largest` elements.
    pub fn random(random: &mut SmallRng, ranks: usize, largest: usize) -> Vec<Routes> {
        let mut count = || {
            let most = [0, 20, largest][random.random_range(0..3)].min(largest);
            random.random_range(0..=most)
        };
        let counts: Vec<Vec<_>> = (0..ranks).map(|_| (0..ranks).map(|_| count()).collect()).collect();
        let routes = |rank: usize| Routes {
            sends: scattered(random, counts[rank].clone()),
            receives: scattered(random, counts.iter().map(|row| row[rank]).collect()),
        };
        (0..ranks).map(routes).collect()
    }

    /// The least input and output that hold them.
    pub fn lengths(&self) -> [usize; 2] {
        [&self.sends, &self.receives].map(|ranges| ranges.iter().map(|range| range.end).max().unwrap())
    }

    /// As device memory holds them: send counts, send offsets, receive counts, receive offsets.
    pub fn table(&self) -> Vec<u64> {
        let rows = |ranges: &[Range<usize>]| -> Vec<usize> {
            ranges.iter().map(Range::len).chain(ranges.iter().map(|range| range.start)).collect()
        };
        [rows(&self.sends), rows(&self.receives)].concat().into_iter().map(|value| value as u64).collect()
    }
}

/// Ranges of these lengths, in any order, with a gap of under four elements before each.
fn scattered(random: &mut SmallRng, counts: Vec<usize>) -> Vec<Range<usize>> {
    let (mut peers, mut ranges, mut end) = (Vec::from_iter(0..counts.len()), vec![0..0; counts.len()], 0);
    peers.shuffle(random);
    for peer in peers {
        let start = end + random.random_range(0..4);
        end = start + counts[peer];
        ranges[peer] = start..end;
    }
    ranges
}
