// SPDX-License-Identifier: Apache-2.0
//! How ranks are linked, and the hosts and rings that follow from that. Nothing here touches a device.

mod distance;
mod nics;
mod numa;
mod ports;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeMap;

pub(crate) use distance::{Distance, PciPlace};
pub use nics::{Nearness, fitted_gpus};
pub(crate) use nics::{Nic, Position};
pub(crate) use numa::NumaNode;
pub use ports::Offer;
pub(crate) use ports::{Ports, Report, kinds_to_try};
use quoit_kernels::abi::{MAX_RANKS, Ring};
use serde::{Deserialize, Serialize};

/// The path between two ranks that share memory, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Link {
    /// Between ranks on the CPU.
    HostMemory,
    SameGpu,
    Nvlink,
    Pcie,
    /// One rank writes to host memory, and the other reads it there.
    ThroughHost,
}

impl Link {
    /// Whether it takes the GPU's PCIe link, which also carries what goes to other hosts.
    pub(crate) fn crosses_pcie(self) -> bool {
        matches!(self, Link::Pcie | Link::ThroughHost)
    }
}

/// Ranks that can all address one another's scratch. A machine is one host, unless some cannot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Host {
    /// Rising. The other fields are indexed like this one.
    pub(crate) ranks: Vec<usize>,
    links: Vec<Vec<Link>>,
    /// The network interface by which each rank receives.
    nics: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct Topology {
    pub(crate) hosts: Vec<Host>,
    /// Whether some ranks are in different processes, and so can address only each other's windows.
    pub(crate) is_apart: bool,
}

/// The ranks that may turn out to share memory, given each rank's machine.
pub(crate) fn neighbourhoods<T: Ord>(machines: &[T]) -> Vec<Vec<usize>> {
    let mut ranks: Vec<_> = (0..machines.len()).collect();
    ranks.sort_by_key(|&rank| &machines[rank]);
    // A gateway reduces one more source than its host has ranks.
    let most = if machines.len() <= MAX_RANKS as usize { MAX_RANKS } else { MAX_RANKS / 2 };
    let by_machine = ranks.chunk_by(|&a, &b| machines[a] == machines[b]);
    by_machine.flat_map(|ranks| ranks.chunks(most as usize)).map(<[_]>::to_vec).collect()
}

impl Topology {
    /// `link(rank, index)` is the link from `rank` to that member of its neighbourhood, if it can write there.
    pub(crate) fn new(
        neighbourhoods: &[Vec<usize>],
        link: impl Fn(usize, usize) -> Option<Link>,
        nic: impl Fn(usize) -> usize,
    ) -> Topology {
        let mut hosts = Vec::new();
        for ranks in neighbourhoods {
            let both_ways = |a: usize, b: usize| Some(link(ranks[a], b)?.max(link(ranks[b], a)?));
            let mut groups: Vec<Vec<usize>> = Vec::new();
            for index in 0..ranks.len() {
                match groups.iter_mut().find(|group| group.iter().all(|&other| both_ways(index, other).is_some())) {
                    Some(group) => group.push(index),
                    None => groups.push(vec![index]),
                }
            }
            hosts.extend(groups.iter().map(|group| {
                let links_of =
                    |&a: &usize| group.iter().map(|&b| both_ways(a, b).unwrap_or(Link::HostMemory)).collect();
                Host {
                    ranks: group.iter().map(|&index| ranks[index]).collect(),
                    links: group.iter().map(links_of).collect(),
                    nics: group.iter().map(|&index| nic(ranks[index])).collect(),
                }
            }));
        }
        hosts.sort_by_key(|host| host.ranks[0]);
        Topology { hosts, is_apart: false }
    }

    /// The same ranks, with hosts joined that can all write to each other's host memory. So does a host by itself if its
    /// peer access `is_slow`. Such a host's links are all [`Link::ThroughHost`].
    pub(crate) fn through_host(
        &self,
        can_write: impl Fn(usize, usize) -> bool,
        is_slow: impl Fn(&Host) -> bool,
    ) -> Topology {
        let can_share = |one: &Host, other: &Host| {
            one.ranks.iter().all(|&a| other.ranks.iter().all(|&b| can_write(a, b) && can_write(b, a)))
        };
        let mut groups: Vec<Vec<&Host>> = Vec::new();
        for host in &self.hosts {
            let is_able = can_share(host, host);
            let fits = |other: &&Host| can_share(host, other) && can_share(other, other);
            match groups.iter_mut().filter(|_| is_able).find(|group| group.iter().all(fits)) {
                Some(group) => group.push(host),
                None => groups.push(vec![host]),
            }
        }
        let join = |group: &Vec<&Host>| match group[..] {
            [host] if !(is_slow(host) && can_share(host, host)) => host.clone(),
            _ => {
                let members = group.iter().flat_map(|host| host.ranks.iter().copied().zip(host.nics.iter().copied()));
                let (ranks, nics): (Vec<_>, _) = members.collect::<BTreeMap<_, _>>().into_iter().unzip();
                Host { links: vec![vec![Link::ThroughHost; ranks.len()]; ranks.len()], ranks, nics }
            }
        };
        Topology { hosts: groups.iter().map(join).collect(), is_apart: self.is_apart }
    }

