// SPDX-License-Identifier: Apache-2.0
//! Host messages, over sockets and within a process alike.

use quoit_transport::control::{Abort, Error, Joining, MAX_MESSAGE, Mesh, MeshOptions};

use crate::job::*;

#[test]
fn all_gather_gives_every_part_in_rank_order() {
    for meshes in [1, 2, 3, 6, 11].into_iter().flat_map(both_kinds) {
        for lengths in [[0, 0, 0], [1, 700, 0], [MAX_MESSAGE, 3, 5000]] {
            let parts: Vec<_> = (0..meshes.len()).map(|rank| vec![rank as u8; lengths[rank % 3]]).collect();
            each(&meshes, |mesh| assert!(mesh.all_gather(0, &parts[mesh.rank()], LONG).unwrap() == parts));
        }
    }
}

#[test]
fn messages_keep_their_order_for_each_pair_and_channel() {
    for meshes in both_kinds(11) {
        each(meshes, |mesh| {
            let all = || (0..11).flat_map(|peer| (0..20).map(move |number| (peer, number)));
            for (peer, number) in all() {
                mesh.send(number % 2, peer, &[mesh.rank() as u8, number], LONG).unwrap();
            }
            for (peer, number) in all().filter(|it| it.1 % 2 == 1).chain(all().filter(|it| it.1 % 2 == 0)) {
                assert_eq!(mesh.recv(number % 2, peer, LONG).unwrap(), [peer as u8, number]);
            }
        });
    }
}

#[test]
fn what_was_sent_before_a_close_arrives() {
    for meshes in both_kinds(9) {
        // Ranks 0 and 3 are not neighbours, so the link has yet to be made.
        (0..50).for_each(|number| meshes[0].send(1, 3, &[number; MAX_MESSAGE], LONG).unwrap());
        meshes[0].close("done");
        (0..50).for_each(|number| assert!(meshes[3].recv(1, 0, LONG).unwrap() == [number; MAX_MESSAGE]));
        let gone = Error::Gone { rank: 0, reason: "done".into() };
        assert_eq!(meshes[3].recv(1, 0, LONG).unwrap_err(), gone);
        assert_eq!(meshes[3].send(1, 0, &[], LONG).unwrap_err(), gone);
        assert_eq!(meshes[0].recv(1, 3, LONG).unwrap_err(), gone);
    }
}

#[test]
fn a_rank_that_has_gone_fails_a_barrier_everywhere() {
    for meshes in both_kinds(9) {
        meshes[0].close("out of memory");
        each(&meshes[1..], |mesh| assert_fails(mesh.barrier(0, LONG), &["rank 0 has gone: out of memory"]));
    }
}

#[test]
fn a_barrier_that_meets_an_all_gather_fails_everywhere_and_the_next_works() {
    for meshes in both_kinds(7) {
        each(meshes, |mesh| {
            let result = if mesh.rank() == 4 { mesh.barrier(1, LONG) } else { mesh.all_gather(1, b"", LONG).map(drop) };
            assert_fails(result, &["rank 4 called barrier", "all_gather"]);
            assert_eq!(mesh.all_gather(1, b"x", LONG).unwrap(), [b"x"; 7]);
        });
    }
}

#[test]
fn calls_go_on_after_a_timeout() {
    for meshes in both_kinds(2) {
        let timed_out = Error::TimedOut { timeout: SHORT, missing: vec![1], detail: String::new() };
        assert_eq!(meshes[0].recv(0, 1, SHORT).unwrap_err(), timed_out);
        assert_eq!(meshes[0].all_gather(0, b"old", SHORT).unwrap_err(), timed_out);
        assert_eq!(meshes[1].all_gather(0, b"old", LONG).unwrap(), [b"old"; 2]);
        each(meshes, |mesh| assert_eq!(mesh.all_gather(0, b"new", LONG).unwrap(), [b"new"; 2]));
    }
}

#[test]
fn a_timeout_says_when_the_awaited_rank_may_not_be_to_blame() {
    let meshes = Mesh::local(vec![Abort::default(); 4]).unwrap();
    assert_eq!(meshes[1].barrier(0, SHORT).unwrap_err().to_string(), "timed out after 100ms waiting for rank 0");
    assert_fails(meshes[2].barrier(0, SHORT), &["waiting for rank 0", "may itself be waiting"]);
}

#[test]
fn an_abort_ends_a_wait() {
    let (rendezvous, aborts) = (by_id(), vec![Abort::default(), Abort::default()]);
    let join = |rank: usize| {
        Mesh::join(Joining {
            options: MeshOptions { abort: aborts[rank].clone(), ..options() },
            ..joining(&rendezvous, rank, 2)
        })
        .unwrap()
    };
    let (joined, local) = (each(0..2, join), Mesh::local(aborts.clone()).unwrap());
    each([Some(&joined[0]), Some(&local[0]), None], |mesh| match mesh {
        Some(mesh) => assert_eq!(mesh.barrier(0, LONG), Err(Error::Aborted)),
        None => {
            std::thread::sleep(SHORT);
            aborts[0].raise();
        }
    });
}

#[test]
fn unread_messages_have_a_limit() {
    for meshes in both_kinds(2) {
        (0..1100).for_each(|_| meshes[0].send(0, 1, &[0; MAX_MESSAGE], LONG).unwrap());
        each(&meshes, |mesh| mesh.barrier(0, LONG).unwrap());
        (0..1023).for_each(|_| assert_eq!(meshes[1].recv(0, 0, LONG).unwrap().len(), MAX_MESSAGE));
        assert_fails(meshes[1].recv(0, 0, LONG), &["rank 0", "dropped", "64 MiB"]);
    }
}

#[test]
fn bad_arguments_are_refused() {
    for meshes in both_kinds(1) {
        assert_fails(meshes[0].send(0, 1, &[], LONG), &["rank 1 is out of range"]);
        assert_fails(meshes[0].recv(0, usize::MAX, LONG), &["out of range"]);
        assert_fails(meshes[0].send(0, 0, &[0; MAX_MESSAGE + 1], LONG), &["not 65537"]);
        assert_fails(meshes[0].all_gather(0, &[0; MAX_MESSAGE + 1], LONG), &["not 65537"]);
    }
}
