// SPDX-License-Identifier: Apache-2.0
//! The reasons for which a call's wait gives up.

use super::header;
use crate::abi::{CallNumber, Cause, Commands, Control, Fault, Scratch};
use crate::arch::{Strided, HOST_PERIOD};
use crate::sync::is_due;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

/// Keeps `fault` unless the rank has one already.
#[inline(always)]
pub(super) fn latch(scratch: Scratch, fault: Fault) {
    scratch.fault().claim(fault.word());
}

/// Whether `call` has failed. Out of line, to keep waits small.
#[inline(never)]
pub(super) fn has_failed(
    scratch: Scratch,
    control: Control,
    call: CallNumber,
    rank: u32,
    ranks: u32,
    spins: u32,
) -> bool {
    look_for_fault(scratch, call, ranks, spins, || {
        // Acquire: a rank that left after this call must not seem to have left before it.
        let departed = control.departed().load(Acquire);
        let unposted = header::unposted(scratch, call, ranks) & !(1 << rank);
        let lost = (departed & unposted).trailing_zeros();
        // A rank that is ready is to blame only if all are, and its launch has not begun.
        let missing = header::missing(scratch, call, ranks) & unposted;
        let awaited = if missing == 0 { unposted } else { missing };
        consult_host(control, call, rank, (call.word(1), awaited)).or((lost < u64::BITS).then_some(Fault::new(
            call,
            Cause::Withdrew,
            lost,
        )))
    })
}

/// The same for a wait that headers say nothing about. `wait` names the launch and the ranks awaited.
#[inline(never)]
pub(super) fn has_failed_awaiting(
    scratch: Scratch,
    control: Control,
    call: CallNumber,
    (rank, ranks): (u32, u32),
    spins: u32,
    wait: (u64, u64),
) -> bool {
    // All messages between two calls bear one number, so a notice may be of a later one. Theirs
    // count only in a long wait, whose peer may have learnt of the fault and given up.
    let heeded = if wait.0 == call.word(1) || spins >= 128 * HOST_PERIOD { ranks } else { 0 };
    look_for_fault(scratch, call, heeded, spins, || consult_host(control, call, rank, wait))
}

#[inline(always)]
fn look_for_fault(
    scratch: Scratch,
    call: CallNumber,
    ranks: u32,
    spins: u32,
    ask_host: impl FnOnce() -> Option<Fault>,
) -> bool {
    // Relaxed: both only send this thread on its way, or to the notices.
    let (latched, alarm) = (scratch.fault().load(Relaxed), scratch.peer_failed().load(Relaxed));
    if latched != 0 {
        return true;
    }
    let mut fault = if alarm == 0 { None } else { read_peer_faults(scratch, call, ranks) };
    if fault.is_none() && is_due(spins, HOST_PERIOD) {
        fault = ask_host();
    }
    if let Some(fault) = fault {
        latch(scratch, fault);
    }
    fault.is_some()
}

/// Finds a peer that will never complete `call`. One that failed a later call spoils nothing.
#[inline(always)]
fn read_peer_faults(scratch: Scratch, call: CallNumber, ranks: u32) -> Option<Fault> {
    for peer in Strided::below(ranks) {
        // Acquire: this rank's host will go on to read the peer's report.
        match Fault::in_word(scratch.peer_fault(peer).load(Acquire)) {
            Some(fault) if !call.is_before(fault.call()) => return Some(fault.during(call)),
            _ => {}
        }
    }
    None
}

/// Tells the host what this wait is for, and learns whether to go on with it.
#[inline(always)]
fn consult_host(control: Control, call: CallNumber, rank: u32, (launch, awaited): (u64, u64)) -> Option<Fault> {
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
