// SPDX-License-Identifier: Apache-2.0
//! Ranks that wait for each other in a cycle are told so, and ranks that are merely late are not.

use std::thread;
use std::time::Duration;

use quoit::{Communicator, Error, Group, Routing};
use quoit_tests::*;

/// So many floats are one more than can be buffered.
const TOO_LARGE: usize = (1 << 18) + 1;

/// With no deadline, only the search for cycles can end these calls.
fn assert_deadlock(ranks: usize, calls: fn(&Communicator) -> quoit::Result<()>, expected: &str) {
    // In the second, every launch waits for its peers in one warp.
    let jobs = ["", "await_bytes=0"].map(|knobs| job(ranks, &config().timeout(Duration::MAX).knobs(knobs)));
    jobs.iter().for_each(|comms| assert_sums(comms, 10));
    for comms in &jobs {
        comms.in_turn(|comm| calls(comm).unwrap());
    }
    for comm in jobs.iter().flatten() {
        eventually(|| comm.check().is_err());
        let error = comm.synchronize().unwrap_err();
        assert!(matches!(error, Error::Deadlock { call: 2, .. }), "{error}");
        assert_eq!(error.to_string(), format!("call 2: deadlock: {expected}"));
    }
}

#[test]
fn both_send_before_they_receive() {
    sampled(|| {
        let swap = |comm: &Communicator| {
            comm.send(&comm.buffer::<f32>(TOO_LARGE)?, 1 - comm.rank())?;
            comm.recv(&mut comm.buffer::<f32>(TOO_LARGE)?, 1 - comm.rank())
        };
        assert_deadlock(2, swap, "rank 0 waits to send to rank 1, which waits to send to rank 0");
    });
}

#[test]
fn both_send_more_than_is_buffered() {
    sampled(|| {
        let many = |comm: &Communicator| (0..17).try_for_each(|_| comm.send(&comm.buffer::<u8>(1)?, 1 - comm.rank()));
        let much =
            |comm: &Communicator| (0..3).try_for_each(|_| comm.send(&comm.buffer::<u8>(1 << 20)?, 1 - comm.rank()));
        for calls in share_of([many as fn(&Communicator) -> _, much]) {
            assert_deadlock(2, calls, "rank 0 waits to send to rank 1, which waits to send to rank 0");
        }
    });
}

/// Rank 0 waits for rank 1 only to receive. Its send has ended, although rank 1 has not begun that message.
#[test]
fn a_buffered_send_is_no_part_of_a_cycle() {
    sampled(|| {
        let calls = |comm: &Communicator| {
            let (own, mut received, mut group) = (comm.buffer::<u8>(1)?, comm.buffer::<u8>(1)?, Group::new());
            match comm.rank() {
                0 => group.on(comm).send(&own, 1).and_then(|()| group.on(comm).recv(&mut received, 1))?,
                rank => group.on(comm).recv(&mut received, (rank + 1) % 3)?,
            }
            group.end()
        };
        let waits = "rank 0 waits to receive from rank 1, which waits to receive from rank 2, which waits to receive from rank 0";
        assert_deadlock(3, calls, waits);
    });
}

#[test]
fn a_ring_of_receives_with_a_rank_outside_it() {
    anywhere(|| {
        let receive = |comm: &Communicator| match comm.rank() {
            0 => Ok(()),
            rank => comm.recv(&mut comm.buffer::<u8>(1)?, rank % 3 + 1),
        };
        let waits = "rank 1 waits to receive from rank 2, which waits to receive from rank 3, which waits to receive from rank 1";
        assert_deadlock(4, receive, waits);
    });
}

#[test]
fn a_collective_against_a_receive_while_another_rank_is_late() {
    anywhere(|| {
        let calls = |comm: &Communicator| match comm.rank() {
            0 => sum_ramp(comm, 10).map(drop),
            1 => Ok(()),
            _ => comm.recv(&mut comm.buffer::<u8>(1)?, 0),
        };
        assert_deadlock(3, calls, "rank 0 waits in the collective for rank 2, which waits to receive from rank 0");
    });
}

#[test]
fn an_uneven_all_to_all_against_a_receive() {
    anywhere(|| {
        let calls = |comm: &Communicator| {
            let (input, mut output) = (comm.buffer::<u8>(2)?, comm.buffer::<u8>(2)?);
            match comm.rank() {
                0 => comm.all_to_all_v(&input, &mut output, &Routing::from_counts(&[1, 1], &[1, 1])),
                _ => comm.recv(&mut comm.buffer::<u8>(1)?, 0),
            }
        };
        assert_deadlock(2, calls, "rank 0 waits in the collective for rank 1, which waits to receive from rank 0");
    });
}

#[test]
fn an_uneven_all_to_all_against_a_large_send() {
    anywhere(|| {
        let calls = |comm: &Communicator| {
            let (input, mut output) = (comm.buffer::<u8>(2)?, comm.buffer::<u8>(2)?);
            match comm.rank() {
                0 => comm.all_to_all_v(&input, &mut output, &Routing::from_counts(&[1, 1], &[1, 1])),
                _ => comm.send(&comm.buffer::<f32>(TOO_LARGE)?, 0),
            }
        };
        assert_deadlock(2, calls, "rank 0 waits in the collective for rank 1, which waits to send to rank 0");
    });
}

#[test]
fn a_chain_of_waits_for_a_late_rank_is_no_deadlock() {
    anywhere(|| {
        let comms = job(4, &config());
        let pass_on = |comm: &Communicator| {
            let (rank, mut group) = (comm.rank(), Group::new());
            let (own, mut received) = (comm.buffer_from(&[rank as u8]).unwrap(), comm.buffer::<u8>(1).unwrap());
            group.on(comm).send(&own, (rank + 1) % 4).unwrap();
            group.on(comm).recv(&mut received, (rank + 3) % 4).unwrap();
            group.end().unwrap();
            (received, sum_ramp(comm, 10).unwrap())
        };
        let mut results: Vec<_> = (0..3).map(|rank| comms.on(rank, pass_on)).collect();
        thread::sleep(Duration::from_millis(2500));
        results.push(comms.on(3, pass_on));
        for (rank, (received, sum)) in results.into_iter().enumerate().filter_map(|(rank, held)| Some((rank, held?))) {
            assert_eq!((received.to_vec(), sum.to_vec()), (Ok(vec![(rank as u8 + 3) % 4]), Ok(ramp_sum(4, 10))));
        }
    });
}
