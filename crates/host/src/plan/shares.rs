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
        ..=2 => (25, 15, 4),
        3..=4 => (27, 12, 5),
        _ => (21, 15, 8),
    };
    let usual = Shares { ll128: 9, lines: 4, staging, ring: 1, ring_lines: 1, pairs, pair_lines };
    match algorithm {
        Algorithm::Ring => Shares { staging: 6, ring: staging - 5, ..usual },
        _ => usual,
    }
}
