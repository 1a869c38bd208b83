// SPDX-License-Identifier: Apache-2.0
//! Start-ups that succeed, and all the ways in which they end otherwise.

use std::thread::sleep;
use std::time::Duration;

use quoit_transport::control::{Abort, Error, Id, Joining, MAX_RANKS, Mesh, MeshOptions, Rendezvous, Secret};

use crate::job::*;

/// Long enough for ranks that have started to check in, even on a busy machine.
const SETTLE: Duration = Duration::from_secs(2);

#[test]
fn jobs_of_any_size_start() {
    for size in [1, 2, 3, 4, 5, 8, 13] {
        let meshes = join(size);
        assert!(meshes.iter().enumerate().all(|(rank, mesh)| (mesh.rank(), mesh.size()) == (rank, size)));
        assert!(meshes.iter().all(|mesh| mesh.secret() == meshes[0].secret()));
    }
}

#[test]
fn either_address_family_will_do() {
    for address in ["127.0.0.1", "[::1]"] {
        let filter = || address.parse().unwrap();
        let rendezvous = Rendezvous::Id(Id::from_bytes(&Id::new(&filter(), LONG).unwrap().to_bytes()).unwrap());
        each(0..3, |rank| {
            let mesh = Mesh::join(Joining {
                options: MeshOptions { interfaces: filter(), ..options() },
                ..joining(&rendezvous, rank, 3)
            })
            .unwrap();
            assert_eq!(mesh.all_gather(0, &[rank as u8], LONG).unwrap(), [[0], [1], [2]]);
        });
    }
}

#[test]
fn rank_zero_may_come_last_and_the_port_serves_again() {
    let port = Port::new();
    let rendezvous = port.rendezvous(&["127.0.0.1"]);
    each(0..4, |rank| {
        sleep(SHORT * u32::from(rank == 0));
        for round in 0..20 {
            let mesh = Mesh::join(Joining {
                options: MeshOptions { timeout: LONG, ..options() },
                ..joining(&rendezvous, rank, 4)
            })
            .unwrap();
            assert_eq!(mesh.all_gather(0, &[round], LONG).unwrap(), [[round]; 4]);
        }
    });
}

#[test]
fn an_endless_timeout_is_allowed() {
    let rendezvous = Rendezvous::Id(Id::new(&loopback(), Duration::MAX).unwrap());
    let mesh = Mesh::join(Joining {
        options: MeshOptions { timeout: Duration::MAX, ..options() },
        ..joining(&rendezvous, 0, 1)
    })
    .unwrap();
    assert_eq!(mesh.barrier(0, Duration::MAX), Ok(()));
}

#[test]
fn the_first_deadline_tells_everybody_who_is_missing() {
    let port = Port::new();
    for (rendezvous, hasty) in
        [(by_id(), 3), (port.rendezvous(&["127.0.0.1"]), 0), (port.rendezvous(&["127.0.0.1"]), 3)]
    {
        let errors = each([0, 3, 5], |rank| {
            let timeout = if rank == hasty { SETTLE } else { LONG };
            Mesh::join(Joining { options: MeshOptions { timeout, ..options() }, ..joining(&rendezvous, rank, 6) })
                .unwrap_err()
        });
        let expected = Error::TimedOut { timeout: SETTLE, missing: vec![1, 2, 4], detail: String::new() };
        assert_eq!(expected.to_string(), "timed out after 2s waiting for ranks 1-2, 4");
        assert_eq!(errors, vec![expected; 3]);
    }
}

#[test]
fn without_rank_zero_the_error_says_where_it_was_sought() {
    let port = Port::new();
    let result = Mesh::join(Joining {
        options: MeshOptions { timeout: SETTLE, ..options() },
        ..joining(&port.rendezvous(&["127.0.0.1"]), 1, 2)
    });
    assert_fails(result, &["waiting for rank 0", &port.address().to_string(), "refused"]);
}

