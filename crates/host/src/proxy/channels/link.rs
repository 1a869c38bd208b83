// SPDX-License-Identifier: Apache-2.0
//! The traffic between this rank and one peer.
//!
//! A step has two halves. The first reads and writes messages, and starts copies. The second comes when those are over,
//! and only then lets anybody know.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use super::mailbox::{ControlMessage, Ends, MESSAGE_BYTES};
use super::outbox::Outbox;
use super::registration::{Registrations, Route};
use super::task::{Source, Task, Transfer};
use crate::device::Copier;
use crate::memory::{Permit, Region, Registry};
use crate::proxy::context::{ContextId, RequestId};
use crate::transport::Transport;
use crate::{Error, Result};

/// The most that one put moves in a step: by copy engine, and straight through the transport.
const COPY_BYTES: u64 = 16 << 20;
const DIRECT_BYTES: u64 = 1 << 20;
/// Smaller puts always travel among the messages, many to a write.
const SMALLEST_DIRECT: u64 = 1024;

/// What the links share in a step.
pub(super) struct Shared<'a> {
    pub(super) copier: &'a mut dyn Copier,
    /// None on one host.
    pub(super) transport: Option<&'a mut dyn Transport>,
    pub(super) registrations: &'a mut Registrations,
    pub(super) registry: &'a Registry,
    /// For the copies that are under way.
    pub(super) permits: &'a mut Vec<Permit>,
    /// The signals that are due once they are over, and from whom.
    pub(super) signals: Vec<(usize, ControlMessage)>,
}

impl Shared<'_> {
    fn transport(&mut self) -> Option<&mut dyn Transport> {
        Some(&mut **self.transport.as_mut()?)
    }
}

pub(super) struct Link {
    ends: Ends,
    pub(super) outbox: Outbox,
    /// Messages about windows, which wait behind no task.
    pub(super) messages: VecDeque<ControlMessage>,
    /// The contexts that have tasks. They take turns.
    queues: VecDeque<(ContextId, VecDeque<(RequestId, Task)>)>,
    /// Tasks that are all written, and not yet posted.
    written: Vec<(RequestId, Task)>,
    /// Counts of the incoming ring's bytes.
    read: u64,
    acknowledged: u64,
    pub(super) has_left: bool,
}

pub(super) fn out_of_bounds(rank: usize) -> Error {
    Error::Network { rank, reason: "it wrote outside the memory that it may write to".into() }
}

impl Link {
    pub(super) fn new(ends: Ends) -> Link {
        Link {
            ends,
            outbox: Outbox::new(ends),
            messages: VecDeque::new(),
            queues: VecDeque::new(),
            written: Vec::new(),
            read: 0,
            acknowledged: 0,
            has_left: false,
        }
    }

    pub(super) fn push(&mut self, id: RequestId, task: Task) {
        match self.queues.iter_mut().find(|(context, _)| *context == id.context) {
            Some((_, queue)) => queue.push_back((id, task)),
            None => self.queues.push_back((id.context, [(id, task)].into())),
        }
    }

    /// The first half of a step. It tells whether there was anything to do.
    pub(super) fn begin(&mut self, shared: &mut Shared) -> Result<bool> {
        let mut has_worked = self.receive(shared)?;
        if self.has_left {
            self.messages.clear();
            self.written.extend(self.queues.drain(..).flat_map(|(_, queue)| queue));
        }
        let mut queues = std::mem::take(&mut self.queues);
        let outcome = self.send(&mut queues, shared);
        self.queues = queues;
        has_worked |= outcome?;
        Ok(has_worked || !self.written.is_empty())
    }

    /// The second half.
    pub(super) fn finish(&mut self, shared: &mut Shared, ended: &mut Vec<(RequestId, Task)>) {
        // Each answer to a remote rank costs both proxies a system call.
        if self.read - self.acknowledged >= self.ends.own.ring / 4 {
            self.acknowledged = self.read;
            self.outbox.acknowledge(self.read, shared.transport());
        }
        self.outbox.post(shared.transport(), &mut self.written, ended);
    }

