// SPDX-License-Identifier: Apache-2.0
//! Safe calls on the caller's own host memory.

use quoit::{Error, Group, Op, Routing, Slice, SliceMut};
use quoit_tests::*;

/// A GPU refuses host memory, and has nothing more to show.
fn cpu_job(size: usize) -> Option<Job> {
    let comms = job(size, &config());
    if !ON_GPU {
        return Some(comms);
    }
    for comm in &comms {
        assert_refused(comm.all_reduce_in_place(&mut [1u8], Op::Sum), "only to a rank on the CPU device");
    }
    None
}

#[test]
fn a_call_has_ended_when_it_returns() {
    sampled(|| {
        let Some(comms) = cpu_job(3) else { return };
        at_once(comms.iter(), |comm| {
            let rank = comm.rank();
            for count in [0, 5, 300_000] {
                let mut sums = vec![f32::NAN; count];
                comm.all_reduce(&ramp(rank, count), &mut sums, Op::Sum).unwrap();
                assert!(sums == ramp_sum(3, count));
            }
            let mut all = [9u8; 5];
            comm.all_gather_v(&[rank as u8; 2][..rank], &mut all[1..4], &[0, 1, 2]).unwrap();
            assert_eq!(all, [9, 1, 2, 2, 9]);

            // With a buffer as the other side, and with the routing in a slice.
            let (table, mut routed) = ([1u64, 1, 1, 0, 1, 2, 1, 1, 1, 2, 1, 0], comm.buffer(3).unwrap());
            comm.all_to_all_v(&[rank as u8; 3], &mut routed, &Routing::on_device(&table)).unwrap();
            comm.broadcast(&routed, &mut all[..3], 1).unwrap();
            assert_eq!(all[..3], [2, 1, 0]);
            assert_refused(Slice::from(&all).to_vec(), "through its owner");
        });
    });
}

#[test]
fn a_group_waits_only_once_all_its_ranks_are_queued_and_one_that_is_forgotten_queues_nothing() {
    sampled(|| {
        let Some(comms) = cpu_job(2) else { return };
        let (sent, mut received) = (comms.map(|comm| ramp(comm.rank(), 300_000)), comms.map(|_| vec![0.0; 600_000]));
        let mut forgotten = Group::new();
        comms.iter().zip(sent.iter()).for_each(|(comm, sent)| forgotten.on(comm).send(sent, 1 - comm.rank()).unwrap());
        std::mem::forget(forgotten);
        assert!(comms.iter().all(|comm| comm.flight_record().issued().is_empty()));

        let mut group = Group::new();
        for (comm, received) in comms.iter().zip(received.iter_mut()) {
            let (first, second) = SliceMut::from(received).split_at(300_000).unwrap();
            for (peer, part) in [first, second].into_iter().enumerate() {
                group.on(comm).send(&sent[comm.rank()], peer).and_then(|()| group.on(comm).recv(part, peer)).unwrap();
            }
        }
        group.end().unwrap();
        assert!(received.iter().all(|received| *received == [ramp(0, 300_000), ramp(1, 300_000)].concat()));
    });
}

#[test]
fn a_call_that_fails_returns_its_error() {
    sampled(|| {
        let Some(comms) = cpu_job(2) else { return };
        at_once(comms.iter(), |comm| {
            let outcome = comm.all_reduce_in_place(&mut ramp(0, 10 + comm.rank()), Op::Sum);
            assert!(matches!(outcome, Err(Error::Mismatch { .. })), "{outcome:?}");
        });
    });
}
