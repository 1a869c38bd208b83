// SPDX-License-Identifier: Apache-2.0
//! Files that are too large, too deep, or no files at all; and settings that would otherwise vanish.

use serde_json::{Value, json};

use super::command::{assert_fails, finish, stdout};
use super::rows::line;
use super::saved::Folder;

const RUN: &str = r#""$0" perf barrier --device cpu --brief"#;

/// What a script that succeeds writes to stderr.
fn said(folder: &Folder, script: &str) -> String {
    let output = finish(folder.shell(script));
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_tuning_file_that_nests_too_deeply_is_refused() {
    let (folder, key) = (Folder::new(), ["a"; 70].join("."));
    folder.write("deep", &format!("quoit_tuning = 1\nx = {}1{}", format!("{{{key}=").repeat(70), "}".repeat(70)));
    assert_fails(folder.shell(&format!("QUOIT_TUNING=deep {RUN}")), "deep: line 2 nests more than 32 levels deep");
    assert_fails(folder.quoit("perf --device cpu --tune deep"), "nests more than 32 levels deep");
}

#[test]
fn a_fifo_is_refused_wherever_a_file_is_named() {
    let folder = Folder::new();
    folder.write("rows", &line(8, 2.0, 5.0, json!({})));
    stdout(folder.shell("mkfifo fifo fifo.svg libmpi.so"));
    for script in [
        &format!("QUOIT_TUNING=fifo {RUN}"),
        &format!("QUOIT_TRACE=fifo {RUN}"),
        r#""$0" perf --device cpu --tune fifo"#,
        r#""$0" plot fifo -o out.svg"#,
        r#""$0" plot rows -o fifo.svg"#,
        r#"OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 "$0" perf all_reduce --device cpu --against ./libmpi.so"#,
    ] {
        assert_fails(folder.shell(script), "not a regular file");
    }
}

#[test]
fn saved_rows_may_be_piped_in_or_be_utf_16_but_not_be_endless() {
    let folder = Folder::new();
    folder.write("rows", &line(8, 2.0, 5.0, json!({})));
    stdout(folder.shell(r#"(sleep 0.2; cat rows) | "$0" plot /dev/stdin -o piped.svg"#));
    stdout(folder.shell(r#"iconv -t UTF-16 rows >wide; "$0" plot wide -o wide.svg"#));
    assert_eq!(folder.read("piped.svg"), folder.read("wide.svg"));
    assert_fails(folder.shell(r#"truncate -s 1T huge; "$0" plot huge -o out.svg"#), "it is over 256 MiB");
    stdout(
        folder.shell(r#"for n in 1 2; do printf '\357\273\277'; cat rows; done >joined; "$0" plot joined -o out.svg"#),
    );
    folder.write("deep", &line(8, 2.0, 5.0, json!({})).replace("[]", &("[".repeat(99_999) + &"]".repeat(99_999))));
    stdout(folder.quoit("plot deep -o deep.svg"));
    assert_eq!(folder.read("piped.svg"), folder.read("deep.svg"));
}

#[test]
fn rows_that_would_cost_more_than_their_size_are_refused() {
    let folder = Folder::new();
    let rows =
        |count, changes: &dyn Fn(u64) -> Value| String::from_iter((1..=count).map(|n| line(8, 2.0, 5.0, changes(n))));
    folder.write("lines", &rows(50_000, &|n| json!({"run": n.to_string()})));
    assert_fails(folder.quoit("plot lines -o out.svg"), "over 4096 lines");
    folder.write("grid", &(rows(30, &|n| json!({"ranks": n})) + &rows(30, &|n| json!({"collective": n.to_string()}))));
    assert_fails(folder.quoit("plot grid -o out.svg"), "over 1024 charts");
}

#[test]
fn a_trace_with_an_endless_last_line_is_refused_and_left_alone() {
    let folder = Folder::new();
    said(&folder, &format!("QUOIT_TRACE=trace {RUN}; truncate -s 1T trace"));
    assert_fails(folder.shell(&format!("QUOIT_TRACE=trace {RUN}")), "its last 16 MiB hold no whole event");
    assert_eq!(stdout(folder.shell("stat -c %s trace")).trim(), (1u64 << 40).to_string());
}

#[test]
fn off_names_no_file() {
    let folder = Folder::new();
    for word in ["off", "0", "False", "none"] {
        assert_eq!(said(&folder, &format!("QUOIT_TRACE={word} QUOIT_TUNING={word} {RUN}")), "");
    }
    assert_fails(folder.shell(&format!("QUOIT_TRACE=1 {RUN}")), "invalid QUOIT_TRACE");
    assert_eq!(folder.files(), 0);
}

#[test]
fn what_is_lost_is_said_even_if_nothing_is_logged() {
    let folder = Folder::new();
    // With this limit every write to a file fails, as on a full disk.
    let full = said(&folder, &format!("trap '' XFSZ; ulimit -f 0; QUOIT_LOG=off QUOIT_TRACE=trace {RUN}"));
    assert!(full.contains("trace cannot be written to: File too large"), "{full}");

    folder.write("tuned", "quoit_tuning = 1\n[pcie]\nlatncy_us = 7.5\n[nvlnk]\n");
    let misspelt = said(&folder, &format!("QUOIT_LOG=off QUOIT_TUNING=tuned QUOIT_TIMEOTU=5 quoit_trace=x {RUN}"));
    for name in ["latncy_us", "nvlnk", "QUOIT_TIMEOTU", "quoit_trace"] {
        assert_eq!(misspelt.matches(name).count(), 1, "{misspelt}");
    }
}
