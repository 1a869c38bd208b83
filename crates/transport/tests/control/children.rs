// SPDX-License-Identifier: Apache-2.0
//! Jobs some of whose ranks are processes. A test starts itself again for each of those.

use std::io::{BufRead, BufReader, Lines, Read};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::Duration;
use std::{env, io, thread};

use quoit_transport::control::{Joining, Mesh, MeshOptions, Rendezvous, Secret};
use rustix::process::{Pid, Signal, kill_process};

use crate::job::*;

const ROLE: &str = "CONTROL_TEST_PART";

unsafe extern "C" {
    pub(crate) fn fork() -> i32;
    pub(crate) safe fn _exit(status: i32) -> !;
}

#[derive(Clone, Copy)]
pub(crate) struct Job {
    port: u16,
    size: usize,
    heartbeat: Duration,
}

/// A rank that reports on its standard error.
pub(crate) struct Process(pub(crate) Child, Lines<BufReader<ChildStderr>>);

impl Job {
    /// In a child, plays its rank by `part` and never returns.
    pub(crate) fn new(size: usize, heartbeat: Duration, part: fn(Mesh)) -> (Port, Job) {
        if let Ok(role) = env::var(ROLE) {
            let (port, rank) = role.split_once(' ').unwrap();
            part(Job { port: port.parse().unwrap(), size, heartbeat }.join(rank.parse().unwrap()));
            _exit(0);
        }
        let port = Port::new();
        let job = Job { port: port.address().port(), size, heartbeat };
        (port, job)
    }

    pub(crate) fn join(self, rank: usize) -> Mesh {
        let secret = Secret::derive(&[b"faults"]);
        let rendezvous =
            Rendezvous::At { hosts: vec!["127.0.0.1".into()], port: Some(self.port), credentials: credentials(secret) };
        let options = MeshOptions { heartbeat: self.heartbeat, ..options() };
        let mesh = Mesh::join(Joining { rendezvous, rank, size: self.size, options }).unwrap();
        mesh.barrier(0, LONG).unwrap();
        mesh
    }

    pub(crate) fn start(self, rank: usize) -> Process {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
        command.env(ROLE, format!("{} {rank}", self.port));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines();
        Process(child, lines)
    }
}

impl Process {
    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// All that it says until it ends, which after a panic is the message.
    pub(crate) fn all_reports(&mut self) -> String {
        Vec::from_iter(self.1.by_ref().map(Result::unwrap)).join("\n")
    }

    pub(crate) fn report(&mut self) -> String {
        self.1.next().unwrap().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// Returns once the test has closed this process's input.
pub(crate) fn await_cue() {
    _ = io::stdin().read(&mut [0]);
}
