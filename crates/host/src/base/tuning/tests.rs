// SPDX-License-Identifier: Apache-2.0
use std::fs;

use super::links::PATHS;
use super::*;
use crate::Config;
use crate::base::topology::Link;

const VERSION_1: &str = include_str!("version_1.toml");
const PCIE: Path = Path::Within(Link::Pcie);
const NVLINK: Path = Path::Within(Link::Nvlink);

fn read(text: &str) -> Result<Links, String> {
    TuningFile::parse(text)?.over(Links::default())
}

/// So many inline tables, each in the last under a key of so many parts.
fn nested(tables: usize, parts: usize, closing: &str) -> String {
    format!("x = {}1{}", format!("{{{} = ", vec!["a"; parts].join(".")).repeat(tables), closing.repeat(tables))
}

#[test]
fn only_depth_counts_against_the_limit_of_depth() {
    let wide: String = (0..100).map(|n| format!("[later{n}.a]\nb.c = [{}]\n", "{d.e = 1.5}, ".repeat(40))).collect();
    for rest in [nested(8, 4, "}"), wide, format!("x = \"{0}\" # {0}", "[{.".repeat(100))] {
        assert!(TuningFile::parse(&format!("quoit_tuning = 1\n{rest}")).is_ok(), "{rest}");
    }
}

#[test]
fn a_stored_file_keeps_its_meaning() {
    let links = read(VERSION_1).unwrap();
    let pcie = Figures {
        launch_us: 3.0,
        latency_us: 1.25,
        fenced_latency_us: 6.5,
        per_peer_us: 0.125,
        bandwidth_gbs: 48.0,
        flagged_gbs: 20.5,
        all_to_all_share: 0.25,
    };
    assert_eq!(links[PCIE], pcie);
    assert_eq!(links[NVLINK], Figures { flagged_gbs: 150.0, ..Links::default()[NVLINK] });
    assert_eq!((links[Path::Network].latency_us, links[Path::Network].bandwidth_gbs), (31.0, 11.5));
    assert_eq!(links[Path::Within(Link::HostMemory)].latency_us, 0.5);
    assert_eq!(links[Path::Within(Link::SameGpu)].launch_us, 1.5);
}

#[test]
fn a_file_is_read_as_editors_and_people_leave_it() {
    let expected = read(VERSION_1);
    assert_eq!(read(&format!("\u{feff}{}", VERSION_1.trim_end().replace('\n', " \r\n"))), expected);
    assert_eq!(read(&VERSION_1.replace("48.0", "48 # Gen 5").replace("[pcie]", "[PCIe]")), expected);
}

#[test]
fn what_a_later_release_adds_is_ignored_and_kept() {
    let later = format!("{VERSION_1}warp_drive_gbs = [9]\n[optical]\nlatency_us = \"none\"\n");
    assert_eq!(read(&later), read(VERSION_1));
    let mut file = TuningFile::parse(&later).unwrap();
    let figures = Figures { bandwidth_gbs: 1e-5, ..Links::default()[PCIE] };
    file.set(PCIE, figures, "a \"host\"\n[nvlink]");
    let (text, mut expected) = (file.text(), read(VERSION_1).unwrap());
    expected[PCIE] = figures;
    assert!(read(&text) == Ok(expected) && text.contains("[optical]"), "{text}");
}

#[test]
fn the_built_in_file_lacks_no_figure() {
    let text: toml::Table = include_str!("built_in.toml").parse().unwrap();
    for (path, name) in PATHS {
        assert!(path.fields().all(|field| text[name].get(field.name).is_some()), "{name}");
    }
    assert_eq!(Tuning::default().terms().count(), 0);
}

#[test]
fn a_bad_file_is_named_with_its_cause() {
    let folder = tempfile::tempdir().unwrap();
    let (path, ours) =
        (folder.path().join("tuning.toml"), |rest: &str| format!("quoit_tuning = 1\n{rest}").into_bytes());
    let refusal = |path: &std::path::Path, cause: &str| {
        let error = Config::default().tuning(path).resolve([]).unwrap_err().to_string();
        assert!(error.starts_with(&format!("invalid QUOIT_TUNING: {}: {cause}", path.display())), "{error}");
    };
    refusal(&path, "No such file");
    refusal(folder.path(), "it is not a regular file");
    for (bytes, cause) in [
        (Vec::new(), "it is not a tuning file"),
        (b"[package]\nname = \"quoit\"\n".into(), "it is not a tuning file"),
        (b"\x89PNG\r\n".into(), "it is not UTF-8 text"),
        (b"{\"quoit_tuning\": 1}".into(), "line 1 is not valid TOML"),
        (b"quoit_tuning = 2".into(), "its version is 2, and this release of quoit reads version 1"),
        (ours(&"#".repeat(64 << 10)), "it is over 64 KiB"),
        (ours(&format!("a = {}", "[".repeat(60_000))), "line 2 nests more than 32 levels deep"),
        (ours(&nested(70, 70, "}")), "line 2 nests more than 32 levels deep"),
        (ours(&nested(70, 70, "]")), "line 2 nests more than 32 levels deep"),
        (ours(&nested(11, 3, "}")), "line 2 nests more than 32 levels deep"),
        (ours(&format!("[{0}]\n{0} = 1", ["a"; 17].join("."))), "line 3 nests more than 32 levels deep"),
        (ours("[pcie]\nlatency_us = 1,5"), "line 3 is not valid TOML"),
        (ours("pcie = 3"), "pcie must be a section"),
        (ours("[pcie]\nlatency_us = nan"), "pcie.latency_us must be a number from 0 to 1000000"),
        (ours("[pcie]\nlatency_us = \"1 us\""), "pcie.latency_us must be a number"),
        (ours("[nvlink]\nbandwidth_gbs = 0"), "nvlink.bandwidth_gbs must be a number from 0.000001"),
    ] {
        fs::write(&path, bytes).unwrap();
        refusal(&path, cause);
    }
}
