// SPDX-License-Identifier: Apache-2.0
//! The reasons for which a call's wait gives up.

use super::{header, trace};
use crate::abi::{CallNumber, Cause, Commands, Control, Fault, Scratch, Tracing};
use crate::arch::{Strided, Thread, FAULT_PERIOD, HOST_PERIOD};
use crate::sync::{is_due, rest};
use core::sync::atomic::Ordering::{Acquire, Relaxed};

/// Keeps `fault` unless the rank has one already.
#[inline(always)]
pub(super) fn latch(scratch: Scratch, fault: Fault) {
    scratch.fault().claim(fault.word());
}

/// Whether `call` has failed, for a wait that has spun so often. Out of line, to keep waits small.
#[inline(never)]
pub(super) fn has_failed(
    thread: Thread,
    scratch: Scratch,
    control: Control,
    call: CallNumber,
    (rank, ranks): (u32, u32),
    (spins, tracing): (u32, Tracing),
) -> bool {
    let peers = !(1 << rank);
    if tracing.times(spins) && trace::is_witness(thread, ranks) {
        trace::note_wait(thread, ranks, spins, header::missing(scratch, call, ranks) & peers, 0);
    }
    is_due(spins, FAULT_PERIOD)
        && look_for_fault(scratch, call, ranks, spins, || {
            // Acquire: a rank that left after this call must not seem to have left before it.
            let departed = control.departed().load(Acquire);
            let unposted = header::unposted(scratch, call, ranks) & peers;
            let lost = (departed & unposted).trailing_zeros();
            // A rank that has sent only a preview is to blame only if no rank has sent less.
            let missing = header::missing(scratch, call, ranks) & unposted;
            let awaited = if missing == 0 { unposted } else { missing };
            let loss = (lost < u64::BITS).then_some(Fault::new(call, Cause::Withdrew, lost));
            consult_host(control, call, rank, call.word(1), awaited).or(loss)
        })
}

/// The same for a wait that headers say nothing about. It is that of the launch with this name, for the ranks `awaited`,
/// among which the rank's own bit stands for a remote one.
#[inline(never)]
pub(super) fn has_failed_awaiting(
    thread: Thread,
    scratch: Scratch,
    control: Control,
    call: CallNumber,
    (rank, ranks): (u32, u32),
    (spins, tracing): (u32, Tracing),
    (launch, awaited): (u64, u64),
) -> bool {
    if tracing.times(spins) && trace::is_witness(thread, ranks) {
        // Relaxed: this thread wrote it.
        let remote = if awaited >> rank & 1 != 0 { control.waiting_for_remote().load(Relaxed) } else { 0 };
        trace::note_wait(thread, ranks, spins, awaited, remote);
    }
    // All messages between two calls bear one number, so a peer's fault may be that of a later one. They heed
    // it only in a long wait, whose peer may have learnt of the fault and given up.
    let heeded = if launch == call.word(1) || spins >= 128 * HOST_PERIOD { ranks } else { 0 };
    is_due(spins, FAULT_PERIOD)
        && look_for_fault(scratch, call, heeded, spins, || consult_host(control, call, rank, launch, awaited))
}

#[inline(always)]
fn look_for_fault(
    scratch: Scratch,
    call: CallNumber,
    ranks: u32,
    spins: u32,
    ask_host: impl FnOnce() -> Option<Fault>,
) -> bool {
    // Relaxed: both only send this thread on its way, or to its peers' faults.
    let (latched, peer_failed) = (scratch.fault().load(Relaxed), scratch.peer_failed().load(Relaxed));
    if latched != 0 {
        return true;
    }
    let mut fault = if peer_failed == 0 { None } else { read_peer_faults(scratch, call, ranks) };
    if fault.is_none() && is_due(spins, HOST_PERIOD) {
        fault = ask_host();
    }
    if let Some(fault) = fault {
        latch(scratch, fault);
    } else if scratch.is_through_host() {
        rest(spins);
    }
    fault.is_some()
}

#[inline(always)]
fn read_peer_faults(scratch: Scratch, call: CallNumber, ranks: u32) -> Option<Fault> {
    for peer in Strided::below(ranks) {
        if let Some(fault) = peer_fault(scratch, call, peer) {
            return Some(fault);
        }
    }
    None
}

/// The fault, if `peer` will never complete `call`. One that failed a later call spoils nothing.
#[inline(always)]
pub(super) fn peer_fault(scratch: Scratch, call: CallNumber, peer: u32) -> Option<Fault> {
    // Acquire: this rank's host will go on to read the peer's report.
    let fault = Fault::in_word(scratch.peer_fault(peer).load(Acquire))?;
    (!call.is_before(fault.call())).then_some(fault.during(call))
}

/// Tells the host what this wait is for, and learns whether to go on with it.
#[inline(always)]
fn consult_host(control: Control, call: CallNumber, rank: u32, launch: u64, awaited: u64) -> Option<Fault> {
    // Relaxed: none of these vouches for other memory.
    let (commands, expired) = (control.commands().load(Relaxed), control.expired().load(Relaxed));
    control.waiting_for().store(awaited, Relaxed);
    control.waiting_call().store(call.word(0), Relaxed);
    control.waiting().store(launch, Relaxed);
    if commands & Commands::STOP != 0 {
        Some(Fault::new(call, Cause::Withdrew, rank))
    } else {
        (expired == launch).then_some(Fault::new(call, Cause::TimedOut, rank))
    }
}
