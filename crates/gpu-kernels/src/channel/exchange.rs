// SPDX-License-Identifier: Apache-2.0
//! Moves any number of messages between any pairs of ranks.
//!
//! A block never waits for one message while another could move: in each step it looks at every
//! connection, and then does what it found to do. So no order of sends and receives can deadlock.

use super::connection::{Action, Connection, End};
use crate::abi::Message;
use crate::arch::{self, Strided};
use crate::reduce::Crew;
use crate::sync::{Aborted, Block};

/// Runs `message(end, 0)`, `message(end, 1)` and so on, for every end, until there are no more.
///
/// # Safety
/// The messages' buffers are mapped, and nothing else touches one that is received into. The grid
/// has a block for each tile of the largest message, or else all the blocks that a rank may have.
#[inline(always)]
pub(crate) unsafe fn exchange(block: &Block, message: impl Fn(End, u64) -> Option<Message>) -> Result<(), Aborted> {
    let (thread, ranks) = (block.thread, || block.launch.ranks);
    let connection = |index| Connection::at(block, End::at(index, ranks()));
    let own_connections = || block.share_of(2 * ranks()).map(connection);
    own_connections().for_each(|connection| connection.open());
    let (mut idle, mut departed, mut outcome) = (0u32, 0, Ok(()));
    loop {
        outcome?;
        let (mut busy, mut waiting) = (false, false);
        for connection in own_connections() {
            let action = connection.next_action(&message, departed)?;
            busy |= action != Action::Wait && action != Action::Done;
            waiting |= action == Action::Wait;
        }
        // No thread gives up between this barrier and the two votes, so they count only what they ask.
        block.sync()?;
        if thread.vote(busy) {
            // Sends come first, as a receive waits for lines that the peer's step is writing.
            for receives in Strided::below(2).map(|pass| pass == 1) {
                act(block, receives)?;
            }
            block.sync()?;
            own_connections().for_each(|connection| connection.publish());
            idle = 0;
            continue;
        }
        idle = idle.wrapping_add(1);
        if thread.index() == 0 {
            let is_waiting = |&index: &u32| connection(index).action() == Action::Wait;
            let peer_of = |index| 1 << End::at(index, ranks()).peer;
            outcome = block.keep_waiting(idle, || {
                Strided::below(2 * ranks()).filter(is_waiting).fold(0, |all, index| all | peer_of(index))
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

/// Shares the block among the connections of one direction that have something to do.
#[inline(always)]
unsafe fn act(block: &Block, receives: bool) -> Result<(), Aborted> {
    let connection = |peer| Connection::at(block, End { peer, receives });
    let busy = |&peer: &u32| matches!(connection(peer).action(), Action::Lines | Action::Tile);
    let peers = || Strided::below(block.launch.ranks).filter(busy);
    let (crew, jobs) = Crew::block(block.thread).divide(peers().fold(0, |count, _| count + 1));
    for job in jobs {
        if let Some(peer) = peers().nth(job as usize) {
            connection(peer).act(crew)?;
        }
    }
    Ok(())
}
