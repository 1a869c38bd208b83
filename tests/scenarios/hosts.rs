// SPDX-License-Identifier: Apache-2.0
//! Hosts of every shape give the results that one host gives. A letter stands for a rank, and names its host.

use std::time::Duration;

use quoit::{Algorithm, DataType, Error, Op};
use quoit_tests::call::{COLLECTIVES, Call, REDUCTIONS};
use quoit_tests::order::Order;
use quoit_tests::script::{Script, grouped, ungrouped};
use quoit_tests::step::{Case, every_call_on};
use quoit_tests::*;

/// Every collective at each count, and then a message from each rank to the next.
pub(crate) fn check(comms: &Job, algorithm: Algorithm, counts: &[usize]) {
    let calls = counts.iter().flat_map(|&count| COLLECTIVES.map(|collective| Call::new(collective, count)));
    let case = |(index, call): (usize, Call)| {
        let data_type = [DataType::F32, DataType::F16, DataType::I64][index % 3];
        Case::ragged(Call { data_type, root: index % comms.size(), ..call })
    };
    Script::of_cases(comms, algorithm, &calls.enumerate().map(case).collect::<Vec<_>>()).run(comms, ungrouped);

    let mut messages = Script::new(comms, algorithm, 16);
    for from in 0..comms.size() {
        messages.add_message(comms, (from, (from + 1) % comms.size()), DataType::U32, counts[from % counts.len()]);
    }
    messages.run(comms, grouped);
}

fn check_every_schedule(shapes: &[&str]) {
    for hosts in shapes {
        for algorithm in share_of(SCHEDULES.into_iter().chain([Algorithm::Auto])) {
            check(&posing(hosts, |_| config().algorithm(algorithm)), algorithm, &[0, 3, 20_001]);
        }
    }
}

#[test]
fn three_and_four_hosts() {
    POSING.run(|| check_every_schedule(&["abc", "abcd", "aabbccdd"]));
}

/// Five hosts have links on both sides of the tree, and eight have three levels of pairs.
#[test]
fn five_and_eight_hosts() {
    POSING.run(|| {
        for hosts in ["abcde", "aabbccddee", "abcdefgh"] {
            for algorithm in [Algorithm::Auto, Algorithm::Hierarchical] {
                check(&posing(hosts, |_| config().algorithm(algorithm)), algorithm, &[0, 3, 20_001]);
            }
        }
    });
}

/// Tiles of 1 KiB keep a pipeline full for many rounds, and pack small pieces in every way. The counters wrap meanwhile.
#[test]
fn long_pipelines_and_packed_pieces_on_hosts_of_every_shape() {
    POSING.run(|| {
        for (hosts, threads) in [("ab", 3), ("aabbc", 3), ("abcde", 1), ("aaabbccdddeeff", 1), ("abcdefghijk", 1)] {
            let config = crowded(Algorithm::Auto).testing_cpu_threads(threads).knobs("network_tile_bytes=1K");
            let comms = posing(hosts, |_| config.clone().testing_counters_start(u64::MAX - 20));
            check(&comms, Algorithm::Auto, &[7, 30, 70, 150, 1500]);
        }
    });
}

#[test]
fn every_type_and_operator_is_reduced_in_the_tree_of_hosts() {
    POSING.run(|| {
        for (hosts, algorithm) in [("aaabcc", Algorithm::Auto), ("abcade", Algorithm::Hierarchical)] {
            let comms = posing(hosts, |_| config().algorithm(algorithm));
            for data_type in share_of(number::TYPES) {
                Script::of_cases(&comms, algorithm, &every_call_on(data_type, 100)).run(&comms, ungrouped);
            }
        }
    });
}

#[test]
fn hosts_of_unequal_size() {
    POSING.run(|| check_every_schedule(&["aaab", "abbbcc"]));
}

#[test]
fn ranks_interleaved_among_hosts() {
    POSING.run(|| check_every_schedule(&["abab", "cabacbc"]));
}

#[cfg(not(feature = "cuda"))]
#[test]
fn more_than_64_ranks() {
    POSING.run(|| {
        let hosts = ["a".repeat(40), "b".repeat(3), "c".repeat(23)].concat();
        for algorithm in [Algorithm::Auto, Algorithm::Ring] {
            check(&posing(&hosts, |_| config().algorithm(algorithm)), algorithm, &[70]);
        }
    });
}

