// SPDX-License-Identifier: Apache-2.0
//! Short messages, at most one for each end: a group's, or those of an uneven all-to-all.
//!
//! None has to wait for another, so all are begun at once. Peers cannot tell these two kernels from the general one. Every
//! block has a share of every message, and compares all the labels. If a send finds its lines taken, or a receive finds its
//! label late or different, the block goes through `resolve` before it reads any lines.
//!
//! Such a kernel lasts as long as its longest chain of instructions, so the last warp deals with labels while the others move data.

use crate::abi::{CallCounter, Cause, Launch, ShortMessage, MAX_RANKS};
use crate::arch::{self, unroll, Strided, Thread, HOST_PERIOD, SPINS_BEFORE_BUFFERING, WARP};
use crate::call::{Barrier, Block, Prologue, SmallHeaders};
use crate::channel::{Endpoint, Inbox, MessageEnd, Way};
use crate::reduce::{Crew, Span};
use crate::sync::{Aborted, SharedTable, SharedWord};
use core::sync::atomic::Ordering::Relaxed;

/// In the table of numbers: where the entries' stages begin, and whether the block must `resolve` them.
const STAGES: u32 = MAX_RANKS / 2;
const IS_UNUSUAL: u32 = MAX_RANKS - 1;

/// What is next for an entry in this block.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Lines,
    /// Finding its way.
    Unknown,
    Inbox,
    Done,
}

/// One of the launch's messages.
#[derive(Clone, Copy)]
struct Entry {
    end: Endpoint,
    buffer: Span,
    label: u64,
    /// Its place among all the messages of that end.
    number: u64,
    stage: u32,
}

impl Entry {
    #[inline(always)]
    unsafe fn store(thread: Thread, launch: &Launch, index: u32) {
        let word = |which: usize| launch.carried_word(3 * index + which as u32);
        let ShortMessage { peer, receives, .. } = ShortMessage::from_words(word);
        // Relaxed: the stream orders this kernel after the one that wrote it.
        let begun = launch.scratch().block_messages(thread.block(), receives, peer).load(Relaxed);
        unroll!(for which in 3 => { SharedTable::Messages.set(thread, 3 * index + which as u32, word(which)) });
        // A sender is often ahead of its receiver by less than a launch, and then a few polls cost less than `resolve`.
        let mut polls = 0;
        let has_room = loop {
            // Relaxed: as in `Inbox::choose`.
            let peer_begun = launch.scratch().peer_begun(peer).load(Relaxed);
            let has_room = receives | MessageEnd::has_room(peer_begun, begun.wrapping_add(1));
            polls = arch::opaque(polls + 1);
            if has_room | (polls > SPINS_BEFORE_BUFFERING / 4) {
                break has_room;
            }
        };
        SharedTable::MessageNumbers.set(thread, index, begun.wrapping_add(1));
        Entry::set_stage(thread, index, if has_room { Stage::Lines } else { Stage::Unknown });
    }

    #[inline(always)]
    unsafe fn set_stage(thread: Thread, index: u32, stage: Stage) {
        SharedTable::MessageNumbers.set(thread, STAGES + index, stage as u64);
    }

    #[inline(always)]
    fn is_at(self, stage: Stage) -> bool {
        self.stage == stage as u32
    }

    #[inline(always)]
    unsafe fn load(thread: Thread, index: u32) -> Entry {
        let word = |which: usize| SharedTable::Messages.get(thread, 3 * index + which as u32);
        let ShortMessage { address, bytes, label, peer, receives } = ShortMessage::from_words(word);
        let number = SharedTable::MessageNumbers.get(thread, index);
        let stage = SharedTable::MessageNumbers.get(thread, STAGES + index) as u32;
        Entry { end: Endpoint { peer, receives }, buffer: Span { address, bytes }, label: label.0, number, stage }
    }

    #[inline(always)]
    fn message_end<'a>(self, block: &'a Block<'a>) -> MessageEnd<'a> {
        MessageEnd { block, end: self.end, number: self.number, blocks: block.thread.blocks() }
    }

    #[inline(always)]
    fn inbox<'a>(self, block: &'a Block<'a>) -> Inbox<'a> {
        Inbox { message: self.message_end(block), buffer: self.buffer }
    }
}

/// Whether this thread is in the warp that deals with labels.
#[inline(always)]
fn is_in_last_warp(thread: Thread) -> bool {
    thread.index() + WARP >= thread.block_size()
}

/// This thread's crew, and which of `count` entries it moves. About half go one way, and those move side by side. The last
/// warp moves none, unless it is the only one.
#[inline(always)]
unsafe fn data_share(thread: Thread, count: u32) -> Option<(Crew, impl Iterator<Item = Entry>)> {
    let whole = Crew { size: (thread.block_size() - WARP).max(WARP), ..Crew::block(thread) };
    if whole.index >= whole.size {
        return None;
    }
    let (crew, indices) = if count < 4 { (whole, Strided::below(count)) } else { whole.divide_into(count / 2, count) };
    Some((crew, indices.map(move |index| Entry::load(thread, index))))
}

