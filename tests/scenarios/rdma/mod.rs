// SPDX-License-Identifier: Apache-2.0
//! InfiniBand's transport on Soft-RoCE. These run one at a time, in the virtual machine of `cargo xtask rdma-test`.

mod cuts;
mod fabric;
mod rails;
mod traffic;

use quoit::{Communicator, Config, Error, TransportKind, UniqueId};
use quoit_tests::*;
use rails::{ENDS, Mend, shell};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use traffic::Traffic;

/// What comes of each of two ranks on hosts of their own.
fn join(config: impl Fn(usize) -> Config + Sync) -> Vec<Result<Communicator, Error>> {
    let (id, devices) = (UniqueId::new(&config(0)).unwrap(), devices(2));
    at_once(0..2, |rank| Communicator::join(&id, rank, 2, devices[rank], &config(rank).host_id(rank.to_string())))
}

/// Runs some rounds, and returns the packets that each device took meanwhile.
fn packets_of_some_rounds(comms: &Job) -> [u64; 4] {
    let before = ENDS.map(rails::packets);
    at_once(comms, |comm| {
        (0..20).try_fold(Traffic::new(comm), |mut own, _| own.round(false).map(|_| own)).map(drop).unwrap()
    });
    std::array::from_fn(|end| rails::packets(ENDS[end]) - before[end])
}

#[test]
#[ignore = "needs the devices of `cargo xtask rdma-test`"]
fn the_data_is_striped_over_both_rails_and_none_goes_by_tcp() {
    Layout::processes("aabb").with_verbs().run(|| {
        let (comms, before) = (job(4, &config()), rails::loopback_bytes());
        let packets = packets_of_some_rounds(&comms);
        let (share, by_tcp) = (20 * traffic::BYTES as u64 / 4096 / 4, rails::loopback_bytes() - before);
        assert!(packets.iter().all(|&count| count > share) && by_tcp < 1 << 20, "{packets:?}, and {by_tcp} bytes");
        let stats = comms.iter().map(Communicator::network_stats);
        stats.for_each(|stats| assert_eq!((stats.transport(), stats.failovers()), (Some(TransportKind::Ib), 0)));
    });
}

#[test]
#[ignore = "needs the devices of `cargo xtask rdma-test`"]
fn a_port_that_is_down_at_the_start_is_used_once_it_is_up() {
    VERBS.run(|| {
        let cut = rails::unplug("1a");
        let comms = job(2, &config());
        assert!(matches!(packets_of_some_rounds(&comms), [(1..), (1..), 0, 0]));
        drop(cut);
        eventually(|| !packets_of_some_rounds(&comms).contains(&0));
    });
}

#[test]
#[ignore = "needs the devices of `cargo xtask rdma-test`"]
fn the_settings_choose_the_ports_and_the_transport() {
    POSING.run(|| {
        let kind = |comms: &Job| comms[0].network_stats().transport().unwrap();
        let comms = posing("ab", |rank| config().ib_devices(["RXE1A:1", "^rxe0,rxe1a"][rank]).ib_gid_index(1));
        assert!(matches!((kind(&comms), packets_of_some_rounds(&comms)), (TransportKind::Ib, [0, 0, (1..), (1..)])));

        let lacking = |rank| config().ib_devices(["rxe", "mlx5"][rank]);
        for comms in [posing("ab", lacking), posing("ab", |_| config().transport_kind(TransportKind::Tcp))] {
            assert_eq!((kind(&comms), packets_of_some_rounds(&comms)), (TransportKind::Tcp, [0; 4]));
        }
        for outcome in join(|_| config().ib_gid_index(9).transport_kind(TransportKind::Ib)) {
            assert_refused(outcome, "rxe0a:1 has no GID at index 9");
        }
        for outcome in join(|rank| lacking(rank).transport_kind(TransportKind::Ib)) {
            assert_refused(
                outcome,
                "rank 1 cannot use InfiniBand or RoCE: it has no working RDMA port: rxe0a:1 does not",
            );
        }
    });
}

#[test]
#[ignore = "needs the devices of `cargo xtask rdma-test`"]
fn a_locked_memory_limit_that_is_too_low_is_named() {
    // It gets a process of its own.
    Layout::posing("ab").run(|| {
        let mut powers = capabilities(None).unwrap();
        powers.effective.remove(CapabilitySet::IPC_LOCK);
        set_capabilities(None, powers).unwrap();
        setrlimit(Resource::Memlock, Rlimit { current: Some(64 << 10), maximum: None }).unwrap();
        join(|_| config()).into_iter().for_each(|outcome| assert_refused(outcome, "locked-memory limit of 64 KiB"));
    });
}

#[test]
#[ignore = "needs the devices of `cargo xtask rdma-test`"]
fn roce_works_on_ipv6() {
    VERBS.run(|| {
        let _mends = [("0a", 0, 1), ("0b", 0, 2), ("1a", 1, 1), ("1b", 1, 2)].map(|(end, rail, host)| {
            let ipv4 = format!("10.77.{rail}.{host}/24 dev rail{end}");
            shell(&format!("ip address delete {ipv4}"));
            Mend(format!("ip address add {ipv4}"))
        });
        let _addresses = rails::add_ipv6();
        // A new address may take a second to be found.
        let comms = job(2, &config());
        eventually(|| packets_of_some_rounds(&comms).iter().all(|&count| count > 100));
    });
}
