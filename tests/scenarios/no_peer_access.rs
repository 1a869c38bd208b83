// SPDX-License-Identifier: Apache-2.0
//! Ranks that cannot, or may not, address each other's device memory go through host memory. The suite has a layout for
//! that, and these are the ways of coming to it. A job on one machine is checked against the bits of rank order.

use quoit::{Algorithm, Communicator, Config, PeerAccess, Purpose};
use quoit_tests::*;

use crate::hosts::check;

pub(crate) const COUNTS: [usize; 3] = [3, 2_001, 200_001];

/// The ranks that have peer access with each other, and for each rank whether it goes through host memory.
pub(crate) fn paths(comms: &Job) -> (Vec<Vec<usize>>, Vec<bool>) {
    let hosts = comms[0].properties().hosts().map(<[_]>::to_vec).collect();
    (hosts, comms.iter().map(Communicator::testing_is_through_host).collect())
}

pub(crate) fn each_alone(ranks: usize) -> Vec<Vec<usize>> {
    (0..ranks).map(|rank| vec![rank]).collect()
}

pub(crate) fn has_proxies() -> bool {
    usage::threads_of_quoit().iter().any(|name| name == "quoit-network")
}

/// Ranks that are made together, that join as threads, and that join as processes.
pub(crate) fn in_every_way(ranks: usize, config: &Config, test: impl Fn(&Job)) {
    let hosts = "a".repeat(ranks);
    test(&Job::local(&devices(ranks), config));
    test(&posing(&hosts, |_| config.clone()));
    test(&posing(&hosts, |_| config.clone().testing_own_process()));
}

#[test]
fn without_peer_access_no_call_takes_a_proxy() {
    Layout::posing("a").run(|| {
        for ranks in [2, 5] {
            in_every_way(ranks, &config().peer_access(PeerAccess::Off), |comms| {
                assert_eq!(paths(comms), (each_alone(ranks), vec![true; ranks]));
                check(comms, Algorithm::Auto, &COUNTS);
                assert!(!has_proxies());
                let stats = comms[0].memory_stats();
                assert!(stats.of(Purpose::Scratch) <= 2 << 20 && stats.on_host() > 16 << 20, "{stats:?}");
            });
        }
    });
}

#[test]
fn a_write_that_is_lost_is_found_at_start_up() {
    Layout::posing("a").run(|| {
        in_every_way(3, &config().testing_lost_peer_writes(1), |comms| {
            assert_eq!(paths(comms), (vec![vec![0, 2], vec![1]], vec![true; 3]));
            check(comms, Algorithm::Auto, &COUNTS);
        });
    });
}

#[test]
fn peer_access_goes_as_far_as_the_setting_says() {
    Layout::posing("a").run(|| {
        let (whole, by_socket) = (vec![vec![0, 1, 2, 3]], vec![vec![0, 1], vec![2, 3]]);
        for (access, ranks_on_socket, hosts, is_through_host) in [
            (PeerAccess::Auto, 4, &whole, false),
            (PeerAccess::Auto, 2, &whole, true),
            (PeerAccess::Any, 2, &whole, false),
            (PeerAccess::Socket, 2, &by_socket, true),
            (PeerAccess::Switch, 4, &each_alone(4), true),
        ] {
            in_every_way(4, &config().peer_access(access).testing_ranks_on_socket(ranks_on_socket), |comms| {
                assert_eq!(paths(comms), (hosts.clone(), vec![is_through_host; 4]), "{access}");
                check(comms, Algorithm::Auto, &COUNTS[1..2]);
            });
        }
    });
}

#[test]
fn one_rank_can_rule_out_peer_access_or_host_memory_for_all() {
    Layout::posing("a").run(|| {
        let access = |rank| if rank == 1 { config().peer_access(PeerAccess::Off) } else { config() };
        assert_eq!(paths(&posing("aaa", access)), (each_alone(3), vec![true; 3]));
        let comms = posing("aaa", |rank| access(rank).through_host(rank != 2));
        assert_eq!(paths(&comms), (each_alone(3), vec![false; 3]));
        assert_sums(&comms, 1000);
        assert!(has_proxies());
    });
}

#[test]
fn machines_with_and_without_peer_access_make_one_job() {
    Layout::posing("a").run(|| {
        for algorithm in [Algorithm::Auto, Algorithm::Ring, Algorithm::Hierarchical, Algorithm::Staged] {
            let comms = posing("aaabbc", |_| config().algorithm(algorithm).testing_lost_peer_writes(2));
            let hosts = vec![vec![0, 1], vec![2], vec![3, 4], vec![5]];
            assert_eq!(paths(&comms), (hosts, vec![true, true, true, false, false, false]));
            check(&comms, algorithm, &[3, 20_001]);
        }
    });
}

/// The bits are those of the tree of machines, as if each had peer access. Small tiles keep the pipelines going for many rounds.
#[test]
fn machines_without_peer_access_are_the_hosts_of_the_tree() {
    Layout::posing("a").run(|| {
        for (machines, algorithm) in [("aabbcc", Algorithm::Auto), ("abcabadede", Algorithm::Hierarchical)] {
            let config = config().algorithm(algorithm).peer_access(PeerAccess::Off).knobs("network_tile_bytes=1K");
            let comms = posing(machines, |_| config.clone());
            let has_neighbours = machines.chars().map(|machine| machines.matches(machine).count() > 1);
            assert_eq!(paths(&comms), (each_alone(machines.len()), has_neighbours.collect()));
            check(&comms, algorithm, &[0, 7, 150, 5_001]);
        }
    });
}

/// The programs lie with the state, in the device memory that a suspension gives back. No gateway reads another's window.
#[test]
fn programs_outlast_a_suspension_of_machines_without_peer_access() {
    Layout::posing("a").run(|| {
        at_once(&posing("aabbcc", |_| config().peer_access(PeerAccess::Off)), |comm| {
            for count in [COUNTS[0], COUNTS[2]] {
                let mut window = comm.window::<f32>(count).unwrap();
                window.copy_from(&ramp(comm.rank(), count)).unwrap();
                comm.suspend().and_then(|()| comm.resume()).unwrap();
                comm.all_reduce_in_place(&mut window, quoit::Op::Sum).unwrap();
                assert!(window.to_vec().unwrap() == ramp_sum(6, count));
            }
        });
    });
}

/// Their windows are mapped by the ranks of a host, and their scratch by those of the whole machine.
#[test]
fn windows_outlast_a_suspension_where_only_some_ranks_have_peer_access() {
    Layout::posing("a").run(|| {
        for access in [PeerAccess::Socket, PeerAccess::Auto] {
            let config = config().peer_access(access).testing_ranks_on_socket(2).testing_own_process();
            at_once(&posing("aaaa", |_| config.clone()), |comm| {
                let mut window = comm.window::<f32>(COUNTS[2]).unwrap();
                window.copy_from(&ramp(comm.rank(), COUNTS[2])).unwrap();
                comm.suspend().and_then(|()| comm.resume()).unwrap();
                comm.all_reduce_in_place(&mut window, quoit::Op::Sum).unwrap();
                assert!(window.to_vec().unwrap() == ramp_sum(4, COUNTS[2]));
            });
        }
    });
}