    /// Says by which of its machine's NICs each rank receives.
    pub(crate) fn set_nics(&mut self, nic: impl Fn(usize) -> usize) {
        for host in &mut self.hosts {
            host.nics = host.ranks.iter().map(|&rank| nic(rank)).collect();
        }
    }

    pub(crate) fn size(&self) -> usize {
        self.host_sizes().sum()
    }

    pub(crate) fn host_sizes(&self) -> impl Iterator<Item = usize> {
        self.hosts.iter().map(|host| host.ranks.len())
    }

    /// The host that `rank` is on, and its index there.
    pub(crate) fn find(&self, rank: usize) -> (usize, usize) {
        let mut hosts = self.hosts.iter().enumerate();
        hosts.find_map(|(number, host)| Some((number, host.ranks.binary_search(&rank).ok()?))).unwrap_or_default()
    }

    /// The link that sets the pace when every rank talks to every rank of its host.
    pub(crate) fn worst_link(&self) -> Link {
        self.hosts.iter().flat_map(|host| &host.links).flatten().copied().max().unwrap_or(Link::HostMemory)
    }

    /// Rings of all ranks: one for each NIC of the host that uses the most, or else `most`. Each enters
    /// and leaves every host once, and enters by a rank that receives on its NIC.
    pub(crate) fn rings(&self, most: usize) -> Vec<Vec<usize>> {
        let tours: Vec<_> = self.hosts.iter().map(|host| (host, host.tour())).collect();
        let entries: Vec<_> = tours.iter().map(|(host, tour)| host.entries(tour)).collect();
        let ring = |number: usize| {
            let legs = tours.iter().zip(&entries).flat_map(|((host, tour), entries)| {
                let (before, from_entry) = tour.split_at(entries[number % entries.len()]);
                from_entry.iter().chain(before).map(|&index| host.ranks[index])
            });
            legs.collect()
        };
        (0..entries.iter().map(Vec::len).max().unwrap_or(1).min(most)).map(ring).collect()
    }

    /// The tables of a [`RankTable`](quoit_kernels::abi::RankTable) for `rank`.
    pub(crate) fn directory(&self, rank: usize, rings: &[Vec<usize>]) -> Vec<u32> {
        let members = || self.hosts.iter().flat_map(|host| host.ranks.iter().copied());
        let mut seats = vec![0; self.size()];
        members().enumerate().for_each(|(seat, member)| seats[member] = seat);
        for (number, host) in self.hosts.iter().enumerate() {
            host.ranks.iter().for_each(|&member| seats[member] |= number << 16);
        }
        let mut tables = vec![0];
        self.host_sizes().for_each(|size| tables.push(tables[tables.len() - 1] + size));
        tables.extend(members().chain(seats));
        for ring in rings {
            tables.extend(ring.iter().copied().chain(ring.iter().position(|&member| member == rank)));
        }
        tables.into_iter().map(|entry| entry as u32).collect()
    }
}

impl Host {
    /// Whether its ranks' scratch is in host memory.
    pub(crate) fn is_through_host(&self) -> bool {
        self.links[0][0] == Link::ThroughHost
    }

    /// An order that always takes the best link left, and so crosses a slow one only when it has
    /// visited a whole island of fast ones.
    fn tour(&self) -> Vec<usize> {
        let mut tour = vec![0];
        while let Some(next) = (0..self.ranks.len())
            .filter(|index| !tour.contains(index))
            .min_by_key(|&index| self.links[tour[tour.len() - 1]][index])
        {
            tour.push(next);
        }
        tour
    }

    /// For each NIC in use, in order, the first place in `tour` whose rank has it.
    fn entries(&self, tour: &[usize]) -> Vec<usize> {
        let mut places: Vec<_> = (0..tour.len()).collect();
        places.sort_by_key(|&place| self.nics[tour[place]]);
        places.dedup_by_key(|place| self.nics[tour[*place]]);
        places
    }

    /// The place of the rank at `index` in the host's own ring.
    pub(crate) fn ring(&self, index: usize) -> Ring {
        let tour = self.tour();
        let position = tour.iter().position(|&member| member == index).unwrap_or(0);
        let at = |steps| tour[(position + steps) % tour.len()] as u16;
        let order = std::array::from_fn(|position| tour[position % tour.len()] as u8);
        Ring { position: position as u16, previous: at(tour.len() - 1), next: at(1), order }
    }
}
