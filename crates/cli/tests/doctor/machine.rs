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
    report.find("settings", "note", "NCCL_SOCKET_IFNAME=lo yields to QUOIT_INTERFACE");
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
fn nccl_s_variables_and_its_file_count_as_they_do_in_libnccl() {
    let with_no_such_interface = |arguments| {
        let mut command = doctor(arguments);
        command.env_remove("QUOIT_INTERFACE").env("NCCL_SOCKET_IFNAME", "nosuch0");
        command
    };
    Report::run(with_no_such_interface("--json"), 1).find("interfaces", "error", "`nosuch0`");
    assert!(Report::run(with_no_such_interface("--json --ignore-nccl"), 0).all("interfaces", "error").is_empty());

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "export NCCL_IB_TC=106\r\noops\nQUOIT_SCRATCH=plenty\nNCCL_IB_SL=99\n").unwrap();
    let mut command = doctor("--json");
    command.env("NCCL_CONF_FILE", file.path()).envs([("NCCL_NET", "AWS Libfabric"), ("NCCL_PROTO", "LL")]);
    let report = Report::run(command, 1);
    report.find("settings", "ok", "NCCL_IB_TC=106 is taken as QUOIT_IB_TRAFFIC_CLASS=106");
    report.find("settings", "error", "invalid QUOIT_SCRATCH");
    report.find("settings", "note", "no setting for NCCL_PROTO");
    for warning in ["line 2 of", "NCCL_IB_SL=99 is ignored", "NCCL_NET=AWS Libfabric is ignored: quoit loads no"] {
        report.find("settings", "warning", warning);
    }
}

#[test]
fn the_full_tests_take_each_kind_of_link() {
    let output = finish(doctor("--json --full --stress 0"));
    assert!(!text(&output.stderr).contains("aborted"), "{output:?}");
    let report = Report::of(&output, 0);
    for way in ["settings, by shared memory:", "without peer access, by host memory:", "TCP, by shared memory and TCP:"]
    {
        for (check, status) in [("schedules", "ok"), ("stress", "ok"), ("bandwidth", "note"), ("abort", "ok")] {
            report.find(check, status, way);
        }
    }
    let bandwidths = report.0["bandwidths"].as_array().unwrap();
    assert!(bandwidths.len() == 3 && bandwidths.iter().all(|it| it["bus_gbs"].as_f64() > Some(0.0)), "{bandwidths:?}");

    let mut command = doctor("--json --full");
    command.env("QUOIT_SCRATCH", "1");
    Report::run(command, 1).find("schedules", "warning", "left out, as the all-reduce has failed");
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
    for flag in [
        "--timeout=0",
        "--timeout=off",
        "--timeout=soon",
        "--rounds=256",
        "--min-gbps=nan",
        "--min-gbps=0",
        "--stress=off",
    ] {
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
