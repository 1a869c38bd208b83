// SPDX-License-Identifier: Apache-2.0
//! Writes to remote ranks, which a thread on the host carries out.

use crate::abi::ProxyRegion;
use crate::abi::Request;
use crate::arch::Address;
use crate::call::Block;
use crate::sync::{Aborted, WaitFlag};
use core::sync::atomic::Ordering::Relaxed;

/// A flag in the peer's port, and what to set it to once the data ahead of it has landed.
#[derive(Clone, Copy)]
pub(crate) struct RemoteSignal {
    pub(crate) offset: u64,
    pub(crate) value: u64,
}

/// One thread's way to a remote rank's port. Writes to one rank land in the order in which they were
/// asked for. Targets are offsets in that port.
#[derive(Clone, Copy)]
pub(crate) struct RemoteChannel<'a> {
    block: &'a Block<'a>,
    peer: u32,
}

impl<'a> RemoteChannel<'a> {
    #[inline(always)]
    pub(crate) fn to(block: &'a Block<'a>, peer: u32) -> RemoteChannel<'a> {
        RemoteChannel { block, peer }
    }

    /// Sends bytes that the block wrote before its last barrier. They must stay as they are until
    /// the peer has answered, or until a `flush`.
    #[inline(always)]
    pub(crate) fn put_with_signal(
        self,
        source: Address,
        target: u64,
        bytes: u32,
        signal: RemoteSignal,
    ) -> Result<(), Aborted> {
        self.ask(source, target, bytes, [0; 2], signal)
    }

    /// Sets the first `count` of two flags.
    #[inline(always)]
    pub(crate) fn put_values(
        self,
        words: [u64; 2],
        count: u32,
        target: u64,
        signal: RemoteSignal,
    ) -> Result<(), Aborted> {
        self.ask(Request::WORDS, target, count * 8, words, signal)
    }

    #[inline(always)]
    fn ask(self, source: u64, target: u64, bytes: u32, words: [u64; 2], signal: RemoteSignal) -> Result<(), Aborted> {
        let network = &self.block.launch.network;
        let ticket = network.state.tickets().fetch_add(1);
        WaitFlag(network.region.taken())
            .wait_sparingly(self.block, ticket.wrapping_sub(ProxyRegion::QUEUE_DEPTH - 1))?;
        let RemoteSignal { offset: signal, value } = signal;
        network.region.write_request(ticket, Request { peer: self.peer, bytes, source, target, signal, value, words });
        Ok(())
    }

    /// Waits until all that the block has asked for is on its way, so that the rank may leave as
    /// soon as its call has ended. The whole block calls this.
    #[inline(always)]
    pub(crate) fn flush(block: &Block) -> Result<(), Aborted> {
        let network = &block.launch.network;
        block.sync()?;
        if block.thread.index() == 0 {
            // Relaxed: the barrier orders it after the block's own additions.
            WaitFlag(network.region.sent()).wait_sparingly(block, network.state.tickets().load(Relaxed))?;
        }
        Ok(())
    }
}
