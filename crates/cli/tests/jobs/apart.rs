// SPDX-License-Identifier: Apache-2.0
//! Two jobs with the same variables never swap ranks. One sums and the other takes the maximum, so a swap would show.

use std::process::{self, Command, Output};
use std::thread;
use std::time::Duration;

use super::command::finish;
use super::{finish_all, job};

/// The by-hand line of the manual, at a loopback address that no other test has.
fn by_hand(test: u8, operator: &str) -> Vec<Command> {
    let [.., high, low] = process::id().to_be_bytes();
    let variables = format!("RANK={{rank}} WORLD_SIZE={{size}} MASTER_ADDR=127.{test}.{high}.{low}");
    job(&variables, 2, &format!("all_reduce --sizes 64 --brief -o {operator}"))
}

/// A shell that runs `script`, in which `"$@"` is a rank of the job.
fn shell(script: &str, rank: &Command) -> Command {
    // Unlike the test's own limit, this one ends the shell's children too.
    let mut shell = Command::new("timeout");
    shell.args(["100", "sh", "-c", script, "sh"]).arg(rank.get_program()).args(rank.get_args());
    for (name, value) in rank.get_envs() {
        match value.filter(|_| name != "RANK") {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    shell
}

fn said(output: &Output, words: &str) -> usize {
    String::from_utf8_lossy(&output.stderr).matches(words).count()
}

#[test]
fn one_job_by_hand_needs_no_setting_even_if_each_rank_has_a_wrapper() {
    for wrapper in ["", "timeout 90"] {
        let script = format!(r#"for rank in 0 1; do RANK=$rank {wrapper} "$@" & done; wait"#);
        let output = finish(shell(&script, &by_hand(81, "sum")[0]));
        assert!(output.stderr.is_empty() && String::from_utf8_lossy(&output.stdout).contains("0 OK"), "{output:?}");
    }
}

#[test]
fn ranks_that_different_shells_started_need_a_name_for_their_job() {
    // Each shell's first rank can only meet the other shell's.
    let first = shell(r#"RANK=0 "$@"; RANK=1 "$@"; exit"#, &by_hand(82, "sum")[0]);
    let second = shell(r#"RANK=1 "$@"; RANK=0 "$@"; exit"#, &by_hand(82, "max")[0]);
    for output in finish_all(vec![first, second]) {
        assert_eq!((said(&output, "QUOIT_JOB"), said(&output, "gave all_reduce")), (2, 0), "{output:?}");
    }
    for name in ["QUOIT_JOB", "MASTER_PORT"] {
        let scripts = [0, 1].map(|rank| format!(r#"RANK={rank} {name}=29500 "$@"; exit"#));
        let outputs = finish_all(scripts.iter().map(|script| shell(script, &by_hand(82, "sum")[0])).collect());
        assert!(outputs.iter().all(|output| output.status.success()), "{outputs:?}");
    }
}

#[test]
fn jobs_that_nothing_tells_apart_fail_if_either_has_two_ranks_of_one_number_waiting() {
    for (test, twice) in [(83, 1), (84, 0)] {
        let (mut first, mut second) = (by_hand(test, "sum"), by_hand(test, "max"));
        let early = thread::spawn({
            let ranks = vec![first.remove(twice), second.remove(twice)];
            || finish_all(ranks)
        });
        thread::sleep(Duration::from_secs(3));
        for output in finish_all(second).into_iter().chain(early.join().unwrap()) {
            assert!(said(&output, "QUOIT_JOB") == 1 && said(&output, &format!("rank {twice}")) > 0, "{output:?}");
        }
    }
}

#[test]
fn jobs_with_names_or_secrets_of_their_own_start_side_by_side() {
    for (test, variable) in [(85, "QUOIT_JOB"), (86, "QUOIT_SECRET")] {
        let mut ranks = Vec::new();
        for operator in ["sum", "max", "min"] {
            ranks.extend(by_hand(test, operator));
            ranks.iter_mut().rev().take(2).for_each(|rank| _ = rank.env(variable, operator));
        }
        let outputs = finish_all(ranks);
        assert!(outputs.iter().all(|output| output.status.success()), "{outputs:?}");
    }
}
