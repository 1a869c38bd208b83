// SPDX-License-Identifier: Apache-2.0
//! The virtual machine's two rails. An end such as `0a` has the device `rxe0a` on the interface `rail0a`.

use std::fs;
use std::path::Path;
use std::process::Command;

pub(super) const ENDS: [&str; 4] = ["0a", "0b", "1a", "1b"];

pub(super) fn shell(script: &str) {
    assert!(Path::new("/sys/class/infiniband/rxe0a").exists(), "this is not the machine of `cargo xtask rdma-test`");
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

/// Runs its commands when it is dropped.
pub(super) struct Mend(pub(super) String);

impl Drop for Mend {
    fn drop(&mut self) {
        shell(&self.0);
    }
}

/// Both ends of the rail get a port event.
pub(super) fn unplug(end: &str) -> Mend {
    shell(&format!("ip link set rail{end} down"));
    Mend(format!("ip link set rail{end} up"))
}

/// All that the end sends is lost, and nobody is told.
pub(super) fn silence(end: &str) -> Mend {
    shell(&format!("/usr/sbin/tc qdisc add dev rail{end} root netem loss 100%"));
    Mend(format!("/usr/sbin/tc qdisc delete dev rail{end} root"))
}

/// Gives each end an IPv6 address too.
pub(super) fn add_ipv6() -> [Mend; 5] {
    // Both ends of a rail are local addresses, and their packets must still cross it.
    let rule = "/usr/sbin/ip -6 rule";
    shell(&format!(
        "{rule} add pref 2 lookup local; {rule} delete pref 0; {rule} add pref 1 iif lo to fd77::/16 lookup main"
    ));
    let [a, b, c, d] = [("0a", 0, 1), ("0b", 0, 2), ("1a", 1, 1), ("1b", 1, 2)].map(|(end, rail, host)| {
        let switch = format!("/proc/sys/net/ipv6/conf/rail{end}/disable_ipv6");
        shell(&format!("echo 0 >{switch}; /usr/sbin/ip address add fd77:{rail}::{host}/64 dev rail{end} nodad"));
        shell(&format!("until grep -qs ^fd77 /sys/class/infiniband/rxe{end}/ports/1/gids/[0-9]; do sleep 0.05; done"));
        Mend(format!("echo 1 >{switch}"))
    });
    [a, b, c, d, Mend(format!("{rule} add pref 0 lookup local; {rule} delete pref 1; {rule} delete pref 2"))]
}

fn count(path: &str) -> u64 {
    fs::read_to_string(path).unwrap().trim().parse().unwrap()
}

/// How many the end's device has taken.
pub(super) fn packets(end: &str) -> u64 {
    let counters = format!("/sys/class/infiniband/rxe{end}/ports/1/hw_counters");
    // The kernel would otherwise answer with a count that is some milliseconds old.
    fs::write(format!("{counters}/lifespan"), "0").unwrap();
    count(&format!("{counters}/rcvd_pkts"))
}

/// All of TCP's traffic is in this.
pub(super) fn loopback_bytes() -> u64 {
    count("/sys/class/net/lo/statistics/rx_bytes")
}
