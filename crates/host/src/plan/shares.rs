// SPDX-License-Identifier: Apache-2.0
//! How much of a host's scratch each protocol gets.

use quoit_kernels::abi::Shares;

use crate::Algorithm;

/// For ranks that use LL128 tiles, which leave lines less to carry.
///
/// A staged step lasts at least as long as a fence and a flag take, about 10 µs on a busy GPU, so the staging area's
/// size bounds the bandwidth between processes. It gets all that the others can spare. Rings run only on request.
pub(super) fn with_ll128(ranks: u32, algorithm: Algorithm) -> Shares {
    // The more ranks there are, the more room it takes to send 128 KiB as lines.
    let (staging, pairs, pair_lines) = match ranks {
        ..=2 => (100, 60, 16),
        3..=4 => (108, 48, 20),
        _ => (84, 60, 32),
    };
    let usual = Shares { ll128: 36, lines: 16, staging, ring: 4, ring_lines: 4, pairs, pair_lines };
    // Eight full inboxes take a little more, which comes from an area that the job has little use for.
    let (extra, pairs) = if ranks == 8 { (5, pairs + 5) } else { (0, pairs) };
    match algorithm {
        Algorithm::Ring => Shares { staging: 24, ring: staging - 20 - extra, pairs, ..usual },
        Algorithm::RingLl => Shares { staging: staging - extra, pairs, ..usual },
        _ if extra > 0 => Shares { ring: 2, ring_lines: 1, pairs, ..usual },
        _ => usual,
    }
}

/// For all other ranks of one host. Their inboxes may take a third of a GPU's staging area, which is enough for eight ranks. The
/// CPU stages only as much as stays in its cache, and can give more.
pub(super) fn without_ll128(ranks: u32, scratch: u32, gpu: bool) -> Shares {
    let staging = scratch / 256 * Shares::WITHOUT_LL128.staging;
    Shares::WITHOUT_LL128.with_inboxes(ranks, scratch, if gpu { staging / 3 * 2 } else { staging / 12 })
}
