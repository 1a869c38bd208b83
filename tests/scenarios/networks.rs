// SPDX-License-Identifier: Apache-2.0
//! Hosts in network namespaces find their way to each other with no `QUOIT_INTERFACE`.

use quoit::{Algorithm, Communicator, Config, Device, UniqueId};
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

/// An id has room for 15 of these addresses, and a rank offers 16.
#[test]
#[ignore = "needs root"]
fn forty_interfaces_that_lead_nowhere_and_sort_first() {
    let set_up = r#"
        for n in $(seq 40); do
            echo "link add a$n up type veth peer name wall$n"
            echo "link set wall$n up"
            echo "address add 10.$HOST.$n.1/24 dev a$n"
        done | ip -batch -
        until [ "$(ip link show | grep -c ' a.*state UP')" = 40 ]; do sleep 0.02; done
        ip address add 10.0.0.$HOST/24 dev eth1"#;
    HOSTS.in_namespaces(set_up).run(|| assert_sums(&job(4, &config()), 300_000));
}

/// Nothing tells these from the good one, but that ranks reach rank 0 at that.
#[test]
#[ignore = "needs root"]
fn forty_addresses_that_lead_nowhere_on_a_working_interface() {
    let set_up = r#"
        for n in $(seq 40); do echo "address add 10.$HOST.$n.1/24 dev eth0"; done | ip -batch -
        ip address add 10.0.0.$HOST/24 dev eth0"#;
    HOSTS.in_namespaces(set_up).run(|| {
        let rank: usize = gather([std::process::id().to_string()])
            .iter()
            .position(|id| *id == std::process::id().to_string())
            .unwrap();
        let config =
            config().address("10.0.0.1").job("odd").secret("shared by these four").host_id(&"aabb"[rank..=rank]);
        let comm = Communicator::join_at_address(rank, 4, Device::cpu(), &config).unwrap();
        for comm in [comm.split(Some(0), -(rank as i64)).unwrap().unwrap(), comm] {
            assert!(sum_ramp(&comm, 300_000).unwrap().to_vec().unwrap() == ramp_sum(4, 300_000));
            together();
        }
    });
}

#[test]
#[ignore = "needs root"]
fn an_error_says_what_is_wrong_with_an_interface() {
    let set_up = "
        ip link add off0 type veth peer name unplugged0
        ip link set unplugged0 up
        ip address add 10.8.0.$HOST/24 dev off0
        ip address add 10.9.0.$HOST/24 dev unplugged0
        ip link set eth1 addrgenmode none
        if [ $HOST = 1 ]; then ip address add 10.0.0.1/24 dev eth0; else ip address add fd00:1::2/64 dev eth0 nodad; fi";
    Layout::processes("ab").in_namespaces(set_up).run(|| {
        let on = |interface: &str| -> Config { config().interface(interface) };
        assert_refused(UniqueId::new(&on("off0")), "off0 is down");
        assert_refused(UniqueId::new(&on("unplugged0")), "unplugged0 has no carrier");
        assert_refused(UniqueId::new(&on("eth1")), "eth1 has no address");
        assert_refused(UniqueId::new(&on("eth2")), "there is no such interface");
        let is_first = std::env::var("HOST").unwrap() == "1";
        let id = gather(is_first.then(|| UniqueId::new(&config()).unwrap().to_string()))[0].parse().unwrap();
        if !is_first {
            assert_refused(Communicator::join(&id, 1, 2, Device::cpu(), &config()), "this host has no IPv4 address");
        }
    });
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
