// SPDX-License-Identifier: Apache-2.0
//! Puts, signals and waits, as host steps on a proxy channel.

use quoit::{Communicator, DataType, Group, Member, RawStream};

use crate::channels::{Channels, Link};
use crate::comm::Comm;
use crate::failure::Result;
use crate::window::Position;

pub(crate) struct OneSided {
    pub(crate) action: Action,
    pub(crate) stream: RawStream,
}

#[derive(Clone)]
pub(crate) enum Action {
    Signal {
        link: Link,
        after: Option<Put>,
    },
    /// Signals, and how many more additions to each to wait for.
    Wait(Vec<(Link, u64)>),
}

#[derive(Clone)]
pub(crate) struct Put {
    pub(crate) from: Position,
    pub(crate) to: Position,
    pub(crate) bytes: usize,
    /// Whether the stream has the copy, so that the host's step only keeps the windows.
    pub(crate) is_queued: bool,
}

impl Put {
    /// Within a host, queues the copy as a message from the rank to itself. The proxy's copy could be stuck behind the
    /// stream that waits for it, if they share a hardware queue.
    fn queue(&mut self, comm: &Communicator, peer: usize, stream: RawStream) -> Result<()> {
        let Some(target) = self.to.window.made()?.address_on(peer) else { return Ok(()) };
        let (from, to) = (self.from.address()?, target + self.to.offset as u64);
        let mut group = Group::new();
        let rank = comm.rank();
        // SAFETY: both ranges are in windows, which the step behind the copy keeps. The caller vouches for the rest.
        let added = unsafe {
            let sent = group.on(comm).send_raw(from, self.bytes, DataType::U8, rank, stream);
            sent.and(group.on(comm).recv_raw(to, self.bytes, DataType::U8, rank, stream))
        };
        // `QUOIT_CHECK=debug` refuses another GPU's memory, which is then left to the proxy.
        self.is_queued = added.is_ok();
        if self.is_queued {
            group.end()?;
        }
        Ok(())
    }
}

impl OneSided {
    pub(crate) fn is_wait(&self) -> bool {
        matches!(self.action, Action::Wait(_))
    }

    /// Has the group check that no later call of its own writes what a put sends.
    pub(crate) fn note_in(&self, member: &Member) -> Result<()> {
        if let Some((address, bytes)) = self.source()? {
            member.note_later_read(address, bytes, self.stream);
        }
        Ok(())
    }

    /// The address and the size of what it sends, if it is a put.
    pub(crate) fn source(&self) -> Result<Option<(u64, usize)>> {
        let Action::Signal { after: Some(put), .. } = &self.action else { return Ok(None) };
        Ok(Some((put.from.address()?, put.bytes)))
    }

    pub(crate) fn issue(&self, comm: &Comm) -> Result<()> {
        let channels = comm.channels()?;
        let mut action = self.action.clone();
        // A rank that is out of reach is refused now, as later it would be a fault.
        match &mut action {
            Action::Signal { link, after } => {
                channels.to(link.peer)?;
                if let Some(put) = after {
                    put.queue(comm.usable()?, link.peer, self.stream)?;
                }
            }
            Action::Wait(counts) => {
                for (link, _) in &*counts {
                    channels.to(link.peer)?;
                }
            }
        }
        // SAFETY: the caller vouches for the stream.
        Ok(unsafe { comm.usable()?.host_step_raw(move || Ok(action.perform(&channels)?), self.stream) }?)
    }
}

impl Action {
    fn perform(&self, channels: &Channels) -> quoit::Result<()> {
        match self {
            Action::Signal { link, after } => {
                if let Some(Put { from, to, bytes, is_queued: false }) = after
                    && let Some((source, target)) = from.window.made.get().zip(to.window.made.get())
                {
                    // SAFETY: the stream waits until the signal has left, and NCCL leaves the target to the caller too.
                    unsafe { channels.to(link.peer)?.put((source, from.offset), (target, to.offset), *bytes) }?;
                }
                channels.signal(*link)
            }
            Action::Wait(counts) => counts.iter().try_for_each(|&(link, count)| channels.wait(link, count)),
        }
    }
}
