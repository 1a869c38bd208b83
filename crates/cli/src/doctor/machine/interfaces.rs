// SPDX-License-Identifier: Apache-2.0
//! The network interfaces that quoit would use.

use std::net::IpAddr;
use std::path::Path;

use quoit::tools::Interface;

use super::sysfs::attribute;
use crate::doctor::findings::{Check, Finding};
use crate::doctor::output::list;

pub(super) struct Nic {
    name: String,
    address: IpAddr,
    /// Whether some rank would receive on it by TCP.
    pub(super) carries_data: bool,
    megabits: Option<u32>,
    pub(super) mtu: Option<u32>,
}

/// `taken` has those that ranks would receive on.
pub(super) fn describe(interfaces: Vec<Interface>, taken: &[Interface], sysfs: &Path) -> Vec<Nic> {
    let nic = |Interface { name, addresses, .. }| {
        let folder = sysfs.join("class/net").join(&name);
        // An unknown speed reads as -1.
        let [megabits, mtu] = ["speed", "mtu"].map(|file| attribute(&folder, file).parse().ok());
        let carries_data = taken.iter().any(|other| other.name == name);
        Some(Nic { name, address: *addresses.first()?, carries_data, megabits, mtu })
    };
    interfaces.into_iter().filter_map(nic).collect()
}

pub(super) fn judge(nics: &Result<Vec<Nic>, String>) -> Vec<Finding> {
    let nics: Vec<_> = match nics {
        Ok(nics) => nics.iter().filter(|nic| nic.carries_data).collect(),
        Err(reason) => return vec![Check::Interfaces.error(reason).advise("correct QUOIT_INTERFACE, or bring one up")],
    };
    if nics.iter().all(|nic| nic.address.is_loopback()) {
        return vec![Check::Interfaces.note("only loopback is in use, so a job must stay on this machine")];
    }
    let show = |nic: &&Nic| {
        let speed = nic.megabits.map_or(String::new(), |megabits| format!(", {} Gbit/s", f64::from(megabits) / 1e3));
        let mtu = nic.mtu.map_or(String::new(), |mtu| format!(", MTU {mtu}"));
        format!("{} ({}{speed}{mtu})", nic.name, nic.address)
    };
    let mut findings = vec![Check::Interfaces.ok(format_args!("TCP uses {}", list(nics.iter().map(show).collect())))];

    let fastest = nics.iter().filter_map(|nic| nic.megabits).max();
    let (slow, rest): (Vec<&Nic>, Vec<&Nic>) =
        nics.iter().partition(|nic| nic.megabits.is_some() && nic.megabits < fastest);
    if !slow.is_empty() {
        let [slow, rest] = [slow, rest].map(|nics| Vec::from_iter(nics.iter().map(|nic| nic.name.clone())));
        let finding = Check::Interfaces.warning(format_args!("some ranks may receive on the slower {}", list(slow)));
        findings.push(finding.advise(format_args!("set QUOIT_INTERFACE to `={}`", rest.join(","))));
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::super::sysfs::sysfs_with;
    use super::*;
    use crate::doctor::findings::{Status, assert_has};

    #[test]
    fn a_slow_interface_is_a_fault_only_if_it_carries_data() {
        let speeds = [("eno1", 1000), ("eth0", 100_000), ("eth1", -1)];
        let sysfs = sysfs_with(speeds.map(|(name, speed)| (format!("class/net/{name}/speed"), speed)));
        let judged = |slow_is_preferred: bool| {
            let interfaces = speeds.map(|(name, speed)| {
                let (addresses, preferred) = (vec![[10, 0, 0, 1].into()], speed != 1000 || slow_is_preferred);
                Interface { name: name.into(), addresses, device: None, preferred, is_in_use: true }
            });
            let taken = Vec::from_iter(interfaces.iter().filter(|it| it.preferred).cloned());
            judge(&Ok(describe(interfaces.into(), &taken, sysfs.path())))
        };
        assert_has(&judged(true), Status::Warning, "`=eth0,eth1`");
        assert_has(&judged(false), Status::Ok, "TCP uses eth0 (10.0.0.1, 100 Gbit/s), eth1 (10.0.0.1)");
        assert_eq!(judged(false).len(), 1);
    }
}
