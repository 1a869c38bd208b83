// SPDX-License-Identifier: Apache-2.0
//! A folder to run in, and made-up lines of `quoit perf --json` to put there.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::command::quoit;

pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Folder {
        Folder(tempfile::tempdir().unwrap())
    }

    pub(crate) fn quoit(&self, arguments: &str) -> Command {
        let mut command = quoit(arguments);
        command.current_dir(&self.0);
        command
    }

    /// Runs a shell's `script` there, in which `"$0"` is the command.
    pub(crate) fn shell(&self, script: &str) -> Command {
        // Ending the shell would not end a command that hangs.
        let (mut shell, script) = (Command::new("sh"), script.replace(r#""$0""#, r#"timeout 60 "$0""#));
        shell.args(["-ec", &script]).arg(quoit("").get_program()).current_dir(&self.0);
        shell
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    pub(crate) fn files(&self) -> usize {
        fs::read_dir(&self.0).unwrap().count()
    }
}

/// An all-reduce on two ranks of one GPU beside NCCL, with `changes`.
pub(crate) fn line(bytes: u64, time_us: f64, peer_time_us: f64, changes: Value) -> String {
    let mut row = json!({
        "collective": "all_reduce", "ranks": 2, "devices": ["cuda:0", "cuda:0"], "hosts": ["a", "a"], "bytes": bytes,
        "count": bytes / 4, "type": "f32", "op": "sum", "algorithm": "auto", "buffers": "plain", "in_place": false,
        "offset": 0, "time_us": time_us, "busbw_gbs": bytes as f64 / time_us / 1e3, "wrong": 0, "peer": "nccl",
        "peer_time_us": peer_time_us, "peer_wrong": 0, "a_later_field": [],
    });
    changes.as_object().unwrap().iter().for_each(|(name, value)| row[name] = value.clone());
    format!("{row}\n")
}
