// SPDX-License-Identifier: Apache-2.0
//! A line of `quoit perf --json`, as it is read back.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::files;

const MOST_BYTES: u64 = 256 << 20;

/// Other fields are skipped, which takes no recursion however deep they are.
#[derive(Clone, Deserialize)]
pub struct Record {
    /// What the report calls the run, if its flags do not tell it from others.
    pub run: Option<String>,
    /// The number of the run in its section, if it had all its sizes.
    pub whole_run: Option<usize>,
    pub collective: String,
    pub ranks: usize,
    /// None if the ranks were threads.
    pub launcher: Option<String>,
    pub devices: Vec<String>,
    pub hosts: Vec<String>,
    pub bytes: u64,
    pub count: u64,
    pub r#type: String,
    pub op: String,
    pub root: Option<usize>,
    pub algorithm: String,
    pub knobs: Option<String>,
    pub max_blocks: Option<usize>,
    pub group: Option<u64>,
    pub buffers: String,
    pub in_place: bool,
    pub offset: usize,
    pub time_us: f64,
    pub issue_us: Option<f64>,
    pub empty_issue_us: Option<f64>,
    pub create_ms: Option<f64>,
    pub busbw_gbs: f64,
    /// It is null if nothing was verified, but never missing.
    #[serde(deserialize_with = "Option::deserialize")]
    wrong: Option<usize>,
    peer: Option<String>,
    pub peer_time_us: Option<f64>,
    pub peer_issue_us: Option<f64>,
    peer_wrong: Option<usize>,
}

impl Record {
    pub fn load(path: &Path) -> Result<Vec<Record>> {
        let text = files::read(path, MOST_BYTES)?;
        // Files that have been joined have a byte-order mark where each began.
        let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}'));
        let lines = (1..).zip(lines).filter(|(_, line)| !line.trim().is_empty());
        let parse = |(number, line)| Record::parse(line).with_context(|| format!("{}, line {number}", path.display()));
        lines.map(parse).collect()
    }

    pub fn parse(line: &str) -> Result<Record> {
        let record: Record = serde_json::from_str(line).context("it is not from `quoit perf --json`")?;
        ensure!(record.wrong.unwrap_or(0) == 0 && record.peer_wrong.unwrap_or(0) == 0, "its call gave wrong elements");
        let mut times = record.peer_time_us.into_iter().chain([record.time_us]);
        ensure!(times.all(|time| (1e-6..1e12).contains(&time)), "its time is impossible");
        ensure!((0.0..1e12).contains(&record.busbw_gbs), "its bandwidth is impossible");
        Ok(record)
    }

    /// The peer's time over quoit's.
    pub fn ratio(&self) -> Option<f64> {
        Some(self.peer_time_us? / self.time_us)
    }

    pub fn peer_name(&self) -> Option<&str> {
        self.peer.as_deref().map(|label| match label {
            "nccl" => "NCCL",
            "mpi" => "Open MPI",
            other => other,
        })
    }

    /// Whether several ranks took turns at one GPU's memory, so that no link was measured.
    pub fn shares_a_gpu(&self) -> bool {
        // Ranks that pose as hosts are named `machine/number`.
        let machines = self.hosts.iter().map(|host| host.split('/').next());
        let places: Vec<_> = self.devices.iter().zip(machines).collect();
        places.len() > 1 && places[0].0.starts_with("cuda") && places.iter().all(|place| *place == places[0])
    }
}
