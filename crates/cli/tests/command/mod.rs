// SPDX-License-Identifier: Apache-2.0
//! Running `quoit`, and reading what it prints.

use std::process::{Output, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, process, thread};

use serde_json::Value;

const LIMIT: Duration = Duration::from_secs(120);
/// How the names begin of quoit's and NCCL's variables, and of those of a launcher that may have started the tests.
const STEERING: [&str; 10] =
    ["QUOIT_", "NCCL_", "RANK", "WORLD_SIZE", "LOCAL_", "MASTER_", "TORCHELASTIC_", "OMPI_", "PMI", "SLURM_"];

pub(crate) fn perf(arguments: &str) -> process::Command {
    quoit(&format!("perf {arguments}"))
}

pub(crate) fn quoit(arguments: &str) -> process::Command {
    let program = env::var_os("BUNDLED_QUOIT").unwrap_or_else(|| env!("CARGO_BIN_EXE_quoit").into());
    let mut command = process::Command::new(program);
    for (name, _) in env::vars_os() {
        if STEERING.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    // A job's key file goes there, and not to the user's own home.
    command.env("HOME", env!("CARGO_TARGET_TMPDIR")).args(arguments.split(' '));
    command
}

pub(crate) fn finish(command: process::Command) -> Output {
    assert_cmd::Command::from_std(command).timeout(LIMIT).output().unwrap()
}

/// The same, with a stdout that nobody reads.
pub(crate) fn finish_unread(mut command: process::Command) -> Output {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let mut child = command.stdout(writer).stderr(Stdio::piped()).spawn().unwrap();
    let began = Instant::now();
    while child.try_wait().unwrap().is_none() && began.elapsed() < LIMIT {
        thread::sleep(Duration::from_millis(10));
    }
    child.kill().unwrap();
    child.wait_with_output().unwrap()
}

pub(crate) fn stdout(command: process::Command) -> String {
    let output = finish(command);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The objects of a run that must succeed.
pub(crate) fn rows(mut command: process::Command) -> Vec<Value> {
    command.arg("--json");
    parse_rows(&stdout(command))
}

pub(crate) fn parse_rows(text: &str) -> Vec<Value> {
    let rows: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(rows.iter().all(|row| row["wrong"] == 0 && row["time_us"].as_f64().unwrap() > 0.0), "{rows:?}");
    rows
}

pub(crate) fn column(rows: &[Value], field: &str) -> Vec<Value> {
    rows.iter().map(|row| row[field].clone()).collect()
}

pub(crate) fn assert_fails(command: process::Command, message: &str) {
    let output = finish(command);
    assert!(matches!(output.status.code(), Some(1 | 2)), "{message}: {output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains(message), "{message}: {output:?}");
}
