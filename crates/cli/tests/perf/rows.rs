// SPDX-License-Identifier: Apache-2.0
//! Made-up lines of `quoit perf --json`.

use serde_json::{Value, json};

/// An all-reduce on two ranks of one GPU beside NCCL, with `changes`.
pub(crate) fn line(bytes: u64, time_us: f64, peer_time_us: f64, changes: Value) -> String {
    let mut row = json!({
        "collective": "all_reduce", "ranks": 2, "devices": ["cuda:0", "cuda:0"], "hosts": ["a", "a"], "bytes": bytes,
        "count": bytes / 4, "type": "f32", "op": "sum", "algorithm": "auto", "buffers": "plain", "in_place": false,
        "offset": 0, "time_us": time_us, "busbw_gbs": bytes as f64 / time_us / 1e3, "wrong": 0, "peer": "nccl",
        "peer_time_us": peer_time_us, "peer_wrong": 0, "a_later_field": [],
    });
    changes.as_object().unwrap().iter().for_each(|(name, value)| row[name] = value.clone());
    format!("{row}\n")
}
