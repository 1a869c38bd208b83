// SPDX-License-Identifier: Apache-2.0
//! The check of headers across hosts, which does not depend on the schedule.
//!
//! Once a host's own headers match, its gateways swap the count and the signature on each level of the tree of hosts. A
//! level's are sent only after those of the level before have matched, so they vouch for twice as many hosts. Ranks that
//! disagree about a call, and so follow different plans, still meet in the same mailboxes in the same order. A rank that
//! gave plain bytes passes on the first type that it hears of, so two types that differ meet whatever lies between them.

use super::remote_channel::{RemoteChannel, RemoteSignal};
use crate::abi::{Cause, Header, RemoteMismatch, Signature};
use crate::arch::{self, Address, Strided};
use crate::call::{Barrier, Block};
use crate::sync::{sparingly, Aborted};
use core::sync::atomic::Ordering::Acquire;

/// The count and the signature, which lie just before a mailbox's tile.
const HEADER_BYTES: u64 = 16;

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
        RemoteHeaderCheck { block, mailboxes, signature: block.typed_signature() }
    }

    /// The whole check, for such a call if it follows no program. Returns once all ranks are known to have made it.
    #[inline(always)]
    pub(crate) fn run(block: &'a Block<'a>) -> Result<(), Aborted> {
        let mut check = RemoteHeaderCheck::new(block, 0);
        check.for_each_level(|check, level| {
            if block.index() == 0 {
                check.tell(level)?;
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
            check.for_each_listener(level, |channel, _, signal| channel.signal(signal))?;
            check.await_mailbox(level).map(drop)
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

    /// Gives `act` each peer that hears this rank at `level`, with the offset of its mailbox's header, and the signal.
    #[inline(always)]
    fn for_each_listener(
        &self,
        level: u32,
        mut act: impl FnMut(RemoteChannel, u64, RemoteSignal) -> Result<(), Aborted>,
    ) -> Result<(), Aborted> {
        let (block, network) = (self.block, &self.block.launch.network);
        let (tree, region) = (network.table.tree(), network.region);
        for side in Strided::below(2).filter(|&side| tree.tells(network.host, level, side)) {
            let peer = network.table.member(tree.peer(network.host, level, side), block.launch.rank);
            let link = tree.link(level, side);
            let signal = region.mailbox_signal(self.mailboxes, link, block.call);
            let header = region.mailbox(self.mailboxes, link, block.call) - HEADER_BYTES;
            act(RemoteChannel::to(block, peer), header, RemoteSignal { offset: signal, value: block.call.word(1) })?;
        }
        Ok(())
    }

    #[inline(always)]
    fn words(&self) -> [u64; 2] {
        [self.block.launch.header_word(Header::COUNT), self.signature]
    }

    #[inline(always)]
    pub(super) fn tell(&self, level: u32) -> Result<(), Aborted> {
        self.for_each_listener(level, |channel, header, signal| {
            channel.put_values_with_signal(self.words(), 2, header, signal)
        })
    }

    /// The same, with a tile of so many `bytes` in the same put. Returns the last request's ticket.
    ///
    /// # Safety
    /// `tile` is one of the block's outgoing slots, which it filled before its last barrier. A peer hears this rank at `level`.
    #[inline(always)]
    pub(super) unsafe fn tell_with(&self, level: u32, tile: Address, bytes: u64) -> Result<u64, Aborted> {
        let (source, [count, signature], mut ticket) = (tile - HEADER_BYTES, self.words(), 0);
        arch::store(source, 8, count);
        arch::store(source + 8, 8, signature);
        self.for_each_listener(level, |channel, header, signal| {
            ticket = channel.put_with_signal(source, header, HEADER_BYTES + bytes, signal)?;
            Ok(())
        })?;
        Ok(ticket)
    }

    /// Where the tile is that came with the header of `level`.
    #[inline(always)]
    pub(super) fn mailbox(&self, level: u32) -> Address {
        let region = self.block.launch.network.region;
        region.address_of(region.mailbox(self.mailboxes, self.heard_link(level), self.block.call))
    }

    #[inline(always)]
    fn heard_link(&self, level: u32) -> u32 {
        let network = &self.block.launch.network;
        network.table.tree().link(level, network.table.tree().side_of(network.host, 0))
    }

    /// Returns the host that has filled it, which is this one if that has no link at `level`.
    #[inline(always)]
    fn await_mailbox(&self, level: u32) -> Result<u32, Aborted> {
        let (block, network) = (self.block, &self.block.launch.network);
        let (tree, region) = (network.table.tree(), network.region);
        let host = tree.peer(network.host, level, tree.side_of(network.host, 0));
        if host != network.host {
            let signal = region.flag(region.mailbox_signal(self.mailboxes, self.heard_link(level), block.call));
            // Acquire: pairs with the proxy, which filled the mailbox first.
            block.spin(sparingly(|| signal.load(Acquire) == block.call.word(1)))?;
        }
        Ok(host)
    }

    #[inline(always)]
    pub(super) fn hear(&mut self, level: u32) -> Result<(), Aborted> {
        let (block, network) = (self.block, &self.block.launch.network);
        let host = self.await_mailbox(level)?;
        if host == network.host {
            return Ok(());
        }
        let header = self.mailbox(level) - HEADER_BYTES;
        // SAFETY: the mailbox is in the region, and its sender has done with it until this rank has completed the call.
        let (words, own) = (unsafe { [arch::load(header, 8), arch::load(header + 8, 8)] }, self.words());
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
