// SPDX-License-Identifier: Apache-2.0
//! Turns a kernel's report into a [`Story`]. Kernels number ranks within their host.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use quoit_kernels::abi::{CallNumber, Cause, Collective, Control, Label, RemoteMismatch, Report, Signature};

use super::Health;
use super::story::{Plot, Standing, Story};
use crate::base::call::{Summary, describe_message};
use crate::lock;
use crate::memory::Placement;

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
    let culprit = culprit.or_else(|| dead_neighbour(health, rank).map(Some));
    let plot = match cause {
        // Relaxed, here and below: reading the report acquired these.
        Cause::Withdrew | Cause::RemoteGone => return for_want_of(far_rank(control.remote_gone().load(Relaxed))?),
        Cause::TimedOut if culprit.is_some() => return for_want_of(culprit??),
        Cause::TimedOut => Plot::Timeout {
            timeout: health.timeout,
            missing: health.recorder(rank).awaited(control.waiting_for().load(Relaxed)),
            last_calls: Vec::new(),
        },
        Cause::Mismatch => {
            let headers = headers(health, control, report);
            let known = headers.iter().filter_map(|(&rank, &words)| Some((rank, placement(health, rank, words)?)));
            Plot::Mismatch { placements: known.collect(), headers }
        }
        Cause::MessageMismatch => Plot::MessageMismatch { sides: ends(health, rank) },
        Cause::BadRouting => Plot::BadRouting { rank },
        Cause::Suspended => Plot::Suspended { rank },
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

/// A neighbour whose device has died, if the rank's latest long wait was a collective's. That one's kernel can tell nobody.
pub(super) fn dead_neighbour(health: &Health, rank: usize) -> Option<usize> {
    let control = health.control(rank);
    // Relaxed: these words stand alone.
    let (dead, waiting) = (control.dead().load(Relaxed), control.waiting().load(Relaxed));
    health.near.get(dead.trailing_zeros() as usize).copied().filter(|_| waiting != 0 && !is_launch_of_messages(waiting))
}

fn far_rank(word: u64) -> Option<usize> {
    (word as usize).checked_sub(1)
}

fn header(control: Control, index: u32) -> [u64; 2] {
    // Relaxed: reading the report acquired these.
    [0, 1].map(|word| control.header_word(index, word).load(Relaxed))
}

/// The count and the signature of each rank that a witness had heard from.
fn headers(health: &Health, witness: Control, report: Report) -> BTreeMap<usize, [u64; 2]> {
    let seen = (0..).zip(&health.near).filter(|(index, _)| report.missing >> index & 1 == 0);
    let far = witness.remote_mismatch().map(|dispute| (dispute.peer as usize, dispute.words));
    seen.map(|(index, &rank)| (rank, header(witness, index))).chain(far).collect()
}

/// What a header of `rank` stands for, if that rank is here and has placed a buffer in a window.
pub(super) fn placement(health: &Health, rank: usize, [_, signature]: [u64; 2]) -> Option<Placement> {
    let digest = Some(Signature::placement_in(signature)).filter(|&digest| digest != 0 && health.is_here(rank))?;
    lock(&health.record(rank).placements).get(&digest).copied()
}

/// The collective that has failed on `rank`, with its count and signature there.
pub(super) fn own_header(health: &Health, rank: usize) -> Option<(u64, [u64; 2])> {
    let (control, index) = (health.control(rank), health.near.binary_search(&rank).ok()?);
    let (call, words) = (control.report()?.fault.call().get(), header(control, index as u32));
    (Signature::in_word(words[1])?.collective != Collective::Messages).then_some((call, words))
}

pub(super) fn standing(health: &Health, rank: usize) -> Standing {
    let control = health.control(rank);
    // Relaxed: these only word a message.
    let [finished, last, waiting] =
        [control.finished(), control.finished_summary(), control.waiting()].map(|flag| flag.load(Relaxed));
    let begun = control.latest_begun().get();
    Standing {
        begun,
        finished: CallNumber::in_word(finished).get(),
        last: Summary(last),
        is_in_messages: is_launch_of_messages(waiting) && control.stall().is_some(),
        has_queued: health.recorder(rank).collectives_issued() > begun,
    }
}

/// Tells the values of `Control::waiting` apart.
pub(super) fn is_launch_of_messages(waiting: u64) -> bool {
    waiting != 0 && waiting != CallNumber::in_word(waiting).word(1)
}

/// Shows both ends of a message whose labels `witness` found to differ, the sender first.
fn ends(health: &Health, witness: usize) -> String {
    let control = health.control(witness);
    let connections = (0..).zip(&health.near).flat_map(|peer| [(peer, false), (peer, true)]);
    let near = connections.map(|((index, &peer), receives)| {
        // Relaxed: reading the report acquired these.
        RemoteMismatch {
            peer: peer as u32,
            receives,
            words: control.labels(receives, index).map(|label| label.load(Relaxed)),
        }
    });
    let Some(RemoteMismatch { peer, receives, words }) =
        near.chain(control.remote_mismatch()).find(|end| end.words[0] != end.words[1])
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
