// SPDX-License-Identifier: Apache-2.0
//! Ranks that die. Each test starts itself again as the rank that it will kill.

use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use quoit_transport::control::{Error, Joining, Mesh, MeshOptions, News, Rendezvous, Secret};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::job::*;

const ROLE: &str = "CONTROL_TEST_ROLE";

struct Process(Child);

impl Process {
    fn start(port: &Port, rank: usize, size: usize) -> Process {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", thread::current().name().unwrap()]).stdout(Stdio::null());
        Process(command.env(ROLE, format!("{} {rank} {size}", port.address().port())).spawn().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

fn rendezvous(port: u16) -> Rendezvous {
    Rendezvous::At {
        hosts: vec!["127.0.0.1".into()],
        port: Some(port),
        credentials: credentials(Secret::derive(&[b"processes"])),
    }
}

/// In a child, plays its rank and never returns.
fn parent_only() -> (Port, Rendezvous) {
    if let Ok(role) = env::var(ROLE) {
        let [port, rank, size] = [0, 1, 2].map(|index| role.split(' ').nth(index).unwrap().parse().unwrap());
        setrlimit(Resource::Nofile, Rlimit { current: Some(64), maximum: Some(400) }).unwrap();
        let _mesh = Mesh::join(joining(&rendezvous(port as u16), rank, size));
        thread::sleep(LONG);
        std::process::exit(1);
    }
    let port = Port::new();
    let rendezvous = rendezvous(port.address().port());
    (port, rendezvous)
}

#[test]
fn a_killed_rank_is_lost_to_all_and_the_rest_go_on() {
    let (port, rendezvous) = parent_only();
    let victim = Process::start(&port, 0, 9);
    let meshes = each(1..9, |rank| Mesh::join(joining(&rendezvous, rank, 9)).unwrap());
    drop(victim);
    each(&meshes, |mesh| {
        assert_eq!(hear(mesh), News::Lost { rank: 0, reason: "its connection closed".into() });
        assert!(matches!(mesh.barrier(0, LONG), Err(Error::Gone { rank: 0, .. })));
    });
    meshes[7].announce(b"on".to_vec());
    each(&meshes[..7], |mesh| assert_eq!(hear(mesh), News::Announced { rank: 8, bytes: b"on".to_vec() }));
}

#[test]
fn a_death_during_start_up_fails_the_others_by_name() {
    let (port, rendezvous) = parent_only();
    for dead in [0, 2] {
        let mut victim = Some(Process::start(&port, dead, 4));
        each((0..3).map(|rank| (rank, victim.take_if(|_| rank == dead))), |(rank, victim)| match victim {
            Some(_) => thread::sleep(Duration::from_secs(3)),
            None => assert_fails(Mesh::join(joining(&rendezvous, rank, 4)), &[&format!("rank {dead} has gone")]),
        });
    }
}

#[test]
fn the_root_raises_its_limit_of_descriptors_or_says_that_it_cannot() {
    let (port, rendezvous) = parent_only();
    let root = Process::start(&port, 0, 1000);
    assert_fails(Mesh::join(joining(&rendezvous, 1, 1000)), &["1000 ranks", "only 400", "ulimit -n"]);
    drop(root);

    // More ranks check in than the soft limit has room for. Only the last is missing.
    let _root = Process::start(&port, 0, 72);
    each(1..71, |rank| {
        let joining = Joining {
            options: MeshOptions { timeout: Duration::from_secs(5), ..options() },
            ..joining(&rendezvous, rank, 72)
        };
        assert_fails(Mesh::join(joining), &["waiting for rank 71"]);
    });
}
