// SPDX-License-Identifier: Apache-2.0
//! Turns a kernel's report into an [`Error`].

use std::sync::atomic::Ordering::Relaxed;

use quoit_kernels::abi::{Cause, Label, MAX_RANKS, Report};

use super::{Departure, Health};
use crate::Error;
use crate::calls::{describe_call, describe_message};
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
            Departure::Failed(
                error @ (Error::Cuda { .. }
                | Error::Unavailable { .. }
                | Error::InvalidArgument { .. }
                | Error::OutOfMemory { .. }),
            ) => Error::PeerLost { rank, call, reason: error.to_string() },
            Departure::Failed(error) => error.clone(),
        },
        Cause::TimedOut => {
            // Relaxed: reading the report acquired it.
            let missing = ranks_in(health.control(witness).waiting_for().load(Relaxed));
            Error::Timeout { call, timeout: health.timeout, missing }
        }
        Cause::MessageMismatch => Error::Mismatch { call, sides: ends(health, witness) },
        Cause::BadRouting => Error::BadRouting { rank, call },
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
        let described = describe_call(count, signature);
        match groups.iter_mut().find(|(call, _)| *call == described) {
            Some((_, ranks)) => ranks.push(rank),
            None => groups.push((described, vec![rank])),
        }
    }
    groups.sort_by_key(|(_, ranks)| ranks.len());
    let sides: Vec<_> = groups.iter().map(|(call, ranks)| format!("{} gave {call}", Ranks(ranks))).collect();
    sides.join(", ")
}

/// Shows both ends of a message whose labels `witness` found to differ, the sender first.
fn ends(health: &Health, witness: usize) -> String {
    let mut connections = (0..health.records.len()).flat_map(|peer| [(peer, false), (peer, true)]);
    let found = connections.find_map(|(peer, receives)| {
        // Relaxed: reading the report acquired these.
        let [own, theirs] =
            health.control(witness).labels(receives, peer as u32).map(|label| Label(label.load(Relaxed)));
        (own != theirs).then_some(if receives {
            [(peer, theirs), (witness, own)]
        } else {
            [(witness, own), (peer, theirs)]
        })
    });
    let Some([(sender, sent), (receiver, wanted)]) = found else { return "the two ends of a message differ".into() };
    format!(
        "rank {sender} gave {}, rank {receiver} gave {}",
        describe_message(sent, false),
        describe_message(wanted, true)
    )
}
