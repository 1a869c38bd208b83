// SPDX-License-Identifier: Apache-2.0
//! The report and the forecast, run as a user runs them. Measuring needs `quoit` to be built too.

mod command;
#[path = "../../../crates/cli/tests/perf/rows.rs"]
mod rows;

use serde_json::{Value, json};

use command::{Folder, assert_fails, stdout};
use rows::line;

fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part} is not in:\n{text}");
    }
}

#[test]
fn a_section_is_measured_alone_and_saved() {
    let folder = Folder::new();
    let printed = stdout(folder.report("saved --device cpu --measure Overheads"));
    assert_has(&printed, &["\n| 2 processes | ", " ms with the driver's cache off."]);
    assert!(!printed.contains("Incomplete") && !printed.contains("takes - ms"), "{printed}");
    assert_eq!(folder.read("saved/overheads.jsonl").lines().count(), 3);
    assert_eq!(stdout(folder.report("saved")), printed);

    let failing = folder.report("saved --device cpu --measure overheads --against libnccl.so.2");
    assert_fails(failing, "1 of the runs failed");
    assert_has(&stdout(folder.report("saved")), &["missing from `overheads`."]);
}

#[test]
fn a_report_that_is_cut_short_keeps_its_rows() {
    let folder = Folder::new();
    // The section is one run, which would take many minutes here. `quoit perf` ends when its reader has.
    let script = r#""$0" saved --device cpu --measure types --largest 1M &
        for _ in $(seq 600); do [ -s saved/types.jsonl ] && break; sleep 0.1; done; kill $!"#;
    stdout(folder.shell(script));
    assert!(folder.read("saved/types.jsonl").lines().count() < 12 * 6 * 2);
    assert_has(&stdout(folder.report("saved")), &["| `bf16` | ", "missing from `types`."]);
}

fn step(run: &str, contestant: &str, library: &str, time_ms: f64) -> String {
    let row = json!({
        "kind": "summary", "run": run, "workload": "fsdp", "processes": 4, "contestant": contestant, "library": library,
        "time_ms": time_ms, "least_ms": time_ms - 1.0, "most_ms": time_ms + 2.0, "alone_ms": 60.0, "failure": null,
    });
    format!("{}\n{row}\n", json!({"kind": "round", "time_ms": 1.0}))
}

#[test]
fn steps_set_quoit_beside_the_fastest_nccl_of_its_last_run() {
    let (folder, quoit, nccl) = (Folder::new(), "2.29.7+quoit0.1.0", "2.32.7+cuda13.5");
    let mut lines = step("a", "quoit", quoit, 99.0) + &step("a", "nccl", nccl, 61.0);
    folder.write("steps.jsonl", &lines);
    assert_has(&stdout(folder.report(".")), &["| FSDP2 step | 4 processes |  | 99000 | 61000 | 0.616 |"]);

    lines += &(step("b", "nccl", nccl, 90.0) + &step("b", "narrow", nccl, 80.0) + &step("b", "old", quoit, 62.0));
    lines += &(step("b", "quoit", quoit, 70.0) + &step("b", "broken", nccl, 63.0).replace("null", "\"wrong\""));
    folder.write("steps.jsonl", &lines);
    let row = "| FSDP2 | 4 | 70.0 (69.0 to 72.0) | 80.0 (79.0 to 82.0) | **1.14** | 60.0 | 10.0 / 20.0 | 0.50 |";
    assert_has(&stdout(folder.report(".")), &[row, "None of the 1 cells"]);

    folder.write("steps.jsonl", &step("a", "new", quoit, 70.0));
    assert_fails(folder.report("."), "has no contestant named quoit");
    folder.write("steps.jsonl", &line(8, 1.0, 1.0, json!({})));
    assert_fails(folder.report("."), "steps.jsonl, line 1: it is not from `steps.py --json`");
}

