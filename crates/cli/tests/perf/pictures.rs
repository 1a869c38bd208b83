// SPDX-License-Identifier: Apache-2.0
//! `--plot` and `quoit plot`.

use serde_json::json;

use super::command::{assert_fails, stdout};
use super::rows::line;
use super::saved::Folder;

#[test]
fn a_run_draws_each_collective() {
    let folder = Folder::new();
    stdout(folder.quoit("perf gather,barrier,reduce --device cpu --brief --sizes 0,64,1K -d u8,f32 --plot a.SVG"));
    let svg = folder.read("a.SVG");
    for text in ["gather, 2 ranks: time", "reduce, 2 ranks: bus bandwidth", "quoit, u8", "1 KiB"] {
        assert!(svg.contains(text), "{text}");
    }
    assert!(!svg.contains("barrier") && !svg.contains("one GPU") && folder.files() == 1);
}

#[test]
fn saved_lines_are_drawn_with_their_peer_and_their_text_stays_text() {
    let folder = Folder::new();
    let lines = line(1 << 10, 2.0, 5.0, json!({})) + "\n" + &line(1 << 20, 9.0, 20.0, json!({}));
    folder.write("a", &format!("\u{feff}{}", lines.replace('\n', "\r\n")));
    folder.write("b", &line(8, 2.0, 5.0, json!({"ranks": 4, "knobs": "</text><script>\u{0}"})));
    stdout(folder.quoit("plot a b -o out.svg --title <b>&\u{1b}"));
    let svg = folder.read("out.svg");
    for text in ["NCCL", "2 ranks", "4 ranks", "shared one GPU", "&lt;b&gt;&amp;\u{fffd}", "&lt;script&gt;\u{fffd}"] {
        assert!(svg.contains(text), "{text}");
    }
    assert!(!svg.contains("<script") && !svg.contains("<b>"));
}

#[test]
fn what_cannot_be_drawn_is_explained() {
    let (folder, good) = (Folder::new(), line(8, 2.0, 5.0, json!({})));
    for (lines, message) in [
        (format!("{good}# a table"), "in, line 2: it is not from `quoit perf --json`"),
        (line(8, 2.0, 5.0, json!({"wrong": 1})), "in, line 1: its call gave wrong elements"),
        (line(8, 2.0, 0.0, json!({})), "in, line 1: its time is impossible"),
        (String::new(), "there is nothing to plot"),
    ] {
        folder.write("in", &lines);
        assert_fails(folder.quoit("plot in -o out.svg"), message);
    }
    assert_fails(folder.quoit("plot absent -o out.svg"), "cannot read absent");
    assert_fails(folder.quoit("plot in -o in"), "in must end in .svg");
    assert_fails(folder.quoit("perf reduce --device cpu --plot absent/a.svg"), "cannot write absent/a.svg");
    assert_eq!(folder.files(), 1);
}
