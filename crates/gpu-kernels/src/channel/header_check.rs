// SPDX-License-Identifier: Apache-2.0
//! The check of headers across hosts, which does not depend on the schedule.
//!
//! Once a host's own headers match, its gateways swap the count and the signature on each level of the tree of hosts. A
//! level's are sent only after those of the level before have matched, so they vouch for twice as many hosts. Ranks that
//! disagree about a call, and so follow different plans, still meet in the same [mailboxes](Mailbox) in the same order. A rank that
//! gave plain bytes passes on the first type that it hears of, so two types that differ meet whatever lies between them.

use super::remote_channel::{RemoteChannel, RemoteSignal};
use crate::abi::{Cause, Header, Mailbox, RemoteMismatch, Signature, LINE_BYTES};
use crate::arch::{self, Address, Strided};
use crate::call::{Barrier, Block};
use crate::reduce::Span;
use crate::sync::{refreshes_lines, sparingly, Aborted, Line};
use core::sync::atomic::Ordering::{Acquire, Release};

/// So many threads may poll a mailbox before its header has come. More would clog the GPU's way to the host.
const EAGER_LINES: u32 = 32;

/// Only the first thread of a gateway's block hears and tells.
pub(crate) struct RemoteHeaderCheck<'a> {
    block: &'a Block<'a>,
    /// The block whose mailboxes it uses.
    mailboxes: u32,
    /// The signature of all the hosts that it has heard of.
    signature: u64,
}