/// Sends and receives among at most 32 local ranks. Both kernels have at most `Layout::line_blocks`.
#[inline(always)]
pub(crate) unsafe fn small_messages(thread: Thread, launch: &Launch) {
    let prologue = Prologue::between_calls(thread, launch);
    let count = store_entries(thread, launch);
    prologue.run(|block| {
        let (crew, entries) = label_share(thread, count);
        for entry in entries {
            post_label(block, crew, entry);
            entry.message_end(block).count_as_begun(crew);
        }
        send(block, count);
        if is_in_last_warp(thread) {
            await_labels(block, count);
        }
        match_labels::<false>(block, count)?;
        block.settle(receive(block, count))?;
        arch::admit_next_kernel();
        Ok(())
    });
}

/// The messages of an uneven all-to-all among at most eight ranks, if the host has seen that this rank's are all short.
#[inline(always)]
pub(crate) unsafe fn small_all_to_all_v(thread: Thread, launch: &Launch) {
    let prologue = Prologue::new(thread, launch);
    let epoch = Barrier::load_epoch(thread, launch);
    let count = store_entries(thread, launch);
    let headers = SmallHeaders::new(thread, launch);
    if thread.index() == 0 {
        // Relaxed: the stream orders this kernel after those that wrote it.
        SharedWord::MessageCounter.set(thread, launch.scratch().message_counter().load(Relaxed));
    }
    prologue.run(|block| {
        // Running messages would share this call's lines.
        if CallCounter(SharedWord::MessageCounter.get(thread)).is_running() {
            return Err(block.fail(Cause::Overlap));
        }
        // Labels and lines travel beside the headers. They go to scratch that only this rank's messages use, and count
        // for nothing until the headers match: a send or a receive takes no notice of such a label. A receive's
        // label would let a send's tiles go, so those wait.
        let (crew, entries) = label_share(thread, count);
        entries.filter(|entry| !entry.end.receives).for_each(|entry| post_label(block, crew, entry));
        headers.post(block);
        send(block, count);
        if is_in_last_warp(thread) {
            await_labels(block, count);
        }
        headers.check(block)?;
        match_labels::<true>(block, count)?;
        // As in the general kernel, no rank may succeed until all have compared their labels.
        let (mut barrier, is_first) = (Barrier::after(block, epoch), block.index() == 0);
        if is_first {
            barrier.arrive_unfenced()?;
        }
        let (crew, entries) = label_share(thread, count);
        for entry in entries {
            if entry.end.receives {
                post_label(block, crew, entry);
            }
            entry.message_end(block).count_as_begun(crew);
        }
        block.settle(receive(block, count).and_then(|()| if is_first { barrier.await_peers() } else { Ok(()) }))?;
        arch::admit_next_kernel();
        Ok(())
    });
}

/// Returns how many there are. They may be loaded after the block's next barrier.
#[inline(always)]
unsafe fn store_entries(thread: Thread, launch: &Launch) -> u32 {
    let count = launch.list_words as u32 / 3;
    for index in Strided::new(thread.block_size() - 1 - thread.index(), thread.block_size(), count) {
        Entry::store(thread, launch, index);
    }
    count
}

/// This thread's crew within the last warp, and the entries whose labels and counts that deals with.
#[inline(always)]
unsafe fn label_share(thread: Thread, count: u32) -> (Crew, impl Iterator<Item = Entry>) {
    let (crew, indices) = Crew::warp(thread).divide_lanes(if is_in_last_warp(thread) { count } else { 0 });
    (crew, indices.map(move |index| Entry::load(thread, index)))
}

/// A send that has no room leaves this to `resolve`.
#[inline(always)]
fn post_label(block: &Block, crew: Crew, entry: Entry) {
    if (block.index() | crew.index == 0) & entry.is_at(Stage::Lines) {
        entry.message_end(block).post_label(entry.label);
    }
}

/// Sends the lines that have room, without waiting.
#[inline(always)]
unsafe fn send(block: &Block, count: u32) {
    if let Some((crew, entries)) = data_share(block.thread, count) {
        for entry in entries.take_while(|entry| !entry.end.receives) {
            if entry.is_at(Stage::Lines) {
                entry.message_end(block).send(crew, entry.buffer);
            }
        }
    }
}

/// Follows `await_labels`. Returns once all labels have matched, and only lines are left to read. It ends with a barrier.
#[inline(always)]
unsafe fn match_labels<const ROUTED: bool>(block: &Block, count: u32) -> Result<(), Aborted> {
    block.sync()?;
    if SharedTable::MessageNumbers.get(block.thread, IS_UNUSUAL) as u32 != 0 {
        block.out_of_line(move |block| resolve::<ROUTED>(block, count))?;
    }
    Ok(())
}

