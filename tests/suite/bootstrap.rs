// SPDX-License-Identifier: Apache-2.0
//! Small messages between the ranks' hosts.

use std::time::Duration;

use quoit::{Communicator, Error};
use quoit_tests::*;

const LARGEST: usize = 64 << 10;

fn message(rank: usize, len: usize) -> Vec<u8> {
    (0..len).map(|index| (rank + index % 251) as u8).collect()
}

#[test]
fn a_pairs_messages_arrive_in_order_and_sends_wait_for_nobody() {
    sampled(|| {
        let (comms, lengths) = (job(5, &config()), [3, 0, LARGEST, 1, 3]);
        let peers_of = |comm: &Communicator| Vec::from_iter((0..5).filter(|&peer| peer != comm.rank()));
        comms.in_turn(|comm| {
            for (peer, len) in peers_of(comm).into_iter().flat_map(|peer| lengths.map(|len| (peer, len))) {
                comm.bootstrap().send(&message(7 * comm.rank() + peer, len), peer).unwrap();
            }
        });
        for comm in &comms {
            for (peer, len) in peers_of(comm).into_iter().rev().flat_map(|peer| lengths.map(|len| (peer, len))) {
                assert!(comm.bootstrap().recv(peer).unwrap() == message(7 * peer + comm.rank(), len));
            }
        }
    });
}

#[test]
fn all_gather_takes_a_length_for_each_rank() {
    sampled(|| {
        for ranks in share_of([1, 2, 3, 7]) {
            at_once(&job(ranks, &config()), |comm| {
                for round in 0..3 {
                    let part = |rank: usize| message(rank, [0, 100, LARGEST][(rank + round) % 3]);
                    let expected: Vec<_> = (0..ranks).map(part).collect();
                    assert!(comm.bootstrap().all_gather(&part(comm.rank())).unwrap() == expected);
                    comm.bootstrap().barrier().unwrap();
                }
            });
        }
    });
}

#[test]
fn a_barrier_waits_for_every_rank_until_the_deadline() {
    anywhere(|| {
        let comms = job(4, &config().timeout(Duration::from_millis(200)));
        for outcome in at_once(&comms[..3], |comm| comm.bootstrap().barrier()) {
            assert!(matches!(&outcome, Err(Error::Bootstrap { missing, .. }) if !missing.is_empty()), "{outcome:?}");
        }
    });
}

#[test]
fn a_receive_ends_at_the_deadline_on_an_abort_and_when_the_peer_has_gone() {
    anywhere(|| {
        job(3, &config().timeout(Duration::from_millis(30))).on(0, |comm| {
            let outcome = comm.bootstrap().recv(2);
            assert!(matches!(&outcome, Err(Error::Bootstrap { missing, .. }) if *missing == [2]), "{outcome:?}");
        });

        let mut comms = job(3, &config().timeout(Duration::MAX));
        comms.on(2, |comm| comm.bootstrap().send(b"last words", 0).unwrap());
        comms.dismiss(2);
        comms.on(0, |comm| {
            assert_eq!(comm.bootstrap().recv(2).unwrap(), b"last words");
            assert_refused(comm.bootstrap().recv(2), "rank 2");

            let handle = comm.abort_handle();
            std::thread::spawn(move || {
                settle();
                handle.abort();
            });
            let outcome = comm.bootstrap().recv(1);
            assert!(matches!(outcome, Err(Error::Aborted { rank: 0, .. })), "{outcome:?}");
        });
    });
}

#[test]
fn bad_arguments_are_refused_and_harm_nothing() {
    anywhere(|| {
        let comms = job(2, &config());
        comms.on(0, |comm| {
            let (bootstrap, too_long) = (comm.bootstrap(), message(0, LARGEST + 1));
            let sends = [bootstrap.send(&too_long, 1), bootstrap.send(b"", 2), bootstrap.send(b"", usize::MAX)];
            let others = [bootstrap.recv(2).map(drop), bootstrap.all_gather(&too_long).map(drop)];
            for outcome in sends.iter().chain(&others) {
                assert!(matches!(outcome, Err(Error::InvalidArgument { .. })), "{outcome:?}");
            }
        });
        at_once(&comms, |comm| assert_eq!(comm.bootstrap().all_gather(&[comm.rank() as u8]).unwrap(), [[0], [1]]));
    });
}

#[test]
fn they_go_on_working_after_a_call_has_failed() {
    anywhere(|| {
        at_once(&job(2, &config()), |comm| {
            let error = sum_ramp(comm, 1 + comm.rank()).and_then(|sum| sum.to_vec()).unwrap_err().to_string();
            assert_eq!(comm.bootstrap().all_gather(error.as_bytes()).unwrap(), [error.as_bytes(); 2]);
        });
    });
}
