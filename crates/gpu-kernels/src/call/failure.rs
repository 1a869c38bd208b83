// SPDX-License-Identifier: Apache-2.0
//! What one thread of a block does once its call has failed. All of it is out of line.

use super::{header, lease};
use crate::abi::{Cause, Commands, Control, Fault, Header, Report, Scratch};
use crate::arch::{self, Strided, HOST_PERIOD};
use crate::sync::{is_due, spin};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Ample for a running sender, and an end to the wait for a frozen one.
const HALF_HEADER_SPINS: u32 = 1 << 14;

/// Tells the host and the peers, and takes this rank's buffers back. `own` is the count and the
/// signature in its header.
#[inline(never)]
pub(super) fn withdraw(scratch: Scratch, control: Control, rank: u32, ranks: u32, blocks: u32, own: (u64, u64)) {
    // Relaxed: a thread of this block latched or saw the fault, before the block's last barrier.
    if let Some(fault) = Fault::in_word(scratch.fault().load(Relaxed)) {
        if scratch.reporter().claim(1) {
            // Acquire: pairs with `fail_labels`, whose words are part of the report.
            arch::fence(Acquire);
            report(scratch, control, fault, rank, ranks, own);
            // Release: a peer's host follows the notice to this rank's report.
            arch::fence(Release);
            for peer in Strided::below(ranks).filter(|&peer| peer != rank) {
                control.scratch(peer).peer_fault(rank).store(fault.word(), Relaxed);
            }
        }
    }
    lease::revoke(scratch, control, rank, ranks, blocks);
}

#[inline(always)]
fn report(scratch: Scratch, control: Control, fault: Fault, rank: u32, ranks: u32, (count, signature): (u64, u64)) {
    if fault == Fault::new(fault.call(), Cause::Mismatch, rank) {
        // Relaxed: neither word carries data.
        control.collecting_headers().store(1, Relaxed);
        let is_ended = |spins| {
            is_due(spins, HOST_PERIOD)
                && control.commands().load(Relaxed) & (Commands::STOP | Commands::END_HEADER_WAIT) != 0
        };
        let _ = spin(|| header::missing(scratch, fault.call(), ranks) & !(1 << rank) == 0, is_ended);
    }
    // One word can show a mismatch while the other is still on its way.
    let _ = spin(|| !header::is_any_half_here(scratch, fault.call(), ranks), |spins| spins > HALF_HEADER_SPINS);
    let missing = header::missing(scratch, fault.call(), ranks) & !(1 << rank);
    for index in Strided::below(2 * ranks) {
        let (sender, word) = (index / 2, index % 2);
        let value = header::look_for(scratch, fault.call(), sender, word);
        // Relaxed, here and below: `publish` releases these.
        control.header_word(sender, word).store(value.data(), Relaxed);
    }
    // The block that posts this rank's header may not have run yet.
    control.header_word(rank, Header::COUNT).store(count, Relaxed);
    control.header_word(rank, Header::SIGNATURE).store(signature, Relaxed);
    control.publish(Report { fault, missing });
}

/// Marks the call's result as failed and, if `holds`, keeps later work from consuming it.
#[inline(never)]
pub(super) fn end_call(scratch: Scratch, control: Control, ticket: u64, holds: bool) {
    // Relaxed throughout: the ticket is read after the kernel ends, and the rest carry no data.
    if ticket != 0 && scratch.failed().claim(1) {
        control.failed_ticket().store(ticket, Relaxed);
    }
    if holds && scratch.released().load(Relaxed) == 0 {
        control.holding().store(1, Relaxed);
        let ordered = |order| control.commands().load(Relaxed) & order != 0;
        let _ = spin(|| ordered(Commands::RELEASE), |_| trap_if(ordered(Commands::END_HOLD)));
        scratch.released().store(1, Relaxed);
    }
}

/// The way out of a wait that must not end in any other way. It never gives up.
#[inline(always)]
pub(super) fn trap_if(ordered: bool) -> bool {
    if ordered {
        arch::trap();
    }
    false
}
