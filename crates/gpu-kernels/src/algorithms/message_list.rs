// SPDX-License-Identifier: Apache-2.0
//! Reads the list of a launch of messages.

use crate::abi::Message;
use crate::arch::{Address, Flag, ROW_WORDS};
use crate::call::Block;
use crate::channel::STATE_WORDS;
use crate::sync::Aborted;
use core::sync::atomic::Ordering::Relaxed;

/// A launch's list of messages, or of counts and offsets.
#[derive(Clone, Copy)]
pub(super) struct List<'a, const HOSTS: bool> {
    pub(super) block: &'a Block<'a>,
}

/// As much of the list as fits beside the connections is read once, by all threads together.
const CACHED_WORDS: u32 = ROW_WORDS as u32 - STATE_WORDS;

/// Relaxed, and so never from a stale cache: the host, or an earlier kernel, wrote it.
#[inline(always)]
pub(super) unsafe fn array_word(array: Address, index: u64) -> u64 {
    Flag::at(array + index * 8).load(Relaxed)
}

impl<const HOSTS: bool> List<'_, HOSTS> {
    /// The size of the job.
    #[inline(always)]
    pub(super) fn ranks(self) -> u32 {
        if HOSTS {
            self.block.launch.network.table.ranks
        } else {
            self.block.launch.ranks
        }
    }

    #[inline(always)]
    pub(super) unsafe fn cache(self) -> Result<(), Aborted> {
        let (block, launch) = (self.block, self.block.launch);
        for index in block.share_of(launch.list_words.min(CACHED_WORDS.into()) as u32) {
            let value = launch.list_word(index);
            block.thread.set_row_word(STATE_WORDS + index, value);
        }
        block.sync()
    }

    #[inline(always)]
    pub(super) unsafe fn word(self, index: u64) -> u64 {
        if index < CACHED_WORDS.into() {
            self.block.thread.row_word(STATE_WORDS + index as u32)
        } else {
            array_word(self.block.launch.long_list, index)
        }
    }

    #[inline(always)]
    pub(super) unsafe fn message(self, index: u64, after: u64) -> Option<Message> {
        let start = u64::from(2 * self.block.launch.ranks + 1) + index * 5;
        (index < after).then(|| Message::from_words(|field| self.word(start + field)))
    }

    #[inline(always)]
    pub(super) unsafe fn remote_word(self, place: u32, which: u64) -> u64 {
        self.word(
            self.block.launch.list_words - 2 * u64::from(u32::from(self.block.launch.remote_ends) - place) + which,
        )
    }
}
