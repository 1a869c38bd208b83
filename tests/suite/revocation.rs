// SPDX-License-Identifier: Apache-2.0
//! Once a call has ended on a rank, nobody touches that rank's buffers. An access after they are
//! unmapped would end the process, or the CUDA context.

use std::thread;
use std::time::Duration;

use quoit::{Algorithm, Communicator, Error, OnFault, Op};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use quoit_tests::call::Collective::{AllReduce, Barrier};
use quoit_tests::call::{COLLECTIVES, Call};
use quoit_tests::*;

/// Rank 0 calls, and the first `early` of its peers too. Then it aborts and unmaps, and the rest call.
fn abort_and_unmap(algorithm: Algorithm, call: Call, early: usize, delay: Duration) {
    let comms = job(3, &crowded(algorithm).on_fault(OnFault::Continue));
    let room = if call.collective.has_parts() { 3 * call.count } else { call.count };
    let callers = Caller::for_each(&comms, room);
    // The host refuses a call once it knows of the fault, so late peers are queued behind a gate.
    let gate_for = |late: &Communicator| Communicator::local(&[late.device(); 2], &config()).unwrap();
    let gates: Held<_> = comms[1 + early..].iter().map(|late| (late.rank(), gate_for(late))).collect();
    let buffers_for = |comm: &Communicator| {
        let (reads, writes) = call.lengths(comm.rank(), 3);
        [comm.buffer_from(&ramp(comm.rank(), reads)).unwrap(), comm.buffer(writes).unwrap()]
    };
    let mut buffers: Vec<_> = comms[1..].iter().map(buffers_for).collect();
    for (comm, [input, output]) in comms[1..].iter().zip(&mut buffers) {
        if comm.rank() > early {
            let used = if input.is_empty() { &mut *output } else { &mut *input };
            gates[comm.rank()][0].all_reduce_in_place(used.slice_mut(..1).unwrap(), Op::Min).unwrap();
        }
        call.issue(comm, (Some((&*input).into()), output.into()), Op::Sum).unwrap();
    }

    comms.on(0, |comm| {
        call.issue_raw(comm, &callers[0]).unwrap();
        thread::sleep(delay);
        comm.abort();
        callers[0].stream.finish(comm);
        callers[0].input.unmap();
        callers[0].output.unmap();
    });

    for gate in gates.iter() {
        gate[1].all_reduce_in_place(&mut gate[1].buffer_from(&[f32::INFINITY]).unwrap(), Op::Min).unwrap();
    }
    let expected = call.ramp_outputs(3, 0);
    for (comm, [_, output]) in comms[1..].iter().zip(&buffers) {
        match comm.synchronize() {
            // The rank may have sent all that a peer needs before it was aborted.
            Ok(()) => assert!(output.to_vec().unwrap() == expected[comm.rank()], "{algorithm}, {call}"),
            Err(error) => assert!(matches!(error, Error::Aborted { rank: 0, .. }), "{algorithm}, {call}: {error}"),
        }
    }
    // This fails if a peer's kernel has killed the context.
    comms.on(1, |_| assert_eq!(callers[1].input.to_vec(), ramp(1, room)));
}

/// Every collective that has buffers, with the rank that unmaps them as the root and not.
fn calls_on(elements: usize) -> impl Iterator<Item = Call> {
    COLLECTIVES.into_iter().filter(|&collective| collective != Barrier).flat_map(move |collective| {
        let call = Call::new(collective, if collective.has_parts() { elements / 3 } else { elements });
        (0..=usize::from(collective.has_a_root())).map(move |root| Call { root, ..call })
    })
}

#[test]
fn late_peers_keep_out_of_unmapped_buffers() {
    anywhere(|| {
        let sums = SCHEDULES.map(|algorithm| (algorithm, Call::new(AllReduce, 100_000)));
        let direct = calls_on(100_000).skip(1).map(|call| (Algorithm::Direct, call));
        for (algorithm, call) in share_of(direct.chain(sums)) {
            for early in 0..2 {
                abort_and_unmap(algorithm, call, early, Duration::from_millis(20));
            }
        }
    });
}

#[test]
fn peers_in_mid_call_are_out_before_the_call_ends() {
    anywhere(|| {
        let random = &mut SmallRng::seed_from_u64(2);
        let sums = SCHEDULES.into_iter().chain([Algorithm::Direct; 8]);
        let direct = calls_on(400_000).chain(calls_on(400_001)).map(|call| (Algorithm::Direct, call));
        let sums = sums.map(|algorithm| (algorithm, Call::new(AllReduce, 400_000)));
        for (algorithm, call) in share_of(sums.chain(direct)) {
            let delay = Duration::from_micros(random.random_range(0..if ON_GPU { 100 } else { 1500 }));
            abort_and_unmap(algorithm, call, 2, delay);
        }
    });
}
