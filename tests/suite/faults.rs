// SPDX-License-Identifier: Apache-2.0
//! Calls that fail end on every rank, and say why.

use std::time::Duration;

use quoit::{Algorithm, Buffer, Communicator, Error, Op, bf16};

use crate::support::call::{COLLECTIVES, Call};
use crate::support::script::{Script, ungrouped};
use crate::support::step::Case;
use crate::support::*;

/// A later rank's call may be refused, if the fault is known by then.
fn try_ramps(comms: &[Communicator], count: impl Fn(usize) -> usize) -> Vec<Buffer<f32>> {
    comms.iter().filter_map(|comm| sum_ramp(comm, count(comm.rank())).ok()).collect()
}

#[test]
fn an_abort_ends_the_queued_calls_of_every_rank() {
    limited(|| {
        for algorithm in SCHEDULES {
            let comms = job(4, &crowded(algorithm));
            let results: Vec<_> = (0..20).flat_map(|_| try_ramps(&comms[..3], |_| 5000)).collect();
            settle();
            let handle = comms[1].abort_handle();
            std::thread::spawn(move || handle.abort());
            for error in errors(&comms[..3]) {
                assert!(matches!(error, Error::Aborted { rank: 1, .. }), "{algorithm}: {error}");
            }
            assert!(results.iter().all(|result| result.to_vec().is_err()) && results.len() == 60);
        }
    });
}

/// The missing rank is never the root, so the others have all the data that a broadcast needs.
#[test]
fn an_abort_ends_every_collective_on_every_schedule() {
    limited(|| {
        for (round, algorithm) in SCHEDULES.into_iter().enumerate() {
            for collective in COLLECTIVES {
                let comms = job(3, &crowded(algorithm));
                let case = Case::ragged(Call { root: round % 2, ..Call::new(collective, 2000) });
                let mut script = Script::of_cases(&comms, algorithm, &[case; 2]);
                script.issue(&comms[..2], ungrouped);
                settle();
                comms[1].abort();
                for error in errors(&comms[..2]) {
                    assert!(matches!(error, Error::Aborted { rank: 1, .. }), "{algorithm}, {collective:?}: {error}");
                }
            }
        }
    });
}

#[test]
fn even_an_empty_collective_waits_for_every_rank() {
    limited(|| {
        for collective in COLLECTIVES {
            let comms = job(2, &config().timeout(Duration::from_millis(20)));
            let mut script = Script::of_cases(&comms, Algorithm::Auto, &[Case::aligned(Call::new(collective, 0))]);
            script.issue(&comms[..1], ungrouped);
            let error = comms[0].synchronize().unwrap_err();
            assert_eq!(error.to_string(), "call 1: timed out after 20ms while waiting for rank 1", "{collective:?}");
        }
    });
}

#[test]
fn an_abort_says_who_was_missing() {
    limited(|| {
        // The message is this full only once the wait has been long.
        eventually(|| {
            let comms = job(4, &config());
            let _results = try_ramps(&comms[..2], |_| 10);
            settle();
            comms[0].abort();
            let expected = "call 1: rank 0 was aborted while waiting for ranks 2-3";
            errors(&comms[..2]).iter().all(|error| error.to_string() == expected)
        });
    });
}

#[test]
fn the_deadline_names_the_call_and_the_missing_rank() {
    limited(|| {
        for algorithm in SCHEDULES {
            let comms = job(2, &crowded(algorithm).timeout(Duration::from_millis(50)));
            let _result = sum_ramp(&comms[0], 5000);
            let error = comms[0].synchronize().unwrap_err();
            assert_eq!(error.to_string(), "call 1: timed out after 50ms while waiting for rank 1", "{algorithm}");
            assert_eq!(comms[1].check(), Err(error));
        }
    });
}

#[test]
fn a_long_wait_that_has_ended_does_not_count_against_later_calls() {
    limited(|| {
        let timeout = Duration::from_secs(2);
        let comms = job(2, &config().timeout(timeout));
        for _ in 0..2 {
            let first = sum_ramp(&comms[0], 10).unwrap();
            settle();
            let _second = sum_ramp(&comms[1], 10).unwrap();
            assert_eq!(first.to_vec().unwrap(), ramp_sum(2, 10));
            std::thread::sleep(timeout + Duration::from_millis(100));
        }
    });
}

