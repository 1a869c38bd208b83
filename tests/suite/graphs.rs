// SPDX-License-Identifier: Apache-2.0
//! Calls captured in CUDA graphs.

use quoit::{Algorithm, Communicator, DataType, Error, OnFault, Op, Scalar};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::support::call::{COLLECTIVES, Call};
use crate::support::gpu::{Graph, cuda, enter};
use crate::support::routes::Routes;
use crate::support::*;

fn capture(comms: &[Communicator], callers: &[Caller], calls: usize) -> Vec<Graph> {
    let graph =
        |(comm, caller): (_, &Caller)| caller.stream.capture(|| (0..calls).for_each(|_| caller.sum(comm).unwrap()));
    comms.iter().zip(callers).map(graph).collect()
}

#[test]
fn replays_and_eager_calls_mix_on_every_schedule() {
    limited(|| {
        let configs =
            SCHEDULES.map(crowded).into_iter().chain([crowded(Algorithm::Direct).testing_unreachable_rank(1)]);
        for (config, count) in configs.flat_map(|config| [77, 400_001].map(|count| (config.clone(), count))) {
            let comms = job(4, &config.testing_counters_start(9u64.wrapping_neg()));
            let callers = Caller::for_each(&comms, count);
            let graphs = capture(&comms, &callers, 3);
            for round in 0..5 {
                for (rank, caller) in callers.iter().enumerate() {
                    caller.input.copy_from(&ramp(rank + round, count));
                }
                for (rank, caller) in callers.iter().enumerate() {
                    if (rank + round) % 3 == 0 {
                        (0..3).for_each(|_| caller.sum(&comms[rank]).unwrap());
                    } else {
                        graphs[rank].replay(&caller.stream);
                    }
                }
                let expected: Vec<_> = ramp_sum(4, count).iter().map(|sum| sum + 4.0 * round as f32).collect();
                for caller in &callers {
                    caller.stream.synchronize();
                    assert!(caller.output.to_vec() == expected, "round {round}");
                }
            }
            comms.iter().for_each(|comm| comm.synchronize().unwrap());
        }
    });
}

#[test]
fn every_collective_replays_on_every_schedule() {
    limited(|| {
        const COUNT: usize = 30_001;
        for algorithm in SCHEDULES {
            let comms = job(3, &crowded(algorithm).testing_counters_start(9u64.wrapping_neg()));
            let callers = Caller::for_each(&comms, 3 * COUNT);
            for call in COLLECTIVES.map(|collective| Call { root: 2, ..Call::new(collective, COUNT) }) {
                let issue = |rank: usize| call.issue_raw(&comms[rank], &callers[rank]).unwrap();
                let graphs = [0, 1, 2].map(|rank| callers[rank].stream.capture(|| issue(rank)));
                for round in 0..4 {
                    for (rank, caller) in callers.iter().enumerate() {
                        caller.input.copy_from(&ramp(rank + round, caller.count));
                        caller.output.copy_from(&vec![f32::NAN; caller.count]);
                    }
                    for (rank, caller) in callers.iter().enumerate() {
                        if rank == round { issue(rank) } else { graphs[rank].replay(&caller.stream) }
                    }
                    callers.iter().for_each(|caller| caller.stream.synchronize());
                    for (caller, expected) in callers.iter().zip(call.ramp_outputs(3, round)) {
                        assert!(caller.holds(&expected), "{algorithm}, {call}, round {round}");
                    }
                }
            }
            comms.iter().for_each(|comm| comm.synchronize().unwrap());
        }
    });
}

