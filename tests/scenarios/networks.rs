// SPDX-License-Identifier: Apache-2.0
//! Hosts in network namespaces find their way to each other with no `QUOIT_INTERFACE`.

use quoit::{Algorithm, Communicator, Device, UniqueId};
use quoit_tests::*;

const HOSTS: Layout = Layout::processes("aabb");

fn sum_on_every_schedule() {
    for algorithm in SCHEDULES {
        assert_sums(&job(4, &config().algorithm(algorithm)), 300_000);
    }
}

#[test]
#[ignore = "needs root"]
fn a_bridge_with_one_address_on_both_hosts_and_a_dead_interface() {
    let set_up = "
        ip link add docker0 type bridge
        ip link add port0 master docker0 up type veth peer name guest0
        ip link set guest0 up
        ip link set docker0 up
        ip address add 172.17.0.1/16 dev docker0
        ip link add eno1 up type veth peer name unplugged0
        ip address add 10.9.0.$HOST/24 dev eno1
        ip address add 10.0.0.$HOST/24 dev eth1";
    HOSTS.in_namespaces(set_up).run(sum_on_every_schedule);
}

#[test]
#[ignore = "needs root"]
fn a_live_interface_that_leads_nowhere() {
    let set_up = "
        ip link add eno1 up type veth peer name wall0
        ip link set wall0 up
        ip address add 10.9.0.$HOST/24 dev eno1
        ip address add 10.0.0.$HOST/24 dev eth1";
    HOSTS.in_namespaces(set_up).run(sum_on_every_schedule);
}

#[test]
#[ignore = "needs root"]
fn ipv6_only() {
    HOSTS.in_namespaces("ip address add fd00:1::$HOST/64 dev eth0 nodad").run(sum_on_every_schedule);
}

#[test]
#[ignore = "needs root"]
fn two_nics_both_carry_data() {
    let set_up = "
        ip address add 10.0.0.$HOST/24 dev eth0
        ip address add 10.0.1.$HOST/24 dev eth1";
    HOSTS.in_namespaces(set_up).run(|| {
        const BYTES: usize = 8 << 20;
        for algorithm in [Algorithm::Auto, Algorithm::Ring] {
            let (comms, nics) = (job(4, &config().algorithm(algorithm).max_blocks(2)), ["eth0", "eth1"]);
            let before = nics.map(usage::bytes_sent_by);
            together();
            assert_sums(&comms, BYTES / size_of::<f32>());
            together();
            // A host sends at least the whole buffer's worth.
            let sent = [0, 1].map(|nic| usage::bytes_sent_by(nics[nic]) - before[nic]);
            assert!(sent.iter().all(|&sent| sent > BYTES / 4), "{algorithm}: {sent:?}");
        }
    });
}

/// They have one host id, as on one machine, but cannot reach each other's Unix sockets.
#[test]
#[ignore = "needs root"]
fn containers_on_one_machine() {
    HOSTS.in_namespaces("ip address add 10.0.0.$HOST/24 dev eth0").run(|| {
        let rank = job(4, &config()).ranks().next().unwrap();
        let id = gather((rank == 0).then(|| UniqueId::new(&config()).unwrap().to_string()))[0].parse().unwrap();
        let comm = Communicator::join(&id, rank, 4, Device::cpu(), &config()).unwrap();
        assert!(sum_ramp(&comm, 300_000).unwrap().to_vec().unwrap() == ramp_sum(4, 300_000));
    });
}
