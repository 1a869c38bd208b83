// SPDX-License-Identifier: Apache-2.0
//! `cargo xtask speed`: whether quoit has become slower. It compares ratios to NCCL in the same run, which vary less
//! between machines than times do.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

const STORED: &str = "tests/speed.json";
const VERSION: u32 = 1;
/// Up to this size a call is judged by its latency, and above it by its throughput.
const LATENCY_BYTES: u64 = 1 << 20;
/// What stands for the size of a PyTorch step. Steps are noisy, so they are judged as latencies are.
const STEP: u64 = 0;
const MOST_ADDED_LATENCY: f64 = 0.15;
const MOST_LOST_THROUGHPUT: f64 = 0.05;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What `quoit perf --json --against` printed, or `cargo xtask report --measure` or `steps.py --json` saved
    #[arg(value_name = "FILE", required = true)]
    runs: Vec<PathBuf>,
    /// Store this run's ratios in place of the earlier ones
    #[arg(long)]
    update: bool,
}

/// NCCL's time over quoit's, by the kind of call and then by its size in bytes.
type Ratios = BTreeMap<String, BTreeMap<u64, f64>>;

#[derive(Deserialize, Serialize)]
struct Stored {
    version: u32,
    ratios: Ratios,
}

/// What matters here of a line of `quoit perf --json`.
#[derive(Deserialize)]
struct Line {
    /// What the report calls the run, if its flags do not tell it from others.
    run: Option<String>,
    /// None if the ranks were threads.
    launcher: Option<String>,
    max_blocks: Option<u64>,
    collective: String,
    r#type: String,
    op: String,
    algorithm: String,
    buffers: String,
    devices: Vec<String>,
    bytes: u64,
    time_us: f64,
    wrong: u64,
    peer_time_us: Option<f64>,
    peer_wrong: Option<u64>,
}

/// A line of `steps.py --json`.
#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum StepLine {
    Round {},
    Summary(Step),
}

#[derive(Deserialize)]
struct Step {
    run: Option<String>,
    workload: String,
    processes: u64,
    contestant: String,
    library: String,
    time_ms: f64,
    failure: Option<String>,
}

pub(crate) fn run(root: &Path, options: &Options) -> Result<()> {
    let mut measured = Ratios::new();
    for path in &options.runs {
        read_run(&fs_err::read_to_string(path)?, &mut measured).with_context(|| path.display().to_string())?;
    }
    let path = root.join(STORED);
    if options.update {
        let text = serde_json::to_string_pretty(&Stored { version: VERSION, ratios: measured })?;
        return Ok(fs_err::write(path, text + "\n")?);
    }
    let text = fs_err::read_to_string(path).context("no ratios are stored: store a run's with --update")?;
    let stored: Stored = serde_json::from_str(&text).context(STORED)?;
    ensure!(stored.version == VERSION, "{STORED} is of version {}, and not {VERSION}", stored.version);
    let count = stored.ratios.values().flatten().count();
    let failures = compare(&stored.ratios, &measured);
    ensure!(count > 0, "{STORED} holds no ratio");
    ensure!(failures.is_empty(), "{} of {count} calls fail:\n{}", failures.len(), failures.join("\n"));
    println!("all {count} calls have kept their speed");
    Ok(())
}

fn read_run(text: &str, ratios: &mut Ratios) -> Result<()> {
    ensure!(!text.trim().is_empty(), "it is empty");
    let mut steps = Vec::new();
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        match serde_json::from_str(line) {
            Ok(StepLine::Round {}) => {}
            Ok(StepLine::Summary(step)) => steps.push(step),
            Err(_) => add(line, ratios).with_context(|| format!("line {number}"))?,
        }
    }
    add_steps(&steps, ratios)
}

