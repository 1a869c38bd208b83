// SPDX-License-Identifier: Apache-2.0
//! What a site's fabric asks of packets, and what becomes of a job whose best ports do not reach each other.

use std::collections::BTreeSet;
use std::fs;
use std::num::NonZero;
use std::time::Duration;

use quoit::{Config, TransportKind};
use quoit_tests::*;
use rustix::net::{AddressFamily, Protocol, RecvFlags, SocketType, recv, socket, sockopt};

use super::rails::{self, Mend, shell};
use super::{join, packets_of_some_rounds};
use crate::slow_paths::stderr_of;

/// The traffic class of each RoCE packet that some rounds put on the rails, and the address and the queue pair that it is for.
fn packets_on_the_wire(config: &Config) -> (BTreeSet<u8>, BTreeSet<Vec<u8>>) {
    const IPV4: u16 = 0x0800;
    const UDP: u8 = 17;
    const ROCE_PORT: [u8; 2] = 4791u16.to_be_bytes();
    let (comms, protocol) = (job(2, config), Protocol::from_raw(NonZero::new(IPV4.to_be().into()).unwrap()));
    let tap = socket(AddressFamily::PACKET, SocketType::DGRAM, Some(protocol)).unwrap();
    sockopt::set_socket_recv_buffer_size_force(&tap, 128 << 20).unwrap();
    // Each path is opened, and has an empty write, in the first round.
    packets_of_some_rounds(&comms);
    // The headers of IP, of UDP and of InfiniBand's transport.
    let (mut headers, mut classes, mut queue_pairs) = ([0u8; 20 + 8 + 12], BTreeSet::new(), BTreeSet::new());
    while recv(&tap, &mut headers, RecvFlags::DONTWAIT).is_ok() {
        if headers[9] == UDP && headers[22..24] == ROCE_PORT {
            classes.insert(headers[1]);
            queue_pairs.insert([&headers[16..20], &headers[33..36]].concat());
        }
    }
    (classes, queue_pairs)
}

#[test]
#[ignore = "needs the devices of `cargo xtask rdma-test`"]
fn every_packet_has_the_traffic_class_and_each_port_has_its_queue_pairs() {
    /// A path that timed out on a busy machine would get further queue pairs.
    const PATIENCE: Duration = Duration::from_secs(10);
    VERBS.run(|| {
        // Two transports, two rails and two directions make eight paths, each with two ends. RoCE has no partition key.
        let set = config().ib_traffic_class(104).ib_service_level(3).ib_pkey_index(5).ib_queue_pairs(4);
        for (config, class, ends) in [(config(), 0, 16), (set, 104, 64)] {
            let (classes, queue_pairs) = packets_on_the_wire(&config.ib_timeout(PATIENCE));
            println!("traffic classes {classes:?}, to {} queue pairs", queue_pairs.len());
            assert_eq!(classes, [class].into());
            assert_eq!(queue_pairs.len(), ends);
        }
    });
}

#[test]
#[ignore = "needs the devices of `cargo xtask rdma-test`"]
fn a_process_opens_each_device_once() {
    VERBS.run(|| {
        let open_devices = || {
            let files =
                fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| fs::read_link(entry.unwrap().path()).ok());
            files.filter(|file| file.starts_with("/dev/infiniband")).count()
        };
        let jobs = [(); 2].map(|()| job(4, &config()));
        jobs.iter().for_each(|comms| _ = packets_of_some_rounds(comms));
        assert_eq!(open_devices(), 4);
        drop(jobs);
        eventually(|| open_devices() == 0);
    });
}

fn on_own_ends(rank: usize) -> Config {
    config().ib_devices(["=rxe0a,rxe1a", "=rxe0b,rxe1b"][rank])
}

#[test]
#[ignore = "needs the devices of `cargo xtask rdma-test`"]
fn ports_that_do_not_reach_each_other_are_found_at_start_up() {
    Layout::posing("ab").allowing(Duration::from_secs(60)).run(|| {
        let _cuts = ["0b", "1b"].map(rails::silence);
        let said = stderr_of(|| {
            let comms = posing("ab", on_own_ends);
            assert_eq!(comms[0].network_stats().transport(), Some(TransportKind::Tcp));
            assert_sums(&comms, 1000);
        });
        let cause = "rank 0 does not reach rank 1 by RoCE on IPv4: no path is left: rxe0a:1";
        assert!(said.starts_with(&format!("quoit: data between hosts goes by TCP, as {cause}")), "{said}");

        let required =
            |rank| on_own_ends(rank).transport_kind(TransportKind::Ib).ib_outage_timeout(Duration::from_secs(1));
        join(required).into_iter().for_each(|outcome| assert_refused(outcome, cause));
    });
}

#[test]
#[ignore = "needs the devices of `cargo xtask rdma-test`"]
fn a_job_falls_to_the_next_kind_of_address() {
    Layout::posing("ab").allowing(Duration::from_secs(60)).run(|| {
        let _addresses = rails::add_ipv6();
        // Both ends of a rail are local addresses, so this drops all that crosses it by IPv4.
        shell("sysctl -qw net.ipv4.conf.all.accept_local=0");
        let _mend = Mend("sysctl -qw net.ipv4.conf.all.accept_local=1".into());
        let said = stderr_of(|| {
            let comms = posing("ab", on_own_ends);
            eventually(|| packets_of_some_rounds(&comms).iter().all(|&count| count > 100));
        });
        let expected =
            "quoit: data between hosts goes by RoCE on IPv6, as rank 0 does not reach rank 1 by RoCE on IPv4";
        assert!(said.starts_with(expected), "{said}");
    });
}
