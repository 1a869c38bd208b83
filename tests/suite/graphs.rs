// SPDX-License-Identifier: Apache-2.0
//! Calls captured in CUDA graphs.

use quoit::{Communicator, Error, OnFault};

use crate::support::gpu::{Graph, cuda, enter};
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
            SCHEDULES.map(crowded).into_iter().chain([crowded(quoit::Algorithm::Direct).testing_unreachable_rank(1)]);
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
