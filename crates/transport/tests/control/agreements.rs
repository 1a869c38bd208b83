// SPDX-License-Identifier: Apache-2.0
//! Agreeing and resigning, over sockets and within a process alike.

use quoit_transport::control::{Agreement, Error, News};

use crate::job::*;

#[test]
fn each_call_is_an_agreement_and_a_rank_may_leave_straight_after() {
    for meshes in [1, 2, 7, 12].into_iter().flat_map(both_kinds) {
        let size = meshes.len();
        each(meshes, |mesh| {
            for call in 0..size {
                let value = |rank| (100 * call + (rank + call) % size) as u64;
                let expected =
                    Agreement { members: (call..size).collect(), least: (call..size).map(value).min().unwrap() };
                assert_eq!(mesh.agree(value(mesh.rank()), LONG), Ok(expected));
                if mesh.rank() == call {
                    return;
                }
            }
        });
    }
}

#[test]
fn a_rank_that_resigns_is_gone_after_its_messages() {
    for meshes in both_kinds(9) {
        // Ranks 0 and 3 are not neighbours, so the link has yet to be made.
        (0..20).for_each(|number| meshes[0].send(0, 3, &[number; 60_000], LONG).unwrap());
        meshes[0].resign("its GPU failed");
        let gone = Error::Gone { rank: 0, reason: "its GPU failed".into() };
        (0..20).for_each(|number| assert_eq!(meshes[3].recv(0, 0, LONG).unwrap()[0], number));
        assert_eq!(meshes[0].agree(0, LONG).unwrap_err(), gone);
        each(&meshes[1..], |mesh| {
            assert_eq!(mesh.recv(0, 0, LONG).unwrap_err(), gone);
            assert_eq!(mesh.agree(mesh.rank() as u64, LONG), Ok(Agreement { members: (1..9).collect(), least: 1 }));
        });
    }
}

#[test]
fn a_rank_that_has_resigned_still_speaks_and_hears() {
    let meshes = join(2);
    meshes[0].resign("it was aborted");
    assert_fails(meshes[1].barrier(0, LONG), &["rank 0 has gone: it was aborted"]);
    meshes[0].announce(vec![1]);
    meshes[1].tell(0, vec![2]);
    assert_eq!(hear(&meshes[1]), News::Announced { rank: 0, bytes: vec![1] });
    assert_eq!(hear(&meshes[0]), News::Told { rank: 1, bytes: vec![2] });
}

#[test]
fn a_timeout_names_who_has_not_called_and_the_next_call_resumes_it() {
    for meshes in both_kinds(8) {
        let (late, early): (Vec<_>, Vec<_>) = meshes.iter().partition(|mesh| [0, 4, 7].contains(&mesh.rank()));
        let errors = each(early.clone(), |mesh| mesh.agree(5, 10 * SHORT).unwrap_err().to_string());
        assert_eq!(errors, ["timed out after 1s waiting for ranks 0, 4, 7"; 5]);
        each(late, |mesh| assert_eq!(mesh.agree(6, LONG).unwrap().least, 5));
        assert_eq!(each(early, |mesh| mesh.agree(1, LONG).unwrap().least), [5; 5]);
        each(&meshes, |mesh| assert_eq!(mesh.agree(7, LONG).unwrap().least, 7));
    }
}
