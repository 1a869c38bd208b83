// SPDX-License-Identifier: Apache-2.0
//! Once a call has ended on a rank, nobody touches that rank's buffers. An access after they are
//! unmapped would end the process, or the CUDA context.

use std::thread;
use std::time::Duration;

use quoit::{Algorithm, Communicator, Error, OnFault, Op};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::support::*;

/// Rank 0 calls, and the first `early` of its peers too. Then it aborts and unmaps, and the rest call.
fn abort_and_unmap(algorithm: Algorithm, count: usize, early: usize, delay: Duration) {
    let comms = job(3, &crowded(algorithm).on_fault(OnFault::Continue));
    let callers = Caller::for_each(&comms, count);
    // The host refuses a call once it knows of the fault, so late peers are queued behind a gate.
    let gate_for = |late: &Communicator| Communicator::local(&[late.device(); 2], &config()).unwrap();
    let gates: Vec<_> = comms[1 + early..].iter().map(gate_for).collect();
    let mut results = Vec::new();
    for comm in &comms[1..] {
        let mut values = comm.buffer_from(&ramp(comm.rank(), count)).unwrap();
        if comm.rank() > early {
            gates[comm.rank() - 1 - early][0].all_reduce_in_place(values.slice_mut(..0).unwrap(), Op::Sum).unwrap();
        }
        comm.all_reduce_in_place(&mut values, Op::Sum).unwrap();
        results.push(values);
    }

    callers[0].sum(&comms[0]).unwrap();
    thread::sleep(delay);
    comms[0].abort();
    callers[0].stream.finish(&comms[0]);
    callers[0].input.unmap();
    callers[0].output.unmap();

    for gate in &gates {
        sum_ramp(&gate[1], 0).unwrap();
    }
    for result in results {
        match result.to_vec() {
            // The rank may have sent all that a peer needs before it was aborted.
            Ok(values) => assert_eq!(values, ramp_sum(3, count), "{algorithm}"),
            Err(error) => assert!(matches!(error, Error::Aborted { rank: 0, .. }), "{algorithm}: {error}"),
        }
    }
    // This fails if a peer's kernel has killed the context.
    assert_eq!(callers[1].input.to_vec(), ramp(1, count));
}

#[test]
fn late_peers_keep_out_of_unmapped_buffers() {
    limited(|| {
        for algorithm in SCHEDULES {
            for early in 0..2 {
                abort_and_unmap(algorithm, 100_000, early, Duration::from_millis(20));
            }
        }
    });
}

#[test]
fn peers_in_mid_call_are_out_before_the_call_ends() {
    limited(|| {
        let random = &mut SmallRng::seed_from_u64(2);
        for algorithm in SCHEDULES.into_iter().chain([Algorithm::Direct; 20]) {
            let delay = Duration::from_micros(random.random_range(0..if ON_GPU { 100 } else { 1500 }));
            abort_and_unmap(algorithm, 400_000, 2, delay);
        }
    });
}
