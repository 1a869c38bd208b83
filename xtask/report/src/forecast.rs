// SPDX-License-Identifier: Apache-2.0
//! `cargo xtask forecast`: what the planner's programs are expected to take on clusters, beside NCCL's model.

use anyhow::Result;
use quoit::tools::{Call, Machine};
use quoit_cli::text;

use crate::nccl_model;

pub(crate) const GPUS_IN_HOST: usize = 8;
const HOSTS: [usize; 7] = [1, 2, 4, 8, 32, 128, 512];
const SIZES: [u64; 4] = [1 << 10, 1 << 20, 16 << 20, 1 << 30];
const LARGEST: u64 = SIZES[SIZES.len() - 1];

/// A Markdown table, which says what it is.
pub(crate) fn table() -> Result<String> {
    let mut titles = vec!["GPUs".into(), "all-reduce's schedule".into()];
    titles.extend(SIZES.map(text::size));
    titles.extend(["its bus bandwidth, GB/s".into(), format!("all-gather, {}", text::size(LARGEST))]);
    let rows: Vec<_> = HOSTS.into_iter().map(row).collect::<Result<_>>()?;
    Ok(format!(
        "**A forecast, not a measurement**: times in µs, for hosts of {GPUS_IN_HOST} GPUs on NVLink with a NIC for each. \
         In brackets is NCCL's own model, without NVLS.\n\n{}",
        text::table(&titles, rows)
    ))
}

fn row(hosts: usize) -> Result<Vec<String>> {
    let machine = Machine::imagine(hosts, GPUS_IN_HOST)?;
    let gpus = hosts * GPUS_IN_HOST;
    let forecasts = SIZES.map(|bytes| machine.forecast(Call::AllReduce(bytes)));
    let mut schedules = forecasts.map(|(schedule, _)| schedule).to_vec();
    schedules.dedup();
    let times = SIZES.into_iter().zip(forecasts).map(|(bytes, (_, time))| match nccl_model::all_reduce(hosts, bytes) {
        Some(theirs) => format!("{} ({})", two_digits(time), two_digits(theirs)),
        None => two_digits(time),
    });
    let bus_bytes = 2.0 * LARGEST as f64 * (1.0 - 1.0 / gpus as f64);
    let bandwidth = bus_bytes / forecasts[SIZES.len() - 1].1 / 1e3;
    let all_gather = machine.forecast(Call::AllGather(LARGEST / gpus as u64)).1;
    let figures = times.chain([bandwidth, all_gather].map(two_digits));
    Ok([gpus.to_string(), schedules.join(", ")].into_iter().chain(figures).collect())
}

/// A model deserves no more.
fn two_digits(value: f64) -> String {
    format!("{value:.1e}").parse().unwrap_or(value).to_string()
}
