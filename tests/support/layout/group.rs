// SPDX-License-Identifier: Apache-2.0
//! The processes of a layout, as the test that starts them sees them.
//!
//! Each is this program again, with a socket for its standard input. It is sent a test, and answers with lines:
//! `gather WORDS`, to which the reply is every process's words, and at last `done`, `failed` or `dying`.

use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use super::child::{Child, Output, this_program};
use super::definition::{Layout, Wiring};
use super::network::Network;
use super::variable::variable;
use super::worker;
use crate::limits::{ON_GPU, TIME_LIMIT};

/// These processes can be killed, which leaves the GPU fit for the next test.
pub const PROCESS_TIME_LIMIT: Duration = if ON_GPU { Duration::from_secs(15) } else { TIME_LIMIT };

pub(super) struct ProcessGroup {
    pub(super) layout: Layout,
    members: Vec<Member>,
    _network: Option<Network>,
}

struct Member {
    child: Child,
    output: Output,
    is_alive: bool,
}

fn current_test() -> String {
    thread::current().name().expect("a test's thread bears its name").to_owned()
}

impl ProcessGroup {
    pub(super) fn start(layout: Layout) -> ProcessGroup {
        let network = layout.network.map(|wiring| match wiring {
            Wiring::Cables { set_up } => Network::new(set_up),
            Wiring::Routed(path) => Network::routed(layout.hosts, path),
        });
        let member = |(seat, host): (usize, char)| {
            let mut command = this_program(network.as_ref(), host);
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
            let output = Output::new().unwrap();
            Member { child: Child::start(command, &output).unwrap(), output, is_alive: true }
        };
        let processes = if layout.process_each { layout.hosts.len() } else { 1 };
        ProcessGroup {
            layout,
            members: layout.hosts.char_indices().take(processes).map(member).collect(),
            _network: network,
        }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.members.iter().all(|member| member.is_alive)
    }

    /// Fails if any process does. Either way, their output becomes the test's.
    pub(super) fn run(&mut self, test: fn()) {
        let outcome = self.conduct(test);
        // Before any is ended, or the others would report its death as if that were the failure.
        for (index, member) in self.members.iter_mut().enumerate() {
            let output = member.output.take().unwrap();
            for line in output.trim().trim_start_matches("running 1 test").trim().lines() {
                println!("[process {index}] {line}");
            }
        }
        if outcome.is_err() {
            for member in &mut self.members {
                member.child.kill().unwrap();
            }
        }
        outcome.unwrap_or_else(|reason| panic!("{reason}, in {:?}", self.layout));
    }

    fn conduct(&mut self, test: fn()) -> Result<(), String> {
        let limit = PROCESS_TIME_LIMIT + self.layout.allowance;
        let deadline = Instant::now() + limit;
        let chosen = variable("SUITE_THINNING").map(|text| text.parse().expect("SUITE_THINNING must be a number"));
        // Tests that share a list of cases should not all keep the same ones.
        let (thinning, phase) = (chosen.unwrap_or(self.layout.thinning).max(1), current_test().len());
        let mut message = format!("{} {thinning} {phase}", worker::offset_of(test));
        loop {
            for member in &self.members {
                // A process that has ended is found out below.
                let _ = member.child.socket().write_all(format!("{message}\n").as_bytes());
            }
            let mut answers = Vec::new();
            for (index, member) in self.members.iter_mut().enumerate().filter(|(_, member)| member.is_alive) {
                let answer = member.answer(deadline, limit).map_err(|reason| format!("process {index} {reason}"))?;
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
    fn answer(&mut self, deadline: Instant, limit: Duration) -> Result<String, String> {
        let left = deadline.saturating_duration_since(Instant::now()).max(Duration::from_micros(1));
        match self.child.read_line(left) {
            Ok(Some(answer)) if answer == "failed" => Err(answer),
            Ok(Some(answer)) => Ok(answer),
            Ok(None) => Err(format!("ended with {}", self.child.kill().unwrap())),
            Err(_) => Err(format!("had not ended after {limit:?}")),
        }
    }
}
