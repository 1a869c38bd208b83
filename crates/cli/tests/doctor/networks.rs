// SPDX-License-Identifier: Apache-2.0
//! Hosts in network namespaces, joined by two switches, with faults in the switches' ports.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::command::finish;
use crate::jobs::{finish_all, job, report};
use crate::{Report, text, wrapped};

/// Host `h1` has `eth0` at 10.0.0.2 and `eth1` at 10.0.1.2, whose ports on the switches are `h1eth0` and `h1eth1`. With no
/// offloading, a frame that is too large for a port is lost, as on real hardware.
const BUILD: &str = r#"
    mount -t tmpfs tmpfs /run
    for net in 0 1; do ip link add switch$net up type bridge; done
    for host in $(seq 0 $(($1 - 1))); do
        ip netns add h$host
        ip -n h$host link set lo up
        for net in 0 1; do
            ip link add h${host}eth$net mtu 9000 master switch$net up type veth peer name eth$net mtu 9000 netns h$host
            ip -n h$host address add 10.0.$net.$((host + 1))/24 dev eth$net
            ip -n h$host link set eth$net gso_max_segs 1 up
        done
    done
    for host in $(seq 0 $(($1 - 1))); do
        for net in 0 1; do
            until ip -n h$host link show eth$net | grep -q 'state UP'; do sleep 0.02; done
            until bridge link show dev h${host}eth$net | grep -q forwarding; do sleep 0.02; done
        done
    done
"#;

/// Its keeper holds all its namespaces until its standard input is closed.
struct Cluster {
    keeper: Child,
    hosts: usize,
}

impl Cluster {
    fn new(hosts: usize, fault: &str) -> Cluster {
        let mut command = Command::new("unshare");
        command.args(["--net", "--mount", "--propagation=private", "sh", "-ec", "echo; exec cat"]);
        let mut keeper = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("unshare is needed");
        let is_ready = BufReader::new(keeper.stdout.take().unwrap()).lines().next().is_some();
        let cluster = Cluster { keeper, hosts };
        assert!(is_ready, "cannot make a network namespace, which needs root");
        let mut script = Command::new("sh");
        script.args(["-ec", &format!("{BUILD}\n{fault}"), "sh", &hosts.to_string()]);
        let output = finish(cluster.enter(&[], &script));
        assert!(output.status.success(), "{output:?}");
        cluster
    }

    fn enter(&self, then: &[&str], command: &Command) -> Command {
        wrapped(&[&["nsenter", "--net", "--mount", "--target", &self.keeper.id().to_string()], then].concat(), command)
    }

    /// A host's first rank receives on `eth0`, and its second on `eth1`.
    fn job(&self, ranks_each: usize, arguments: &str) -> Vec<Command> {
        let hosts: Vec<_> = (0..self.hosts * ranks_each).map(|rank| format!("h{}", rank / ranks_each)).collect();
        let ranks = job(&Vec::from_iter(hosts.iter().map(String::as_str)), arguments);
        let place = |(mut rank, host): (Command, &String)| {
            rank.envs([("MASTER_ADDR", "10.0.0.1"), ("QUOIT_INTERFACE", if ranks_each > 1 { "eth" } else { "eth0" })]);
            self.enter(&["ip", "netns", "exec", host], &rank)
        };
        ranks.into_iter().zip(&hosts).map(place).collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waiting closes its input first.
        self.keeper.wait().unwrap();
    }
}

/// Loses all that two hosts send each other on `eth0`, and tells no socket.
fn cut(one: usize, other: usize) -> String {
    let lose = |from: usize, to: usize| {
        format!("ip -n h{from} neighbour replace 10.0.0.{} lladdr 02:00:00:00:00:01 dev eth0 nud permanent\n", to + 1)
    };
    lose(one, other) + &lose(other, one)
}

#[test]
#[ignore = "needs root"]
fn a_slow_nic_is_named_by_its_rank() {
    let cluster = Cluster::new(3, "tc qdisc add dev h1eth1 root tbf rate 4mbit burst 16k limit 1m");
    let report = report(cluster.job(2, "--json --strict"), 1);
    let into_it = report.links().iter().filter(|link| link["to"] == 3);
    assert_eq!(into_it.filter(|link| link["gbps"].as_f64().unwrap() < 0.006).count(), 2, "{:#}", report.0);
    // On a busy machine other links may be slow too, and then the blame is wider.
    let is_blamed = |ranks: &serde_json::Value| ranks.as_array().unwrap().contains(&json!(3));
    assert!(report.all("links", "warning").iter().any(|it| is_blamed(&it["ranks"])), "{:#}", report.0);
    report.find("all_reduce", "ok", "are right");
}

#[test]
#[ignore = "needs root"]
fn a_port_that_loses_large_frames_is_named_and_the_other_rails_pass() {
    let cluster = Cluster::new(3, "ip link set h2eth1 mtu 1500");
    let report = report(cluster.job(2, "--json --timeout 20"), 1);
    let broken = report.links().iter().filter(|link| link["error"].is_string());
    assert_eq!(Vec::from_iter(broken.map(|link| json!([link["from"], link["to"]]))), [json!([1, 5]), json!([3, 5])]);
    assert_eq!(report.links().iter().filter(|link| link["gbps"].is_number()).count(), 8, "{:#}", report.0);
    assert_eq!(report.find("links", "error", "too large for the MTU")["ranks"], json!([5]));
}

#[test]
#[ignore = "needs root"]
fn the_findings_get_past_such_a_port_on_the_only_network() {
    let report = report(Cluster::new(3, "ip link set h1eth0 mtu 1500").job(1, "--json --timeout 8"), 1);
    assert_eq!(report.find("job", "ok", "3 ranks met")["ranks"], json!([0, 1, 2]));
    report.find("links", "error", "MTUs");
    assert_eq!(report.links().iter().filter(|link| link["gbps"].is_number()).count(), 2, "{:#}", report.0);
}

#[test]
#[ignore = "needs root"]
fn two_hosts_that_cannot_reach_each_other_are_named() {
    // Of six ranks, those three apart have no connection from the start-up.
    let report = report(Cluster::new(6, &cut(1, 4)).job(1, "--json --timeout 8"), 1);
    let broken = report.links().iter().filter(|link| link["error"].is_string());
    assert_eq!(Vec::from_iter(broken.map(|link| json!([link["from"], link["to"]]))), [json!([1, 4])], "{:#}", report.0);
    report.find("links", "error", "from rank 1 to rank 4, they cannot meet");
}

#[test]
#[ignore = "needs root"]
fn a_cut_that_stops_the_meeting_is_named_too() {
    let cluster = Cluster::new(3, &cut(1, 2));
    let outputs = finish_all(cluster.job(1, "--json --timeout 3"));
    Report::of(&outputs[0], 1).find(
        "job",
        "error",
        "waiting for ranks 1-2: all ranks checked in, but not all linked up",
    );
    assert!(text(&outputs[2].stderr).contains("error: rank 2 on h2: the ranks cannot meet"), "{outputs:?}");
}