#[inline(always)]
unsafe fn receive(block: &Block, count: u32) -> Result<(), Aborted> {
    match data_share(block.thread, count) {
        Some((crew, entries)) => entries
            .filter(|entry| entry.end.receives & entry.is_at(Stage::Lines))
            .try_for_each(|entry| entry.message_end(block).receive(crew, entry.buffer)),
        None => Ok(()),
    }
}

/// The last warp waits a short while for the receives' labels. The launch `IS_UNUSUAL` unless those come and equal their
/// own, and all sends had room.
#[inline(always)]
unsafe fn await_labels(block: &Block, count: u32) {
    let (crew, mut spins) = (Crew::warp(block.thread), 0u32);
    loop {
        spins += 1;
        let (mut awaited, mut is_unusual) = (0u32, false);
        for entry in crew.share_of(count).map(|index| Entry::load(block.thread, index)) {
            let theirs = if entry.end.receives { entry.message_end(block).peer_label() } else { Some(entry.label) };
            awaited |= u32::from(theirs.is_none()) << entry.end.peer;
            is_unusual |=
                !entry.is_at(Stage::Lines) | theirs.map_or(spins >= HOST_PERIOD, |label| label != entry.label);
        }
        let is_unusual = arch::count_in_warp(is_unusual) > 0;
        if is_unusual | (arch::count_in_warp(awaited != 0) == 0) {
            if crew.index == 0 {
                SharedTable::MessageNumbers.set(block.thread, IS_UNUSUAL, is_unusual.into());
            }
            return block.end_wait();
        }
        block.time_wait(spins, awaited);
        arch::pause(spins);
    }
}

/// Does all but read lines, if the launch `IS_UNUSUAL`. As in the general kernel, it looks at every entry in each step, and
/// then moves what it can. `ROUTED` says that they are those of an all-to-all, whose ranks have all come.
#[inline(always)]
unsafe fn resolve<const ROUTED: bool>(block: &Block, count: u32) -> Result<(), Aborted> {
    let (thread, is_first) = (block.thread, block.index() == 0);
    let own = || block.share_of(count).map(|index| (index, Entry::load(thread, index)));
    let all = || Strided::below(count).map(|index| Entry::load(thread, index));
    let can_move = |entry: Entry| entry.is_at(Stage::Inbox) | (entry.is_at(Stage::Lines) & !entry.end.receives);
    for (index, entry) in own().filter(|(_, entry)| entry.is_at(Stage::Lines)) {
        Entry::set_stage(thread, index, if entry.end.receives { Stage::Unknown } else { Stage::Done });
    }
    let (mut idle, mut departed, mut outcome) = (0u32, 0u64, Ok(()));
    loop {
        outcome?;
        let (mut busy, mut waiting) = (false, false);
        for (index, entry) in own().filter(|(_, entry)| entry.is_at(Stage::Unknown)) {
            let has_peer_gone = departed >> entry.end.peer & 1 != 0;
            let way = match entry.end.receives {
                true => entry.message_end(block).compare(entry.label)?,
                false if ROUTED => Way::Direct,
                false => entry.inbox(block).choose(true, true, idle),
            };
            let stage = match way {
                Way::Unknown if has_peer_gone => return Err(block.fail_without(entry.end.peer)),
                Way::Unknown => Stage::Unknown,
                Way::Direct => Stage::Lines,
                Way::Inbox if is_first => Stage::Inbox,
                Way::Inbox => Stage::Done,
            };
            Entry::set_stage(thread, index, stage);
            busy |= can_move(Entry { stage: stage as u32, ..entry });
            waiting |= stage == Stage::Unknown;
        }
        // No thread gives up between this barrier and the two votes, so they count only what they ask.
        block.sync()?;
        if thread.vote(busy) {
            block.end_wait();
            for entry in all().filter(|&entry| can_move(entry)) {
                if !ROUTED && entry.is_at(Stage::Inbox) {
                    // Word by word, as this kernel has no registers for more.
                    let crew = Crew::block(thread);
                    entry.inbox(block).copy(crew, |from, address| {
                        from.read_each(crew, |index, word| Span { address, ..from }.word(index).write(word));
                    });
                } else {
                    entry.message_end(block).send(Crew::block(thread), entry.buffer);
                }
            }
            block.sync()?;
            for (index, entry) in own().filter(|&(_, entry)| can_move(entry)) {
                if !ROUTED && entry.is_at(Stage::Inbox) {
                    entry.inbox(block).publish(entry.label);
                } else if is_first {
                    entry.message_end(block).post_label(entry.label);
                }
                Entry::set_stage(thread, index, Stage::Done);
            }
            idle = 0;
            continue;
        }
        idle = idle.wrapping_add(1);
        if thread.index() == 0 {
            let peer_if_waiting = |entry: Entry| u64::from(entry.is_at(Stage::Unknown)) << entry.end.peer;
            outcome = block.keep_waiting(idle, || all().map(peer_if_waiting).fold(0, |peers, peer| peers | peer));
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
