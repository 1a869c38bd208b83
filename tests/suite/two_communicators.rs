// SPDX-License-Identifier: Apache-2.0
//! Calls of one communicator that are queued behind those of another.

use std::time::Duration;

use quoit::{Communicator, Error, Op};
use quoit_tests::*;

/// With no deadline, only the search for cycles can end their calls.
fn two_jobs() -> [Job; 2] {
    [(); 2].map(|()| job(2, &config().timeout(Duration::MAX).on_fault(quoit::OnFault::Continue)))
}

/// Both may find the cycle. Once one has, the other's calls can go on.
fn assert_one_finds_a_cycle(jobs: &[Job; 2]) {
    let is_cycle = |comm: &Communicator| matches!(comm.check(), Err(Error::Deadlock { waits, .. }) if waits.contains("is queued behind rank") && waits.ends_with("of this communicator"));
    eventually(|| jobs.iter().any(|comms| comms.iter().all(is_cycle)));
    together();
    jobs.iter().flatten().for_each(|comm| _ = comm.synchronize());
}

#[test]
fn opposite_orders_on_one_buffer_are_a_deadlock() {
    anywhere(|| {
        let jobs = two_jobs();
        let mut buffers = jobs[0].map(|comm| comm.buffer::<f32>(10).unwrap());
        together();
        for (rank, values) in jobs[0].ranks().zip(buffers.iter_mut()) {
            jobs[rank][rank].all_reduce_in_place(&mut *values, Op::Sum).unwrap();
            jobs[1 - rank][rank].all_reduce_in_place(values, Op::Sum).unwrap();
        }
        assert_one_finds_a_cycle(&jobs);
    });
}

#[test]
fn so_is_a_receive_before_a_collective_that_its_sender_makes_first() {
    anywhere(|| {
        let jobs = two_jobs();
        let mut buffers = jobs[0].map(|comm| comm.buffer::<f32>(10).unwrap());
        together();
        for (rank, values) in jobs[0].ranks().zip(buffers.iter_mut()) {
            let (messages, collectives) = (&jobs[0][rank], &jobs[1][rank]);
            if rank == 0 {
                messages.recv(&mut *values, 1).unwrap();
            }
            collectives.all_reduce_in_place(&mut *values, Op::Sum).unwrap();
            if rank == 1 {
                messages.send(&*values, 0).unwrap();
            }
        }
        assert_one_finds_a_cycle(&jobs);
    });
}

#[cfg(feature = "cuda")]
#[test]
fn so_are_opposite_orders_on_one_stream() {
    anywhere(|| {
        let jobs = two_jobs();
        let callers = [0, 1].map(|index| Caller::for_each(&jobs[index], 10));
        together();
        for rank in jobs[0].ranks() {
            for index in [rank, 1 - rank] {
                callers[index][rank].sum_on(&jobs[index][rank], callers[0][rank].stream.raw()).unwrap();
            }
        }
        assert_one_finds_a_cycle(&jobs);
        together();
        jobs.iter().flatten().for_each(Communicator::abort);
        callers[0].iter().for_each(|caller| caller.stream.synchronize());
    });
}

#[cfg(feature = "cuda")]
#[test]
fn a_call_that_is_aborted_behind_another_touches_nothing_later() {
    anywhere(|| {
        let jobs = two_jobs();
        let callers = [0, 1].map(|index| Caller::for_each(&jobs[index], 10));
        // Its peer has come, so it would succeed if it began.
        jobs[1].on(1, |comm| callers[1][1].sum(comm).unwrap());
        jobs[1].on(0, |later| {
            let (earlier, stream) = (&jobs[0][0], &callers[0][0].stream);
            // It starts as NaNs, which equal nothing.
            let bits = || callers[1][0].output.to_vec().into_iter().map(f32::to_bits).collect::<Vec<_>>();
            let before = bits();
            callers[0][0].sum_on(earlier, stream.raw()).unwrap();
            callers[1][0].sum_on(later, stream.raw()).unwrap();
            later.abort();
            assert!(matches!(later.synchronize(), Err(Error::Aborted { rank: 0, .. })));
            assert_eq!(earlier.check(), Ok(()));
            earlier.abort();
            stream.synchronize();
            assert_eq!(bits(), before);
        });
        jobs[1].on(1, |comm| comm.synchronize().unwrap_err());
    });
}
