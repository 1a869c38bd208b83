// SPDX-License-Identifier: Apache-2.0
//! What one thread of a block does once its call has failed. All of it is out of line.

use super::admission::{ADMITTED, AFTER_FAULT};
use super::header;
use crate::abi::{Cause, Commands, Control, Fault, Header, Offer, Report, Scratch};
use crate::arch::{self, Strided, Thread, HOST_PERIOD};
use crate::sync::{has_reached, is_due, spin};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

/// Ample for a running sender, and an end to the wait for a frozen one.
const HALF_HEADER_SPINS: u32 = 1 << 14;

/// Tells the host and the peers, takes this rank's buffers back, and marks the result as failed. `own` is the count and the
/// signature in the rank's header, and `offer` what that offered.
#[inline(never)]
#[allow(clippy::too_many_arguments)]
pub(super) fn withdraw(
    thread: Thread,
    scratch: Scratch,
    control: Control,
    (rank, ranks): (u32, u32),
    admission: u16,
    own: (u64, u64),
    offer: Offer,
    (ticket, holds): (u64, bool),
) {
    if admission == ADMITTED && offer.is_window() {
        abandon_lease(scratch, control, rank, ranks, thread.block());
    }
    if admission != AFTER_FAULT {
        announce(scratch, control, rank, ranks, own);
        // It is the host that takes windows back.
        revoke_leases(scratch, control, rank, ranks, if offer.is_address() { thread.blocks() } else { 0 });
    }
    mark_failed(scratch, control, ticket, holds);
}

#[inline(always)]
fn peers_of(rank: u32, ranks: u32) -> impl Iterator<Item = u32> {
    Strided::below(ranks).filter(move |&peer| peer != rank)
}

/// The first block to come here reports the fault.
#[inline(always)]
fn announce(scratch: Scratch, control: Control, rank: u32, ranks: u32, own: (u64, u64)) {
    // Relaxed: a thread of this block latched or saw the fault, before the block's last barrier.
    if let Some(fault) = Fault::in_word(scratch.fault().load(Relaxed)) {
        if scratch.reporter().claim(1) {
            // Acquire: pairs with the fence of a thread that has written part of the report.
            arch::fence(Acquire);
            report(scratch, control, fault, rank, ranks, own);
            // Release: a peer's host goes from the fault to this rank's report.
            arch::fence(Release);
            for peer in peers_of(rank, ranks) {
                control.scratch(peer).peer_fault(rank).store(fault.word(), Relaxed);
            }
            if scratch.is_through_host() {
                // Relaxed: it is read once the rank is gone.
                scratch.copy_of_state().fault().store(fault.word(), Relaxed);
            }
        }
    }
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
#[inline(always)]
fn mark_failed(scratch: Scratch, control: Control, ticket: u64, holds: bool) {
    // Relaxed throughout: the ticket is read after the kernel ends, and the rest carry no data.
    if ticket != 0 && scratch.failed().claim(1) {
        control.failed_ticket().store(ticket, Relaxed);
    }
    if holds && scratch.released().load(Relaxed) == 0 {
        control.holding().store(1, Relaxed);
        let is_commanded = |command| control.commands().load(Relaxed) & command != 0;
        let _ = spin(|| is_commanded(Commands::RELEASE), |_| trap_if(is_commanded(Commands::END_HOLD)));
        scratch.released().store(1, Relaxed);
    }
}

/// The way out of a wait that must not end in any other way. It never gives up.
#[inline(always)]
fn trap_if(is_commanded: bool) -> bool {
    if is_commanded {
        arch::trap();
    }
    false
}

/// Ends the [lease](super::lease) of a `block` that has given up, and so will not come to its barrier.
#[inline(always)]
fn abandon_lease(scratch: Scratch, control: Control, rank: u32, ranks: u32, block: u32) {
    // Relaxed: only this block writes it, before the barrier at which it gave up.
    let epoch = scratch.epoch(block).load(Relaxed);
    // Release: the block's accesses are over before an owner reuses its windows.
    arch::fence(Release);
    for peer in peers_of(rank, ranks) {
        control.scratch(peer).leased_until(block, rank).store(epoch, Relaxed);
    }
}

/// Keeps peers out of this rank's buffers for good, and returns once the first so many of their `blocks` have left them.
#[inline(always)]
fn revoke_leases(scratch: Scratch, control: Control, rank: u32, ranks: u32, blocks: u32) {
    for peer in peers_of(rank, ranks) {
        control.scratch(peer).peer_failed().store(1, Relaxed);
    }
    // SeqCst: pairs with `Lease::announce`.
    arch::fence(SeqCst);
    for peer in peers_of(rank, ranks) {
        for block in Strided::below(blocks) {
            let has_left = || {
                let until = scratch.leased_until(block, peer).load(Relaxed);
                // Acquire: the holder's accesses are over before the buffers are reused.
                has_reached(scratch.arrived(block, peer).load(Acquire), until)
            };
            // Relaxed: a dead device has no accesses left to order.
            let is_dead = || control.dead().load(Relaxed) >> peer & 1 != 0;
            let _ =
                spin(has_left, |_| is_dead() || trap_if(control.commands().load(Relaxed) & Commands::END_DRAIN != 0));
        }
    }
}