    fn receive(&mut self, shared: &mut Shared) -> Result<bool> {
        let Ends { peer, own, their_slot, .. } = self.ends;
        let address_of = |count| own.address + own.incoming(their_slot) + count % own.ring;
        // Acquire: this goes on to read the messages, and to vouch for the puts ahead of them.
        let (first, written) = (self.read, own.flag(own.written(their_slot)).load(Acquire));
        while self.read < written {
            // SAFETY: it is in the ring, where the peer leaves it until it is acknowledged.
            let message = unsafe { *(address_of(self.read) as *const [u8; MESSAGE_BYTES as usize]) };
            self.read += MESSAGE_BYTES;
            let message = postcard::from_bytes(&message).ok().filter(|_| written - first <= own.ring);
            match message.ok_or_else(|| out_of_bounds(peer))? {
                ControlMessage::Bytes { window, offset, bytes, is_words } => {
                    let (source, window) = (address_of(self.read), shared.registry.live_window(window));
                    let fits = |window: &Arc<Region>| offset.saturating_add(bytes) <= window.bytes as u64;
                    let is_aligned = !is_words || (offset | bytes).is_multiple_of(8);
                    if bytes > own.ring - self.read % own.ring || !is_aligned || !window.as_ref().is_none_or(fits) {
                        return Err(out_of_bounds(peer));
                    }
                    self.read += bytes.next_multiple_of(MESSAGE_BYTES);
                    // Nobody wants what is put to a window that has been dropped.
                    let Some(window) = window else { continue };
                    let Some(permit) = Permit::new(&window, window.index) else { continue };
                    let target = window.address() + offset;
                    shared.permits.push(permit);
                    // SAFETY: both ranges were checked, and stay until the copy is over. The sender answers for the rest.
                    unsafe { shared.copier.copy(target, source, bytes, is_words) }?;
                }
                message @ (ControlMessage::Signal { .. } | ControlMessage::SignalAt { .. }) => {
                    shared.signals.push((peer, message))
                }
                ControlMessage::Ask { window } => {
                    let parts = shared.registry.live_window(window).zip(shared.transport.as_deref_mut());
                    let is_open =
                        parts.is_some_and(|(window, transport)| shared.registrations.open(&window, peer, transport));
                    self.messages.push_back(ControlMessage::Answer { window, is_open });
                }
                // What this writes lands behind the puts that have gone directly.
                ControlMessage::Answer { window, is_open } => {
                    self.messages.extend(shared.registrations.note_answer(window, peer, is_open))
                }
                ControlMessage::Close { window } => shared.registrations.close(window, peer),
            }
        }
        Ok(self.read > first)
    }

    fn send(
        &mut self,
        queues: &mut VecDeque<(ContextId, VecDeque<(RequestId, Task)>)>,
        shared: &mut Shared,
    ) -> Result<bool> {
        let mut has_worked = false;
        while let Some(message) = self.messages.front()
            && self.outbox.write(message, 0)?.is_some()
        {
            self.messages.pop_front();
            has_worked = true;
        }
        for (_, queue) in &mut *queues {
            while let Some((_, task)) = queue.front_mut() {
                if let Some(transfer) = task.transfer.as_mut().filter(|transfer| transfer.bytes > 0) {
                    has_worked |= self.transfer(transfer, shared)?;
                    if transfer.bytes > 0 {
                        break;
                    }
                }
                match &task.signal {
                    Some(message) if self.outbox.write(message, 0)?.is_none() => break,
                    _ => self.written.extend(queue.pop_front()),
                }
            }
        }
        queues.rotate_left(usize::from(has_worked).min(queues.len()));
        queues.retain(|(_, queue)| !queue.is_empty());
        Ok(has_worked)
    }

    /// Moves one piece if it can, and tells whether it did anything.
    fn transfer(&mut self, transfer: &mut Transfer, shared: &mut Shared) -> Result<bool> {
        let Transfer { source, target: (target, offset), bytes: left, is_words, leases } = transfer;
        let route = match (&*source, shared.transport.as_deref_mut()) {
            (&Source::Window(_, from), _) if self.ends.theirs.is_some() => {
                let owner = self.ends.their_slot as usize;
                let (to, mut bytes) = (target.address_on(owner) + *offset, *left);
                // Nobody wants what is put to a part that its owner has taken back.
                if let Some(permit) = Permit::new(target, owner) {
                    bytes = bytes.min(COPY_BYTES);
                    shared.permits.push(permit);
                    // SAFETY: the task keeps both ranges, which were checked. Its maker answers for the rest.
                    unsafe { shared.copier.copy(to, from, bytes, *is_words) }?;
                }
                transfer.advance(bytes);
                return Ok(true);
            }
            (Source::Window(window, _), Some(transport)) if !*is_words && *left >= SMALLEST_DIRECT => {
                shared.registrations.route(self.ends.peer, [window, target], leases, transport)
            }
            _ => Route::Staged,
        };
        let bytes = match (route, &*source, shared.transport.as_deref_mut()) {
            (Route::Unknown(question), ..) => {
                self.messages.extend(question);
                return Ok(question.is_some());
            }
            (Route::Direct, ..) if self.outbox.is_congested() => return Ok(false),
            (Route::Direct, &Source::Window(_, from), Some(transport)) => {
                let bytes = DIRECT_BYTES.min(*left);
                // SAFETY: the task keeps its source until it has ended, and its maker leaves that alone.
                unsafe { self.outbox.put(transport, (from, bytes as u32), (target.key.into(), *offset), None) };
                bytes
            }
            _ => {
                let bytes = self.outbox.longest().min(*left);
                let message = ControlMessage::Bytes { window: target.key, offset: *offset, bytes, is_words: *is_words };
                let Some(room) = self.outbox.write(&message, bytes)? else { return Ok(false) };
                // SAFETY: the ring has that room, and no less than a message's. The source is as above.
                unsafe {
                    match *source {
                        Source::Window(_, from) => shared.copier.copy(room, from, bytes, false)?,
                        Source::Value(value) => (room as *mut [u8; 8]).write(value),
                    }
                }
                bytes
            }
        };
        transfer.advance(bytes);
        Ok(true)
    }
}
