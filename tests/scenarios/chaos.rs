// SPDX-License-Identifier: Apache-2.0
//! The chaos program fails when its workers misbehave.

use std::process::Command;

use quoit_tests::limited;

#[track_caller]
fn assert_fails(arguments: &str, complaints: &[&str]) {
    let output = Command::new(env!("CARGO_BIN_EXE_chaos")).args(arguments.split(' ')).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    let error = stderr.lines().last().unwrap_or_default();
    assert!(!output.status.success() && complaints.iter().all(|complaint| error.contains(complaint)), "{stderr}");
}

#[test]
fn a_wrong_result_fails_the_run() {
    limited(|| assert_fails("--seed 7 --sabotage result", &["seed 7, round ", "a wrong result"]));
}

#[test]
fn a_late_write_fails_the_run() {
    limited(|| assert_fails("--windows --faults abort --heartbeat-timeout 5 --sabotage late-write", &["a late write"]));
}

#[test]
fn a_hang_fails_the_run() {
    limited(|| assert_fails("--kills-only --patience 5 --sabotage hang", &["round 1: a hang", "finish the round"]));
}

#[test]
fn a_leak_fails_the_run() {
    const COMPLAINTS: &[&str] = &["a leak", "descriptors", "threads", "mappings", "resident bytes"];
    limited(|| assert_fails("--kills-only --heartbeat-timeout 5 --rounds 10 --sabotage leak", COMPLAINTS));
}