#[test]
fn a_disagreement_fails_all_ranks_and_those_that_come_later() {
    type Change = fn(&mut Joining);
    let cases: [(Change, &[&str]); 4] = [
        (|odd| odd.rank = 1, &["duplicate", "rank 1"]),
        (|odd| odd.size = 5, &["world size", "rank 2 has 5", "has 4"]),
        (|odd| odd.options.terms[0].1 = "2".into(), &["QUOIT_SCRATCH", "rank 2 has 2", "has 1"]),
        (|odd| odd.options.terms.push(("QUOIT_NEW".into(), "on".into())), &["QUOIT_NEW", "rank 2 has on", "has none"]),
    ];
    each(cases, |(change, words)| {
        let port = Port::new();
        each([by_id(), port.rendezvous(&["127.0.0.1"])], |rendezvous| {
            each(0..4, |rank| {
                let mut joining = joining(&rendezvous, rank, 4);
                joining.options.terms.push(("QUOIT_SCRATCH".into(), "1".into()));
                match rank {
                    2 => change(&mut joining),
                    3 => sleep(3 * SHORT),
                    _ => {}
                }
                assert_fails(Mesh::join(joining), words);
            })
        })
    });
}

#[test]
fn an_abort_ends_the_start_up_on_all_ranks() {
    let port = Port::new();
    each([(by_id(), 1), (port.rendezvous(&["127.0.0.1"]), 0)], |(rendezvous, quitter)| {
        let abort = Abort::default();
        each(0..4, |rank| match joining(&rendezvous, rank, 4) {
            _ if rank == 3 => {
                sleep(SETTLE);
                abort.raise();
            }
            joining if rank == quitter => {
                assert_eq!(
                    Mesh::join(Joining { options: MeshOptions { abort: abort.clone(), ..options() }, ..joining })
                        .unwrap_err(),
                    Error::Aborted
                );
            }
            joining => assert_fails(Mesh::join(joining), &[&format!("rank {quitter} has gone"), "aborted"]),
        });
    });
}

#[test]
fn an_abort_ends_the_search_for_rank_zero() {
    let port = Port::new();
    let joining = joining(&port.rendezvous(&["127.0.0.1"]), 1, 2);
    joining.options.abort.raise();
    assert_eq!(Mesh::join(joining).unwrap_err(), Error::Aborted);
}

#[test]
fn a_taken_port_is_an_error() {
    let port = Port::new();
    let _taken = port.black_hole("127.0.0.1");
    let result = Mesh::join(joining(&port.rendezvous(&["127.0.0.1"]), 0, 2));
    assert_fails(result, &[&format!("port {}", port.address().port()), "in use"]);
}

#[test]
fn an_id_serves_one_job() {
    let rendezvous = by_id();
    join_at(&rendezvous, 2);
    assert_fails(Mesh::join(joining(&rendezvous, 0, 2)), &["nobody takes check-ins"]);
}

#[test]
fn bad_arguments_are_refused() {
    let port = Port::new();
    let rendezvous = port.rendezvous(&["127.0.0.1"]);
    let good = joining(&rendezvous, 0, 2);
    let no_port = Rendezvous::At {
        hosts: vec!["127.0.0.1".into()],
        port: Some(0),
        credentials: credentials(Secret::derive(&[])),
    };
    let cases = [
        (joining(&rendezvous, 2, 2), "rank 2 is out of range"),
        (joining(&rendezvous, 0, 0), "not 0"),
        (joining(&rendezvous, 0, MAX_RANKS + 1), "not 16385"),
        (joining(&port.rendezvous(&[" "]), 0, 2), "address is empty"),
        (joining(&no_port, 0, 2), "port cannot be 0"),
        (
            Joining {
                options: MeshOptions { terms: vec![("A".into(), "a".repeat(1 << 20))], ..options() },
                ..good.clone()
            },
            "the limit is 16384",
        ),
        (
            Joining { options: MeshOptions { interfaces: "=nowhere0".parse().unwrap(), ..options() }, ..good },
            "lo (127.0.0.1)",
        ),
    ];
    for (joining, words) in cases {
        assert_fails(Mesh::join(joining), &[words]);
    }
    assert_fails(Id::from_bytes(&[0; 127]), &["128 bytes, not 127"]);
    assert_fails(Id::from_bytes(&[0; 128]), &["not a unique id"]);
}
