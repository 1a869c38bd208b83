// SPDX-License-Identifier: Apache-2.0
//! What NCCL expects of its rings and trees, on hosts of eight H100s with a 400 Gb/s NIC each.
//!
//! The constants are those of its `graph/tuning.cc` in 2.30.7, for eight channels of 48 GB/s. Triples are for LL, LL128 and Simple.

const GPUS_IN_HOST: f64 = 8.0;

/// The microseconds of the best of them, among two hosts or more.
pub(crate) fn all_reduce(hosts: usize, bytes: u64) -> Option<f64> {
    let times = (0..3).flat_map(|protocol| [ring, tree].map(|time| time(protocol, hosts as f64, bytes as f64)));
    times.reduce(f64::min).filter(|_| hosts > 1)
}

fn ring(protocol: usize, hosts: f64, bytes: f64) -> f64 {
    let (base, local, remote) = [(6.6, 1.0, 2.7), (14.0, 1.9, 4.0), (8.4, 3.4, 14.0)][protocol];
    let gpus = hosts * GPUS_IN_HOST;
    let plateau = if protocol == 2 && bytes >= 1024.0 * gpus { 1.4 } else { 1.0 };
    let bus_gbs = [if hosts == 2.0 { 39.0 } else { 20.4 }, 294.0, 384.0][protocol];
    let latency = base + 2.0 * (gpus - hosts) * local + 2.0 * (hosts - 1.0) * remote;
    plateau * latency + bytes * 2.0 * (gpus - 1.0) / gpus / bus_gbs / 1e3
}

fn tree(protocol: usize, hosts: f64, bytes: f64) -> f64 {
    let (base, local, remote) = [(6.8, 0.6, 5.0), (14.0, 1.25, 8.5), (8.4, 4.0, 14.0)][protocol];
    let gbs = if hosts == 2.0 { [16.6, 125.0, 141.0] } else { [8.7, 98.6, 122.0] }[protocol];
    // NCCL has a factor for every size. These are the ones for the forecast's sizes, where a tree wins.
    let factor = match (protocol, bytes.log2() as u32) {
        (0, 10) | (1, 24) => 0.9,
        (1, 20) => 0.6,
        _ => 1.0,
    };
    base + 2.0 * ((GPUS_IN_HOST - 1.0) * local + hosts.log2() * remote) + bytes / (gbs * factor) / 1e3
}
