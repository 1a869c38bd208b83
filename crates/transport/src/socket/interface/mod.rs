// SPDX-License-Identifier: Apache-2.0
//! Which of a host's network interfaces to use.

use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::base::{Error, Result};
use crate::wire::MAX_ADDRESSES;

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

    fn admits(&self, name: &str, address: IpAddr) -> bool {
        let name = name.to_ascii_lowercase();
        let listed = self.patterns.iter().any(|pattern| match pattern {
            Pattern::Prefix(prefix) => name.starts_with(prefix),
            Pattern::Name(exact) => name == *exact,
            Pattern::Address(exact) => address == *exact,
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
}

/// Kinds of interface, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    InfiniBand,
    Hardware,
    Virtual,
    Bridge,
    Loopback,
}

/// The working interfaces that `filter` admits, best first. There is at least one.
pub fn interfaces(filter: &InterfaceFilter) -> Result<Vec<Interface>> {
    let found = if_addrs::get_if_addrs().map_err(Error::cannot("list the network interfaces"))?;
    let found = found.into_iter().map(|it| Found { address: it.ip(), running: it.is_oper_up(), name: it.name });
    choose(found.collect(), filter, Path::new("/sys/class/net"))
}

struct Found {
    name: String,
    address: IpAddr,
    running: bool,
}

fn choose(mut found: Vec<Found>, filter: &InterfaceFilter, sysfs: &Path) -> Result<Vec<Interface>> {
    found.retain(|it| !matches!(it.address, IpAddr::V6(address) if address.is_unicast_link_local()));
    found.sort_by(|a, b| (&a.name, a.address.is_ipv6()).cmp(&(&b.name, b.address.is_ipv6())));
    let usable: Vec<_> = found.iter().filter(|it| it.running && filter.admits(&it.name, it.address)).collect();
    let mut chosen: Vec<_> = usable.chunk_by(|a, b| a.name == b.name).map(|same| describe(same, sysfs)).collect();
    chosen.sort_by_key(|&(kind, _)| kind);
    let Some(&(best, _)) = chosen.first() else {
        let state = |it: &Found| if it.running { "" } else { ", down" };
        let all: Vec<_> = found.iter().map(|it| format!("{} ({}{})", it.name, it.address, state(it))).collect();
        let wanted = if filter.is_automatic() { "was found".into() } else { format!("matches `{}`", filter.text) };
        let all = if all.is_empty() { "none with an address".into() } else { all.join(", ") };
        return Err(Error::Invalid(format!("no working network interface {wanted}; this host has {all}")));
    };
    Ok(chosen.into_iter().map(|(kind, interface)| Interface { preferred: kind == best, ..interface }).collect())
}

fn describe(entries: &[&Found], sysfs: &Path) -> (Kind, Interface) {
    const BRIDGES: [&str; 5] = ["docker", "br-", "virbr", "cni", "podman"];
    let name = entries[0].name.clone();
    let addresses: Vec<_> = entries.iter().map(|it| it.address).collect();
    let folder = sysfs.join(&name);
    let device = fs::canonicalize(folder.join("device")).ok();
    // A bond or a VLAN is as good as the hardware under it.
    let is_lower = |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b"lower_");
    let mut lower = fs::read_dir(&folder).into_iter().flatten().flatten().filter(is_lower);
    let kind = if addresses.iter().any(IpAddr::is_loopback) {
        Kind::Loopback
    } else if folder.join("bridge").exists() || BRIDGES.iter().any(|prefix| name.starts_with(prefix)) {
        Kind::Bridge
    } else if fs::read_to_string(folder.join("type")).is_ok_and(|arp_type| arp_type.trim() == "32") {
        Kind::InfiniBand
    } else if device.is_some() || lower.any(|entry| entry.path().join("device").exists()) {
        Kind::Hardware
    } else {
        Kind::Virtual
    };
    (kind, Interface { name, addresses, device, preferred: false })
}

/// The addresses to give to peers, best first. Loopback is among them only if there is nothing else,
/// or if the job is known to be on `one_host`, and then nothing else is.
pub(crate) fn addresses_to_offer(interfaces: &[Interface], one_host: bool) -> Vec<IpAddr> {
    // Every interface gets one address in before any gets two, since the list may be cut short.
    let mut ranked: Vec<_> = interfaces.iter().flat_map(|it| it.addresses.iter().copied().enumerate()).collect();
    ranked.sort_by_key(|&(place, _)| place);
    let (loopback, others): (Vec<_>, Vec<_>) = ranked.into_iter().map(|(_, it)| it).partition(IpAddr::is_loopback);
    let mut offered = if others.is_empty() || (one_host && !loopback.is_empty()) { loopback } else { others };
    offered.truncate(MAX_ADDRESSES);
    offered
}

#[cfg(test)]
mod tests;
