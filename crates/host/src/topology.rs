// SPDX-License-Identifier: Apache-2.0
//! How ranks are linked, and the ring that follows from that.

use quoit_kernels::abi::Ring;

/// The path between two ranks, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub(crate) enum Link {
    HostMemory,
    SameGpu,
    Nvlink,
    Pcie,
}

/// The link between every pair of ranks.
pub(crate) struct Topology(pub(crate) Vec<Vec<Link>>);

impl Topology {
    /// The link that sets the pace when every rank talks to every rank.
    pub(crate) fn worst_link(&self) -> Link {
        self.0.iter().flatten().copied().max().unwrap_or(Link::HostMemory)
    }

    /// Each rank's place in a ring that always takes the best link left, and so crosses a slow one
    /// only when it has visited a whole island of fast ones.
    pub(crate) fn ring(&self) -> Vec<Ring> {
        let ranks = self.0.len();
        let mut order = vec![0];
        while let Some(next) = (0..ranks).filter(|rank| !order.contains(rank)).min_by_key(|&rank| {
            let last = order[order.len() - 1];
            self.0[last][rank]
        }) {
            order.push(next);
        }
        let ranks_in_order = std::array::from_fn(|position| order[position % ranks] as u8);
        let mut places = vec![Ring { position: 0, previous: 0, next: 0, order: ranks_in_order }; ranks];
        for (position, &rank) in order.iter().enumerate() {
            let at = |steps| order[(position + steps) % ranks] as u32;
            places[rank] =
                Ring { position: position as u32, previous: at(ranks - 1), next: at(1), order: ranks_in_order };
        }
        places
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ring_keeps_bridged_pairs_together() {
        // Rank r is bridged to rank r + 2.
        let link = |a: usize, b: usize| if a % 2 == b % 2 { Link::Nvlink } else { Link::Pcie };
        let topology = Topology((0..4).map(|a| (0..4).map(|b| link(a, b)).collect()).collect());
        let places: Vec<_> = topology.ring().iter().map(|ring| (ring.position, ring.previous, ring.next)).collect();
        assert_eq!(places, [(0, 3, 2), (2, 2, 3), (1, 0, 1), (3, 1, 0)]);
        assert_eq!(topology.worst_link(), Link::Pcie);
    }

    #[test]
    fn a_lone_rank_is_its_own_neighbour() {
        assert_eq!(
            Topology(vec![vec![Link::SameGpu]]).ring(),
            [Ring { position: 0, previous: 0, next: 0, order: [0; 64] }]
        );
    }
}
