// SPDX-License-Identifier: Apache-2.0
//! A large launch waits for late peers in one warp, and every fault still ends that wait with the right blame.

use std::time::Duration;

use quoit::{Algorithm, Communicator, Config, Error, Group};
use quoit_tests::call::{COLLECTIVES, Call};
use quoit_tests::script::{Script, ungrouped};
use quoit_tests::step::Case;
use quoit_tests::*;

/// Calls and messages of `LARGE` floats wait so, and those of `SMALL` do not.
const LARGE: usize = 5000;
const SMALL: usize = 10;

fn waiting() -> Config {
    config().knobs("await_bytes=10K")
}

/// The errors of the first of four ranks, which make an all-reduce of these `counts` while the others make none.
fn errors_of_the_first(counts: &[usize], config: &Config) -> Vec<String> {
    let comms = job(4, config);
    let callers = &comms[..counts.len()];
    // A later rank's call may be refused, if the fault is known by then.
    let _results: Vec<_> = callers.iter().map(|comm| sum_ramp(comm, counts[comm.rank()])).collect();
    gather(errors(callers).iter().map(Error::to_string))
}

#[test]
fn every_collective_gives_its_result_when_a_rank_is_late() {
    anywhere(|| {
        let comms = job(3, &waiting());
        for collective in share_of(COLLECTIVES) {
            let cases = [LARGE, SMALL, LARGE].map(|count| Case::ragged(Call::new(collective, count)));
            let mut script = Script::of_cases(&comms, Algorithm::Auto, &cases);
            script.issue(&comms[..2], ungrouped);
            settle();
            script.issue(&comms[2..], ungrouped);
            script.check(&comms);
        }
    });
}

#[test]
fn the_deadline_blames_no_rank_that_is_waiting_too() {
    anywhere(|| {
        for message in errors_of_the_first(&[LARGE; 3], &waiting().timeout(Duration::from_secs(2))) {
            assert_eq!(message, "call 1: timed out after 2s while waiting for rank 3; last call of rank 3: none");
        }
    });
}

#[test]
fn a_mismatch_within_a_host_is_named_although_other_ranks_never_come() {
    anywhere(|| {
        for other in [SMALL, LARGE + 1] {
            let gave =
                format!("rank 0 gave all_reduce({LARGE} x f32, sum), rank 1 gave all_reduce({other} x f32, sum)");
            for message in errors_of_the_first(&[LARGE, other], &waiting().timeout(Duration::MAX)) {
                assert!(message.contains(&gave), "{message}");
            }
        }
    });
}

#[test]
fn a_receive_ends_when_its_sender_is_dropped_or_aborted_or_too_late() {
    anywhere(|| {
        type Ending = fn(&mut Job);
        let endings: [(Ending, u64, &str); 4] = [
            (|comms| comms.dismiss(1), 60, "rank 1 is gone: its communicator was dropped"),
            (|comms| _ = comms.on(1, Communicator::abort), 60, "rank 1 was aborted"),
            (|comms| _ = comms.on(0, Communicator::abort), 60, "rank 0 was aborted"),
            (|_| (), 1, "timed out after 1s while waiting for rank 1"),
        ];
        for (end, seconds, expected) in endings {
            let mut comms = job(2, &waiting().timeout(Duration::from_secs(seconds)));
            comms.on(0, |comm| comm.recv(&mut comm.buffer::<f32>(LARGE).unwrap(), 1).unwrap());
            settle();
            end(&mut comms);
            for error in errors(&comms[..1]) {
                assert!(error.to_string().contains(expected), "{error}");
            }
        }
    });
}

#[test]
fn a_small_send_against_a_large_receive_is_named() {
    anywhere(|| {
        let comms = job(2, &waiting().timeout(Duration::MAX));
        comms.on(1, |comm| comm.recv(&mut comm.buffer::<f32>(LARGE).unwrap(), 0).unwrap());
        comms.on(0, |comm| comm.send(&comm.buffer::<f32>(SMALL).unwrap(), 1).unwrap());
        comms.iter().for_each(|comm| eventually(|| comm.check().is_err()));
        for error in errors(&comms) {
            assert_eq!(error.to_string(), "call 1: rank 0 gave send(10 x f32), rank 1 gave recv(5000 x f32)");
        }
    });
}

/// Rank 2 comes to rank 0's receive only after rank 0's send has gone round.
#[test]
fn a_group_does_not_wait_for_all_of_its_peers() {
    anywhere(|| {
        let comms = job(3, &waiting());
        let received = comms.map(|comm| {
            let (rank, mut received) = (comm.rank(), comm.buffer::<f32>(LARGE).unwrap());
            if rank == 0 {
                let (own, mut group) = (comm.buffer_from(&ramp(0, LARGE)).unwrap(), Group::new());
                group.on(comm).send(&own, 1).unwrap();
                group.on(comm).recv(&mut received, 2).unwrap();
                group.end().unwrap();
            } else {
                comm.recv(&mut received, rank - 1).unwrap();
                comm.send(&received, (rank + 1) % 3).unwrap();
            }
            received
        });
        received.iter().for_each(|values| assert_eq!(values.to_vec().unwrap(), ramp(0, LARGE)));
    });
}

/// The smaller calls take all their blocks at once, and the larger wait first.
#[test]
fn eight_communicators_are_busy_at_once_in_opposite_orders() {
    anywhere(|| {
        let jobs = [(); 8].map(|()| job(2, &config()));
        for count in if ON_GPU { [400_000, 2_000_000] } else { [SMALL, LARGE] } {
            let mut sums = Vec::new();
            for turn in 0..8 {
                for (rank, index) in [turn, 7 - turn].into_iter().enumerate() {
                    sums.extend(jobs[index].on(rank, |comm| sum_ramp(comm, count).unwrap()));
                }
            }
            let expected = ramp_sum(2, count);
            assert!(sums.iter().all(|sum| sum.to_vec().unwrap() == expected));
        }
    });
}