/// Each rank has three or four remote peers. A pool of one FIFO keeps none, and one of three keeps one.
#[test]
fn a_pool_with_fewer_fifos_than_peers_carries_every_message() {
    POSING.run(|| {
        for (fifos, threads, counters_start) in [(1, 1, 0), (3, 3, u64::MAX - 2)] {
            let config = config().testing_cpu_threads(threads).testing_counters_start(counters_start);
            let config = config.knobs(format!("network_fifos={fifos},network_tile_bytes=1K"));
            let comms = posing("abcda", |_| config.clone());
            check(&comms, Algorithm::Auto, &[3, 2501]);

            // All pairs at once, with messages that are empty, short, and longer than a FIFO.
            let mut all_pairs = Script::new(&comms, Algorithm::Auto, fifos);
            for round in 0..3 {
                for pair in (0..25).map(|index| (index / 5, index % 5)) {
                    all_pairs.add_message(&comms, pair, DataType::U8, [0, 100, 10_000][(round + pair.0 + pair.1) % 3]);
                }
            }
            all_pairs.shuffle();
            all_pairs.run(&comms, grouped);
        }
    });
}

/// A FIFO that went to a receive before its send had begun would never come back, as the sends depend on each other.
#[test]
fn a_message_that_waits_for_its_peer_holds_no_fifo_that_another_needs() {
    POSING.run(|| {
        let comms = posing("abcd", |_| config().knobs("network_fifos=1,network_tile_bytes=1K"));
        for pairs in [[(3, 0), (3, 2), (2, 0), (2, 1), (1, 0)], [(0, 3), (3, 2), (0, 2), (2, 1), (0, 1)]] {
            let mut script = Script::new(&comms, Algorithm::Auto, 0);
            for pair in pairs {
                script.add_message(&comms, pair, DataType::U8, 20_000);
            }
            script.run(&comms, |rank| rank == 0);
        }
    });
}

/// Most of the others wait for ranks that are on time, at higher levels of the tree. Rank 1 is no gateway.
#[test]
fn the_deadline_names_the_one_rank_that_never_came() {
    POSING.run(|| {
        for (late, count) in [(1, 10), (4, 300_000)] {
            let comms = posing("aabcde", |_| config().timeout(Duration::from_secs(3)));
            assert_sums(&comms, count);
            let mut buffers = comms.map(|comm| comm.buffer::<f32>(count).unwrap());
            let punctual = || comms.iter().filter(|comm| comm.rank() != late);
            punctual().for_each(|comm| comm.all_reduce_in_place(&mut buffers[comm.rank()], Op::Sum).unwrap());
            for error in punctual().map(|comm| comm.synchronize().unwrap_err()) {
                assert!(matches!(&error, Error::Timeout { call: 2, missing, .. } if *missing == [late]), "{error}");
            }
        }
    });
}

#[test]
fn rank_order_holds_across_hosts_on_request() {
    POSING.run(|| {
        let calls = [DataType::Bf16, DataType::F32].into_iter().flat_map(|data_type| {
            [5, 3000, 100_001]
                .map(|count| REDUCTIONS.map(|reduction| Call { data_type, ..Call::new(reduction, count) }))
        });
        let cases: Vec<_> = calls.flatten().map(Case::ragged).collect();
        for hosts in share_of(["aabb", "abcab"]) {
            let comms = posing(hosts, |_| config().rank_order(true));
            Script::new(&comms, Algorithm::Auto, 0)
                .with_cases(&comms, &cases, &Order::of_ranks(comms.size()))
                .run(&comms, ungrouped);
        }
    });
}

#[test]
fn every_rank_of_a_host_in_a_process_of_its_own() {
    POSING.run(|| {
        for (hosts, algorithm) in [("aaaa", Algorithm::Auto), ("aaa", Algorithm::Direct), ("aabb", Algorithm::Auto)] {
            let comms = posing(hosts, |_| config().algorithm(algorithm).testing_own_process());
            check(&comms, algorithm, &[3, 200_001]);
        }
    });
}

#[test]
fn a_rank_whose_memory_cannot_be_shared_falls_back_to_tcp() {
    POSING.run(|| {
        for (hosts, loner) in [("aa", 0), ("aaaa", 2), ("aabb", 3)] {
            let apart = config().testing_own_process();
            let comms =
                posing(hosts, |rank| if rank == loner { apart.clone().testing_unshared() } else { apart.clone() });
            // The loner counts as another host, so it needs the inputs of a ring, whose order cannot show.
            check(&comms, Algorithm::Ring, &[3, 50_001]);
            assert!(!usage::sleeps_of("quoit-network").is_empty(), "{hosts}");
        }
    });
}

/// Every launch then waits for its kernel, so the proxy must get by with no help from the caller's thread.
#[cfg(feature = "cuda")]
#[test]
fn launches_that_block_do_not_stall_the_network() {
    Layout::processes("ab").with_variable("CUDA_LAUNCH_BLOCKING", "1").run(|| {
        for algorithm in [Algorithm::Auto, Algorithm::Ring] {
            check(&job(2, &config().algorithm(algorithm)), algorithm, &[3, 100_001]);
        }
    });
}
