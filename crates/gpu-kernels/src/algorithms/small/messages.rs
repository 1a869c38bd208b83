// SPDX-License-Identifier: Apache-2.0
//! Short messages, at most one for each end: a group's, or those of an uneven all-to-all.
//!
//! None has to wait for another, so all are begun at once and nothing is kept of their state. Peers cannot tell these
//! two kernels from the general one. Every block has a share of every message, and compares all the labels.

use crate::abi::{CallCounter, Cause, Launch, ShortMessage, LINE_BLOCKS};
use crate::arch::{self, unroll, Strided, Thread};
use crate::call::{Barrier, Block, Prologue, SmallHeaders};
use crate::channel::{Endpoint, MessageEnd};
use crate::reduce::{Crew, Span};
use crate::sync::{Aborted, SharedTable, SharedWord};
use core::sync::atomic::Ordering::Relaxed;

/// One of the launch's messages.
#[derive(Clone, Copy)]
struct Entry {
    end: Endpoint,
    buffer: Span,
    label: u64,
    /// Its place among all the messages of that end.
    number: u64,
}

impl Entry {
    #[inline(always)]
    unsafe fn store(thread: Thread, launch: &Launch, index: u32) {
        let word = |which: usize| launch.carried_word(3 * index + which as u32);
        let ShortMessage { peer, receives, .. } = ShortMessage::from_words(word);
        // Relaxed: the stream orders this kernel after the one that wrote it.
        let begun = launch.scratch.block_messages(thread.block(), receives, peer).load(Relaxed);
        unroll!(for which in 3 => { SharedTable::Messages.set(thread, 3 * index + which as u32, word(which)) });
        SharedTable::MessageNumbers.set(thread, index, begun.wrapping_add(1));
    }

    #[inline(always)]
    unsafe fn load(thread: Thread, index: u32) -> Entry {
        let word = |which: usize| SharedTable::Messages.get(thread, 3 * index + which as u32);
        let ShortMessage { address, bytes, label, peer, receives } = ShortMessage::from_words(word);
        let number = SharedTable::MessageNumbers.get(thread, index);
        Entry { end: Endpoint { peer, receives }, buffer: Span { address, bytes }, label: label.0, number }
    }

    #[inline(always)]
    fn message_end<'a>(self, block: &'a Block<'a>) -> MessageEnd<'a> {
        MessageEnd { block, end: self.end, number: self.number, blocks: block.thread.blocks() }
    }
}

/// This thread's crew, and which of `count` entries it moves. About half go one way, and those move side by side.
#[inline(always)]
unsafe fn share(block: &Block, count: u32) -> (Crew, impl Iterator<Item = Entry>) {
    let (thread, whole) = (block.thread, Crew::block(block.thread));
    let (crew, indices) = if count < 4 { (whole, Strided::below(count)) } else { whole.divide_into(count / 2, count) };
    (crew, indices.map(move |index| Entry::load(thread, index)))
}

/// Sends and receives among at most 32 local ranks. Both kernels have at most `Layout::line_blocks`.
#[inline(always)]
pub(crate) unsafe fn small_messages(thread: Thread, launch: &Launch) {
    let prologue = Prologue::between_calls(thread, launch);
    let count = store_entries(thread, launch);
    prologue.run(|block| {
        send(block, count);
        count_and_compare(block, count)?;
        block.sync()?;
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
        SharedWord::MessageCounter.set(thread, launch.scratch.message_counter().load(Relaxed));
    }
    prologue.run(|block| {
        // Running messages would share this call's lines.
        if CallCounter(SharedWord::MessageCounter.get(thread)).is_running() {
            return Err(block.fail(Cause::Overlap));
        }
        // Labels and lines travel beside the headers. They go to scratch that only this rank's messages use, and count
        // for nothing until the headers match: a send or a receive takes no notice of such a label.
        send(block, count);
        headers.exchange(block)?;
        block.sync()?;
        count_and_compare(block, count)?;
        // As in the general kernel, no rank may succeed until all have compared their labels.
        let (mut barrier, is_first) = (Barrier::after(block, epoch), block.index() == 0);
        if is_first {
            barrier.arrive_unfenced()?;
        } else {
            block.sync()?;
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

/// Sends the labels and the lines, without waiting.
#[inline(always)]
unsafe fn send(block: &Block, count: u32) {
    let labels = if block.index() == 0 { count } else { 0 };
    for entry in block.share_from_last(labels).map(|index| Entry::load(block.thread, index)) {
        entry.message_end(block).post_label(entry.label);
    }
    let (crew, entries) = share(block, count);
    for entry in entries.take_while(|entry| !entry.end.receives) {
        entry.message_end(block).send(crew, entry.buffer);
    }
}

/// Counts the messages as begun. All labels are known to match at the block's next barrier.
#[inline(always)]
unsafe fn count_and_compare(block: &Block, count: u32) -> Result<(), Aborted> {
    let thread = block.thread;
    for index in block.share_of(count * LINE_BLOCKS) {
        let reader = index % LINE_BLOCKS;
        let writer = if reader < thread.blocks() { reader } else { 0 };
        if (writer == block.index()) & (reader < block.launch.layout.blocks.into()) {
            Entry::load(thread, index / LINE_BLOCKS).message_end(block).count_for(reader);
        }
    }
    if thread.index() + arch::WARP >= thread.block_size() {
        await_labels(block, count)?;
    }
    Ok(())
}

#[inline(always)]
unsafe fn receive(block: &Block, count: u32) -> Result<(), Aborted> {
    let (crew, entries) = share(block, count);
    entries
        .filter(|entry| entry.end.receives)
        .try_for_each(|entry| entry.message_end(block).receive(crew, entry.buffer))
}

/// One warp does this, so that the host hears of all the awaited ranks together.
#[inline(always)]
unsafe fn await_labels(block: &Block, count: u32) -> Result<(), Aborted> {
    let (crew, mut spins, mut departed) = (Crew::warp(block.thread), 0u32, 0);
    loop {
        let (mut awaited, mut outcome) = (0u32, Ok(()));
        for entry in crew.share_of(count).map(|index| Entry::load(block.thread, index)) {
            match entry.message_end(block).is_matched(entry.label) {
                Ok(true) => {}
                Ok(false) if departed >> entry.end.peer & 1 != 0 => outcome = Err(block.fail_without(entry.end.peer)),
                Ok(false) => awaited |= 1 << entry.end.peer,
                Err(aborted) => outcome = Err(aborted),
            }
        }
        if arch::count_in_warp(outcome.is_err() | (awaited != 0)) == 0 {
            block.end_wait();
            return Ok(());
        }
        spins = spins.wrapping_add(1);
        let awaited = arch::union_in_warp(awaited);
        // The block's last thread is one whose waits a timeline records.
        if crew.index == arch::WARP - 1 {
            outcome = outcome.and_then(|()| block.keep_waiting(spins, || awaited.into()));
        }
        if arch::count_in_warp(outcome.is_err()) > 0 {
            return Err(Aborted);
        }
        departed |= block.departures(spins);
        arch::pause(spins);
    }
}
