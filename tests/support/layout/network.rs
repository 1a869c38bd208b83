// SPDX-License-Identifier: Apache-2.0
//! Hosts in network namespaces. These have no names, so they end with their processes and leave nothing behind.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use super::router::{Path, Router};
use super::worker::Worker;

/// A set-up with one address on each host. Only such hosts can be cut apart.
pub const ONE_NIC: &str = "ip address add 10.0.0.$HOST/24 dev eth0";

/// Frames for the other host go to an address that nobody has, so they vanish and no socket is told.
const CUT: &str = "ip neighbour replace 10.0.0.$((3 - HOST)) lladdr 02:00:00:00:00:01 dev eth0 nud permanent";
const MEND: &str = "ip neighbour delete 10.0.0.$((3 - HOST)) dev eth0";

/// A firewall that answers all TCP with resets, as the other host would if its processes had died. It stops both ways at
/// once, or this host would blame some ranks of the other, and be heard, before that host has its own.
const RESET: &str = "rule='meta l4proto tcp tcp flags & rst == 0 reject with tcp reset'
    nft \"add table ip wall; add chain ip wall in { type filter hook input priority 0; iif eth0 $rule; }; \
    add chain ip wall out { type filter hook output priority 0; oifname eth0 $rule; }\"";

/// From inside a host's namespace, loses all that it sends to the other host from now on.
pub fn cut_the_link() {
    in_own_namespace(CUT);
}

/// From there, resets every connection with the other host from now on.
pub fn reset_connections() {
    in_own_namespace(RESET);
}

/// From there, applies a rule of `nft` to the TCP packets that pass `hook`, which is `input` or `output`, from now on.
pub fn filter_packets(hook: &str, rule: &str) {
    let chain = format!("{{ type filter hook {hook} priority 0; meta l4proto tcp {rule}; }}");
    in_own_namespace(&format!("nft 'add table ip filter; add chain ip filter {hook} {chain}'"));
}

/// From there, undoes that.
pub fn stop_filtering() {
    in_own_namespace("nft delete table ip filter");
}

fn in_own_namespace(script: &str) {
    assert!(std::env::var_os("HOST").is_some() && Worker::current().is_some(), "the test has namespaces of its own");
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success());
}

pub struct Network {
    /// A letter for each.
    hosts: &'static str,
    /// Each keeps its namespaces until its standard input is closed.
    keepers: Vec<Child>,
    _router: Option<Router>,
}

impl Network {
    /// Hosts `a` and `b`, with two cables between them.
    pub fn new(set_up: &str) -> Network {
        let network = Network { hosts: "ab", keepers: vec![keeper(), keeper()], _router: None };
        let other = network.keepers[1].id();
        for nic in ["eth0", "eth1"] {
            network.shell('a', &format!("ip link add {nic} type veth peer name {nic} netns {other}"));
        }
        for host in ['a', 'b'] {
            network.shell(host, &format!("{set_up}\nfor nic in lo eth0 eth1; do ip link set $nic up; done"));
        }
        // The kernel may take a second to notice a carrier.
        let wait = "for nic in eth0 eth1; do until ip link show $nic | grep -q 'state UP'; do sleep 0.02; done; done";
        ['a', 'b'].into_iter().for_each(|host| network.shell(host, wait));
        network
    }

    /// A host for each letter, with such a `path` to every other.
    pub(super) fn routed(hosts: &'static str, path: Path) -> Network {
        let keepers = Vec::from_iter(hosts.chars().map(|_| keeper()));
        let network = Network { hosts, _router: Some(Router::start(keepers.iter().map(Child::id), path)), keepers };
        hosts.chars().for_each(|host| network.shell(host, Router::SET_UP));
        network
    }

    /// A command that runs `program` on `host`. Any that the network lacks shares the last one's namespace.
    pub fn on(&self, host: char, program: &str) -> Command {
        let (mut command, index) = (Command::new("nsenter"), self.hosts.find(host).unwrap_or(self.hosts.len() - 1));
        command.args(["--net", "--mount", "--target", &self.keepers[index].id().to_string(), program]);
        command.env("HOST", (index + 1).to_string());
        command
    }

    /// Loses all that the hosts send to each other, until `mend`.
    pub fn cut(&self) {
        ['a', 'b'].into_iter().for_each(|host| self.shell(host, CUT));
    }

    pub fn mend(&self) {
        ['a', 'b'].into_iter().for_each(|host| self.shell(host, MEND));
    }

    fn shell(&self, host: char, script: &str) {
        let output = self.on(host, "timeout").args(["30", "sh", "-ec", script]).output().expect("nsenter is needed");
        assert!(output.status.success(), "{script}: {}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    }
}

fn keeper() -> Child {
    // A sysfs shows the interfaces of the namespace that mounted it.
    let script = "mount -t sysfs sysfs /sys; echo; exec cat";
    let mut command = Command::new("unshare");
    command.args(["--net", "--mount", "--propagation=private", "sh", "-ec", script]);
    let mut keeper = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("unshare is needed");
    let is_ready = BufReader::new(keeper.stdout.take().unwrap()).lines().next().is_some();
    assert!(is_ready, "cannot make a network namespace, which needs root: {:?}", keeper.wait());
    keeper
}

impl Drop for Network {
    fn drop(&mut self) {
        for keeper in &mut self.keepers {
            // Waiting closes its input first.
            keeper.wait().unwrap();
        }
    }
}
