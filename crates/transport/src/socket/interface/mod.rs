// SPDX-License-Identifier: Apache-2.0
//! Which of a host's network interfaces to use.

mod host;

use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use host::Found;

use crate::base::{Error, Result};

/// A choice of interfaces, in NCCL's syntax: `eth,ib` by prefix, `=eth0` by name, `^docker` for all
/// others. An address stands for itself. The default leaves the choice to quoit.
#[derive(Clone, Debug, Default)]
pub struct InterfaceFilter {
    text: String,
    exclude: bool,
    patterns: Vec<Pattern>,
}

#[derive(Clone, Debug)]
enum Pattern {
    Prefix(String),
    Name(String),
    Address(IpAddr),
}

impl FromStr for InterfaceFilter {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<InterfaceFilter, String> {
        let text = text.trim();
        if text.is_empty() {
            return Ok(InterfaceFilter::default());
        }
        let list = text.strip_prefix('^').unwrap_or(text).trim_start();
        let patterns = list.split(',').map(str::trim).filter(|item| !item.is_empty()).map(|item| {
            let name = item.strip_prefix('=').unwrap_or(item).trim_start().to_ascii_lowercase();
            if let Ok(address) = name.trim_matches(['[', ']']).parse() {
                Ok(Pattern::Address(address))
            } else if name.is_empty() || name.contains(|c: char| c.is_whitespace() || "^=/*".contains(c)) {
                Err(format!("`{item}` is neither an interface's name nor an address"))
            } else if item.starts_with('=') || list.starts_with('=') {
                Ok(Pattern::Name(name))
            } else {
                Ok(Pattern::Prefix(name))
            }
        });
        let patterns = patterns.collect::<std::result::Result<Vec<_>, _>>()?;
        if patterns.is_empty() {
            return Err(format!("`{text}` names no interface"));
        }
        Ok(InterfaceFilter { text: text.into(), exclude: text.starts_with('^'), patterns })
    }
}

impl InterfaceFilter {
    pub(crate) fn loopback() -> InterfaceFilter {
        let address = IpAddr::from(Ipv4Addr::LOCALHOST);
        InterfaceFilter { text: address.to_string(), exclude: false, patterns: vec![Pattern::Address(address)] }
    }

    pub(crate) fn is_automatic(&self) -> bool {
        self.patterns.is_empty()
    }

    fn admits(&self, name: &str, address: Option<IpAddr>) -> bool {
        let name = name.to_ascii_lowercase();
        let listed = self.patterns.iter().any(|pattern| match pattern {
            Pattern::Prefix(prefix) => name.starts_with(prefix),
            Pattern::Name(exact) => name == *exact,
            Pattern::Address(exact) => address == Some(*exact),
        });
        self.is_automatic() || listed != self.exclude
    }
}

/// A network interface that is up and running.
#[derive(Clone, Debug)]
pub struct Interface {
    /// Such as `eth0`.
    pub name: String,
    /// IPv4 first. Link-local IPv6 addresses are left out, since they mean nothing on another host.
    pub addresses: Vec<IpAddr>,
    /// Its place under `/sys/devices`, if it is hardware.
    pub device: Option<PathBuf>,
    /// Whether it is of the best kind found, and so one to spread data over.
    pub preferred: bool,
    /// Whether it has a default route, or has had an answer from a neighbour.
    pub is_in_use: bool,
}

impl Interface {
    /// The rate of its link in Mbit/s, if it tells that.
    pub fn mbps(&self) -> Option<u32> {
        // An unknown one reads as -1, and a virtual interface makes one up.
        let text = fs::read_to_string(Path::new("/sys/class/net").join(&self.name).join("speed")).ok()?;
        text.trim().parse().ok().filter(|_| self.device.is_some())
    }
}

/// Kinds of interface, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    InfiniBand,
    Hardware,
    Virtual,
    Bridge,
    /// A dummy, or a veth whose other end is on this host too.
    DeadEnd,
    Loopback,
}

/// The working interfaces that `filter` admits, best first. There is at least one.
pub fn interfaces(filter: &InterfaceFilter) -> Result<Vec<Interface>> {
    choose(&host::find().map_err(Error::cannot("list the network interfaces"))?, filter, Path::new("/sys/class/net"))
}

/// Whether this host has an address of the same family that can reach `address`, as far as can be told.
pub(super) fn has_family_of(address: IpAddr) -> bool {
    let can_reach = |own: &IpAddr| own.is_ipv4() == address.is_ipv4() && own.is_loopback() == address.is_loopback();
    interfaces(&InterfaceFilter::default()).map_or(true, |all| all.iter().flat_map(|it| &it.addresses).any(can_reach))
}

impl Found {
    fn has(&self, flag: i32) -> bool {
        self.flags & flag != 0
    }

