// SPDX-License-Identifier: Apache-2.0
//! Turns a kernel's report into a [`Story`]. Kernels number ranks within their host.

use std::sync::atomic::Ordering::Relaxed;

use quoit_kernels::abi::{Cause, Control, Dispute, Label, Report};

use super::Health;
use super::story::{Plot, Story};
use crate::calls::{describe_call, describe_message};
use crate::error::Ranks;

/// Explains `reporter`'s report, unless it takes news that has not come. There is a `culprit` if its
/// host ended a wait as being in vain: the rank whose departure made it so, or none if a fault did.
pub(super) fn diagnose(
    health: &Health,
    reporter: usize,
    report: Report,
    culprit: Option<Option<usize>>,
) -> Option<Story> {
    let (rank, cause, call) =
        (*health.near.get(report.fault.origin())?, report.fault.cause(), report.fault.call().get());
    let for_want_of = |rank| health.departure(rank).map(|departure| departure.story(call));
    if cause == Cause::Withdrew {
        return for_want_of(rank);
    }
    // A rank that was told of a fault knows less than the one that found it.
    let control = health.is_here(rank).then(|| health.control(rank))?;
    let report = if rank == reporter { report } else { control.report()? };
    let plot = match cause {
        // Relaxed, here and below: reading the report acquired these.
        Cause::Withdrew | Cause::MissedAfar => return for_want_of(far_rank(control.missed_afar().load(Relaxed))?),
        Cause::TimedOut if culprit.is_some() => return for_want_of(culprit??),
        Cause::TimedOut => Plot::Timeout {
            timeout: health.timeout,
            missing: awaited(health, rank, control.waiting_for().load(Relaxed)),
        },
        Cause::Mismatch => Plot::Mismatch { sides: sides(health, control, report) },
        Cause::MessageMismatch => Plot::Mismatch { sides: ends(health, rank) },
        Cause::BadRouting => Plot::BadRouting { rank },
        Cause::Overlap => Plot::Overlap { rank },
        Cause::FailedInput => Plot::FailedInput { rank },
    };
    let needs_roll_call = cause == Cause::TimedOut && health.needs_roll_call(rank, report.fault.call());
    Some(Story { call: report.fault.call().get(), plot, needs_roll_call })
}

/// For when the rank where a fault arose never explains it.
pub(super) fn guess(health: &Health, report: Report) -> Story {
    let (rank, call) = (health.near.get(report.fault.origin()).copied().unwrap_or(0), report.fault.call().get());
    let unexplained = || Story::new(call, Plot::PeerLost { rank, reason: "it failed, and has not said why".into() });
    health.departure(rank).map_or_else(unexplained, |departure| departure.story(call))
}

fn far_rank(word: u64) -> Option<usize> {
    (word as usize).checked_sub(1)
}

/// The ranks that `rank` was waiting for, from its kernel's `mask`.
pub(super) fn awaited(health: &Health, rank: usize, mask: u64) -> Vec<usize> {
    // Relaxed: it only words a message.
    let afar = far_rank(health.control(rank).waiting_afar().load(Relaxed));
    let near = health.near.iter().enumerate().filter(|(index, _)| mask >> index & 1 != 0);
    let mut ranks: Vec<_> = near.map(|(_, &peer)| afar.filter(|_| peer == rank).unwrap_or(peer)).collect();
    ranks.sort_unstable();
    ranks
}

/// Groups the ranks whose headers a witness had seen by what they gave, the smallest group first.
fn sides(health: &Health, witness: Control, report: Report) -> String {
    let seen = (0..).zip(&health.near).filter(|(index, _)| report.missing >> index & 1 == 0);
    // Relaxed: reading the report acquired these.
    let near = seen.map(|(index, &rank)| (rank, [0, 1].map(|word| witness.header_word(index, word).load(Relaxed))));
    let far = witness.dispute().map(|dispute| (dispute.peer as usize, dispute.words));
    let mut groups: Vec<(String, Vec<usize>)> = Vec::new();
    for (rank, [count, signature]) in near.chain(far) {
        let described = describe_call(count, signature);
        match groups.iter_mut().find(|(call, _)| *call == described) {
            Some((_, ranks)) => ranks.push(rank),
            None => groups.push((described, vec![rank])),
        }
    }
    groups.sort_by_key(|(_, ranks)| (ranks.len(), ranks[0]));
    let sides: Vec<_> = groups.iter().map(|(call, ranks)| format!("{} gave {call}", Ranks(ranks))).collect();
    sides.join(", ")
}

/// Shows both ends of a message whose labels `witness` found to differ, the sender first.
fn ends(health: &Health, witness: usize) -> String {
    let control = health.control(witness);
    let connections = (0..).zip(&health.near).flat_map(|peer| [(peer, false), (peer, true)]);
    let near = connections.map(|((index, &peer), receives)| {
        // Relaxed: reading the report acquired these.
        Dispute { peer: peer as u32, receives, words: control.labels(receives, index).map(|label| label.load(Relaxed)) }
    });
    let Some(Dispute { peer, receives, words }) =
        near.chain(control.dispute()).find(|end| end.words[0] != end.words[1])
    else {
        return "the two ends of a message differ".into();
    };
    let (own, theirs) = ((witness, Label(words[0])), (peer as usize, Label(words[1])));
    let ((sender, sent), (receiver, wanted)) = if receives { (theirs, own) } else { (own, theirs) };
    format!(
        "rank {sender} gave {}, rank {receiver} gave {}",
        describe_message(sent, false),
        describe_message(wanted, true)
    )
}
