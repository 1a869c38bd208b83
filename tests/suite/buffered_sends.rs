// SPDX-License-Identifier: Apache-2.0
//! A send of up to 1 MiB ends before its receive has begun, and is delivered whatever comes between.

use quoit::{Algorithm, Communicator, DataType, Error, Routing};
use quoit_tests::script::{Script, grouped, ungrouped};
use quoit_tests::*;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const MIB: usize = 1 << 20;
/// Each is as much as a pair is promised.
const BACKLOGS: [&[usize]; 5] =
    [&[32; 8], &[MIB], &[MIB / 8; 8], &[1, 0, 3, 0, 1, 1, 1, MIB - 7], &[300_001, 5, 70_000, 500_000, 0, 100_000]];

fn messages(comms: &Job, from_and_to: (usize, usize), sizes: &[usize]) -> Script {
    let mut script = Script::new(comms, Algorithm::Auto, sizes.len() as u64);
    sizes.iter().for_each(|&bytes| script.add_message(comms, from_and_to, DataType::U8, bytes));
    script
}

/// Runs the steps of one rank to their end, while no other rank makes a call.
fn run_alone(script: &mut Script, comms: &Job, rank: usize, is_grouped: fn(usize) -> bool) {
    script.issue(&comms[rank..=rank], is_grouped);
    script.check(&comms[rank..=rank]);
    together();
}

#[test]
fn eight_messages_and_a_mebibyte_are_sent_before_any_is_received() {
    sampled(|| {
        let wrapping = crowded(Algorithm::Auto).testing_counters_start(12u64.wrapping_neg());
        for (turn, config) in share_of((0..).zip([config(), wrapping.knobs("await_bytes=0")])) {
            let comms = job(2, &config);
            for (round, sizes) in (turn..).zip(BACKLOGS) {
                let mut script = messages(&comms, (0, 1), sizes);
                run_alone(&mut script, &comms, 0, [ungrouped, grouped][round % 2]);
                run_alone(&mut script, &comms, 1, [ungrouped, grouped][round / 2 % 2]);
            }
        }
    });
}

#[test]
fn each_of_eight_ranks_has_that_much_room_for_every_other() {
    limited(|| {
        let comms = job(8, &config());
        let mut scripts =
            Vec::from_iter((1..8).map(|rank| (rank, messages(&comms, (rank, 0), BACKLOGS[rank % 3 + 1]))));
        scripts.iter_mut().for_each(|(rank, script)| run_alone(script, &comms, *rank, ungrouped));
        scripts.iter_mut().for_each(|(_, script)| run_alone(script, &comms, 0, ungrouped));
    });
}

/// The pool has fewer FIFOs than there are ranks, so none is set aside for a sender.
#[test]
fn remote_senders_need_no_fifo() {
    limited(|| {
        let comms = posing("abcd", |_| config().knobs("network_fifos=2"));
        for sizes in [BACKLOGS[0], BACKLOGS[4]] {
            let mut scripts = [1, 2, 3].map(|rank| (rank, messages(&comms, (rank, 0), sizes)));
            scripts.iter_mut().for_each(|(rank, script)| run_alone(script, &comms, *rank, ungrouped));
            scripts.iter_mut().for_each(|(_, script)| run_alone(script, &comms, 0, ungrouped));
        }
    });
}

/// Each string is a rank's calls in order: a capital sends that message, and a small letter receives it.
fn run_in_order(calls: [&str; 2], count: usize) {
    let comms = job(2, &config());
    let values = |message: char| ramp(message.to_ascii_lowercase() as usize, count);
    let mut buffers = comms.map(|comm| {
        let before = |message: char| if message.is_uppercase() { values(message) } else { vec![0.0; count] };
        Vec::from_iter(calls[comm.rank()].chars().map(|message| (message, comm.buffer_from(&before(message)).unwrap())))
    });
    for comm in &comms {
        for (message, buffer) in &mut buffers[comm.rank()] {
            let peer = 1 - comm.rank();
            if message.is_uppercase() { comm.send(&*buffer, peer) } else { comm.recv(buffer, peer) }.unwrap();
        }
    }
    comms.synchronize();
    assert!(buffers.iter().flatten().all(|(message, buffer)| buffer.to_vec().unwrap() == values(*message)));
}

#[test]
fn both_ranks_may_send_before_they_receive() {
    sampled(|| [8, MIB / 4].into_iter().for_each(|count| run_in_order(["PqRs", "QpSr"], count)));
}

/// SGLang's, with two stages and two micro-batches: the last sends of the two ranks cross.
#[test]
fn a_pipeline_may_relay_a_result_while_the_next_comes_back() {
    sampled(|| [8, 50_000].into_iter().for_each(|count| run_in_order(["AbCRd", "aBcDr"], count)));
}

fn sum_between_send_and_receive(comms: &Job) {
    for sizes in BACKLOGS {
        let mut script = messages(comms, (0, 1), sizes);
        script.issue(&comms[..1], ungrouped);
        [10, 100_000].into_iter().for_each(|count| assert_sums(comms, count));
        run_alone(&mut script, comms, 1, ungrouped);
    }
}

#[test]
fn a_collective_may_come_between_a_send_and_its_receive() {
    sampled(|| sum_between_send_and_receive(&job(2, &config())));
}

/// Across hosts such a reduction has a FIFO for each pair, as messages do.
#[test]
fn so_may_a_reduction_in_rank_order() {
    limited(|| {
        for hosts in ["aab", "abb"] {
            sum_between_send_and_receive(&posing(hosts, |_| config().rank_order(true)));
        }
    });
}

