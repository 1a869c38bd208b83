// SPDX-License-Identifier: Apache-2.0
//! A request that has been checked, whether a kernel made it or the host.

use std::sync::Arc;

use quoit_kernels::abi::{ProxyContexts, ProxyRequest, WindowAddress};

use super::mailbox::ControlMessage;
use crate::memory::{Region, Registry};
use crate::proxy::context::ContextId;

pub(crate) struct Task {
    pub(super) peer: usize,
    pub(super) transfer: Option<Transfer>,
    pub(super) signal: Option<ControlMessage>,
}

/// What is left of a put.
pub(super) struct Transfer {
    pub(super) source: Source,
    /// This rank's own part of the window, and the offset in the peer's.
    pub(super) target: (Arc<Region>, u64),
    pub(super) bytes: u64,
    /// Whether it is aligned words, each of which must land whole.
    pub(super) is_words: bool,
    /// What keeps its windows registered with the transport.
    pub(super) leases: Option<[Arc<()>; 2]>,
}

pub(super) enum Source {
    /// A window and an address in it.
    Window(Arc<Region>, u64),
    Value([u8; 8]),
}

impl Transfer {
    pub(super) fn advance(&mut self, bytes: u64) {
        if let Source::Window(_, address) = &mut self.source {
            *address += bytes;
        }
        (self.target.1, self.bytes) = (self.target.1 + bytes, self.bytes - bytes);
    }
}

/// What a device communicator's requests may ask for.
pub(crate) struct Rules {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) contexts: ProxyContexts,
    /// The ranks of the rail, in rail-only mode.
    pub(crate) rail: Option<Vec<usize>>,
    pub(crate) registry: Arc<Registry>,
}

impl Rules {
    /// How many signals a context has, with those of its barriers.
    pub(super) fn signals(&self) -> u64 {
        u64::from(self.contexts.signals) + u64::from(self.contexts.barriers) * self.size as u64
    }

    pub(crate) fn check_peer(&self, peer: usize) -> Result<(), String> {
        if peer >= self.size {
            Err(format!("rank {peer} is not one of {} ranks", self.size))
        } else if self
            .rail
            .as_ref()
            .is_some_and(|rail| !rail.contains(&peer) && !self.registry.job.local_ranks.contains(&peer))
        {
            Err(format!("rank {peer} is on neither the host nor the rail of rank {}, in rail-only mode", self.rank))
        } else {
            Ok(())
        }
    }

    pub(crate) fn check(&self, context: ContextId, request: &ProxyRequest) -> Result<Task, String> {
        let (peer, has) = (request.peer as usize, |flag| request.flags & flag != 0);
        self.check_peer(peer)?;
        let index = request.counter;
        if has(ProxyRequest::COUNT) && index >= self.contexts.counters {
            return Err(format!("there is no counter {index}; a context has {}", self.contexts.counters));
        }
        let transfer = has(ProxyRequest::PUT | ProxyRequest::VALUE).then(|| self.transfer(request)).transpose()?;
        let signal = has(ProxyRequest::SIGNAL).then(|| self.signal(context, request)).transpose()?;
        Ok(Task { peer, transfer, signal })
    }

    fn transfer(
        &self,
        &ProxyRequest { flags, peer, source, target, bytes, .. }: &ProxyRequest,
    ) -> Result<Transfer, String> {
        let is_value = flags & ProxyRequest::VALUE != 0;
        if is_value && bytes > 8 {
            return Err(format!("a value has at most 8 bytes, not {bytes}"));
        } else if !is_value && peer as usize == self.rank && source.address.abs_diff(target.address) < bytes {
            return Err("a put to its own rank overlaps its source".into());
        }
        let is_words = flags & (ProxyRequest::VALUE | ProxyRequest::PACKETS) != 0
            && (target.address | bytes | if is_value { 0 } else { source.address }).is_multiple_of(8);
        let source = match is_value {
            true => Source::Value(source.address.to_le_bytes()),
            false => Source::Window(self.find(source, self.rank, bytes)?.0, source.address),
        };
        Ok(Transfer { source, target: self.find(target, peer as usize, bytes)?, bytes, is_words, leases: None })
    }

    fn signal(
        &self,
        context: ContextId,
        &ProxyRequest { peer, signal, amount, .. }: &ProxyRequest,
    ) -> Result<ControlMessage, String> {
        match signal {
            WindowAddress { key: 0, address: index } if index < self.signals() => {
                Ok(ControlMessage::Signal { context, index, amount })
            }
            WindowAddress { key: 0, address: index } => Err(format!("there is no signal {index}")),
            _ => self.find(signal, peer as usize, 8).map(|(_, offset)| ControlMessage::SignalAt {
                window: signal.key,
                offset,
                amount,
            }),
        }
    }

    /// The window and the offset that an address of this rank's stands for, if the part of `owner` has `bytes` bytes there.
    fn find(
        &self,
        WindowAddress { key, address }: WindowAddress,
        owner: usize,
        bytes: u64,
    ) -> Result<(Arc<Region>, u64), String> {
        let found = self.registry.window(key).and_then(|window| {
            let offset = address.checked_sub(window.address())?;
            (offset.checked_add(bytes)? <= window.sizes.of(owner) as u64).then_some((window, offset))
        });
        found.ok_or_else(|| format!("window {key} was dropped before a flush, or is another rank's or communicator's"))
    }
}