    /// Its addresses that `filter` admits, or what is wrong with it. None if `filter` does not ask for it.
    fn examine(&self, filter: &InterfaceFilter) -> Option<std::result::Result<Vec<IpAddr>, &'static str>> {
        let mut addresses = self.addresses.clone();
        addresses.retain(|&address| filter.admits(&self.name, Some(address)));
        let is_bare = addresses.is_empty();
        if is_bare && !(self.addresses.is_empty() && filter.admits(&self.name, None)) {
            return None;
        }
        addresses.retain(|address| !matches!(address, IpAddr::V6(address) if address.is_unicast_link_local()));
        Some(match () {
            _ if !self.has(libc::IFF_UP) => Err("is down"),
            _ if !self.has(libc::IFF_RUNNING) => Err("has no carrier"),
            _ if is_bare => Err("has no address"),
            _ if addresses.is_empty() => Err("has no IPv4 address, and only a link-local one of IPv6"),
            _ => Ok(addresses),
        })
    }

    fn kind(&self, addresses: &[IpAddr], all: &[Found], sysfs: &Path) -> Kind {
        const BRIDGES: [&str; 5] = ["docker", "br-", "virbr", "cni", "podman"];
        let folder = sysfs.join(&self.name);
        let read = |name: &str, file| fs::read_to_string(sysfs.join(name).join(file)).ok();
        // A bond or a VLAN is as good as the hardware under it.
        let is_lower = |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b"lower_");
        let mut lower = fs::read_dir(&folder).into_iter().flatten().flatten().filter(is_lower);
        let [index, link] = ["ifindex", "iflink"].map(|file| read(&self.name, file));
        let is_other_end = |other: &Found| read(&other.name, "ifindex") == link && read(&other.name, "iflink") == index;
        if addresses.iter().any(IpAddr::is_loopback) {
            Kind::Loopback
        } else if folder.join("bridge").exists() || BRIDGES.iter().any(|prefix| self.name.starts_with(prefix)) {
            Kind::Bridge
        } else if read(&self.name, "type").is_some_and(|arp_type| arp_type.trim() == "32") {
            Kind::InfiniBand
        } else if folder.join("device").exists() || lower.any(|entry| entry.path().join("device").exists()) {
            Kind::Hardware
        } else if self.is_in_use || self.has(libc::IFF_POINTOPOINT) {
            Kind::Virtual
        } else if self.has(libc::IFF_NOARP) || index != link && all.iter().any(is_other_end) {
            Kind::DeadEnd
        } else {
            Kind::Virtual
        }
    }
}

fn choose(all: &[Found], filter: &InterfaceFilter, sysfs: &Path) -> Result<Vec<Interface>> {
    let (mut chosen, mut problems) = (Vec::new(), Vec::new());
    for found in all {
        match found.examine(filter) {
            Some(Ok(addresses)) => chosen.push((found.kind(&addresses, all, sysfs), found, addresses)),
            Some(Err(problem)) => problems.push(format!("{} {problem}", found.name)),
            None => {}
        }
    }
    chosen.sort_by_key(|&(kind, ..)| kind);
    let Some(&(best, ..)) = chosen.first() else { return Err(explain(all, filter, &problems)) };
    let describe = |(kind, Found { name, is_in_use, .. }, addresses): (Kind, &Found, _)| Interface {
        name: name.clone(),
        addresses,
        device: fs::canonicalize(sysfs.join(name).join("device")).ok(),
        preferred: kind == best,
        is_in_use: *is_in_use,
    };
    Ok(chosen.into_iter().map(describe).collect())
}

/// The error for a host with no interface to use. Those that `filter` asks for have these `problems`.
fn explain(all: &[Found], filter: &InterfaceFilter, problems: &[String]) -> Error {
    let wanted = if filter.is_automatic() { "was found".into() } else { format!("matches `{}`", filter.text) };
    let why = if problems.is_empty() { "there is no such interface".into() } else { problems.join(", ") };
    let with_address =
        |it: &Found| Some(format!("{} ({})", it.name, it.examine(&InterfaceFilter::default())?.ok()?[0]));
    let others = match Vec::from_iter(all.iter().filter_map(with_address)) {
        others if others.is_empty() => String::new(),
        others => format!("; this host has {}", others.join(", ")),
    };
    Error::Invalid(format!("no working network interface {wanted}: {why}{others}"))
}

/// The addresses to give to peers, best first. Loopback is among them only if there is nothing else,
/// or if the job is known to be on `one_host`, and then nothing else is.
pub(crate) fn addresses_to_offer(interfaces: &[Interface], one_host: bool) -> Vec<IpAddr> {
    /// An id has room for this many of any family.
    const SURE_TO_FIT: usize = 4;
    let places =
        interfaces.iter().flat_map(|it| it.addresses.iter().enumerate().map(move |(place, &ip)| (it, place, ip)));
    let (loopback, others): (Vec<_>, Vec<_>) = places.partition(|(.., ip)| ip.is_loopback());
    let mut offered = if others.is_empty() || (one_host && !loopback.is_empty()) { loopback } else { others };
    // The list may be cut short. So every interface gets one address in before any gets two, and first come those that
    // are known to lead somewhere.
    let may_be_cut = offered.len() > SURE_TO_FIT;
    offered.sort_by_key(|&(interface, place, _)| (place, may_be_cut && !interface.is_in_use));
    offered.into_iter().map(|(.., ip)| ip).collect()
}

#[cfg(test)]
mod tests;
