// SPDX-License-Identifier: Apache-2.0
//! What a rank's kernels have written to its status block, decoded. Kernels number ranks within their host.
//!
//! All loads are relaxed. Words of a failure are ordered by the report, which was acquired first, and the others stand
//! alone.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use quoit_kernels::abi::{CallNumber, Cause, Collective, Control, Label, RemoteMismatch, Report, Signature};

use super::fault::FaultKind;
use super::progress::Progress;
use crate::base::call::{Summary, describe_message};
use crate::memory::Placement;
use crate::trace::{Recorder, Stall};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct KernelState {
    /// The latest collective whose first block has succeeded.
    pub(super) finished: u64,
    /// What changes with each launch that succeeds, and the summary of the latest.
    pub(super) finished_id: u64,
    pub(super) last: Summary,
    /// How many collectives have been issued outside graphs.
    pub(super) issued: u64,
    /// The same for launches of sends and receives, and how many launches of any kind have joined graphs.
    pub(super) issued_messages: u64,
    pub(super) captured: u64,
    pub(super) wait: Option<Wait>,
    /// Whether a kernel has found a mismatch, and waits for the remaining headers so as to show every side.
    pub(super) awaits_headers: bool,
    pub(super) failure: Option<Failure>,
}

/// The latest launch that has waited long. Even if it seems to have finished, some of its blocks may be waiting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Wait {
    /// What tells it from any other.
    pub(super) id: u64,
    /// Its number, unless it is a launch of messages.
    pub(super) collective: Option<u64>,
    /// What it waits for, unless it seems to have finished.
    pub(super) stall: Option<Stall>,
    /// A wait for the data of a message that has begun names no rank, and so heeds no departure.
    pub(super) names_a_rank: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Failure {
    /// The first call that the rank will not complete.
    pub(super) call: u64,
    /// The rank of this host where it arose.
    pub(super) origin: usize,
    pub(super) reason: Reason,
    /// The count and the signature of this rank's call, if that is a collective.
    pub(super) header: Option<[u64; 2]>,
    pub(super) placement: Option<Placement>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    /// The call needed that rank, which has departed.
    Departed(usize),
    /// The monitor ended its wait for these ranks.
    WaitEnded(Vec<usize>),
    /// This rank's kernel found what is wrong.
    Found(FaultKind),
    /// Another rank's did, and knows more.
    Told,
}

impl KernelState {
    /// `placements` has those of the rank's calls, by their digests.
    pub(crate) fn read(recorder: &Recorder, placements: &BTreeMap<u16, Placement>) -> KernelState {
        let control = recorder.control;
        let failure = control.report().map(|report| Failure::read(recorder, report, placements));
        let sample = recorder.sample();
        let id = sample.waiting;
        let call = CallNumber::in_word(id);
        let wait = (id != 0).then(|| Wait {
            id,
            collective: (id == call.word(1)).then_some(call.get()),
            stall: sample.stall,
            names_a_rank: control.waiting_for().load(Relaxed) != 0,
        });
        KernelState {
            finished: CallNumber::in_word(sample.finished).get(),
            finished_id: sample.finished,
            last: sample.summary,
            issued: sample.issued.collectives,
            issued_messages: sample.issued.messages,
            captured: recorder.captured(),
            wait,
            awaits_headers: control.collecting_headers().load(Relaxed) != 0,
            failure,
        }
    }

    /// The first collective that has not been completed.
    pub(super) fn next_call(&self) -> u64 {
        CallNumber::new(self.finished).next().get()
    }

    pub(super) fn wait_id(&self) -> Option<u64> {
        self.wait.as_ref().map(|wait| wait.id)
    }

    pub(super) fn stall(&self) -> Option<&Stall> {
        self.wait.as_ref()?.stall.as_ref()
    }

    pub(super) fn waits_in_messages(&self) -> bool {
        self.wait.as_ref().is_some_and(|wait| wait.collective.is_none())
    }

