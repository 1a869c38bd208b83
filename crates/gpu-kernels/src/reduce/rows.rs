// SPDX-License-Identifier: Apache-2.0
//! Reduction in shared memory, for the general LL kernel.
//!
//! Each source fills a row, so the threads that wait for lines know nothing of types.

use super::combine::combine;
use super::crew::ceiling_log2;
use super::{for_number, Crew, Number, RedOp};
use crate::arch::{Thread, ROW_WORDS};

/// A table of words in the block's shared memory.
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    thread: Thread,
    count: u32,
    columns: u32,
}

impl Rows {
    /// `count` rows, from 1 to `MAX_RANKS`, each as long as fits.
    #[inline(always)]
    pub(crate) fn new(thread: Thread, count: u32) -> Rows {
        Rows { thread, count, columns: ROW_WORDS as u32 >> ceiling_log2(count) }
    }

    #[inline(always)]
    pub(crate) fn columns(self) -> u32 {
        self.columns
    }

    /// # Safety
    /// The cell is in the table, and barriers separate this from other threads' accesses to it.
    #[inline(always)]
    pub(crate) unsafe fn set(self, row: u32, column: u32, word: u64) {
        self.thread.set_row_word(row * self.columns + column, word);
    }

    /// Reduces the first `columns` columns from the top down, and hands this thread's share of the
    /// results to `take`.
    ///
    /// # Safety
    /// The whole block calls this, and those columns were filled before a barrier.
    #[inline(always)]
    pub(crate) unsafe fn reduce(self, red_op: RedOp, columns: u32, take: impl Fn(u32, u64)) {
        if !red_op.copies(self.count) {
            reduce_into_first_row(self.thread, red_op, self.count, self.columns, columns);
        }
        for column in Crew::block(self.thread).share_of(columns) {
            take(column, self.thread.row_word(column));
        }
    }
}

#[inline(never)]
unsafe fn reduce_into_first_row(thread: Thread, red_op: RedOp, rows: u32, pitch: u32, columns: u32) {
    for_number!(red_op.data_type, reduce_columns(thread, red_op, rows, pitch, columns));
}

#[inline(always)]
unsafe fn reduce_columns<T: Number>(thread: Thread, red_op: RedOp, rows: u32, pitch: u32, columns: u32) {
    for column in Crew::block(thread).share_of(columns) {
        let [result] = combine::<T, 1>(thread, red_op, rows, &mut |row| [thread.row_word(row * pitch + column)]);
        thread.set_row_word(column, result);
    }
}
