// SPDX-License-Identifier: Apache-2.0
//! Calls captured in CUDA graphs.

use quoit::{Algorithm, DataType, Error, OnFault, Op, Scalar};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use quoit_tests::call::{COLLECTIVES, Call};
use quoit_tests::gpu::Graph;
use quoit_tests::routes::Routes;
use quoit_tests::*;

/// Replays each rank's graph on its stream, and waits for them all.
fn replay(graphs: &[Graph], callers: &[Caller]) {
    graphs.iter().zip(callers).for_each(|(graph, caller)| graph.replay(&caller.stream));
    callers.iter().for_each(|caller| caller.stream.synchronize());
}

fn capture(comms: &Job, callers: &Held<Caller>, work: impl Fn(usize)) -> Held<Graph> {
    comms.map(|comm| callers[comm.rank()].stream.capture(|| work(comm.rank())))
}

#[test]
fn replays_and_eager_calls_mix_on_every_schedule() {
    anywhere(|| {
        let configs =
            SCHEDULES.map(crowded).into_iter().chain([crowded(Algorithm::Direct).testing_unreachable_rank(1)]);
        let cases = [77, 400_001].map(|count| configs.clone().map(move |config| (config, count)));
        for (config, count) in share_of(cases.into_iter().flatten()) {
            let comms = job(4, &config.testing_counters_start(9u64.wrapping_neg()));
            let callers = Caller::for_each(&comms, count);
            let issue = |rank: usize| (0..3).for_each(|_| callers[rank].sum(&comms[rank]).unwrap());
            let graphs = capture(&comms, &callers, issue);
            for round in 0..5 {
                for (rank, caller) in comms.ranks().zip(callers.iter()) {
                    caller.input.copy_from(&ramp(rank + round, count));
                }
                for (rank, caller) in comms.ranks().zip(callers.iter()) {
                    if (rank + round) % 3 == 0 {
                        issue(rank);
                    } else {
                        graphs[rank].replay(&caller.stream);
                    }
                }
                let expected: Vec<_> = ramp_sum(4, count).iter().map(|sum| sum + 4.0 * round as f32).collect();
                for caller in callers.iter() {
                    caller.stream.synchronize();
                    assert!(caller.output.to_vec() == expected, "round {round}");
                }
            }
            comms.synchronize();
        }
    });
}

#[test]
fn every_collective_replays_on_every_schedule() {
    anywhere(|| {
        const COUNT: usize = 30_001;
        for algorithm in SCHEDULES {
            let comms = job(3, &crowded(algorithm).testing_counters_start(9u64.wrapping_neg()));
            let callers = Caller::for_each(&comms, 3 * COUNT);
            for call in share_of(COLLECTIVES.map(|collective| Call { root: 2, ..Call::new(collective, COUNT) })) {
                let issue = |rank: usize| call.issue_raw(&comms[rank], &callers[rank]).unwrap();
                let graphs = capture(&comms, &callers, issue);
                for round in 0..4 {
                    for (rank, caller) in comms.ranks().zip(callers.iter()) {
                        caller.input.copy_from(&ramp(rank + round, caller.count));
                        caller.output.copy_from(&vec![f32::NAN; caller.count]);
                    }
                    for (rank, caller) in comms.ranks().zip(callers.iter()) {
                        if rank == round { issue(rank) } else { graphs[rank].replay(&caller.stream) }
                    }
                    callers.iter().for_each(|caller| caller.stream.synchronize());
                    let expected = call.ramp_outputs(3, round);
                    for rank in comms.ranks() {
                        assert!(callers[rank].holds(&expected[rank]), "{algorithm}, {call}, round {round}");
                    }
                }
            }
            comms.synchronize();
        }
    });
}

