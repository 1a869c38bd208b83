// SPDX-License-Identifier: Apache-2.0
//! Turns a kernel's report into an [`Error`].

use std::sync::atomic::Ordering::Relaxed;

use quoit_kernels::abi::{Cause, MAX_RANKS, Report, Signature};

use super::{Departure, Health};
use crate::Error;
use crate::call::Described;
use crate::error::Ranks;

pub(super) fn ranks_in(mask: u64) -> Vec<usize> {
    (0..MAX_RANKS as usize).filter(|rank| mask >> rank & 1 != 0).collect()
}

pub(super) fn diagnose(health: &Health, reporter: usize, report: Report) -> Error {
    let (rank, cause) = (report.fault.origin(), report.fault.cause());
    // A rank that was told of a fault knows less than the one that found it.
    let (witness, report) = match health.control(rank).report() {
        Some(original) if cause != Cause::Withdrew => (rank, original),
        _ => (reporter, report),
    };
    let call = report.fault.call().get();
    match cause {
        // The departure was recorded before any kernel could learn of it.
        Cause::Withdrew => match health.records[rank].departure.wait() {
            Departure::Dropped => Error::PeerLost { rank, call, reason: "its communicator was dropped".into() },
            Departure::Failed(Error::Aborted { rank, call: None, missing }) => {
                Error::Aborted { rank: *rank, call: Some(call), missing: missing.clone() }
            }
            Departure::Failed(error @ (Error::Cuda { .. } | Error::Unavailable { .. })) => {
                Error::PeerLost { rank, call, reason: error.to_string() }
            }
            Departure::Failed(error) => error.clone(),
        },
        Cause::TimedOut => Error::Timeout { call, timeout: health.timeout, missing: ranks_in(report.missing) },
        Cause::Mismatch => Error::Mismatch { call, sides: sides(health, witness, report) },
        Cause::Overlap => Error::Overlap { rank, call },
        Cause::FailedInput => Error::FailedInput { rank, call },
    }
}

/// Groups the ranks whose headers `witness` had seen by what they gave, the smallest group first.
fn sides(health: &Health, witness: usize, report: Report) -> String {
    let mut groups: Vec<(String, Vec<usize>)> = Vec::new();
    for rank in (0..health.records.len()).filter(|rank| report.missing >> rank & 1 == 0) {
        // Relaxed: reading the report acquired these.
        let [count, signature] =
            [0, 1].map(|word| health.control(witness).header_word(rank as u32, word).load(Relaxed));
        let described = Signature::in_word(signature).map(|signature| Described { count, signature }.to_string());
        let described = described.unwrap_or_else(|| "an unknown call".into());
        match groups.iter_mut().find(|(call, _)| *call == described) {
            Some((_, ranks)) => ranks.push(rank),
            None => groups.push((described, vec![rank])),
        }
    }
    groups.sort_by_key(|(_, ranks)| ranks.len());
    let sides: Vec<_> = groups.iter().map(|(call, ranks)| format!("{} gave {call}", Ranks(ranks))).collect();
    sides.join(", ")
}
