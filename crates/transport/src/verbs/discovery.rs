// SPDX-License-Identifier: Apache-2.0
//! Finds a host's ports, and the ones nearest a rank's GPU.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::path::Path;
use std::{fs, io};

use if_addrs::IfAddr;

use super::address::{Address, Kind};
use super::sys::Device;
use crate::data::PortFilter;

/// Each costs a registration of all memory that the network touches.
const MOST_PORTS: usize = 8;

/// The ports that a rank is to use, nearest first.
#[derive(Clone, Debug)]
pub struct Ports {
    pub(super) chosen: Vec<Choice>,
    pub(super) gid_index: Option<u8>,
    kinds: Vec<Kind>,
    nearest: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Choice {
    pub(super) device: String,
    pub(super) number: u8,
    pub(super) is_near: bool,
}

struct Found {
    device: String,
    number: u8,
    is_ethernet: bool,
    /// Those of its addresses, or none if it is not active.
    kinds: Vec<Kind>,
    /// How much of its place in the PCI tree it shares with the GPU.
    nearness: usize,
}

impl Ports {
    /// `gpu` is a place under `/sys/devices`. Ranks take equally near ports in turn, by their `index` on the machine.
    pub fn discover(filter: &PortFilter, gid_index: Option<u8>, gpu: Option<&Path>, index: usize) -> io::Result<Ports> {
        super::sys::load()?;
        let devices =
            ibverbs::devices().map_err(|error| io::Error::other(format!("it has no RDMA devices ({error})")))?;
        let mut names = Vec::from_iter(devices.iter().filter_map(|device| device.name()?.to_str().ok()));
        names.sort_unstable();
        let mut found = Vec::new();
        let mut remarks = Vec::new();
        for name in names {
            if !(1..=u8::MAX).any(|number| filter.admits(name, number)) {
                remarks.push(format!("{name} does not match `{filter}`"));
            } else if let Err(error) = examine(name, filter, gid_index, gpu, &mut found, &mut remarks) {
                remarks.push(error.to_string());
            }
        }
        choose(found, gid_index, index).ok_or_else(|| match remarks.is_empty() {
            true => io::Error::other("it has no RDMA devices"),
            false => io::Error::other(format!("it has no working RDMA port: {}", remarks.join("; "))),
        })
    }

    /// The kinds of address that its working ports have.
    pub fn kinds(&self) -> &[Kind] {
        &self.kinds
    }

    /// The place of the first among the host's, in the order of their names.
    pub fn nearest(&self) -> usize {
        self.nearest
    }
}

/// The host's IP addresses, with the lengths of their prefixes.
pub(super) fn subnets() -> io::Result<Vec<(IpAddr, u8)>> {
    let subnet = |interface: if_addrs::Interface| match interface.addr {
        IfAddr::V4(own) => (own.ip.into(), own.prefixlen),
        IfAddr::V6(own) => (own.ip.into(), own.prefixlen),
    };
    Ok(if_addrs::get_if_addrs()?.into_iter().map(subnet).collect())
}

fn examine(
    name: &str,
    filter: &PortFilter,
    gid_index: Option<u8>,
    gpu: Option<&Path>,
    found: &mut Vec<Found>,
    remarks: &mut Vec<String>,
) -> io::Result<()> {
    let device = Device::open(name)?;
    let place = fs::canonicalize(format!("/sys/class/infiniband/{name}/device")).ok();
    let common =
        |(gpu, nic): (&Path, &Path)| gpu.components().zip(nic.components()).take_while(|(a, b)| a == b).count();
    for number in 1..=device.ports {
        if !filter.admits(name, number) {
            remarks.push(format!("{name}:{number} does not match `{filter}`"));
            continue;
        }
        let state = device.port(number)?;
        let addresses = if state.is_active { Address::all_of(&state, gid_index, &[]) } else { Vec::new() };
        if addresses.is_empty() {
            remarks.push(match gid_index {
                _ if !state.is_active => format!("{name}:{number} is down"),
                Some(index) => format!("{name}:{number} has no GID at index {index}"),
                None => format!("{name}:{number} has no RoCE v2 address"),
            });
        }
        let kinds = addresses.iter().map(|own| own.kind).collect();
        let nearness = gpu.zip(place.as_deref()).map_or(0, common);
        found.push(Found { device: name.into(), number, is_ethernet: state.is_ethernet, kinds, nearness });
    }
    Ok(())
}

/// Ports that are down are kept while there is room, as they may come up.
fn choose(mut found: Vec<Found>, gid_index: Option<u8>, index: usize) -> Option<Ports> {
    // Beside InfiniBand, Ethernet ports are mostly for storage and management.
    let is_ethernet = !found.iter().any(|port| port.kinds.contains(&Kind::InfiniBand));
    found.retain(|port| port.is_ethernet == is_ethernet);
    let best = found.iter().filter(|port| !port.kinds.is_empty()).map(|port| port.nearness).max()?;
    let view = |port: &Found| (port.kinds.is_empty(), Reverse(port.nearness));
    found.sort_by_key(view);
    for equals in found.chunk_by_mut(|a, b| view(a) == view(b)) {
        equals.rotate_left(index % equals.len());
    }
    let first = found.first()?;
    let nearest = found.iter().filter(|port| (&port.device, port.number) < (&first.device, first.number)).count();
    found.truncate(MOST_PORTS);
    let kinds = found.iter().flat_map(|port| port.kinds.iter().copied()).collect();
    let choice = |port: Found| Choice { device: port.device, number: port.number, is_near: port.nearness >= best };
    Some(Ports { chosen: found.into_iter().map(choice).collect(), gid_index, kinds, nearest })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Near ports are in capitals.
    fn chosen(ports: &[(&str, Option<Kind>, usize)], index: usize) -> Option<String> {
        let found = |&(name, kind, nearness): &(&str, Option<Kind>, usize)| {
            let is_ethernet = kind != Some(Kind::InfiniBand);
            Found { device: name.into(), number: 1, is_ethernet, kinds: Vec::from_iter(kind), nearness }
        };
        let show = |port: Choice| if port.is_near { port.device.to_uppercase() } else { port.device };
        Some(choose(ports.iter().map(found).collect(), None, index)?.chosen.into_iter().map(show).collect())
    }

    #[test]
    fn the_nearest_working_ports_come_first_and_neighbours_take_them_in_turn() {
        let up = Some(Kind::RoceIpv4);
        let ports = [("a", up, 3), ("b", up, 5), ("c", None, 6), ("d", up, 5), ("e", None, 1)];
        assert_eq!([0, 1].map(|index| chosen(&ports, index).unwrap()), ["BDaCe", "DBaCe"]);
        assert_eq!(chosen(&[("a", up, 5), ("b", Some(Kind::InfiniBand), 1)], 0).unwrap(), "B");
        assert_eq!(chosen(&[("a", up, 0); 20], 0).unwrap().len(), MOST_PORTS);
        assert_eq!(chosen(&[("a", None, 5)], 0), None);
    }
}
