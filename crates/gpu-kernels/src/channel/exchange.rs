// SPDX-License-Identifier: Apache-2.0
//! Moves any number of messages between any pairs of ranks.
//!
//! A block never waits for one message while another could move: in each step it looks at every
//! connection, and then does what it found to do. So no order of sends and receives can deadlock.

use super::connection::{Action, Connection};
use super::local_connection::LocalConnection;
use super::remote_blocks::RemoteBlocks;
use super::remote_connection::RemoteConnection;
use super::{Endpoint, RemoteEnd};
use crate::abi::Message;
use crate::arch::{self, Strided, WARP};
use crate::call::Block;
use crate::reduce::Crew;
use crate::sync::Aborted;
use core::sync::atomic::Ordering::Relaxed;

/// A launch's messages. Those of each connection are numbered from 0.
pub(crate) trait Messages {
    /// Whether the job spans hosts.
    const HAS_REMOTE: bool;

    /// With a rank of this host, by its index there.
    unsafe fn local(&self, end: Endpoint, index: u64) -> Option<Message>;

    /// How many such an end has, at most.
    unsafe fn local_count(&self, end: Endpoint) -> u64;

    /// How many ends it has with remote ranks.
    fn remote_ends(&self) -> u32;

    unsafe fn remote_end(&self, place: u32) -> Endpoint;

    unsafe fn remote(&self, place: u32, index: u64) -> Option<Message>;
}

/// Runs all of `messages`. The first block returns only once all have done with remote ranks.
///
/// # Safety
/// The messages' buffers are mapped, and nothing else touches one that is received into. The grid
/// has a block for each tile of every local message, or else all the blocks that messages may have.
#[inline(always)]
pub(crate) unsafe fn exchange<M: Messages>(block: &Block, messages: &M) -> Result<(), Aborted> {
    let thread = block.thread;
    // Closures, since values that are kept across the loop take registers.
    let ranks = || block.launch.ranks;
    let local = |index| LocalConnection { block, end: Endpoint::at(index, ranks()) };
    let all_stripes = || messages.remote_ends() * u32::from(block.launch.stripes.most);
    let remote_blocks = RemoteBlocks::new(block, all_stripes());
    let remote_count = if M::HAS_REMOTE { remote_blocks.share_of(all_stripes()) } else { 0 };
    let place_of = |index| remote_blocks.connection(index) >> block.launch.stripes.most.trailing_zeros();
    let remote = |index| {
        // Each end begins at another stripe, or the first stripes of all might fall to one block.
        let stripe = (remote_blocks.connection(index) + place_of(index)) & (u32::from(block.launch.stripes.most) - 1);
        RemoteConnection { block, end: RemoteEnd::new(messages.remote_end(place_of(index)), stripe) }
    };
    let own_local = || block.share_of(2 * ranks()).map(local);
    let own_remote = || block.share_of(remote_count);

    own_local().for_each(|connection| connection.open(messages.local_count(connection.end)));
    own_remote().for_each(|index| remote(index).reset());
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
        for index in own_remote() {
            let (connection, place) = (remote(index), place_of(index));
            let has_peer_gone = connection.has_peer_gone(idle);
            note(connection.next_action(|index| messages.remote(place, index), idle, has_peer_gone)?);
        }
        waiting |= M::HAS_REMOTE && remote_blocks.is_any_running();
        // No thread gives up between this barrier and the two votes, so they count only what they ask.
        block.sync()?;
        if thread.vote(busy) {
            block.end_wait();
            act_remotely(block, remote_count, remote)?;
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
            for index in own_remote() {
                remote(index).publish()?;
            }
            idle = 0;
            continue;
        }
        idle = idle.wrapping_add(1);
        if thread.index() == 0 {
            let local_peers = || {
                let is_waiting = |&index: &u32| local(index).action() == Action::Wait;
                let peer_of = |index| 1 << Endpoint::at(index, ranks()).peer;
                Strided::below(2 * ranks()).filter(is_waiting).fold(0, |all, index| all | peer_of(index))
            };
            let all_peers = || {
                let waiting = Strided::below(remote_count).find(|&index| remote(index).action() == Action::Wait);
                let remote_peer = remote_blocks.pass_on(waiting.map(|index| remote(index).end.peer));
                local_peers() | remote_peer.map_or(0, |peer| awaiting_remote(block, peer))
            };
            outcome = match M::HAS_REMOTE {
                true => remote_blocks.note_idle(idle).and_then(|()| block.heed_faults(idle, all_peers)),
                false => block.keep_waiting(idle, local_peers),
            };
        }
        if waiting {
            departed |= block.departures(idle);
        }
        if !thread.vote(waiting) {
            if M::HAS_REMOTE && outcome.is_ok() {
                remote_blocks.finish();
            }
            return outcome;
        }
        arch::pause(idle);
    }
}

/// Has the whole block serve each of its `count` connections with remote ranks that has data to move. There may be hundreds, so
/// each thread of a warp looks at one.
#[inline(always)]
unsafe fn act_remotely<'a>(
    block: &Block,
    count: u32,
    remote: impl Fn(u32) -> RemoteConnection<'a>,
) -> Result<(), Aborted> {
    for first in Strided::new(0, WARP, count) {
        let index = first + Crew::block(block.thread).lane();
        let mut busy =
            arch::ballot_in_warp(index < count && matches!(remote(index).action(), Action::Inbox | Action::Tile));
        while busy != 0 {
            remote(first + busy.trailing_zeros()).act()?;
            busy &= busy - 1;
        }
    }
    Ok(())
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
