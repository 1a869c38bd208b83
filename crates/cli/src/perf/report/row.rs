// SPDX-License-Identifier: Apache-2.0
//! One line of the results.

use serde::Serialize;

use crate::perf::method::Method;
use crate::perf::options::Buffers;
use crate::perf::series::Series;

/// One series, size and algorithm. The fields are those of the JSON.
#[derive(Serialize)]
pub(super) struct Row {
    #[serde(skip)]
    pub(super) series: Series,
    pub(super) collective: &'static str,
    pub(super) ranks: usize,
    pub(super) launcher: Option<String>,
    pub(super) devices: Vec<String>,
    pub(super) hosts: Vec<String>,
    pub(super) bytes: usize,
    pub(super) count: usize,
    pub(super) r#type: String,
    pub(super) op: String,
    pub(super) root: Option<usize>,
    pub(super) algorithm: String,
    pub(super) knobs: String,
    pub(super) max_blocks: Option<usize>,
    pub(super) group: Option<usize>,
    #[serde(flatten)]
    pub(super) method: Method,
    pub(super) buffers: Buffers,
    pub(super) in_place: bool,
    pub(super) offset: usize,
    pub(super) timing: &'static str,
    pub(super) time_us: f64,
    pub(super) eager_us: Option<f64>,
    pub(super) issue_us: Option<f64>,
    pub(super) copy_us: Option<f64>,
    pub(super) empty_us: Option<f64>,
    pub(super) empty_issue_us: Option<f64>,
    pub(super) create_ms: f64,
    pub(super) algbw_gbs: f64,
    pub(super) busbw_gbs: f64,
    pub(super) wrong: Option<usize>,
    #[serde(flatten)]
    pub(super) peer: Option<Comparison>,
}

#[derive(Serialize)]
pub(super) struct Comparison {
    pub(super) peer: &'static str,
    pub(super) peer_time_us: f64,
    pub(super) peer_eager_us: Option<f64>,
    pub(super) peer_issue_us: Option<f64>,
    pub(super) peer_wrong: Option<usize>,
    pub(super) ratio: f64,
}

/// quoit's and the peer's. The rows of all variants repeat the peer's, so only the first one's count.
pub(super) fn wrong_elements(rows: &[Row]) -> (usize, usize) {
    let first = rows.iter().filter(|row| row.algorithm == rows[0].algorithm && row.knobs == rows[0].knobs);
    let peer = first.filter_map(|row| row.peer.as_ref()).filter_map(|peer| peer.peer_wrong).sum();
    (rows.iter().filter_map(|row| row.wrong).sum(), peer)
}
