// SPDX-License-Identifier: Apache-2.0
//! `cargo xtask report --simgrid`: has another simulator time the steps behind some forecasts, at the same costs.
//!
//! The forecast follows one block, on a fixed share of its links. SimGrid has all blocks contend for them, at both ends.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use quoit::tools::{Call, Machine, Transcript};
use quoit_cli::text;

use crate::forecast::GPUS_IN_HOST;

const PLAYER: &str = include_str!("../simgrid/play.py");
const HOSTS: [usize; 5] = [2, 3, 5, 8, 32];
const SIZES: [u64; 4] = [1 << 10, 1 << 20, 16 << 20, 128 << 20];
const GATHERED: u64 = 128 << 20;

/// A Markdown table of each forecast's time over SimGrid's.
pub(crate) fn table(python: &Path) -> Result<String> {
    let mut titles = vec!["GPUs".into()];
    titles.extend(SIZES.map(|bytes| format!("all-reduce, {}", text::size(bytes))));
    titles.push(format!("all-gather, {}", text::size(GATHERED)));
    let rows: Vec<_> = HOSTS.into_iter().map(|hosts| row(python, hosts)).collect::<Result<_>>()?;
    Ok(text::table(&titles, rows))
}

fn row(python: &Path, hosts: usize) -> Result<Vec<String>> {
    let (machine, gpus) = (Machine::imagine(hosts, GPUS_IN_HOST)?, hosts * GPUS_IN_HOST);
    let calls = SIZES.map(Call::AllReduce).into_iter().chain([Call::AllGather(GATHERED / gpus as u64)]);
    let ratios = calls.map(|call| {
        let transcript = machine.transcribe(call).context("the call follows no program")?;
        Ok(format!("{:.2}", machine.forecast(call).1 / play(python, &transcript)?))
    });
    [Ok(gpus.to_string())].into_iter().chain(ratios).collect()
}

/// In microseconds. SimGrid runs one simulation in a process.
fn play(python: &Path, transcript: &Transcript) -> Result<f64> {
    let mut command = Command::new(python);
    command.args(["-c", PLAYER]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut player = command.spawn().with_context(|| format!("cannot run {}", python.display()))?;
    let mut input = BufWriter::new(player.stdin.take().context("it has a pipe")?);
    let written = serde_json::to_writer(&mut input, transcript).map_err(Into::into).and_then(|()| input.flush());
    drop(input);
    let output = player.wait_with_output()?;
    let (python, complaint) = (python.display(), String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{python}, which needs Debian's python3-simgrid, failed:\n{}", complaint.trim());
    written?;
    String::from_utf8_lossy(&output.stdout).trim().parse().context("SimGrid gave no time")
}