#[test]
fn a_sender_may_leave_before_its_messages_are_received() {
    sampled(|| {
        for (sizes, aborts) in share_of([(BACKLOGS[0], false), (BACKLOGS[1], false), (BACKLOGS[4], true)]) {
            let mut comms = job(2, &crowded(Algorithm::Auto));
            let mut script = messages(&comms, (0, 1), sizes);
            run_alone(&mut script, &comms, 0, ungrouped);
            comms.on(0, |comm| aborts.then(|| comm.abort()));
            comms.dismiss(0);
            settle();
            run_alone(&mut script, &comms, 1, ungrouped);
            comms.on(1, |comm| comm.recv(&mut comm.buffer::<u8>(1).unwrap(), 0).unwrap());
            for error in errors(&comms[1..]) {
                assert!(matches!(error, Error::PeerLost { rank: 0, .. } | Error::Aborted { rank: 0, .. }), "{error}");
            }
        }
    });
}

#[test]
fn or_its_process_may_exit() {
    fn test() {
        let comms = job(2, &config());
        let mut script = messages(&comms, (0, 1), BACKLOGS[4]);
        run_alone(&mut script, &comms, 0, ungrouped);
        comms.on(0, |_| exit());
        settle();
        run_alone(&mut script, &comms, 1, ungrouped);
    }
    Layout::processes("aa").run(test);
    Layout::processes("ab").run(test);
}

#[test]
fn buffered_messages_outlast_a_suspension() {
    sampled(|| {
        let comms = job(2, &config());
        let mut script = messages(&comms, (0, 1), BACKLOGS[4]);
        run_alone(&mut script, &comms, 0, ungrouped);
        at_once(&comms, |comm| comm.suspend().and_then(|()| comm.resume()).unwrap());
        run_alone(&mut script, &comms, 1, ungrouped);
    });
}

#[test]
fn a_difference_fails_the_receive_and_then_the_sender() {
    sampled(|| {
        // The first goes as lines or in a FIFO, and the others to the inbox.
        for sizes in share_of([&[10][..], &[1, 1, 10], &[1, 1, MIB / 2]]) {
            let comms = job(2, &crowded(Algorithm::Auto));
            run_alone(&mut messages(&comms, (0, 1), sizes), &comms, 0, ungrouped);
            let last = sizes.len() - 1;
            comms.on(1, |comm| {
                for (index, &bytes) in sizes.iter().enumerate() {
                    comm.recv(&mut comm.buffer::<u8>(bytes + usize::from(index == last)).unwrap(), 0).unwrap();
                }
                comm.synchronize().unwrap_err()
            });
            let (sent, wanted) = (sizes[last], sizes[last] + 1);
            for comm in &comms {
                eventually(|| comm.check().is_err());
                let expected = format!("call 1: rank 0 gave send({sent} x u8), rank 1 gave recv({wanted} x u8)");
                assert_eq!(comm.check().unwrap_err().to_string(), expected);
            }
        }
    });
}

/// It is made of messages, which are matched in order with a pair's others.
#[test]
fn an_uneven_all_to_all_does_not_overtake_a_send() {
    sampled(|| {
        for sends in share_of([1, 3]) {
            let comms = job(2, &config());
            run_alone(&mut messages(&comms, (0, 1), &[1; 3][..sends]), &comms, 0, ungrouped);
            let call = |comm: &Communicator| {
                let (input, mut output) = (comm.buffer::<u8>(2)?, comm.buffer::<u8>(2)?);
                comm.all_to_all_v(&input, &mut output, &Routing::from_counts(&[1, 1], &[1, 1]))
            };
            comms.iter().for_each(|comm| call(comm).unwrap());
            for error in errors(&comms) {
                let expected = "call 1: rank 0 gave send(1 x u8), rank 1 gave recv(1 x u8) in all_to_all_v";
                assert_eq!(error.to_string(), expected);
            }
        }
    });
}

/// The receiver comes at any moment, so messages change their way in mid-stream, and the sender finds the inbox full.
#[test]
fn a_stream_of_any_sizes_arrives_whole_however_late_its_receiver_is() {
    sampled(|| {
        let small = crowded(Algorithm::Auto).max_blocks(3).testing_cpu_threads(2).scratch(1 << 20);
        let near_refresh = small.clone().testing_counters_start((1 << 30) - 20);
        for (seed, config) in share_of((0..).zip([config(), small, near_refresh.knobs("await_bytes=0")])) {
            let (comms, mut random) = (job(2, &config), SmallRng::seed_from_u64(seed));
            for round in 0..4 {
                let sizes = [(); 24].map(|()| random.random_range(0..1 << 18) >> random.random_range(0..14));
                let mut script = messages(&comms, (0, 1), &sizes);
                script.issue(&comms[..1], [ungrouped, grouped][round % 2]);
                settle();
                script.issue(&comms[1..], [ungrouped, grouped][round / 2]);
                script.check(&comms);
            }
        }
    });
}

#[test]
fn a_send_to_a_rank_that_has_left_is_not_buffered_but_fails() {
    anywhere(|| {
        let mut comms = job(2, &config());
        comms.dismiss(1);
        comms.on(0, |comm| {
            // Once this fails, the rank has heard of the departure.
            comm.split(None, 0).unwrap_err();
            let error = comm.send(&comm.buffer::<u8>(1).unwrap(), 1).and_then(|()| comm.synchronize()).unwrap_err();
            assert!(matches!(error, Error::PeerLost { rank: 1, call: 1, .. }), "{error}");
        });
    });
}
