// SPDX-License-Identifier: Apache-2.0
//! New meshes from old ones, over sockets and within a process alike.

use std::thread::sleep;

use quoit_transport::control::{Error, Joining, Mesh, MeshOptions};

use crate::job::*;

/// Branches, and checks that the child has the members in order.
fn branch(parent: &Mesh, members: &[usize]) -> Mesh {
    let child = parent.branch(members, options()).unwrap();
    let parts = child.all_gather(0, &[parent.rank() as u8], LONG).unwrap();
    assert!(parts.concat().into_iter().map(usize::from).eq(members.iter().copied()));
    assert_ne!(child.secret(), parent.secret());
    child
}

#[test]
fn disjoint_branches_run_at_once_and_again_and_outlive_the_parent() {
    for meshes in both_kinds(9) {
        each(meshes, |parent| {
            let groups = [&[7, 2, 4, 0][..], &[1, 8, 3], &[5]];
            let Some(members) = groups.into_iter().find(|group| group.contains(&parent.rank())) else { return };
            let secrets: Vec<_> = (0..20).map(|_| parent.branch(members, options()).unwrap().secret()).collect();
            assert!(secrets.windows(2).all(|pair| pair[0] != pair[1]));
            let child = branch(&parent, members);
            drop(parent);
            branch(&child, &(0..members.len()).rev().collect::<Vec<_>>());
        });
    }
}

/// Rank 2 never comes, so the others are still starting up. Their numbers in the child differ from those here.
#[test]
fn a_member_whose_parent_is_closed_in_mid_branch_is_named_by_its_number_there() {
    for meshes in both_kinds(3) {
        std::thread::scope(|scope| {
            let attempts = [0, 1].map(|rank| &meshes[rank]).map(|it| scope.spawn(|| it.branch(&[1, 2, 0], options())));
            sleep(3 * SHORT);
            meshes[0].close("it is done");
            for attempt in attempts {
                // The reason depends on whether the goodbye or the end of its check-in is heard first.
                let error = attempt.join().unwrap().err();
                assert!(matches!(error, Some(Error::Gone { rank: 0, .. })), "{error:?}");
            }
        });
    }
}

#[test]
fn dropping_the_parent_at_once_fails_no_slower_member() {
    for meshes in (0..20).flat_map(|_| both_kinds(5)) {
        each(meshes, |parent| {
            let child = parent.branch(&[2, 0, 1, 4, 3], options()).unwrap();
            drop(parent);
            child.barrier(0, LONG).unwrap();
        });
    }
}

#[test]
fn a_member_that_goes_is_named_by_all_and_the_rest_try_again() {
    for (quitter, pause) in [(3, 0), (3, 1), (1, 0), (1, 1)] {
        for meshes in both_kinds(5) {
            each(&meshes, |parent| {
                let mut members = vec![3, 4, 1, 0, 2];
                if parent.rank() == quitter {
                    sleep(pause * SHORT);
                    return if pause == 0 { parent.close("tired") } else { parent.resign("tired") };
                }
                let error = parent.branch(&members, options()).unwrap_err();
                assert_eq!(error, Error::Gone { rank: quitter, reason: "tired".into() });
                members.retain(|&member| member != quitter);
                branch(parent, &members);
            });
        }
    }
}

#[test]
fn attempts_that_failed_on_some_or_all_spoil_no_later_one() {
    for meshes in both_kinds(4) {
        let (members, hasty) = ([3, 1, 0], || MeshOptions { timeout: 10 * SHORT, ..options() });
        assert_fails(meshes[1].branch(&members, MeshOptions { timeout: SHORT, ..options() }), &["waiting for rank 3"]);
        each([1, 3], |rank| assert_fails(meshes[rank].branch(&members, hasty()), &["waiting for rank 0"]));
        each(members, |rank| branch(&meshes[rank], &members));
    }
}

#[test]
fn different_lists_or_terms_are_an_error() {
    for meshes in both_kinds(4) {
        each(1..4, |rank| {
            let members = if rank == 1 { [3, 2, 1] } else { [3, 1, 2] };
            assert_fails(meshes[rank].branch(&members, options()), &["the members", "rank 1 has ranks 3, 2, 1"]);
            let terms = vec![("QUOIT_SCRATCH".into(), (rank / 3).to_string())];
            assert_fails(meshes[rank].branch(&[3, 1, 2], MeshOptions { terms, ..options() }), &["rank 3 has 1"]);
            branch(&meshes[rank], &[3, 1, 2]);
        });
        each([[0, 1], [1, 0]], |members| {
            assert_fails(
                meshes[members[0]].branch(&members, MeshOptions { timeout: SHORT, ..options() }),
                &["timed out"],
            );
        });
    }
}

#[test]
fn an_abort_ends_a_branch() {
    for (meshes, rank) in both_kinds(2).into_iter().zip([0, 1]) {
        let options = options();
        each([true, false], |calls| match calls {
            true => assert_eq!(meshes[rank].branch(&[0, 1], options.clone()).unwrap_err(), Error::Aborted),
            false => {
                sleep(SHORT);
                options.abort.raise();
            }
        });
    }
}

#[test]
fn bad_members_are_refused() {
    for meshes in both_kinds(2) {
        for (members, words) in [(&[][..], "not among"), (&[1], "not among"), (&[0, 0], "twice"), (&[0, 2], "range")] {
            assert_fails(meshes[0].branch(members, options()), &[words]);
        }
        let restless = MeshOptions { heartbeat: std::time::Duration::ZERO, ..options() };
        assert_fails(meshes[0].branch(&[0], restless), &["heartbeat", "at least"]);
    }
}

#[test]
fn a_mesh_grows_unless_one_of_its_ranks_goes() {
    for meshes in both_kinds(3) {
        let enter = |joining: Joining| match meshes.get(joining.rank) {
            Some(parent) => parent.grow(joining),
            None => Mesh::join(joining),
        };
        let rendezvous = by_id();
        each(0..5, |rank| enter(joining(&rendezvous, rank, 5)).unwrap().barrier(0, LONG).unwrap());
        let rendezvous = by_id();
        each(0..5, |rank| match rank {
            1 => {
                sleep(3 * SHORT);
                meshes[1].resign("tired");
            }
            _ => assert_fails(enter(joining(&rendezvous, rank, 5)), &["rank 1 has gone: tired"]),
        });
    }
}
