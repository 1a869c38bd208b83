// SPDX-License-Identifier: Apache-2.0
//! Jobs whose ranks are threads.

#![allow(dead_code, reason = "each test program uses a part")]

use std::net::{SocketAddr, TcpListener};
use std::thread;
use std::time::{Duration, Instant};

use quoit_transport::control::{
    Abort, Credentials, Id, InterfaceFilter, Joining, Mesh, MeshOptions, News, Rendezvous, Result, Secret,
};
use socket2::{Domain, Socket, Type};

/// The limit of every wait that should end sooner.
pub(crate) const LONG: Duration = Duration::from_secs(60);
/// The limit of a wait that is meant to run out.
pub(crate) const SHORT: Duration = Duration::from_millis(100);

pub(crate) fn loopback() -> InterfaceFilter {
    "=lo".parse().unwrap()
}

pub(crate) fn by_id() -> Rendezvous {
    Rendezvous::Id(Id::new(&loopback(), LONG).unwrap())
}

pub(crate) fn credentials(secret: Secret) -> Box<Credentials> {
    Credentials::handed(Vec::new(), secret).into()
}

/// A port on which nobody listens, and which the system gives to nobody else while this lives.
pub(crate) struct Port(Socket);

impl Port {
    pub(crate) fn new() -> Port {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        Port(socket)
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap().as_socket().unwrap()
    }

    pub(crate) fn rendezvous(&self, hosts: &[&str]) -> Rendezvous {
        let hosts = hosts.iter().map(|&host| host.into()).collect();
        Rendezvous::At { hosts, port: Some(self.address().port()), credentials: credentials(Secret::random().unwrap()) }
    }

    /// Takes connections at another loopback address, and never answers.
    pub(crate) fn black_hole(&self, host: &str) -> TcpListener {
        TcpListener::bind((host, self.address().port())).unwrap()
    }
}

pub(crate) fn options() -> MeshOptions {
    MeshOptions {
        lookup: None,
        interrupt: Default::default(),
        stall_warning: None,
        terms: Vec::new(),
        interfaces: loopback(),
        timeout: LONG,
        heartbeat: Duration::MAX,
        allows_pauses: false,
        abort: Abort::default(),
    }
}

pub(crate) fn joining(rendezvous: &Rendezvous, rank: usize, size: usize) -> Joining {
    Joining { rendezvous: rendezvous.clone(), rank, size, options: options() }
}

/// Runs `work` on a thread for each item.
pub(crate) fn each<I: Send, O: Send>(items: impl IntoIterator<Item = I>, work: impl Fn(I) -> O + Sync) -> Vec<O> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

pub(crate) fn join_at(rendezvous: &Rendezvous, size: usize) -> Vec<Mesh> {
    each(0..size, |rank| Mesh::join(joining(rendezvous, rank, size)).unwrap())
}

pub(crate) fn join(size: usize) -> Vec<Mesh> {
    join_at(&by_id(), size)
}

pub(crate) fn both_kinds(size: usize) -> [Vec<Mesh>; 2] {
    [join(size), Mesh::local(vec![Abort::default(); size]).unwrap()]
}

pub(crate) fn hear(mesh: &Mesh) -> News {
    mesh.news().recv_timeout(LONG).unwrap()
}

#[track_caller]
pub(crate) fn assert_fails<T: std::fmt::Debug>(result: Result<T>, words: &[&str]) {
    let text = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| text.contains(word)), "`{text}` lacks one of {words:?}");
}

#[track_caller]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < LONG);
        thread::sleep(SHORT);
    }
}