#[test]
fn different_types_fail_and_the_first_fault_is_kept() {
    limited(|| {
        let comms = job(2, &config());
        let good = try_ramps(&comms, |_| 100);
        let mut floats = comms[0].buffer::<f32>(8).unwrap();
        comms[0].all_reduce_in_place(&mut floats, Op::Sum).unwrap();
        comms[1].all_reduce_in_place(&mut comms[1].buffer::<bf16>(8).unwrap(), Op::Sum).unwrap();

        let error = floats.to_vec().unwrap_err();
        let expected = "call 2: rank 0 gave all_reduce(8 x f32, sum), rank 1 gave all_reduce(8 x bf16, sum)";
        assert_eq!(error.to_string(), expected);
        for comm in &comms {
            comm.abort();
            assert_eq!(comm.check().as_ref(), Err(&error));
            assert_eq!(comm.synchronize().as_ref(), Err(&error));
            assert_eq!(sum_ramp(comm, 1).unwrap_err(), error);
        }
        assert_eq!(good[0].to_vec().unwrap(), ramp_sum(2, 100));
    });
}

#[test]
fn a_call_that_needs_a_dropped_rank_names_it() {
    limited(|| {
        for algorithm in SCHEDULES {
            let mut comms = job(3, &crowded(algorithm));
            drop(comms.pop());
            assert_eq!(comms[0].check(), Ok(()));
            let _results = try_ramps(&comms, |_| 5000);
            for error in errors(&comms) {
                assert_eq!(error.to_string(), "call 1: rank 2 is gone: its communicator was dropped", "{algorithm}");
            }
        }
    });
}

#[test]
fn leaving_after_the_last_call_spoils_nothing() {
    limited(|| {
        for (round, algorithm) in SCHEDULES.repeat(4).into_iter().enumerate() {
            let mut comms = job(4, &crowded(algorithm));
            let results = try_ramps(&comms, |_| 30_000);
            let leaver = comms.remove(round % 4);
            let _next_call = sum_ramp(&leaver, 1);
            results[leaver.rank()].to_vec().unwrap();
            if round % 2 == 0 {
                leaver.abort();
            }
            drop(leaver);
            comms.iter().for_each(|comm| comm.synchronize().unwrap());
            assert!(results.iter().all(|result| result.to_vec().unwrap() == ramp_sum(4, 30_000)), "{algorithm}");
        }
    });
}

#[test]
fn dropping_with_calls_queued_returns_and_fails_their_results() {
    limited(|| {
        for algorithm in SCHEDULES {
            let mut comms = job(3, &crowded(algorithm));
            let results: Vec<_> = (0..10).flat_map(|_| try_ramps(&comms[..2], |_| 5000)).collect();
            let handle = comms[0].abort_handle();
            comms.rotate_left(algorithm as usize % 3);
            drop(comms);
            handle.abort();
            assert!(results.iter().all(|result| result.to_vec().is_err()), "{algorithm}");
        }
    });
}

#[test]
fn a_fault_leaves_other_communicators_working() {
    limited(|| {
        let (stuck, healthy) = (job(2, &config()), job(2, &config()));
        let _waiting = sum_ramp(&stuck[0], 10);
        for _ in 0..2 {
            assert_eq!(try_ramps(&healthy, |_| 999)[0].to_vec().unwrap(), ramp_sum(2, 999));
            stuck[0].abort();
        }
    });
}

#[test]
fn the_fault_word_shows_a_failed_call() {
    limited(|| {
        let comms = job(2, &config());
        let (probe, copy) = (job(1, &config()).remove(0), Mapping::new(&comms[0], &[0f32; 2]));
        let stream = Stream::new(&probe);
        // An all-reduce over one rank is a kernel that copies.
        let read = || {
            let (word, f32) = (comms[0].fault_address(), quoit::DataType::F32);
            // SAFETY: both hold eight bytes, and no kernel of that communicator is running.
            unsafe { probe.all_reduce_raw(word, copy.address(), 2, f32, Op::Sum, stream.raw()) }.unwrap();
            stream.finish(&probe);
            copy.to_vec().iter().any(|half| half.to_bits() != 0)
        };
        assert!(!read());
        let _results = try_ramps(&comms, |rank| rank);
        comms[0].synchronize().unwrap_err();
        assert!(read());
    });
}
