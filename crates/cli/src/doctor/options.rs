// SPDX-License-Identifier: Apache-2.0
//! The flags of `quoit doctor`.

use std::time::Duration;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Prints one JSON object in place of the text.
    #[arg(long)]
    pub(super) json: bool,
    /// Exits with status 1 on a warning too.
    #[arg(long)]
    pub(super) strict: bool,
    /// Also tests every schedule, a stress, the bandwidth and an abort, on each kind of link. It takes about two minutes.
    #[arg(long)]
    pub(super) full: bool,
    /// How long `--full` stresses each kind of link, up to 1 h.
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = stress, requires = "full")]
    pub(super) stress: Duration,
    /// Goes by the QUOIT_* variables alone, as a Rust program does, and not also by NCCL's variables and files.
    #[arg(long)]
    pub(super) ignore_nccl: bool,
    /// How long the driver, an all-reduce or a link may take before it counts as broken, from 1 s to 1 h.
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = timeout)]
    pub(super) timeout: Duration,
    /// Against how many other hosts each is tested. The time grows with this, and not with the job.
    #[arg(long, value_name = "COUNT", default_value_t = 7)]
    pub(super) rounds: u8,
    /// Counts a link as slow below so many Gbit/s, as well as when it is far slower than the others.
    #[arg(long, value_name = "RATE", value_parser = rate)]
    pub(super) min_gbps: Option<f64>,
}

fn timeout(text: &str) -> Result<Duration, String> {
    let time = quoit::tools::parse_time(text)?;
    let is_allowed = (Duration::from_secs(1)..=Duration::from_secs(3600)).contains(&time);
    is_allowed.then_some(time).ok_or_else(|| "it must be from 1 s to 1 h".into())
}

fn stress(text: &str) -> Result<Duration, String> {
    let time = quoit::tools::parse_time(text)?;
    (time <= Duration::from_secs(3600)).then_some(time).ok_or_else(|| "it must be at most 1 h".into())
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.trim().parse().ok().filter(|rate: &f64| rate.is_finite() && *rate > 0.0);
    rate.ok_or("it must be a number above 0, such as 50 or 2.5")
}