#[test]
fn saved_lines_become_tables() {
    let folder = Folder::new();
    let of_processes = |bytes, own, peer, mut changes: Value| {
        changes["launcher"] = "--processes".into();
        line(bytes, own, peer, changes)
    };
    let processes = [
        of_processes(1 << 10, 1.5, 3.0, json!({})),
        of_processes(1 << 20, 10.0, 80.0, json!({})),
        of_processes(1 << 10, 2.0, 1.0, json!({"collective": "reduce_scatter", "type": "bf16", "op": "avg"})),
        of_processes(128 << 10, 5.0, 6.0, json!({"collective": "sendrecv", "op": "none"})),
    ];
    folder.write("processes.jsonl", &processes.concat());
    folder.write("blocks.jsonl", &of_processes(16 << 20, 50.0, 45.0, json!({"max_blocks": 16})));
    let of_u8 = |bytes, peer, op| of_processes(bytes, 2.0, peer, json!({"type": "u8", "op": op, "whole_run": 0}));
    folder.write(
        "types.jsonl",
        &(of_u8(1 << 10, 4.0, "min") + &of_u8(1 << 20, 6.0, "min") + &of_u8(1 << 20, 8.0, "max")),
    );
    folder.write("threads.jsonl", &(line(1 << 10, 1.0, 1.0, json!({})) + &line(1 << 20, 1.0, 9.0, json!({}))));
    folder.write("windows.jsonl", &line(1 << 10, 2.0, 1.5, json!({"buffers": "window"})));
    let issue = of_processes(1 << 10, 9.0, 1.0, json!({"issue_us": 3.5, "peer_issue_us": 7.0, "empty_issue_us": 2.0}));
    folder.write("overheads.jsonl", &(issue + &line(8, 1.0, 1.0, json!({"run": "warm", "create_ms": 20.0}))));
    let expected = [
        "| `all_reduce` | 2 | 1.50 / 3.00 | 10.0 / 80.0 | **4.00** |",
        "| `reduce_scatter`, bf16 avg | 2 | 2.00 / 1.00 | - | **0.50** |",
        "| call | ranks | 128 KiB | mean ratio |\n|---|---|---|---|\n| `sendrecv` | 2 | 5.00 / 6.00 | **1.20** |",
        "| ratios at 1 KiB / 1 MiB | `min` | `max` |\n|---|---|---|\n| `u8` | 2.00 / 3.00 | - / 4.00 |\n\n<!-- end",
        "| mean ratio | plain buffers | window buffers |\n|---|---|---|\n| `all_reduce` | 3.00 | 0.75 |",
        "Of the 11 cells, 3 are slower than NCCL:",
        "| `reduce_scatter`, bf16 avg | 2 processes | 1 KiB | 2.00 | 1.00 | 0.500 |\n\
         | `all_reduce` | 2 threads, window buffers | 1 KiB | 2.00 | 1.50 | 0.750 |\n\
         | `all_reduce` | 2 processes, 16 blocks | 16 MiB | 50.0 | 45.0 | 0.900 |",
        "missing from `processes`, `blocks`, `threads`, `windows`.",
        "| 2 processes | 3.50 | 7.00 | 2.00 |",
        "takes 20.0 ms to make, and - ms",
    ];
    assert_has(&stdout(folder.report(".")), &expected);
    assert_has(&folder.read("plots/all-reduce.svg"), &["NCCL"]);
}

#[test]
fn a_folder_of_an_earlier_release_opens() {
    let folder = Folder::new();
    folder.write("all-reduce.jsonl", &line(1 << 10, 1.0, 3.0, json!({})));
    folder.write("staged.jsonl", &line(1 << 10, 1.0, 2.0, json!({"buffers": "staged"})));
    folder.write("sweep.jsonl", &line(8, 1.0, 9.0, json!({})));
    assert_has(&stdout(folder.report(".")), &["| `all_reduce` | 3.00 | 2.00 |"]);
    // Figures of two builds are not mixed.
    folder.write("threads.jsonl", &line(1 << 10, 1.0, 4.0, json!({})));
    assert_has(&stdout(folder.report(".")), &["| `all_reduce` | 4.00 |\n"]);
}

