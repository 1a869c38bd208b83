// SPDX-License-Identifier: Apache-2.0
//! Connections and listeners that are not the job's.

use std::io::Write;
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use quoit_transport::control::{Joining, Mesh, MeshOptions, Rendezvous, Secret};

use crate::job::*;

#[test]
fn thousands_of_strangers_keep_nobody_out() {
    let port = Port::new();
    let rendezvous = port.rendezvous(&["127.0.0.1"]);
    let began = Instant::now();
    let stranger = |number: usize| {
        let mut stream = loop {
            match TcpStream::connect(port.address()) {
                Ok(stream) => break stream,
                Err(error) => assert!(began.elapsed() < LONG, "{error}"),
            }
            thread::sleep(Duration::from_millis(1));
        };
        let half_a_hello = b"\x89quoit\r\n\x01\0\0\0".to_vec();
        let unsigned_hello = [&half_a_hello[..], &[0; 60]].concat();
        let sayings = [Vec::new(), b"GET / HTTP/1.1\r\n\r\n".to_vec(), vec![0xff; 2000], half_a_hello, unsigned_hello];
        _ = stream.write_all(&sayings[number % sayings.len()]);
        stream
    };
    each(0..3, |rank| {
        // The last of them are still connected while the job starts.
        let mut crowd = std::collections::VecDeque::new();
        for number in 0..1500 * usize::from(rank > 0) {
            crowd.push_front(stranger(number));
            crowd.truncate(120);
        }
        let mesh = Mesh::join(joining(&rendezvous, rank, 3)).unwrap();
        assert_eq!(mesh.all_gather(0, &[rank as u8], LONG).unwrap(), [[0], [1], [2]]);
    });
}

#[test]
fn a_rank_with_another_secret_neither_joins_nor_harms() {
    let port = Port::new();
    let rendezvous = port.rendezvous(&["127.0.0.1"]);
    each(0..2, |rank| {
        if rank == 1 {
            let outsider = Joining {
                options: MeshOptions { timeout: Duration::from_secs(2), ..options() },
                ..joining(&port.rendezvous(&["127.0.0.1"]), 1, 2)
            };
            assert_fails(Mesh::join(outsider), &["waiting for rank 0", "did not prove the secret"]);
        }
        assert_eq!(Mesh::join(joining(&rendezvous, rank, 2)).unwrap().barrier(0, LONG), Ok(()));
    });
}

#[test]
fn silent_and_dead_addresses_are_passed_over() {
    let port = Port::new();
    let _silent = port.black_hole("127.0.0.2");
    let Rendezvous::At { port: number, credentials, .. } = port.rendezvous(&[]) else { unreachable!() };
    each([&["127.0.0.1"][..], &["127.0.0.2", "127.0.0.3", "127.0.0.1"]].into_iter().enumerate(), |(rank, hosts)| {
        let rendezvous = Rendezvous::At {
            hosts: hosts.iter().map(|&host| host.into()).collect(),
            port: number,
            credentials: credentials.clone(),
        };
        assert_eq!(Mesh::join(joining(&rendezvous, rank, 2)).unwrap().barrier(0, LONG), Ok(()));
    });
}

#[test]
fn with_no_port_ranks_find_the_one_that_was_free() {
    // An address of this test's own, so that the ports that it tries are nobody else's.
    let [.., high, low] = std::process::id().to_be_bytes();
    let host = format!("127.77.{high}.{low}");
    let rendezvous =
        Rendezvous::At { hosts: vec![host.clone()], port: None, credentials: credentials(Secret::random().unwrap()) };
    let alone =
        Mesh::join(Joining { options: MeshOptions { timeout: SHORT, ..options() }, ..joining(&rendezvous, 1, 2) })
            .unwrap_err()
            .to_string();
    let first_choice = alone.split(['(', ' ']).find(|word| word.starts_with(&host)).unwrap().trim_end_matches(':');
    let _taken = std::net::TcpListener::bind(first_choice).unwrap();
    assert_eq!(join_at(&rendezvous, 3).len(), 3);
}
