// SPDX-License-Identifier: Apache-2.0
//! Groups on the caller's own streams, eager and captured.

use quoit::{Algorithm, Communicator, DataType, Group};
use quoit_cuda_sys::codes::NOT_READY;

use quoit_tests::call::Call;
use quoit_tests::call::Collective::{AllGather, AllReduce, ReduceScatter};
use quoit_tests::*;

/// Adds a send of all of `source` to the other rank of two, on `sender`'s stream, and the receive that mirrors it.
fn swap<'a>(group: &mut Group<'a>, comm: &'a Communicator, source: &Mapping, sender: &Caller, receiver: &Caller) {
    let (peer, count, f32) = (1 - comm.rank(), receiver.count, DataType::F32);
    // SAFETY: the mappings are equally long, and each test keeps them until its calls have ended.
    unsafe {
        group.on(comm).send_raw(source.address(), count, f32, peer, sender.stream.raw()).unwrap();
        group.on(comm).recv_raw(receiver.output.address(), count, f32, peer, receiver.stream.raw()).unwrap();
    }
}

#[test]
fn a_group_follows_the_work_on_each_of_its_streams_and_holds_up_each() {
    anywhere(|| {
        let [comms, upstream] = [(); 2].map(|()| job(2, &crowded(Algorithm::Auto)));
        let [firsts, senders, receivers] = [(); 3].map(|()| Caller::for_each(&comms, 1000));
        let latecomer = upstream.on(1, |comm| Caller::new(comm, 1000));
        // Rank 0 has nothing to send until the latecomer has called.
        upstream.on(0, |comm| senders[0].sum(comm).unwrap());
        for rank in comms.ranks() {
            let (mut group, source) = (Group::new(), [&senders[rank].output, &senders[rank].input][rank]);
            Call::new(AllReduce, 1000).join_raw(&mut group, &comms[rank], &firsts[rank]).unwrap();
            swap(&mut group, &comms[rank], source, &senders[rank], &receivers[rank]);
            group.end().unwrap();
        }
        settle();
        upstream.on(1, |comm| {
            assert_eq!(receivers[1].stream.query(), NOT_READY);
            latecomer.as_ref().unwrap().sum(comm).unwrap();
        });
        for (callers, rank, expected) in
            [(&receivers, 1, ramp_sum(2, 1000)), (&receivers, 0, ramp(1, 1000)), (&firsts, 0, ramp_sum(2, 1000))]
        {
            comms.on(rank, |_| {
                callers[rank].stream.synchronize();
                assert!(callers[rank].holds(&expected));
            });
        }
        comms.iter().chain(&upstream).for_each(|comm| comm.synchronize().unwrap());
    });
}

#[test]
fn a_captured_group_replays_and_matches_an_eager_one() {
    anywhere(|| {
        for count in [50, 200_001] {
            let [comms, others] = [(); 2].map(|()| job(2, &crowded(Algorithm::Auto)));
            let calls = [AllGather, ReduceScatter, AllReduce].map(|collective| Call::new(collective, count));
            let callers = comms.map(|comm| [(); 4].map(|()| Caller::new(comm, 2 * count)));
            // One stream forks into four, which carry a group on two communicators, and joins them again.
            let step = |rank: usize| {
                let ([main, sides @ ..], mut group) = (&callers[rank], Group::new());
                sides.iter().for_each(|side| side.stream.follow(&main.stream));
                swap(&mut group, &comms[rank], &main.input, main, main);
                for ((call, side), comms) in calls.iter().zip(sides).zip([&comms, &comms, &others]) {
                    call.join_raw(&mut group, &comms[rank], side).unwrap();
                }
                group.end().unwrap();
                sides.iter().for_each(|side| main.stream.follow(&side.stream));
            };
            let graphs = comms.map(|comm| callers[comm.rank()][0].stream.capture(|| step(comm.rank())));
            for round in 0..5 {
                for (rank, callers) in comms.ranks().zip(callers.iter()) {
                    callers.iter().for_each(|caller| caller.input.copy_from(&ramp(rank + round, 2 * count)));
                }
                for (rank, graph) in comms.ranks().zip(graphs.iter()) {
                    if round == 2 * rank + 1 { step(rank) } else { graph.replay(&callers[rank][0].stream) }
                }
                callers.iter().for_each(|[main, ..]| main.stream.synchronize());
                for (rank, [main, sides @ ..]) in comms.ranks().zip(callers.iter()) {
                    assert!(main.holds(&ramp(1 - rank + round, 2 * count)), "round {round}");
                    for (call, side) in calls.iter().zip(sides) {
                        assert!(side.holds(&call.ramp_outputs(2, round)[rank]), "{call}, round {round}");
                    }
                }
            }
            comms.iter().chain(&others).for_each(|comm| comm.synchronize().unwrap());
        }
    });
}
