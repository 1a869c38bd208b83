// SPDX-License-Identifier: Apache-2.0
//! The command line, which workers are given too.

use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Parser, ValueEnum};
use quoit_tests::ON_GPU;

use crate::fault::Fault;

/// Runs random calls on real processes while it kills, stops and hinders them, and checks how the others
/// recover. Built with the `cuda` feature, as by `cargo xtask chaos --gpu`, it uses the first GPU.
#[derive(Parser)]
#[command(name = "chaos")]
pub(crate) struct Options {
    /// How many rounds to run; each has one fault or two
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u64).range(1..))]
    pub(crate) rounds: u64,
    /// Decides the calls and the faults, though not how the processes interleave
    #[arg(long, default_value_t = 1)]
    pub(crate) seed: u64,
    /// The ranks of the job, from 3 to 16
    #[arg(long, default_value_t = 4, value_parser = RangedU64ValueParser::<usize>::new().range(3..=16))]
    pub(crate) processes: usize,
    /// Spread the ranks evenly over so many host ids, and use only the doubling and hierarchical schedules between them
    #[arg(long, value_parser = RangedU64ValueParser::<usize>::new().range(1..=16))]
    #[arg(conflicts_with_all = ["partitions", "kills_only", "windows"])]
    pub(crate) hosts: Option<usize>,
    /// Have every job go through host memory, as a quarter do otherwise
    #[arg(long)]
    pub(crate) no_peer_access: bool,
    /// Begin no round after this long, such as `4 min`
    #[arg(long, value_parser = time)]
    pub(crate) time_limit: Option<Duration>,
    /// Draw only these faults, of kill, exit, abort, drop, revoke, short-stop, close-stop, long-stop, pause,
    /// corrected-refusal, refusal, out-of-memory, out-of-descriptors, reset and large-packet-loss
    #[arg(long, value_delimiter = ',', value_parser = fault, conflicts_with = "kills_only")]
    pub(crate) faults: Vec<Fault>,
    /// Put the processes in two network namespaces, and also cut those apart; needs root
    #[arg(long)]
    pub(crate) partitions: bool,
    /// Only kill, one process at a time on one host, amid back-to-back all-reduces: for timing the recovery
    #[arg(long, conflicts_with = "partitions")]
    pub(crate) kills_only: bool,
    /// Make calls on a window in every round, with the default schedule, on one host or two
    #[arg(long, conflicts_with = "kills_only")]
    pub(crate) windows: bool,
    /// Make set-up calls in every round
    #[arg(long, conflicts_with = "kills_only")]
    pub(crate) set_ups: bool,
    /// The ranks' heartbeat timeout
    #[arg(long, default_value = if ON_GPU { "2s" } else { "500ms" }, value_parser = time)]
    pub(crate) heartbeat_timeout: Duration,
    /// How long a wait for a process may last before it counts as a hang
    #[arg(long, default_value = "30s", value_parser = time)]
    pub(crate) patience: Duration,
    /// Have the workers misbehave, to see the run fail
    #[arg(long, ignore_case = true)]
    pub(crate) sabotage: Option<Sabotage>,
    #[arg(long, hide = true)]
    pub(crate) worker: bool,
}

impl Options {
    pub(crate) fn draws(&self, fault: Fault) -> bool {
        self.faults.is_empty() || self.faults.contains(&fault)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Sabotage {
    /// Give one wrong element to each call
    Result,
    /// Never recover from an error
    Hang,
    /// Change a window's memory after the recovery
    LateWrite,
    /// Keep descriptors, threads, mappings and memory
    Leak,
}

fn fault(text: &str) -> Result<Fault, String> {
    Fault::from_str(&text.trim().replace([' ', '_'], "-"), true).map_err(|_| "--help lists the faults".into())
}

/// A bare number is seconds.
fn time(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    let text = if text.parse::<f64>().is_ok() { text + "s" } else { text };
    let time = humantime::parse_duration(&text).map_err(|error| error.to_string())?;
    let range = Duration::from_millis(50)..=Duration::from_secs(7 * 24 * 3600);
    range.contains(&time).then_some(time).ok_or_else(|| "it must be from 50 ms to 7 days".into())
}
