// SPDX-License-Identifier: Apache-2.0
//! What a transport that writes as an RDMA NIC does makes possible: lines that are read as they land, and FIFOs in GPU memory.

use std::sync::atomic::Ordering::Relaxed;

use quoit::{Algorithm, Config, DataType, Error, Group, Purpose};
use quoit_tests::copying::{CopyingTransport, WRITTEN_APART};
use quoit_tests::script::{Script, grouped};
use quoit_tests::*;

use crate::hosts::check;

fn copying(config: Config) -> Config {
    config.transport(CopyingTransport::open).testing_slots_apart()
}

/// The counts go as lines, with a mailbox, and by FIFO. Stamps come round meanwhile, to those of lines that were never written.
#[test]
fn hosts_of_every_shape_read_lines_as_they_land() {
    POSING.run(|| {
        for (hosts, threads) in [("ab", 3), ("aabbc", 3), ("abcde", 1), ("aaabbccdddeeff", 1), ("abcdefgh", 1)] {
            let config = config().testing_cpu_threads(threads).testing_counters_start((1 << 31) - 12);
            let comms = posing(hosts, |_| copying(config.clone()));
            check(&comms, Algorithm::Auto, &[0, 3, 70, 3001, 70_001]);
        }
    });
}

/// The fifth call has the stamp of zeroed memory, and is the first to use most of its lines. They are few enough for rank 0's
/// other threads to poll them while its first waits for the header.
#[test]
fn a_line_that_was_never_written_does_not_look_fresh() {
    POSING.run(|| {
        for hosts in ["ab", "aabbcc"] {
            let comms =
                posing(hosts, |_| copying(config().testing_cpu_threads(3).testing_counters_start((1 << 31) - 5)));
            for call in 1..8 {
                let count = if call == 5 { 60 } else { 1 };
                let early = sum_ramp(&comms[0], count).unwrap();
                settle();
                let late = Vec::from_iter(comms.iter().skip(1).map(|comm| sum_ramp(comm, count).unwrap()));
                for sum in late.iter().chain([&early]) {
                    assert!(sum.to_vec().unwrap() == ramp_sum(comms.size(), count), "call {call}");
                }
            }
        }
    });
}

#[test]
fn each_rank_has_its_fifos_where_it_can_and_its_memory_says_so() {
    POSING.run(|| {
        let knobs = |rank| if rank == 1 { "network_gpu_fifos=0" } else { "" };
        let (usual, before) = (posing("abc", |_| config().knobs(knobs(1))), WRITTEN_APART.load(Relaxed));
        let unable = posing("abc", |_| copying(config().knobs(knobs(1))));
        check(&unable, Algorithm::Auto, &[100_001]);
        assert_eq!(WRITTEN_APART.load(Relaxed), before);
        assert_eq!(unable[0].memory_stats(), usual[0].memory_stats());

        let able = posing("abc", |_| copying(config()));
        check(&able, Algorithm::Auto, &[100_001]);
        assert!(WRITTEN_APART.load(Relaxed) > before + 400_000);
        let [on_host, apart] = [&usual[0], &able[0]].map(|comm| comm.memory_stats());
        let moved = on_host.on_host() - apart.on_host();
        assert!(moved > 4 << 20 && apart.of(Purpose::Scratch) >= on_host.of(Purpose::Scratch) + moved);
        assert_eq!(apart.releasable(), apart.total());
    });
}

/// The send has ended with its tiles in the receiver's FIFO.
#[test]
fn a_message_that_waits_in_a_fifo_outlasts_a_suspension() {
    POSING.run(|| {
        let (comms, sent) = (posing("ab", |_| copying(config())), ramp(0, 20_000));
        comms[0].send(&comms[0].buffer_from(&sent).unwrap(), 1).unwrap();
        for _ in 0..2 {
            at_once(&comms, |comm| comm.suspend().and_then(|()| comm.resume()).unwrap());
        }
        let mut received = comms[1].buffer::<f32>(sent.len()).unwrap();
        comms[1].recv(&mut received, 0).unwrap();
        assert!(received.to_vec().unwrap() == sent);
        assert_sums(&comms, 100_000);
    });
}

#[cfg(not(feature = "cuda"))]
#[test]
fn ranks_need_not_have_their_fifos_in_the_same_kind_of_memory() {
    POSING.run(|| {
        let config = |rank: usize| match rank % 2 {
            0 => copying(config()),
            _ => config().transport(CopyingTransport::open),
        };
        check(&posing("abcc", config), Algorithm::Auto, &[3, 3001, 100_001]);
    });
}

/// Rank 0 has three long messages each way and wants few stripes for each, while its peers want all. Short ones lie between
/// them, in which only the first stripe takes part. The second job has too few FIFOs for one to each rank.
#[test]
fn long_messages_are_cut_into_as_many_stripes_as_both_ends_want() {
    POSING.run(|| {
        for (fifos, threads, is_direct) in [(16, 1, true), (4, 3, false)] {
            let config = config().max_blocks(4).testing_cpu_threads(threads).testing_counters_start(u64::MAX - 2);
            let config = config.knobs(format!("network_fifos={fifos}"));
            let comms = posing("abcd", |_| if is_direct { copying(config.clone()) } else { config.clone() });
            let mut script = Script::new(&comms, Algorithm::Auto, fifos);
            for pair in [(0, 1), (0, 2), (0, 3), (1, 0), (2, 0), (3, 0), (1, 2)] {
                for bytes in [(1 << 20) + 1, 100, 1_500_001] {
                    script.add_message(&comms, pair, DataType::U8, bytes);
                }
            }
            script.run(&comms, grouped);
        }
        check(&posing("ab", |_| copying(config().max_blocks(4))), Algorithm::Auto, &[600_001]);
    });
}

/// A later stripe sees only the long messages, which do not match either. It must not be the one to say so.
#[test]
fn a_mismatch_among_striped_messages_names_the_first_that_differs() {
    POSING.run(|| {
        let comms = posing("ab", |_| copying(config().max_blocks(4)));
        let sent = comms[0].buffer::<u8>(3 << 20).unwrap();
        let [mut short, mut long] = [7, 2 << 20].map(|bytes| comms[1].buffer::<u8>(bytes).unwrap());
        comms[0].send(&sent, 1).unwrap();
        let mut group = Group::new();
        group.on(&comms[1]).recv(&mut short, 0).unwrap();
        group.on(&comms[1]).recv(&mut long, 0).unwrap();
        group.end().unwrap();
        for error in errors(&comms).iter().map(ToString::to_string) {
            assert!(error.contains("3145728") && !error.contains("2097152"), "{error}");
        }
    });
}

/// Only a block after the first has anything left to wait for.
#[test]
fn a_late_peer_is_named_whichever_block_waits_for_it() {
    POSING.run(|| {
        let comms = posing("abc", |_| copying(config().max_blocks(4).timeout(std::time::Duration::from_secs(2))));
        let [mut first, mut second] = [(); 2].map(|()| comms[0].buffer::<u8>(200_000).unwrap());
        comms[1].send(&comms[1].buffer::<u8>(200_000).unwrap(), 0).unwrap();
        let mut group = Group::new();
        group.on(&comms[0]).recv(&mut first, 1).unwrap();
        group.on(&comms[0]).recv(&mut second, 2).unwrap();
        group.end().unwrap();
        let error = comms[0].synchronize().unwrap_err();
        assert!(matches!(error, Error::Timeout { .. }) && error.to_string().contains("rank 2"), "{error}");
    });
}