impl<'a> RemoteHeaderCheck<'a> {
    /// For a call that is verified within this host.
    #[inline(always)]
    pub(super) fn new(block: &'a Block<'a>, mailboxes: u32) -> RemoteHeaderCheck<'a> {
        if block.index() + block.thread.index() == 0 && refreshes_lines(block.call.get(), 0, 2) {
            refresh_idle_lines(block);
        }
        RemoteHeaderCheck { block, mailboxes, signature: block.typed_signature() }
    }

    /// In a call that goes in lines, asks the proxy to send every level's as soon as they are written. A request takes a
    /// fence, which is then out of the way of the hops. The whole block calls this.
    #[inline(always)]
    pub(crate) fn request_all(block: &'a Block<'a>) -> Result<(), Aborted> {
        let (launch, check) = (block.launch, RemoteHeaderCheck { block, mailboxes: 0, signature: 0 });
        let takes_part = launch.is_in_lines() && launch.rank < launch.network.rails;
        for index in block.share_of(if takes_part { 2 * launch.network.table.tree().levels() } else { 0 }) {
            check.request(index / 2, index % 2, Span::EMPTY)?;
        }
        Ok(())
    }

    /// The whole check, for a verified call that follows no program. Returns once all ranks are known to have made it.
    #[inline(always)]
    pub(crate) fn run(block: &'a Block<'a>) -> Result<(), Aborted> {
        let mut check = RemoteHeaderCheck::new(block, 0);
        check.for_each_level(|check, level| {
            if block.index() == 0 {
                check.tell(level, Span::EMPTY)?;
            }
            check.hear(level)
        })
    }

    /// Returns once the first block of every rank has come here. A call may do this once.
    #[inline(always)]
    pub(crate) fn barrier_all(block: &'a Block<'a>) -> Result<(), Aborted> {
        Barrier::new(block).sync()?;
        let mut check = RemoteHeaderCheck { block, mailboxes: block.launch.network.region.blocks, signature: 0 };
        check.for_each_level(|check, level| {
            for side in Strided::below(2).filter(|&side| check.tells(level, side)) {
                let (channel, _, signal) = check.listener(level, side);
                channel.signal(signal)?;
            }
            check.await_signal(level)
        })
    }

    /// Ends with a barrier, at which any ranks that are no gateways learn of it.
    #[inline(always)]
    fn for_each_level(&mut self, act: impl Fn(&mut Self, u32) -> Result<(), Aborted>) -> Result<(), Aborted> {
        let (block, launch) = (self.block, self.block.launch);
        let takes_part = block.thread.index() == 0 && launch.rank < launch.network.rails;
        for level in Strided::below(if takes_part { launch.network.table.tree().levels() } else { 0 }) {
            act(self, level)?;
        }
        if launch.ranks > launch.network.rails {
            Barrier::new(block).sync()
        } else {
            block.sync()
        }
    }

    /// Whether a peer hears this rank on a side of `level`.
    #[inline(always)]
    fn tells(&self, level: u32, side: u32) -> bool {
        self.block.launch.network.table.tree().tells(self.block.launch.network.host, level, side)
    }

    /// That peer, with its link and the signal for its mailbox.
    #[inline(always)]
    fn listener(&self, level: u32, side: u32) -> (RemoteChannel<'a>, u32, RemoteSignal) {
        let (block, network) = (self.block, &self.block.launch.network);
        let (tree, link) = (network.table.tree(), network.table.tree().link(level, side));
        let peer = network.table.member(tree.peer(network.host, level, side), block.launch.rank);
        let signal = RemoteSignal {
            offset: network.region.lines(true, self.mailboxes, link, block.call),
            value: block.call.word(1),
        };
        (RemoteChannel::to(block, peer), link, signal)
    }

    /// Has the proxy send a plain `tile` and the outbox to that peer. Returns the request's ticket, or 0 if there is no peer.
    #[inline(always)]
    fn request(&self, level: u32, side: u32, tile: Span) -> Result<u64, Aborted> {
        let (region, call) = (self.block.launch.network.region, self.block.call);
        if !self.tells(level, side) {
            return Ok(0);
        }
        let ((channel, link, signal), outbox) =
            (self.listener(level, side), region.lines(false, self.mailboxes, level, call));
        channel.put_with_lines(tile, region.mailbox_slot(self.mailboxes, link, call), outbox, signal)
    }

    /// A line of the mailbox in which this rank `hears` at `level`, or else of its outbox.
    #[inline(always)]
    fn line(&self, hears: bool, level: u32, index: u32) -> Line {
        let (region, link) = (self.block.launch.network.region, if hears { self.heard_link(level) } else { level });
        let first = region.address_of(region.lines(hears, self.mailboxes, link, self.block.call));
        // SAFETY: the region keeps this place for lines, and the planner fits a tile into them.
        unsafe { Line::at(first + u64::from(index) * LINE_BYTES) }
    }

    #[inline(always)]
    fn words(&self) -> [u64; 2] {
        [self.block.launch.header_word(Header::COUNT), self.signature]
    }

    /// Writes a `tile` to the outbox of `level`, if the call goes in lines. The whole block calls this.
    ///
    /// # Safety
    /// The block filled the tile before its last barrier. That is aligned, and mapped up to a whole word.
    #[inline(always)]
    pub(super) unsafe fn write_lines(&self, level: u32, tile: Span) {
        for index in self.block.share_from_last(tile.words()) {
            let word = arch::load(tile.address + 8 * u64::from(index), 8);
            self.line(false, level, Mailbox::TILE + index).put(word, self.block.call.stamp());
        }
    }

    /// Sends the header of `level`, with a `tile` that may be empty. If the call goes in lines, the block writes those. Otherwise it
    /// filled the tile before its last barrier, in an outgoing slot that is free again once the request with the returned ticket is done.
    #[inline(always)]
    pub(super) fn tell(&self, level: u32, tile: Span) -> Result<u64, Aborted> {
        let (is_in_lines, stamp) = (self.block.launch.is_in_lines(), self.block.call.stamp());
        let lines = Mailbox::TILE - Mailbox::HEADER + if is_in_lines { tile.words() } else { 0 };
        let [count, signature] = self.words();
        self.line(false, level, 0).put(lines.into(), stamp);
        self.line(false, level, Mailbox::HEADER).put(count, stamp);
        self.line(false, level, Mailbox::HEADER + 1).put(signature, stamp);
        let mut ticket = 0;
        for side in Strided::below(if is_in_lines { 0 } else { 2 }) {
            ticket = self.request(level, side, tile)?.max(ticket);
        }
        Ok(ticket)
    }

    /// Waits for the lines that came with the header of `level`, and fills `tile` with them. The whole block calls this,
    /// once its first thread has heard that header.
    ///
    /// # Safety
    /// The tile is the block's own. It is aligned, and mapped up to a whole word.
    #[inline(always)]
    pub(super) unsafe fn read_lines(&self, level: u32, tile: Span) -> Result<(), Aborted> {
        if tile.words() > EAGER_LINES || !self.block.launch.network.is_written_directly {
            self.block.sync()?;
        }
        for index in self.block.share_from_last(tile.words()) {
            let line = self.line(true, level, Mailbox::TILE + index);
            let [word] = self.await_lines(|_| line)?;
            arch::store(tile.address + 8 * u64::from(index), 8, word);
        }
        Ok(())
    }

    #[inline(always)]
    fn await_lines<const N: usize>(&self, line: impl Fn(usize) -> Line) -> Result<[u64; N], Aborted> {
        let (mut words, stamp) = ([0; N], self.block.call.stamp());
        self.block.spin(sparingly(|| Line::poll_all(stamp, &|_| 0, &|_| true, &line, &mut words)))?;
        Ok(words)
    }

    /// Where the plain tile is that goes with the header of `level`. It has come once the signal has.
    #[inline(always)]
    pub(super) fn plain_tile(&self, level: u32) -> Address {
        let region = self.block.launch.network.region;
        region.slot_at(region.mailbox_slot(self.mailboxes, self.heard_link(level), self.block.call))
    }

    #[inline(always)]
    fn heard_link(&self, level: u32) -> u32 {
        let network = &self.block.launch.network;
        network.table.tree().link(level, network.table.tree().side_of(network.host, 0))
    }

    /// It is this one if that has no link at `level`.
    #[inline(always)]
    fn heard_host(&self, level: u32) -> u32 {
        let network = &self.block.launch.network;
        network.table.tree().peer(network.host, level, network.table.tree().side_of(network.host, 0))
    }

    /// Waits until all has landed that goes with the header of `level`.
    #[inline(always)]
    pub(super) fn await_signal(&self, level: u32) -> Result<(), Aborted> {
        let (block, network) = (self.block, &self.block.launch.network);
        let signal =
            network.region.flag(network.region.lines(true, self.mailboxes, self.heard_link(level), block.call));
        if self.heard_host(level) == network.host {
            return Ok(());
        }
        // Acquire: pairs with the proxy, which stores it last.
        block.spin(sparingly(|| signal.load(Acquire) == block.call.word(1)))
    }

    #[inline(always)]
    pub(super) fn hear(&mut self, level: u32) -> Result<(), Aborted> {
        let (block, network, host) = (self.block, &self.block.launch.network, self.heard_host(level));
        if host == network.host {
            return Ok(());
        }
        // Another transport may write a stamp before its data.
        if !network.is_written_directly {
            self.await_signal(level)?;
        }
        let (first, second) = (self.line(true, level, Mailbox::HEADER), self.line(true, level, Mailbox::HEADER + 1));
        let (words, own) = (self.await_lines::<2>(|word| if word == 0 { first } else { second })?, self.words());
        if words[0] != own[0] || !Signature::words_match(own[1], words[1]) {
            let peer = network.table.member(host, block.launch.rank);
            return Err(block.fail_remote_mismatch(Cause::Mismatch, RemoteMismatch { peer, receives: false, words }));
        }
        if Signature::is_untyped(own[1]) {
            self.signature = words[1];
        }
        Ok(())
    }
}

/// Marks the other parity's mailboxes and outboxes as this call's, so that no line that has lain unused comes to look fresh.
/// No peer writes there until this thread has told its first header.
#[inline(always)]
fn refresh_idle_lines(block: &Block) {
    let region = block.launch.network.region;
    for receives in Strided::below(2).map(|kind| kind == 1) {
        let first = region.address_of(region.first_box(receives, block.call.next().parity()));
        for offset in Strided::new(0, LINE_BYTES as u32, region.boxes_bytes()) {
            // SAFETY: the offset is within those. A signal in a line's place is left with a value that no call has.
            unsafe { Line::at(first + u64::from(offset)) }.put(0, block.call.stamp());
        }
    }
    // Release: that header's lines have no fence of their own.
    arch::fence(Release);
}