#[test]
fn a_replay_follows_the_routing_that_the_device_holds_by_then() {
    anywhere(|| {
        const LARGEST: usize = 100_000;
        const ROOM: usize = 4 * (LARGEST + 4);
        for direct in [true, false] {
            let (comms, random) = (job(4, &config().direct(direct)), &mut SmallRng::seed_from_u64(3));
            let callers = Caller::for_each(&comms, ROOM);
            let tables = comms.map(|comm| Mapping::new(comm, &[0u64; 16]));
            let route = |rank: usize| callers[rank].route(&comms[rank], ROOM, &tables[rank]).unwrap();
            let graphs = capture(&comms, &callers, route);
            let inputs = [0, 1, 2, 3].map(|rank| ramp(rank, ROOM));
            for largest in [LARGEST, 10, 0, LARGEST, 3000] {
                let routes = Routes::random(random, 4, largest);
                for (rank, caller) in comms.ranks().zip(callers.iter()) {
                    tables[rank].copy_from(&routes[rank].table());
                    caller.output.copy_from(&vec![0.0; ROOM]);
                }
                replay(&graphs, &callers);
                for (rank, caller) in comms.ranks().zip(callers.iter()) {
                    let mut expected = vec![0.0; ROOM];
                    for (peer, range) in routes[rank].receives.iter().enumerate() {
                        expected[range.clone()].copy_from_slice(&inputs[peer][routes[peer].sends[rank].clone()]);
                    }
                    assert!(caller.holds(&expected), "rank {rank} of {routes:?}");
                }
            }
        }
    });
}

#[test]
fn a_replay_multiplies_by_the_scalar_that_the_device_holds_by_then() {
    anywhere(|| {
        let comms = job(2, &config());
        let callers = Caller::for_each(&comms, 1000);
        let scalars = comms.map(|comm| Mapping::new(comm, &[0f32]));
        let graphs = capture(&comms, &callers, |rank| {
            let Caller { input, output, stream, count } = &callers[rank];
            // SAFETY: the mappings outlive the replays.
            unsafe {
                let op = Op::PreMulSum(Scalar::on_device(scalars[rank].address(), DataType::F32));
                comms[rank]
                    .all_reduce_raw(input.address(), output.address(), *count, DataType::F32, op, stream.raw())
                    .unwrap();
            }
        });
        for factors in [[2.0, 3.0], [-1.0, 0.5]] {
            comms.ranks().for_each(|rank| scalars[rank].copy_from(&[factors[rank]]));
            replay(&graphs, &callers);
            let expected: Vec<_> =
                ramp(0, 1000).iter().map(|low| low * factors[0] + (low + 1.0) * factors[1]).collect();
            assert!(callers.iter().all(|caller| caller.holds(&expected)), "{factors:?}");
        }
    });
}

#[test]
fn calls_on_two_streams_of_one_capture_run_in_order() {
    anywhere(|| {
        let comms = job(2, &config());
        let (callers, others) = (Caller::for_each(&comms, 1 << 20), Caller::for_each(&comms, 10));
        let graphs = capture(&comms, &callers, |rank| {
            let (main, side) = (&callers[rank], &others[rank]);
            side.stream.follow(&main.stream);
            main.sum(&comms[rank]).unwrap();
            side.sum(&comms[rank]).unwrap();
            main.stream.follow(&side.stream);
        });
        comms.on(0, |_| graphs[0].replay(&callers[0].stream));
        settle();
        comms.on(1, |_| graphs[1].replay(&callers[1].stream));
        callers.iter().for_each(|caller| caller.stream.synchronize());
        others.iter().for_each(|other| assert_eq!(other.output.to_vec(), ramp_sum(2, 10)));
    });
}

#[test]
fn replays_that_overlap_are_a_fault() {
    anywhere(|| {
        job(2, &config().on_fault(OnFault::Continue)).on(0, |comm| {
            let callers = [10, 1 << 20].map(|count| Caller::new(comm, count));
            let graphs = callers.each_ref().map(|caller| caller.stream.capture(|| caller.sum(comm).unwrap()));
            replay(&graphs, &callers);
            assert!(matches!(comm.check(), Err(Error::Overlap { rank: 0, .. })), "{:?}", comm.check());
        });
    });
}

