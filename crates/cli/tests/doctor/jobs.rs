// SPDX-License-Identifier: Apache-2.0
//! Several processes on loopback, which pose as hosts.

use std::collections::BTreeSet;
use std::process::{self, Command, Output};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use serde_json::json;

use crate::command::finish;
use crate::{Report, doctor, text};

/// The command of each rank, given the name of its host.
pub(crate) fn job(hosts: &[&str], arguments: &str) -> Vec<Command> {
    static JOBS: AtomicUsize = AtomicUsize::new(0);
    // Relaxed: it only tells jobs apart.
    let secret = format!("doctor-{}-{}", process::id(), JOBS.fetch_add(1, Relaxed));
    let rank = |(rank, &host): (usize, &&str)| {
        let mut command = doctor(arguments);
        command.envs([("RANK", rank.to_string()), ("WORLD_SIZE", hosts.len().to_string())]);
        command.envs([("MASTER_ADDR", "127.0.0.1"), ("QUOIT_SECRET", &secret), ("QUOIT_HOST_ID", host)]);
        command
    };
    hosts.iter().enumerate().map(rank).collect()
}

pub(crate) fn finish_all(ranks: Vec<Command>) -> Vec<Output> {
    let running: Vec<_> = ranks.into_iter().map(|rank| thread::spawn(|| finish(rank))).collect();
    running.into_iter().map(|rank| rank.join().unwrap()).collect()
}

/// Of a job whose ranks all end alike, and leave the printing to the first.
#[track_caller]
pub(crate) fn report(ranks: Vec<Command>, exit_status: i32) -> Report {
    let outputs = finish_all(ranks);
    let report = Report::of(&outputs[0], exit_status);
    let is_quiet = |output: &Output| output.stdout.is_empty() && output.status.code() == Some(exit_status);
    assert!(outputs[1..].iter().all(is_quiet), "{outputs:?}");
    report
}

fn directions(report: &Report) -> BTreeSet<[u64; 2]> {
    let is_measured =
        |link: &&serde_json::Value| link["gbps"].as_f64() > Some(0.0) && link["round_trip_us"].as_f64() > Some(0.0);
    report
        .links()
        .iter()
        .filter(is_measured)
        .map(|link| ["from", "to"].map(|end| link[end].as_u64().unwrap()))
        .collect()
}

#[test]
fn every_rail_of_a_small_job_is_tested_both_ways() {
    let hosts = ["a", "b", "a", "b", "c"];
    let report = report(job(&hosts, "--json"), 0);
    let rails = [[0, 1], [2, 3], [0, 4], [2, 4], [1, 4], [3, 4]];
    assert_eq!(directions(&report), rails.into_iter().flat_map(|[one, other]| [[one, other], [other, one]]).collect());
    assert_eq!(report.0["hosts"], json!(hosts));
    report.find("job", "ok", "5 ranks met, on 3 hosts");
    assert_eq!(report.find("all_reduce", "ok", "with 5 ranks on the CPU, over TCP")["ranks"], json!([0, 1, 2, 3, 4]));
}

#[test]
fn the_rounds_bound_each_host_s_partners_and_a_floor_makes_links_slow() {
    let report = report(job(&["a", "b", "c", "d"], "--json --rounds 1 --min-gbps 1e6 --strict"), 1);
    assert_eq!(directions(&report).len(), 4);
    report.find("links", "warning", "both of the job's tested links are slow");
}

#[test]
fn one_host_has_no_links_and_one_rank_is_a_job() {
    for hosts in [&["a"][..], &["a", "a"]] {
        let report = report(job(hosts, "--json"), 0);
        report.find("all_reduce", "ok", "on the CPU");
        assert!(report.links().is_empty());
    }
}

#[test]
fn the_faults_of_one_rank_reach_the_first_and_fail_all() {
    let mut ranks = job(&["a", "a", "b", "b"], "--rounds 0");
    ranks[3].envs([("QUOIT_IB_TIMEOUT", "soon"), ("QUOIT_DEVICE", "cuda:99")]);
    let outputs = finish_all(ranks);
    assert!(outputs.iter().all(|output| output.status.code() == Some(1)), "{outputs:?}");
    let printed = text(&outputs[0].stdout);
    for line in [
        "error    settings     rank 3 on b: invalid QUOIT_IB_TIMEOUT",
        "error    all_reduce   rank 3 on b: it failed with cuda:99 alone",
        "ok       all_reduce   the sums",
    ] {
        assert!(printed.contains(line), "{line}: {printed}");
    }
}

#[test]
fn the_full_tests_span_the_job_and_need_all_of_its_ranks() {
    let hosts = ["a", "a", "b"];
    let whole = report(job(&hosts, "--json --rounds 0 --full --stress 0"), 0);
    for way in ["settings, by shared memory and TCP:", "without peer access, by host memory and TCP:"] {
        for check in ["schedules", "stress", "abort"] {
            assert_eq!(whole.find(check, "ok", way)["ranks"], json!([0, 1, 2]));
        }
    }
    let mut ranks = job(&hosts, "--json");
    ranks[1].arg("--full");
    report(ranks, 1).find("job", "error", "only some ranks have --full");
}

#[test]
fn ranks_whose_settings_differ_are_told_how() {
    let mut ranks = job(&["a", "b"], "--json");
    ranks[1].env("QUOIT_HEARTBEAT_TIMEOUT", "1 min");
    report(ranks, 1).find("job", "error", "QUOIT_HEARTBEAT_TIMEOUT");

    // The other rank has `tcp`, which only narrows the choice.
    let mut ranks = job(&["a", "b"], "--json");
    ranks[1].env("QUOIT_TRANSPORT", "auto");
    report(ranks, 0).find("all_reduce", "ok", "over TCP");
}

#[test]
fn a_rank_with_a_bad_choice_of_network_stays_away_and_is_named() {
    let mut ranks = job(&["a", "b"], "--json --timeout 2");
    ranks[1].env("QUOIT_INTERFACE", "lo*");
    let outputs = finish_all(ranks);
    Report::of(&outputs[0], 1).find("job", "error", "rank 1");
    assert_eq!(outputs[1].status.code(), Some(1));
    assert!(text(&outputs[1].stderr).contains("error: rank 1 on b: invalid QUOIT_INTERFACE"), "{outputs:?}");
}

#[cfg(feature = "cuda")]
#[test]
fn on_the_gpu() {
    let mut ranks = job(&["a", "b"], "--json");
    ranks.iter_mut().for_each(|rank| _ = rank.env("QUOIT_DEVICE", "cuda:0"));
    let report = report(ranks, 0);
    assert_eq!(directions(&report).len(), 2);
    report.find("gpus", "warning", "processes share a GPU");
    report.find("all_reduce", "ok", "2 ranks on GPUs, over TCP");
}