#[test]
fn a_replay_follows_the_routing_that_the_device_holds_by_then() {
    limited(|| {
        const LARGEST: usize = 100_000;
        const ROOM: usize = 4 * (LARGEST + 4);
        for direct in [true, false] {
            let (comms, random) = (job(4, &config().direct(direct)), &mut SmallRng::seed_from_u64(3));
            let callers = Caller::for_each(&comms, ROOM);
            let tables: Vec<_> = comms.iter().map(|comm| Mapping::new(comm, &[0u64; 16])).collect();
            let route = |rank: usize| callers[rank].route(&comms[rank], ROOM, &tables[rank]).unwrap();
            let graphs = [0, 1, 2, 3].map(|rank| callers[rank].stream.capture(|| route(rank)));
            let inputs = [0, 1, 2, 3].map(|rank| ramp(rank, ROOM));
            for largest in [LARGEST, 10, 0, LARGEST, 3000] {
                let routes = Routes::random(random, 4, largest);
                for (rank, caller) in callers.iter().enumerate() {
                    tables[rank].copy_from(&routes[rank].table());
                    caller.output.copy_from(&vec![0.0; ROOM]);
                }
                graphs.iter().zip(&callers).for_each(|(graph, caller)| graph.replay(&caller.stream));
                callers.iter().for_each(|caller| caller.stream.synchronize());
                for (rank, caller) in callers.iter().enumerate() {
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
    limited(|| {
        let comms = job(2, &config());
        let callers = Caller::for_each(&comms, 1000);
        let scalars = [0, 1].map(|rank| Mapping::new(&comms[rank], &[0f32]));
        let graphs = [0, 1].map(|rank| {
            let Caller { input, output, stream, count } = &callers[rank];
            // SAFETY: the mappings outlive the replays.
            stream.capture(|| unsafe {
                let op = Op::PreMulSum(Scalar::on_device(scalars[rank].address(), DataType::F32));
                comms[rank]
                    .all_reduce_raw(input.address(), output.address(), *count, DataType::F32, op, stream.raw())
                    .unwrap();
            })
        });
        for factors in [[2.0, 3.0], [-1.0, 0.5]] {
            scalars.iter().zip(factors).for_each(|(scalar, factor)| scalar.copy_from(&[factor]));
            graphs.iter().zip(&callers).for_each(|(graph, caller)| graph.replay(&caller.stream));
            callers.iter().for_each(|caller| caller.stream.synchronize());
            let expected: Vec<_> =
                ramp(0, 1000).iter().map(|low| low * factors[0] + (low + 1.0) * factors[1]).collect();
            assert!(callers.iter().all(|caller| caller.holds(&expected)), "{factors:?}");
        }
    });
}

#[test]
fn calls_on_two_streams_of_one_capture_run_in_order() {
    limited(|| {
        let comms = job(2, &config());
        let (callers, others) = (Caller::for_each(&comms, 1 << 20), Caller::for_each(&comms, 10));
        let graph = |rank: usize| {
            let (main, side) = (&callers[rank], &others[rank]);
            main.stream.capture(|| {
                side.stream.follow(&main.stream);
                main.sum(&comms[rank]).unwrap();
                side.sum(&comms[rank]).unwrap();
                main.stream.follow(&side.stream);
            })
        };
        let graphs = [graph(0), graph(1)];
        graphs[0].replay(&callers[0].stream);
        settle();
        graphs[1].replay(&callers[1].stream);
        callers.iter().for_each(|caller| caller.stream.synchronize());
        assert_eq!(others[0].output.to_vec(), ramp_sum(2, 10));
    });
}

#[test]
fn replays_that_overlap_are_a_fault() {
    limited(|| {
        let comms = job(2, &config().on_fault(OnFault::Continue));
        let callers = [10, 1 << 20].map(|count| Caller::new(&comms[0], count));
        let graphs = callers.each_ref().map(|caller| caller.stream.capture(|| caller.sum(&comms[0]).unwrap()));
        graphs.iter().zip(&callers).for_each(|(graph, caller)| graph.replay(&caller.stream));
        callers.iter().for_each(|caller| caller.stream.synchronize());
        assert!(matches!(comms[0].check(), Err(Error::Overlap { rank: 0, .. })), "{:?}", comms[0].check());
    });
}

#[test]
fn a_mismatch_under_replay_is_reported() {
    limited(|| {
        let comms = job(2, &config());
        let callers = [Caller::new(&comms[0], 10), Caller::new(&comms[1], 1 << 20)];
        let graphs = capture(&comms, &callers, 2);
        graphs.iter().zip(&callers).for_each(|(graph, caller)| graph.replay(&caller.stream));
        eventually(|| matches!(comms[0].check(), Err(Error::Mismatch { call: 1, .. })));
        drop(comms);
        callers.iter().for_each(|caller| caller.stream.synchronize());
    });
}

fn free_memory() -> usize {
    let (mut free, mut total) = (0, 0);
    enter(0);
    cuda!(cuMemGetInfo_v2(&raw mut free, &raw mut total));
    free
}

#[test]
fn a_graph_keeps_its_communicators_memory_and_no_longer() {
    limited(|| {
        const SCRATCH: usize = 1 << 30;
        drop(job(1, &config()));
        let is_held = {
            let before = free_memory();
            move || free_memory() + SCRATCH / 2 < before
        };
        let comms = job(2, &config().scratch(SCRATCH));
        let callers = Caller::for_each(&comms, 1000);
        let graphs = capture(&comms, &callers, 1);
        drop(comms);
        settle();
        assert!(is_held());
        graphs[0].replay(&callers[0].stream);
        callers[0].stream.synchronize();
        drop(graphs);
        eventually(|| !is_held());
    });
}