/// Sets the contestant `quoit` beside the fastest NCCL of its run. Runs are appended, so a later one replaces an earlier.
fn add_steps(steps: &[Step], ratios: &mut Ratios) -> Result<()> {
    let mut last = BTreeMap::new();
    for own in steps.iter().filter(|step| step.contestant == "quoit") {
        last.insert(format!("{} step on {} processes", own.workload, own.processes), own);
    }
    ensure!(steps.is_empty() || !last.is_empty(), "it has no contestant named quoit");
    for (name, own) in last {
        let is_beside = |it: &&Step| (&it.run, &it.workload, it.processes) == (&own.run, &own.workload, own.processes);
        let peers = steps.iter().filter(is_beside).filter(|it| it.failure.is_none() && !it.library.contains("quoit"));
        let peer_time = peers.map(|it| it.time_ms).min_by(f64::total_cmp);
        let peer_time = peer_time.with_context(|| format!("{name} has no NCCL beside it"))?;
        if let Some(failure) = &own.failure {
            bail!("{name} failed: {failure}");
        }
        insert(ratios, name, STEP, own.time_ms, peer_time)?;
    }
    Ok(())
}

fn add(line: &str, ratios: &mut Ratios) -> Result<()> {
    let line: Line = serde_json::from_str(line).context("it is not from `quoit perf --json`")?;
    let Line { collective, r#type, op, algorithm, buffers, devices, bytes, .. } = &line;
    let Some(peer_time) = line.peer_time_us else { bail!("it has no peer: measure with --against") };
    ensure!(line.wrong == 0 && line.peer_wrong.unwrap_or(0) == 0, "its call gave wrong elements");
    let mut call = format!("{collective} {type} {op} {algorithm} {buffers} on {}", devices.join(","));
    call.extend(line.launcher.as_ref().map(|_| " as processes"));
    call.extend(line.max_blocks.map(|blocks| format!(" with {blocks} blocks")));
    call.extend(line.run.as_ref().map(|run| format!(" in {run}")));
    insert(ratios, call, *bytes, line.time_us, peer_time)
}

fn insert(ratios: &mut Ratios, call: String, bytes: u64, time: f64, peer_time: f64) -> Result<()> {
    ensure!(time > 0.0 && peer_time > 0.0, "its time is impossible");
    let ratio = (peer_time / time * 1e4).round() / 1e4;
    let earlier = ratios.entry(call.clone()).or_default().insert(bytes, ratio);
    ensure!(earlier.is_none(), "{call} comes twice at {bytes} bytes");
    Ok(())
}

/// Says what is wrong with each stored call that has become too slow, or was not measured.
fn compare(stored: &Ratios, measured: &Ratios) -> Vec<String> {
    let judge = |call: &String, bytes: u64, before: f64| {
        let Some(&now) = measured.get(call).and_then(|sizes| sizes.get(&bytes)) else {
            return Some("not measured".into());
        };
        let (what, loss, most) = match bytes {
            ..=LATENCY_BYTES => ("more latency", before / now - 1.0, MOST_ADDED_LATENCY),
            _ => ("less throughput", 1.0 - now / before, MOST_LOST_THROUGHPUT),
        };
        (loss > most).then(|| format!("{:.1}% {what}, as the ratio fell from {before:.2} to {now:.2}", loss * 100.0))
    };
    let cells = stored.iter().flat_map(|(call, sizes)| sizes.iter().map(move |(&bytes, &ratio)| (call, bytes, ratio)));
    let size = |bytes| if bytes == STEP { String::new() } else { format!(", {bytes} bytes") };
    cells
        .filter_map(|(call, bytes, ratio)| Some(format!("{call}{}: {}", size(bytes), judge(call, bytes, ratio)?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn line(bytes: u64, time: f64, peer_time: f64) -> String {
        let call = r#""collective":"all_reduce","type":"f32","op":"sum","algorithm":"auto","buffers":"plain""#;
        let times = format!(r#""time_us":{time},"peer_time_us":{peer_time},"wrong":0,"peer_wrong":0"#);
        format!("{{{call},\"devices\":[\"cuda:0\",\"cuda:0\"],\"bytes\":{bytes},{times},\"later\":1}}\n")
    }

    /// Stores a run in which quoit takes 100 µs and NCCL 200 at two sizes, and then checks `lines`.
    fn check(lines: &[String]) -> Result<(), String> {
        let root = tempfile::tempdir().unwrap();
        fs_err::create_dir(root.path().join("tests")).unwrap();
        let speed = |text: String, update| {
            let path = root.path().join("run.jsonl");
            fs_err::write(&path, text).unwrap();
            run(root.path(), &Options { runs: vec![path], update }).map_err(|error| format!("{error:#}"))
        };
        let first = line(MIB, 100.0, 200.0) + &line(2 * MIB, 100.0, 200.0);
        assert!(speed(first.clone(), false).unwrap_err().contains("no ratios are stored"));
        speed(first, true).unwrap();
        speed(lines.concat(), false)
    }

    #[test]
    fn latency_may_grow_by_15_percent_and_throughput_fall_by_5() {
        let times = |small, large| check(&[line(MIB, small, 200.0), line(2 * MIB, large, 200.0)]);
        assert_eq!((times(114.9, 105.2), times(10.0, 10.0)), (Ok(()), Ok(())));
        let (late, thin) = (times(115.1, 100.0).unwrap_err(), times(100.0, 105.4).unwrap_err());
        assert!(late.starts_with("1 of 2 calls fail") && late.contains("1048576 bytes: 15.1% more latency"), "{late}");
        assert!(
            thin.starts_with("1 of 2 calls fail") && thin.contains("2097152 bytes: 5.1% less throughput"),
            "{thin}"
        );
    }

    fn ratios(text: &str) -> Result<Ratios> {
        let mut ratios = Ratios::new();
        read_run(text, &mut ratios).map(|()| ratios)
    }

    #[test]
    fn processes_and_few_blocks_are_cells_of_their_own() {
        let with = |field: &str| line(MIB, 100.0, 200.0).replace("\"later\":1", field);
        let fields = [r#""launcher":null"#, r#""launcher":"--processes""#, r#""max_blocks":16"#, r#""run":"types""#];
        assert_eq!(ratios(&fields.map(with).concat()).unwrap().len(), 4);
        let error = check(&[with(fields[1]), line(2 * MIB, 100.0, 200.0)]).unwrap_err();
        assert!(error.contains("1048576 bytes: not measured"), "{error}");
    }

    #[test]
    fn a_step_is_set_beside_the_fastest_nccl_of_its_last_run() {
        let step = |run: &str, contestant: &str, library: &str, time_ms: f64| {
            let row = serde_json::json!({
                "kind": "summary", "run": run, "workload": "ddp", "processes": 2, "contestant": contestant,
                "library": library, "time_ms": time_ms,
            });
            format!("{{\"kind\":\"round\"}}\n{row}\n")
        };
        let (quoit, nccl) = ("2.29.7+quoit0.1.0", "2.32.7+cuda13.5");
        let first = step("a", "quoit", quoit, 50.0) + &step("a", "nccl", nccl, 30.0);
        let others = step("b", "old", quoit, 1.0) + &step("b", "nccl", nccl, 80.0) + &step("b", "narrow", nccl, 60.0);
        let both = ratios(&(first.clone() + &others + &step("b", "quoit", quoit, 40.0))).unwrap();
        assert_eq!(both["ddp step on 2 processes"][&STEP], 1.5);
        let failures = compare(&both, &ratios(&first).unwrap());
        assert!(failures[0].starts_with("ddp step on 2 processes: 150.0% more latency"), "{failures:?}");
        assert!(ratios(&others).unwrap_err().to_string().contains("no contestant named quoit"));
        assert!(ratios(&step("a", "quoit", quoit, 1.0)).unwrap_err().to_string().contains("no NCCL beside it"));
    }

    #[test]
    fn a_machine_that_slows_both_libraries_passes() {
        assert_eq!(check(&[line(MIB, 300.0, 600.0), line(2 * MIB, 300.0, 600.0)]), Ok(()));
    }

    #[test]
    fn a_run_that_proves_nothing_fails() {
        let (small, large) = (line(MIB, 100.0, 200.0), line(2 * MIB, 100.0, 200.0));
        for (second, cause) in [
            (String::new(), "2097152 bytes: not measured"),
            (large.replace("cuda:0\"]", "cuda:1\"]"), "2097152 bytes: not measured"),
            (large.replace("\"wrong\":0", "\"wrong\":1"), "line 2: its call gave wrong elements"),
            (large.replace("200", "null"), "line 2: it has no peer"),
            (line(2 * MIB, 0.0, 200.0), "line 2: its time is impossible"),
            (small.clone(), "comes twice"),
            ("# a table".into(), "line 2: it is not from"),
        ] {
            let error = check(&[small.clone(), second]).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
        assert!(check(&[]).unwrap_err().contains("it is empty"));
    }
}
