// SPDX-License-Identifier: Apache-2.0
//! Who is on a rank's host, and on its rail.

use std::collections::BTreeMap;

/// Each team's members, as ranks of the job.
pub(super) struct Teams {
    pub(super) host: Vec<u32>,
    pub(super) rail: Vec<u32>,
    /// The size of the largest host, and how many there are. No team of any rank is larger.
    pub(super) largest: [usize; 2],
    size: usize,
}

impl Teams {
    /// `heads` has, for each rank, the first rank of its host.
    pub(super) fn new(rank: usize, heads: &[usize]) -> Teams {
        let mut hosts: BTreeMap<usize, Vec<u32>> = BTreeMap::new();
        (0..).zip(heads).for_each(|(member, &head)| hosts.entry(head).or_default().push(member));
        let host = hosts[&heads[rank]].clone();
        let index = host.partition_point(|&member| member < rank as u32);
        let rail = hosts.values().filter_map(|members| members.get(index).copied()).collect();
        let largest = [hosts.values().map(Vec::len).max().unwrap_or(1), hosts.len()];
        Teams { host, rail, largest, size: heads.len() }
    }

    /// The table of a [`Roster`](quoit_kernels::abi::Roster).
    pub(super) fn table(&self, members: &[u32]) -> Vec<u32> {
        let mut indices = vec![u32::MAX; self.size];
        (0..).zip(members).for_each(|(index, &member)| indices[member as usize] = index);
        [members, &indices].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rail_skips_the_hosts_that_are_too_small() {
        let heads = [0, 1, 0, 3, 1, 0];
        let teams = |rank| Teams::new(rank, &heads);
        assert_eq!((teams(4).host, teams(4).rail, teams(4).largest), (vec![1, 4], vec![2, 4], [3, 3]));
        assert_eq!((teams(3).rail, teams(5).rail), (vec![0, 1, 3], vec![5]));
        assert_eq!(teams(4).table(&[1, 4]), [1, 4, u32::MAX, 0, u32::MAX, u32::MAX, 1, u32::MAX]);
    }
}