    /// Whether the launch that waits has a receive with no timeout.
    pub(super) fn waits_without_timeout(&self) -> bool {
        self.waits_in_messages() && self.last.is_marker()
    }

    pub(super) fn progress(&self) -> Progress {
        let waits_in_next = self.wait.as_ref().is_some_and(|wait| wait.collective == Some(self.next_call()));
        let begun = if waits_in_next { self.next_call() } else { self.finished };
        Progress {
            begun,
            finished: self.finished,
            last: self.last,
            is_in_messages: self.waits_in_messages() && self.stall().is_some(),
            has_queued: self.issued > begun,
            ..Progress::default()
        }
    }
}

impl Failure {
    fn read(recorder: &Recorder, report: Report, placements: &BTreeMap<u16, Placement>) -> Failure {
        let Recorder { rank, control, ref local_ranks, .. } = *recorder;
        let origin = local_ranks.get(report.fault.origin()).copied().unwrap_or(rank);
        let header_of = |index: usize| [0, 1].map(|word| control.header_word(index as u32, word).load(Relaxed));
        let own = header_of(local_ranks.partition_point(|&other| other < rank));
        let is_collective = Signature::in_word(own[1]).is_some_and(|it| it.collective != Collective::Messages);
        let digest = Signature::placement_in(own[1]);
        let placement = placements.get(&digest).copied().filter(|_| is_collective && digest != 0);
        let reason = match report.fault.cause() {
            Cause::Withdrew => Reason::Departed(origin),
            _ if origin != rank => Reason::Told,
            Cause::RemoteGone => {
                (control.remote_gone().load(Relaxed) as usize).checked_sub(1).map_or(Reason::Told, Reason::Departed)
            }
            Cause::TimedOut => Reason::WaitEnded(recorder.awaited(control.waiting_for().load(Relaxed))),
            Cause::Mismatch => {
                let heard = local_ranks.iter().enumerate().filter(|(index, _)| report.missing >> index & 1 == 0);
                let remote = control.remote_mismatch().map(|dispute| (dispute.peer as usize, dispute.words));
                let headers = heard.map(|(index, &peer)| (peer, header_of(index))).chain(remote).collect();
                let placements = placement.map(|placement| (rank, placement)).into_iter().collect();
                Reason::Found(FaultKind::Mismatch { headers, placements, set_ups: BTreeMap::new() })
            }
            Cause::MessageMismatch => {
                Reason::Found(FaultKind::MessageMismatch { sides: message_sides(control, rank, local_ranks) })
            }
            Cause::BadRouting => Reason::Found(FaultKind::BadRouting { rank }),
            Cause::Suspended => Reason::Found(FaultKind::Suspended { rank }),
            Cause::Overlap => Reason::Found(FaultKind::Overlap { rank }),
            Cause::FailedInput => Reason::Found(FaultKind::FailedInput { rank }),
        };
        Failure { call: report.fault.call().get(), origin, reason, header: is_collective.then_some(own), placement }
    }
}

/// Shows both ends of a message whose labels `rank` found to differ, the sender first.
fn message_sides(control: Control, rank: usize, local_ranks: &[usize]) -> String {
    let connections = (0..).zip(local_ranks).flat_map(|peer| [(peer, false), (peer, true)]);
    let local = connections.map(|((index, &peer), receives)| {
        let words = control.labels(receives, index).map(|label| label.load(Relaxed));
        RemoteMismatch { peer: peer as u32, receives, words }
    });
    let Some(RemoteMismatch { peer, receives, words }) =
        local.chain(control.remote_mismatch()).find(|end| end.words[0] != end.words[1])
    else {
        return "the two ends of a message differ".into();
    };
    let own = (rank, Label(words[0]));
    let theirs = (peer as usize, Label(words[1]));
    let ((sender, sent), (receiver, wanted)) = if receives { (theirs, own) } else { (own, theirs) };
    let (sent, wanted) = (describe_message(sent, false), describe_message(wanted, true));
    format!("rank {sender} gave {sent}, rank {receiver} gave {wanted}")
}
