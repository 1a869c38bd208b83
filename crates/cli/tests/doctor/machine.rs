// SPDX-License-Identifier: Apache-2.0
//! One process, with no launcher.

use serde_json::{Value, json};

use crate::command::{finish, finish_unread};
use crate::{Report, doctor, text, wrapped};

#[test]
fn a_sound_machine_passes_in_text_and_in_json() {
    let report = Report::run(doctor("--json"), 0);
    report.find("all_reduce", "ok", "are right, with 2 ranks on cpu");
    report.find("settings", "ok", "QUOIT_INTERFACE=lo");
    report.find("interfaces", "note", "only loopback");
    report.find("rdma", "note", "goes by TCP");
    report.find("limits", "ok", "open files");
    assert_eq!((&report.0["launcher"], report.links().len()), (&Value::Null, 0));

    let output = finish(doctor(""));
    let printed = text(&output.stdout);
    assert!(output.status.success(), "{output:?}");
    assert!(printed.contains("\nok       all_reduce   the sums of") && printed.contains("\n0 errors, "), "{printed}");
}

#[test]
fn every_bad_variable_is_named_and_the_other_checks_still_run() {
    let mut command = doctor("--json");
    command.envs([("QUOIT_SCRATCH", "plenty"), ("QUOIT_MAX_BLOCKS", "0"), ("QUOIT_TUNING", "/no/such/file")]);
    command.envs([("QUOIT_TIMEOUT", " 5 Min "), ("QUOIT_CHECK", ""), ("NCCL_SOCKET_IFNAME", "lo")]);
    let report = Report::run(command, 1);
    for variable in ["QUOIT_SCRATCH", "QUOIT_MAX_BLOCKS", "QUOIT_TUNING"] {
        report.find("settings", "error", &format!("invalid {variable}"));
    }
    assert_eq!((report.all("settings", "error").len(), &report.0["status"]), (3, &json!("error")));
    report.find("settings", "ok", "QUOIT_TIMEOUT=5 Min");
    report.find("settings", "note", "NCCL_SOCKET_IFNAME");
    report.find("all_reduce", "ok", "are right");
}

#[test]
fn a_misspelt_variable_is_a_warning_that_fails_only_a_strict_run_and_shows_no_secret() {
    for (arguments, exit_status) in [("--json", 0), ("--json --strict", 1)] {
        let mut command = doctor(arguments);
        command.envs([
            ("QUOIT_SECERT", "hunter2"),
            ("QUOIT_SECRET", "hunter2"),
            ("quoit_timeout", "5"),
            ("QUOIT_FROBNICATE", "1"),
        ]);
        let report = Report::run(command, exit_status);
        for advice in ["did you mean QUOIT_SECRET?", "did you mean QUOIT_TIMEOUT?", "unset it"] {
            report.find("settings", "warning", advice);
        }
        assert!(report.0["status"] == "warning" && !report.0.to_string().contains("hunter2"), "{}", report.0);
    }
}

#[test]
fn a_value_stays_text() {
    let odd = "a\"b\n\x1b[2Jc";
    let [mut as_json, mut as_text] = [doctor("--json"), doctor("")];
    as_json.env("QUOIT_HOST_ID", odd);
    as_text.env("QUOIT_HOST_ID", odd);
    assert_eq!(Report::run(as_json, 0).0["hosts"], json!([odd]));
    let printed = text(&finish(as_text).stdout);
    assert!(printed.contains(r#"QUOIT_HOST_ID=a"b\n\u{1b}[2Jc"#) && !printed.contains('\x1b'), "{printed}");
}

#[test]
fn what_would_stop_a_job_is_an_error() {
    for (variable, value, check, cause) in [
        (
            "QUOIT_INTERFACE",
            "=nowhere0",
            "interfaces",
            "matches `=nowhere0`: there is no such interface; this host has",
        ),
        ("QUOIT_DEVICE", "cuda:99", "all_reduce", "on cuda:99"),
        ("QUOIT_SCRATCH", "1", "all_reduce", "QUOIT_SCRATCH"),
        ("OMPI_COMM_WORLD_RANK", "first", "job", "OMPI_COMM_WORLD_"),
    ] {
        let mut command = doctor("--json");
        command.env(variable, value);
        Report::run(command, 1).find(check, "error", cause);
    }
}

#[test]
fn the_limits_are_the_process_s_own() {
    let limited = |script: &str| wrapped(&["sh", "-c", &format!("{script} && exec \"$@\""), "sh"], &doctor("--json"));
    Report::run(limited("ulimit -n 100"), 1).find("limits", "error", "at most 100 open files");
    Report::run(limited("ulimit -Sn 100"), 0).find("limits", "warning", "raise `ulimit -n`");

    let mut command = doctor("--json");
    command.envs([("CUDA_DEVICE_MAX_CONNECTIONS", "64"), ("CUDA_LAUNCH_BLOCKING", "1")]);
    let report = Report::run(command, 0);
    report.find("limits", "warning", "CUDA_DEVICE_MAX_CONNECTIONS=32");
    report.find("limits", "warning", "CUDA_LAUNCH_BLOCKING");
}

#[test]
fn a_bad_flag_has_a_status_of_its_own() {
    for flag in ["--timeout=0", "--timeout=off", "--timeout=soon", "--rounds=256", "--min-gbps=nan", "--min-gbps=0"] {
        let output = finish(doctor(flag));
        assert_eq!(output.status.code(), Some(2), "{output:?}");
        assert!(text(&output.stderr).contains(flag.split('=').next().unwrap()), "{output:?}");
    }
}

#[test]
fn a_closed_pipe_leaves_the_status_as_it_was() {
    let output = finish_unread(doctor(""));
    assert!(output.status.success() && !text(&output.stderr).contains("error"), "{output:?}");
}

#[cfg(feature = "cuda")]
#[test]
fn on_the_gpu() {
    let mut command = doctor("--json");
    command.env_remove("QUOIT_DEVICE");
    let report = Report::run(command, 0);
    report.find("driver", "ok", "it is for CUDA");
    report.find("gpus", "ok", "compute capability");
    report.find("all_reduce", "ok", "on cuda:0");
}
