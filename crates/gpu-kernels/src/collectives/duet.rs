// SPDX-License-Identifier: Apache-2.0
//! One-shot LL between two ranks, for which one shot stays best until lines stop paying at all.
//!
//! Each thread has up to `DEPTH` words of a piece. With one peer they fit its registers, so nothing
//! passes through shared memory.

use super::Pieces;
use crate::abi::Launch;
use crate::arch::{unroll, Thread};
use crate::channel::{Leg, Mail};
use crate::reduce::{sum_words, Crew, Span, DEPTH};
use crate::sync::Arrival;

/// Any flow that places, or that sums a hot type. The launch's tile is a whole piece.
#[inline(always)]
pub(crate) unsafe fn duet(thread: Thread, launch: &Launch) {
    Arrival::new(thread, launch).run(|block| {
        let (pieces, crew, rank, peer) = (Pieces::of(launch), Crew::grid(thread), launch.rank, launch.rank ^ 1);
        let mail = Mail::for_grid(block);
        let index = |deep: usize| crew.index + deep as u32 * crew.size;
        let read = |span: Span| {
            let mut words = [0; DEPTH];
            unroll!(for deep in DEPTH => { words[deep] = span.word(index(deep)).read() });
            words
        };
        block.post_header();

        let (sent, lines) = (pieces.given(peer, 0), mail.to(Leg::First, peer));
        let words = read(sent);
        unroll!(for deep in DEPTH => { lines.put_if(index(deep) < sent.words(), index(deep), words[deep]) });
        let mut own = read(pieces.given(rank, 0));
        block.check_headers()?;
        let expected = pieces.placed(peer, 0);
        let theirs = mail.from(Leg::First, peer).receive_some(block, crew.index, crew.size, expected.words())?;
        block.settle()?;

        if launch.flow.places {
            unroll!(for deep in DEPTH => { expected.word(index(deep)).write(theirs[deep]) });
        } else {
            unroll!(for deep in DEPTH => { own[deep] = sum_words(launch.signature, [own[deep], theirs[deep]]) });
        }
        // A flow that sums has no output stride here, so its result goes where this rank's piece would.
        let result = pieces.placed(rank, 0);
        unroll!(for deep in DEPTH => { result.word(index(deep)).write(own[deep]) });
        Ok(())
    });
}
