// SPDX-License-Identifier: Apache-2.0
//! Stopping and waking a layout's processes. While one is stopped, the others must not wait for it in `together`.

use std::process::{self, Command};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::gather;
use crate::eventually;

#[derive(Clone, Copy, Debug)]
pub struct Process(Pid);

impl Process {
    /// Those of the test that are alive, by seat. Every process must make the call.
    pub fn all() -> Vec<Process> {
        let ids = gather([process::id().to_string()]);
        ids.iter().map(|id| Process(Pid::from_raw(id.parse().unwrap()).unwrap())).collect()
    }

    /// Returns once it has stopped.
    pub fn stop(self) {
        kill_process(self.0, Signal::STOP).unwrap();
        eventually(|| self.is_stopped());
    }

    /// For this very process. Returns once another has woken it.
    pub fn stop_self(self) {
        kill_process(self.0, Signal::STOP).unwrap();
    }

    pub fn is_stopped(self) -> bool {
        std::fs::read_to_string(format!("/proc/{}/status", self.0.as_raw_pid())).unwrap().contains("State:\tT")
    }

    pub fn wake(self) {
        kill_process(self.0, Signal::CONT).unwrap();
    }
}

/// Stops processes for a while, and returns once they are awake. This one may be among them.
pub fn pause(processes: &[Process], time: Duration) {
    let script = format!(r#"kill -STOP "$@"; sleep {}; kill -CONT "$@""#, time.as_secs_f64());
    let ids = processes.iter().map(|process| process.0.as_raw_pid().to_string());
    assert!(Command::new("sh").args(["-ec", &script, "pause"]).args(ids).status().unwrap().success());
}
