// SPDX-License-Identifier: Apache-2.0
//! Moves any number of messages between any pairs of ranks.
//!
//! A block never waits for one message while another could move: in each step it looks at every
//! connection, and then does what it found to do. So no order of sends and receives can deadlock.

use super::connection::{Action, Connection};
use super::local_connection::LocalConnection;
use super::remote_connection::RemoteConnection;
use super::Endpoint;
use crate::abi::Message;
use crate::arch::{self, Strided, HOST_PERIOD, WARP};
use crate::call::Block;
use crate::reduce::Crew;
use crate::sync::{is_due, Aborted};
use core::sync::atomic::Ordering::Relaxed;

/// A launch's messages. Those of each connection are numbered from 0.
pub(crate) trait Messages {
    /// With a rank of this host, by its index there.
    unsafe fn local(&self, end: Endpoint, index: u64) -> Option<Message>;

    /// How many such an end has, at most.
    unsafe fn local_count(&self, end: Endpoint) -> u64;

    /// How many connections with remote ranks this block serves.
    fn remote_ends(&self) -> u32;

    unsafe fn remote_end(&self, place: u32) -> Endpoint;

    unsafe fn remote(&self, place: u32, index: u64) -> Option<Message>;
}

/// Runs all of `messages`.
///
/// # Safety
/// The messages' buffers are mapped, and nothing else touches one that is received into. The grid
/// has a block for each tile of every local message, or else all the blocks that messages may have.
#[inline(always)]
pub(crate) unsafe fn exchange(block: &Block, messages: &impl Messages) -> Result<(), Aborted> {
    let thread = block.thread;
    // Closures, since values that are kept across the loop take registers.
    let ranks = || block.launch.ranks;
    let local = |index| LocalConnection { block, end: Endpoint::at(index, ranks()) };
    let remote = |place| RemoteConnection { block, end: messages.remote_end(place) };
    let own_local = || block.share_of(2 * ranks()).map(local);
    let own_remote = || block.share_of(messages.remote_ends());
    let all_remote = || Strided::below(messages.remote_ends()).map(remote);

    own_local().for_each(|connection| connection.open(messages.local_count(connection.end)));
    own_remote().for_each(|place| remote(place).reset());
    let mut idle = 0u32;
    let mut departed = 0u64;
    let mut outcome = Ok(());
    loop {
        outcome?;
        let (mut busy, mut waiting) = (false, false);
        let mut note = |action| {
            busy |= action != Action::Wait && action != Action::Done;
            waiting |= action == Action::Wait;
        };
        for connection in own_local() {
            let has_peer_gone = departed >> connection.end.peer & 1 != 0;
            note(connection.next_action(|index| messages.local(connection.end, index), idle, has_peer_gone)?);
        }
        for place in own_remote() {
            let has_peer_gone = is_due(idle.wrapping_add(1), HOST_PERIOD) && remote(place).has_peer_gone();
            note(remote(place).next_action(|index| messages.remote(place, index), idle, has_peer_gone)?);
        }
        // No thread gives up between this barrier and the two votes, so they count only what they ask.
        block.sync()?;
        if thread.vote(busy) {
            block.end_wait();
            for connection in all_remote() {
                connection.act()?;
            }
            // Waits for lines come last. The peer writes them without waiting, and a thread that gives up
            // must not leave the rest of its warp in a copy, where they would wait for it.
            let (sends, receives, awaiting_lines) = busy_ends(block);
            for pass in Strided::below(2) {
                act(block, if pass == 0 { (sends, receives) } else { (0, awaiting_lines) })?;
            }
            block.sync()?;
            for connection in own_local() {
                connection.publish()?;
            }
            for place in own_remote() {
                remote(place).publish()?;
            }
            idle = 0;
            continue;
        }
        idle = idle.wrapping_add(1);
        if thread.index() == 0 {
            outcome = block.keep_waiting(idle, || {
                let is_waiting = |&index: &u32| local(index).action() == Action::Wait;
                let peer_of = |index| 1 << Endpoint::at(index, ranks()).peer;
                let peers = Strided::below(2 * ranks()).filter(is_waiting).fold(0, |all, index| all | peer_of(index));
                match all_remote().find(|connection| connection.action() == Action::Wait) {
                    Some(connection) => peers | awaiting_remote(block, connection.end.peer),
                    None => peers,
                }
            });
        }
        if waiting {
            departed |= block.departures(idle);
        }
        if !thread.vote(waiting) {
            return outcome;
        }
        arch::pause(idle);
    }
}

/// Names a remote rank to the host. Among the ranks awaited, this rank's own bit stands for it.
#[inline(always)]
fn awaiting_remote(block: &Block, peer: u32) -> u64 {
    // Relaxed: it only words a message.
    block.launch.control.waiting_for_remote().store(u64::from(peer) + 1, Relaxed);
    1 << block.launch.rank
}

/// The local peers to which and from which data can move without waiting, and those from which lines are to be received.
/// The whole warp calls this, and each of its threads looks at one peer.
#[inline(always)]
unsafe fn busy_ends(block: &Block) -> (u64, u64, u64) {
    let (mut sends, mut receives, mut awaiting_lines) = (0, 0, 0);
    for first in Strided::new(0, WARP, block.launch.ranks) {
        let peer = first + Crew::block(block.thread).lane();
        let action = |receives| match peer < block.launch.ranks {
            true => LocalConnection { block, end: Endpoint { peer, receives } }.action(),
            false => Action::Done,
        };
        let (sending, receiving) = (action(false), action(true));
        let peers = |vote| u64::from(arch::ballot_in_warp(vote)) << first;
        sends |= peers(matches!(sending, Action::Lines | Action::Inbox | Action::Tile));
        receives |= peers(matches!(receiving, Action::Inbox | Action::Tile));
        awaiting_lines |= peers(receiving == Action::Lines);
    }
    (sends, receives, awaiting_lines)
}

/// Shares the block among these connections.
#[inline(always)]
unsafe fn act(block: &Block, (sends, receives): (u64, u64)) -> Result<(), Aborted> {
    let (crew, jobs) = Crew::block(block.thread).divide(sends.count_ones() + receives.count_ones());
    for job in jobs {
        let (peers, earlier) = job.checked_sub(sends.count_ones()).map_or((sends, job), |job| (receives, job));
        let peer = Strided::below(earlier).fold(peers, |peers, _| peers & peers.wrapping_sub(1)).trailing_zeros();
        LocalConnection { block, end: Endpoint { peer, receives: job >= sends.count_ones() } }.act(crew)?;
    }
    Ok(())
}
