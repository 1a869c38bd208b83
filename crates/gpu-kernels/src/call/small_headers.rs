// SPDX-License-Identifier: Apache-2.0
//! The exchange of headers among at most eight ranks, for kernels in which every instruction shows in the time.

use super::block::{Block, Progress};
use super::header::{word_indices, HeaderWord};
use crate::abi::{CallNumber, Header, Launch, Scalar, Scratch};
use crate::arch::{self, Address, Thread, WARP};
use crate::sync::{Aborted, SharedTable};

/// One of a thread's words, if it has so many.
#[derive(Clone, Copy)]
struct Share {
    is_wanted: bool,
    word: HeaderWord,
    peer: u32,
    /// These kernels have no use for a peer's input address. So if the call has factors, the thread that would wait for
    /// that waits for the peer's factor.
    is_scalar: bool,
}

impl Share {
    #[inline(always)]
    fn new(launch: &Launch, index: Option<u32>) -> Share {
        let is_wanted = index.is_some();
        let index = index.unwrap_or(0);
        let mut word = HeaderWord::new(launch, index);
        let is_scalar = launch.signature.has_scalars() & (index % Header::WORDS == Header::INPUT);
        word.from = arch::pinned(word.from + if is_scalar { Scratch::INPUT_TO_SCALAR } else { 0 });
        word.difference = if is_scalar { None } else { word.difference };
        Share { is_wanted, word, peer: index / Header::WORDS, is_scalar }
    }

    #[inline(always)]
    unsafe fn post(self, block: &Block) {
        let launch = block.launch;
        let posts = block.index() == 0;
        self.word.post_if(posts, block.call);
        if self.is_scalar & posts {
            post_scalar(
                self.word.to,
                block.call,
                (launch.scalar.word, launch.scalar.on_device),
                launch.signature.data_type.bytes(),
            );
        }
    }

    #[inline(always)]
    unsafe fn check(self, block: &Block) -> Result<(), Aborted> {
        let theirs = block.check_header_word(self.word, block.call)?;
        if self.is_scalar {
            SharedTable::Scalars.set(block.thread, self.peer, theirs);
        }
        Ok(())
    }
}

/// A thread's part in the exchange, worked out before the call begins.
pub(crate) struct SmallHeaders([Share; SmallHeaders::WORDS]);

impl SmallHeaders {
    /// Enough for a block of one warp.
    const WORDS: usize = (8 * Header::WORDS / WARP) as usize;

    #[inline(always)]
    pub(crate) fn new(thread: Thread, launch: &Launch) -> SmallHeaders {
        let mut indices = word_indices(thread, launch.ranks);
        let mut shares = [Share::new(launch, indices.next()); SmallHeaders::WORDS];
        if SmallHeaders::WORDS > 1 {
            shares[1..].fill_with(|| Share::new(launch, indices.next()));
        }
        SmallHeaders(shares)
    }

    /// Does what `post_header`, `post_scalar` and `check_headers` do, but keeps no addresses.
    ///
    /// # Safety
    /// As for [`Block::post_scalar`].
    #[inline(always)]
    pub(crate) unsafe fn exchange(&self, block: &Block) -> Result<(), Aborted> {
        self.post(block);
        self.check(block)
    }

    /// The first half of `exchange`, with the same conditions.
    #[inline(always)]
    pub(crate) unsafe fn post(&self, block: &Block) {
        if self.0[0].is_wanted {
            self.0[0].post(block);
        }
        self.others().for_each(|share| share.post(block));
    }

    /// The second half.
    #[inline(always)]
    pub(crate) unsafe fn check(&self, block: &Block) -> Result<(), Aborted> {
        block.progress.set(Progress::Checked);
        if self.0[0].is_wanted {
            self.0[0].check(block)?;
        }
        self.others().try_for_each(|share| share.check(block))
    }

    /// The first share is apart, as a GPU has no other and a loop would put it in local memory.
    #[inline(always)]
    fn others(&self) -> impl Iterator<Item = &Share> {
        let others: &[Share] = if SmallHeaders::WORDS > 1 { &self.0[1..] } else { &[] };
        others.iter().filter(|share| share.is_wanted)
    }
}

/// Out of line, as other calls would lose time in jumping over it.
#[inline(never)]
unsafe fn post_scalar(input_line: Address, call: CallNumber, (word, on_device): (u64, bool), bytes: u64) {
    HeaderWord::line(input_line + Scratch::INPUT_TO_SCALAR, call)
        .put(Scalar { word, on_device }.bits(bytes), call.stamp());
}
