// SPDX-License-Identifier: Apache-2.0
//! What the kernel says of this host's network interfaces.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;
use std::net::IpAddr;
use std::{fs, io, iter, ptr};

/// An interface in any state.
#[derive(Default)]
pub(super) struct Found {
    pub(super) name: String,
    /// IPv4 first.
    pub(super) addresses: Vec<IpAddr>,
    /// `IFF_UP` and its like.
    pub(super) flags: i32,
    /// Whether it has a default route, or has had an answer from a neighbour.
    pub(super) is_in_use: bool,
}

/// By name.
pub(super) fn find() -> io::Result<Vec<Found>> {
    let (flags, in_use) = (flags()?, names_in_use());
    let mut addresses = BTreeMap::<_, Vec<_>>::new();
    for entry in if_addrs::get_if_addrs()? {
        addresses.entry(entry.name.clone()).or_default().push(entry.ip());
    }
    let describe = |(name, flags): (String, i32)| {
        let mut addresses = addresses.remove(&name).unwrap_or_default();
        addresses.sort_by_key(IpAddr::is_ipv6);
        Found { is_in_use: in_use.contains(&name), name, addresses, flags }
    };
    Ok(flags.into_iter().map(describe).collect())
}

/// Those of every interface. `if_addrs` gives no flags, and leaves out what has no address.
fn flags() -> io::Result<BTreeMap<String, i32>> {
    let mut first = ptr::null_mut();
    // SAFETY: the list is whole, with a name in each entry, until it is freed, and nothing of it is kept.
    unsafe {
        if libc::getifaddrs(&mut first) != 0 {
            return Err(io::Error::last_os_error());
        }
        let entries = iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref());
        let flags =
            entries.map(|it| (CStr::from_ptr(it.ifa_name).to_string_lossy().into(), it.ifa_flags as i32)).collect();
        libc::freeifaddrs(first);
        Ok(flags)
    }
}

fn names_in_use() -> BTreeSet<String> {
    // Each table, the column that has the interface, and a column with the value that shows use. See proc_net(5).
    let tables = [("route", 0, 7, "00000000"), ("ipv6_route", 9, 1, "00"), ("arp", 5, 2, "0x2")];
    let mut names = BTreeSet::new();
    for (table, name, column, value) in tables {
        let text = fs::read_to_string(format!("/proc/thread-self/net/{table}")).unwrap_or_default();
        let rows = text.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        names.extend(
            rows.filter(|row| row.get(column) == Some(&value)).filter_map(|row| Some(row.get(name)?.to_string())),
        );
    }
    names
}
