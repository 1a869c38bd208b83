// SPDX-License-Identifier: Apache-2.0
//! The processes of a layout, as the test that starts them sees them.
//!
//! Each is this program again, with a socket for its standard input. It is sent a test, and answers with lines:
//! `gather WORDS`, to which the reply is every process's words, and at last `done`, `failed` or `dying`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{self, Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create};

use super::network::Network;
use super::{Layout, TIME_LIMIT, variable, worker};
use crate::ON_GPU;

/// These processes can be killed, which leaves the GPU fit for the next test.
pub const PATIENCE: Duration = if ON_GPU { Duration::from_secs(15) } else { TIME_LIMIT };

pub(super) struct Crew {
    pub(super) layout: Layout,
    members: Vec<Member>,
    _network: Option<Network>,
}

struct Member {
    process: Child,
    line: BufReader<UnixStream>,
    output: File,
    is_alive: bool,
}

fn current_test() -> String {
    thread::current().name().expect("a test's thread bears its name").to_owned()
}

impl Crew {
    pub(super) fn hire(layout: Layout) -> Crew {
        let network = layout.network.map(Network::new);
        // The file at this program's path may have been rebuilt since it began.
        let program = format!("/proc/{}/exe", process::id());
        let member = |(seat, host): (usize, char)| {
            let mut command = network.as_ref().map_or(Command::new(&program), |network| network.on(host, &program));
            command.args([
                &current_test(),
                "--exact",
                "--include-ignored",
                "--nocapture",
                "--quiet",
                "--test-threads=1",
            ]);
            command.env(worker::HOSTS, layout.hosts).envs(layout.variable);
            command.envs(layout.process_each.then(|| (worker::SEAT, seat.to_string())));
            command.env("QUOIT_INTERFACE", if network.is_some() { "" } else { "lo" });
            Member::start(command)
        };
        let processes = if layout.process_each { layout.hosts.len() } else { 1 };
        Crew { layout, members: layout.hosts.char_indices().take(processes).map(member).collect(), _network: network }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.members.iter().all(|member| member.is_alive)
    }

    /// Fails if any process does. Either way, their output becomes the test's.
    pub(super) fn run(&mut self, test: fn()) {
        let outcome = self.conduct(test);
        // Before any is ended, or the others would report its death as if that were the failure.
        for (index, member) in self.members.iter_mut().enumerate() {
            member.take_output().lines().for_each(|line| println!("[process {index}] {line}"));
        }
        if outcome.is_err() {
            self.members.iter_mut().for_each(|member| _ = member.end());
        }
        outcome.unwrap_or_else(|reason| panic!("{reason}, in {:?}", self.layout));
    }

    fn conduct(&mut self, test: fn()) -> Result<(), String> {
        let limit = PATIENCE + self.layout.allowance;
        let deadline = Instant::now() + limit;
        let chosen = variable("SUITE_THINNING").map(|text| text.parse().expect("SUITE_THINNING must be a number"));
        // Tests that share a list of cases should not all keep the same ones.
        let (thinning, phase) = (chosen.unwrap_or(self.layout.thinning).max(1), current_test().len());
        let mut message = format!("{} {thinning} {phase}", worker::offset_of(test));
        loop {
            for member in &mut self.members {
                // A process that has ended is found out below.
                let _ = member.line.get_mut().write_all(format!("{message}\n").as_bytes());
            }
            let mut answers = Vec::new();
            for (index, member) in self.members.iter_mut().enumerate().filter(|(_, member)| member.is_alive) {
                let answer = member.hear(deadline, limit).map_err(|reason| format!("process {index} {reason}"))?;
                member.is_alive = answer != "dying";
                answers.extend(member.is_alive.then_some(answer));
            }
            if answers.iter().all(|answer| answer == "done") {
                return Ok(());
            }
            let words: Option<String> = answers.iter().map(|answer| answer.strip_prefix("gather ")).collect();
            message = words.ok_or_else(|| format!("the processes are out of step: {answers:?}"))?;
        }
    }
}

impl Member {
    fn start(mut command: Command) -> Member {
        let (line, theirs) = UnixStream::pair().unwrap();
        // Unlike a pipe, a file never blocks its writer.
        let output = File::from(memfd_create("output", MemfdFlags::CLOEXEC).unwrap());
        fcntl_setfl(&output, OFlags::APPEND).unwrap();
        command.stdin(OwnedFd::from(theirs)).stdout(output.try_clone().unwrap()).stderr(output.try_clone().unwrap());
        Member { process: command.spawn().unwrap(), line: BufReader::new(line), output, is_alive: true }
    }

    fn hear(&mut self, deadline: Instant, limit: Duration) -> Result<String, String> {
        let left = deadline.saturating_duration_since(Instant::now()).max(Duration::from_micros(1));
        self.line.get_ref().set_read_timeout(Some(left)).unwrap();
        match self.line.by_ref().lines().next() {
            Some(Ok(answer)) if answer == "failed" => Err("failed".into()),
            Some(Ok(answer)) => Ok(answer),
            Some(Err(error)) if error.kind() == std::io::ErrorKind::WouldBlock => {
                Err(format!("had not ended after {limit:?}"))
            }
            _ => Err(format!("ended with {}", self.end())),
        }
    }

    fn take_output(&mut self) -> String {
        let mut bytes = Vec::new();
        self.output.rewind().and_then(|()| self.output.read_to_end(&mut bytes)).unwrap();
        self.output.set_len(0).unwrap();
        String::from_utf8_lossy(&bytes).trim().trim_start_matches("running 1 test").trim().to_owned()
    }

    fn end(&mut self) -> process::ExitStatus {
        self.process.kill().and_then(|()| self.process.wait()).unwrap()
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.end();
    }
}