/// Rank 0 replays sums of ones and of twos on two streams. Whichever rank 1 meets, it must meet only that one.
#[test]
fn no_rank_succeeds_with_blocks_of_two_replays() {
    limited(|| {
        const COUNT: usize = 1 << 20;
        let gate = job(2, &config());
        let gate_callers = Caller::for_each(&gate, 1);
        for algorithm in [Algorithm::Auto, Algorithm::Staged, Algorithm::Ring].repeat(10) {
            let comms = job(2, &config().algorithm(algorithm).on_fault(OnFault::Continue));
            let [ones, twos, zeroes] = [(0, 1.0), (0, 2.0), (1, 0.0)].map(|(rank, value)| {
                let caller = Caller::new(&comms[rank], COUNT);
                caller.input.copy_from(&vec![value; COUNT]);
                caller
            });
            let callers = [ones, twos];
            let graphs = callers.each_ref().map(|caller| caller.stream.capture(|| caller.sum(&comms[0]).unwrap()));
            zeroes.sum(&comms[1]).unwrap();
            // Both replays wait for this call, and so begin together.
            gate_callers[0].sum(&gate[0]).unwrap();
            for (graph, caller) in graphs.iter().zip(&callers) {
                caller.stream.follow(&gate_callers[0].stream);
                graph.replay(&caller.stream);
            }
            gate_callers[1].sum(&gate[1]).unwrap();
            if comms[1].synchronize().is_ok() {
                let sums = zeroes.output.to_vec();
                assert!(sums == vec![1.0; COUNT] || sums == vec![2.0; COUNT], "{algorithm:?}");
            }
            drop(comms);
            callers.iter().chain([&zeroes]).for_each(|caller| caller.stream.synchronize());
        }
    });
}

#[test]
fn a_mismatch_under_replay_is_reported() {
    anywhere(|| {
        let comms = job(2, &config());
        let callers = comms.map(|comm| Caller::new(comm, [10, 1 << 20][comm.rank()]));
        let graphs = capture(&comms, &callers, |rank| (0..2).for_each(|_| callers[rank].sum(&comms[rank]).unwrap()));
        graphs.iter().zip(callers.iter()).for_each(|(graph, caller)| graph.replay(&caller.stream));
        eventually(|| comms.iter().all(|comm| matches!(comm.check(), Err(Error::Mismatch { call: 1, .. }))));
        drop(comms);
        callers.iter().for_each(|caller| caller.stream.synchronize());
    });
}

#[test]
fn replayed_sends_are_buffered_for_replayed_receives() {
    anywhere(|| {
        for count in [10, 30_000, 80_000] {
            let comms = job(2, &config().testing_counters_start(4u64.wrapping_neg()));
            let callers = Caller::for_each(&comms, count);
            let graphs = capture(&comms, &callers, |rank| {
                let (comm, Caller { input, output, stream, .. }) = (&comms[rank], &callers[rank]);
                // SAFETY: the mappings hold `count` elements, and outlive the replays.
                unsafe {
                    match rank {
                        0 => comm.send_raw(input.address(), count, DataType::F32, 1, stream.raw()),
                        _ => comm.recv_raw(output.address(), count, DataType::F32, 0, stream.raw()),
                    }
                }
                .unwrap();
            });
            for rounds in [0..3, 3..6, 6..9] {
                for (rank, round) in (0..2).flat_map(|rank| rounds.clone().map(move |round| (rank, round))) {
                    comms.on(rank, |_| {
                        callers[rank].input.copy_from(&ramp(round, count));
                        graphs[rank].replay(&callers[rank].stream);
                        callers[rank].stream.synchronize();
                        assert!(rank == 0 || callers[rank].holds(&ramp(round, count)), "{count}, round {round}");
                    });
                }
            }
            comms.synchronize();
        }
    });
}

/// Between hosts the connection is made at that send, and no thread of quoit's may spoil the capture.
#[test]
fn a_pairs_first_send_may_be_captured() {
    anywhere(|| {
        for count in [10, 300_001] {
            let comms = job(4, &config());
            let callers = Caller::for_each(&comms, count);
            let graphs = capture(&comms, &callers, |rank| {
                let (comm, Caller { input, output, stream, .. }) = (&comms[rank], &callers[rank]);
                // SAFETY: the mappings hold `count` elements, and outlive the replays.
                unsafe {
                    match rank {
                        0 | 1 => comm.send_raw(input.address(), count, DataType::F32, rank + 2, stream.raw()),
                        _ => comm.recv_raw(output.address(), count, DataType::F32, rank - 2, stream.raw()),
                    }
                }
                .unwrap();
                // A thread that made a forbidden call would have time to.
                settle();
            });
            for round in 0..3 {
                comms.ranks().for_each(|rank| callers[rank].input.copy_from(&ramp(rank + round, count)));
                replay(&graphs, &callers);
                for receiver in comms[2..].iter().map(|comm| comm.rank()) {
                    assert!(callers[receiver].holds(&ramp(receiver - 2 + round, count)), "{count}, round {round}");
                }
            }
            comms.synchronize();
        }
    });
}
