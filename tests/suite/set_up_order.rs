// SPDX-License-Identifier: Apache-2.0
//! Set-up calls have their place among a rank's calls, and ranks that differ on it are told so.

use std::thread;
use std::time::Duration;

use quoit::{Communicator, Error, Requirements, Result};
use quoit_tests::*;

type SetUp = fn(&Communicator) -> Result<()>;

const SET_UPS: [(SetUp, &str); 5] = [
    (|comm| comm.split(Some(0), 0).map(drop), "split"),
    (|comm| comm.window::<u8>(16).map(drop), "make a window"),
    (|comm| comm.device_communicator(&Requirements::default()).map(drop), "make a device communicator"),
    (Communicator::suspend, "suspend"),
    (|comm| comm.connect(1).map(drop), "connect ranks 0 and 1"),
];

/// No deadline comes to the rescue.
fn patient_job(size: usize) -> Job {
    job(size, &config().timeout(Duration::MAX).join_timeout(Duration::MAX))
}

#[test]
fn a_set_up_call_against_a_collective_is_a_mismatch_and_the_ranks_can_split_afterwards() {
    anywhere(|| {
        for (set_up, name) in share_of(SET_UPS) {
            let comms = patient_job(3);
            assert_sums(&comms, 10);
            // On one GPU an allocation may wait for a kernel that is running.
            let mut buffers = comms.map(|comm| comm.buffer::<f32>(10).unwrap());
            together();
            at_once(comms.iter().zip(buffers.iter_mut()), |(comm, values)| {
                let error = match comm.rank() {
                    0 => set_up(comm),
                    _ => comm.all_reduce_in_place(&mut *values, quoit::Op::Sum).and_then(|()| comm.synchronize()),
                };
                let error = error.unwrap_err();
                assert!(matches!(error, Error::Mismatch { .. }), "{name}: {error:?}");
                assert_eq!(
                    error.to_string(),
                    format!("call 2: rank 0 came to {name}, ranks 1-2 gave all_reduce(10 x f32, sum)")
                );
                assert_eq!(comm.split(Some(0), 0).unwrap().unwrap().size(), 3);
            });
        }
    });
}

#[test]
fn a_window_against_a_split_is_a_mismatch() {
    anywhere(|| {
        at_once(patient_job(2).iter(), |comm| {
            let error = SET_UPS[comm.rank()].0(comm).unwrap_err();
            assert_eq!(error.to_string(), "call 1: rank 0 came to split, rank 1 came to make a window");
            SET_UPS[0].0(comm).unwrap();
        });
    });
}

#[test]
fn ranks_can_split_after_a_revocation_whichever_of_them_tried_to_make_windows() {
    anywhere(|| {
        at_once(patient_job(2).iter(), |comm| {
            if comm.rank() == 0 {
                assert_refused(comm.window::<u8>(16), "rank 1 is gone: it revoked the communicator");
                comm.window::<u8>(16).unwrap_err();
            } else {
                comm.revoke();
            }
            SET_UPS[0].0(comm).unwrap();
        });
    });
}

#[test]
fn a_split_gives_way_to_a_shrink() {
    anywhere(|| {
        at_once(patient_job(2).iter(), |comm| {
            if comm.rank() == 0 {
                let waits =
                    "rank 0 waits to split and needs rank 1, which waits to shrink to the survivors and needs rank 0";
                assert_refused(comm.split(Some(0), 0), waits);
            }
            assert_eq!(comm.shrink_to_survivors().unwrap().size(), 2);
        });
    });
}

#[test]
fn a_rank_that_is_late_for_a_collective_and_for_the_split_after_it_is_no_fault() {
    anywhere(|| {
        let comms = patient_job(3);
        let mut buffers = comms.map(|comm| comm.buffer::<f32>(10).unwrap());
        together();
        at_once(comms.iter().zip(buffers.iter_mut()), |(comm, values)| {
            if comm.rank() == 2 {
                thread::sleep(Duration::from_millis(2500));
            }
            comm.all_reduce_in_place(&mut *values, quoit::Op::Sum).unwrap();
            // One waits for the collective first, and one does not.
            if comm.rank() == 1 {
                comm.synchronize().unwrap();
            }
            comm.split(Some(0), 0).unwrap();
            assert_eq!(comm.synchronize(), Ok(()));
        });
    });
}

#[test]
fn a_set_up_call_that_times_out_names_the_rank_that_never_came() {
    anywhere(|| {
        let comms = job(4, &config().join_timeout(Duration::from_secs(3)));
        at_once(comms.iter().filter(|comm| comm.rank() != 1), |comm| {
            let error = comm.split(Some(0), 0).unwrap_err();
            assert!(matches!(&error, Error::Bootstrap { missing, .. } if *missing == [1]), "{error:?}");
        });
    });
}

#[test]
fn a_step_that_has_given_way_fails_for_a_rank_that_comes_to_it_later() {
    anywhere(|| {
        let comms = job(2, &config());
        let is_deadlock = |comm: &Communicator| matches!(comm.window::<u8>(64), Err(Error::Deadlock { .. }));
        at_once(comms.iter(), |comm| {
            assert!(comm.rank() == 1 || is_deadlock(comm));
            comm.connect(1 - comm.rank()).unwrap();
            assert!(comm.rank() == 0 || is_deadlock(comm));
            comm.window::<u8>(64).unwrap()
        });
        assert_sums(&comms, 10);
    });
}
