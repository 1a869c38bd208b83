// SPDX-License-Identifier: Apache-2.0
//! What the benchmark of PyTorch steps saved, and its table.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use quoit_cli::files;
use quoit_cli::text::{figure, figure_if, grouped, table};
use serde::Deserialize;

const MOST_BYTES: u64 = 16 << 20;
/// The contestant whose figures are shown. Other builds and settings of quoit may have run beside it.
const SHOWN: &str = "quoit";

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Line {
    Round {},
    Summary(Summary),
}

#[derive(Clone, Deserialize)]
pub(crate) struct Summary {
    /// The same for contestants that took turns.
    run: Option<String>,
    pub(crate) workload: String,
    pub(crate) processes: usize,
    contestant: String,
    library: String,
    pub(crate) time_ms: f64,
    least_ms: f64,
    most_ms: f64,
    alone_ms: f64,
    failure: Option<String>,
}

/// One workload on one number of processes.
pub(crate) struct Step {
    pub(crate) quoit: Summary,
    /// At the fastest of its settings in the same run.
    pub(crate) nccl: Option<Summary>,
}

/// Runs are appended to the file, and the last one of each step counts.
pub(crate) fn load(path: &Path) -> Result<Vec<Step>> {
    let mut summaries = Vec::new();
    for (number, line) in (1..).zip(files::read(path, MOST_BYTES)?.lines()).filter(|(_, it)| !it.trim().is_empty()) {
        summaries.extend(parse(line).with_context(|| format!("{}, line {number}", path.display()))?);
    }
    let step = |rows: Vec<&Summary>| {
        let quoit = *rows.iter().rfind(|row| row.contestant == SHOWN)?;
        let peers = rows.into_iter().filter(|row| row.run == quoit.run && !row.library.contains("quoit"));
        let nccl = peers.filter(|row| row.contestant != SHOWN).min_by(|a, b| a.time_ms.total_cmp(&b.time_ms));
        Some(Step { quoit: quoit.clone(), nccl: nccl.cloned() })
    };
    let workloads = grouped(&summaries, |row| row.workload.clone()).into_iter();
    let cells = workloads.flat_map(|(_, rows)| grouped(rows, |row| row.processes));
    let steps: Vec<_> = cells.filter_map(|(_, rows)| step(rows)).collect();
    ensure!(summaries.is_empty() || !steps.is_empty(), "{} has no contestant named {SHOWN}", path.display());
    Ok(steps)
}

/// A contestant that failed has no figures.
fn parse(line: &str) -> Result<Option<Summary>> {
    let Line::Summary(summary) = serde_json::from_str(line).context("it is not from `steps.py --json`")? else {
        return Ok(None);
    };
    ensure!((1e-6..1e12).contains(&summary.time_ms), "its time is impossible");
    Ok(summary.failure.is_none().then_some(summary))
}

pub(crate) fn title(workload: &str) -> &str {
    match workload {
        "ddp" => "DDP",
        "fsdp" => "FSDP2",
        other => other,
    }
}

pub(crate) fn table_of(steps: &[Step]) -> String {
    let spread = |it: &Summary| format!("{} ({} to {})", figure(it.time_ms), figure(it.least_ms), figure(it.most_ms));
    let added = |it: &Summary| it.time_ms - it.alone_ms;
    let row = |Step { quoit, nccl }: &Step| {
        let nccl = nccl.as_ref();
        vec![
            title(&quoit.workload).into(),
            quoit.processes.to_string(),
            spread(quoit),
            nccl.map_or("-".into(), spread),
            format!("**{}**", figure_if(nccl.map(|nccl| nccl.time_ms / quoit.time_ms))),
            figure(quoit.alone_ms),
            format!("{} / {}", figure(added(quoit)), figure_if(nccl.map(added))),
            figure_if(nccl.map(added).filter(|&theirs| theirs > 0.0).map(|theirs| added(quoit) / theirs)),
        ]
    };
    let titles =
        ["step", "processes", "quoit, ms", "NCCL, ms", "ratio", "no communication", "added", "added, over NCCL's"];
    table(&titles, steps.iter().map(row))
}