#[test]
fn only_the_measured_blocks_of_a_page_change() {
    let folder = Folder::new();
    folder.write("types.jsonl", &line(1 << 10, 2.0, 4.0, json!({"whole_run": 0})));
    let page = |types: &str| {
        format!(
            "# Speed\n<!-- quoit report: steps -->kept<!-- end -->\n<!-- quoit report: types -->{types}<!-- end -->\n."
        )
    };
    folder.write("page.md", &page("old").replace('\n', "\r\n"));
    assert_eq!(stdout(folder.report(". --page page.md")), "");
    let expected = page("\n\n| ratios at 1 KiB | `sum` |\n|---|---|\n| `f32` | 2.00 |\n\n");
    assert_eq!(folder.read("page.md"), expected.replace('\n', "\r\n"));

    for (text, message) in [
        ("# Speed".into(), "it has no block"),
        (page("").replace("types", "doors"), "\"doors\" is not one of steps, processes"),
        (page("").replacen("<!-- end -->", "", 1), "the block \"steps\" has no `<!-- end -->`"),
    ] {
        folder.write("page.md", &text);
        assert_fails(folder.report(". --page page.md"), &format!("cannot fill page.md: {message}"));
        assert_eq!(folder.read("page.md"), text);
    }
    assert_fails(folder.report("--largest=1K"), "<FOLDER>");
    assert_fails(folder.report("absent"), "absent holds no measurements");
}

#[test]
fn files_that_are_too_large_or_no_files_are_refused() {
    let folder = Folder::new();
    let rows =
        |count, changes: &dyn Fn(u64) -> Value| String::from_iter((1..=count).map(|n| line(8, 2.0, 5.0, changes(n))));
    folder.write("calls.jsonl", &rows(257, &|n| json!({"bytes": n})));
    assert_fails(folder.report("."), "calls.jsonl has over 256 sizes");
    folder.write("calls.jsonl", &rows(10_001, &|_| json!({})));
    assert_fails(folder.report("."), "calls.jsonl has over 10000 rows");
    assert_fails(folder.shell(r#"truncate -s 2M page; "$0" . --page page"#), "it is over 1 MiB");
    assert_fails(folder.shell(r#"mkfifo fifo; "$0" . --page fifo"#), "not a regular file");
}

#[test]
fn the_manual_has_the_forecast() {
    let folder = Folder::new();
    let forecast = stdout(folder.report("--forecast"));
    assert!(include_str!("../../../docs/tuning.md").contains(&forecast), "docs/tuning.md should hold:\n{forecast}");
}

#[test]
#[ignore = "needs Debian's python3-simgrid"]
fn the_manual_says_how_well_simgrid_agrees() {
    let ratios = stdout(Folder::new().report("--simgrid"));
    assert!(include_str!("../../../docs/tuning.md").contains(&ratios), "docs/tuning.md should hold:\n{ratios}");
}

#[test]
fn a_python_that_cannot_run_simgrid_is_named() {
    assert_fails(Folder::new().report("--simgrid /no/python"), "cannot run /no/python");
    assert_fails(Folder::new().report("--simgrid false"), "false, which needs Debian's python3-simgrid, failed");
}

#[test]
fn the_forecast_follows_a_tuning_file_and_takes_a_hop_for_each_doubling() {
    let folder = Folder::new();
    folder.write("slow", "quoit_tuning = 1\n[network]\nlatency_us = 1000\n");
    let mut command = folder.report("--forecast");
    command.env("QUOIT_TUNING", "slow");
    // Two hosts swap once and 512 nine times, with their headers, and a hop in lines takes 5/14 of a plain one. NCCL's figures stay as they are.
    assert_has(
        &stdout(command),
        &["| 16 | doubling, hierarchical | 360 (25) |", "| 4096 | doubling, hierarchical | 3200 (110) |"],
    );
}
