// SPDX-License-Identifier: Apache-2.0
//! The streams on which puts go to one peer.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::net::{Shutdown, TcpStream};
use std::os::fd::BorrowedFd;
use std::slice;
use std::sync::Arc;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::SendFlags;

use super::frame::{self, Fence, HEADER_BYTES};
use crate::data::{Event, Payload, Put};
use crate::mesh::WatchedStream;

/// The most frames in one system call.
const BATCH: usize = 16;
/// A smaller payload is not worth the system call for a fence.
const LEAST_STRIPED: u32 = 32 << 10;
/// A peer gets stripes once it has been sent this much in such payloads. Most never are, and keep one connection.
const BYTES_BEFORE_STRIPES: u64 = 4 << 20;
/// A put is cut into a part for each stripe, since a block has only two tiles on their way to a peer. But a smaller part is not
/// worth its system calls, and a larger one would let the stripes drift apart.
const LEAST_PART: u32 = 64 << 10;
const LARGEST_PART: u32 = 256 << 10;

#[derive(Default)]
pub(super) struct Outgoing {
    pub(super) main: Writer,
    /// Their streams' indices begin at 1. None is used until all have been opened.
    pub(super) stripes: Vec<Writer>,
    /// How many parts have been dealt out to those.
    parts: u64,
    /// The bytes of all payloads that were large enough for that.
    large_bytes: u64,
    does_without_stripes: bool,
    pub(super) is_forgotten: bool,
}

#[derive(Default)]
pub(super) struct Writer {
    /// None while it connects, or once it has broken.
    pub(super) stream: Option<Arc<WatchedStream>>,
    queue: VecDeque<Frame>,
    /// How much of the first frame has been written, and how many frames were before it.
    written: usize,
    frames: u64,
    /// What the poller shows it by, and whether it is in the poller.
    key: u64,
    is_polled: bool,
    /// Whether it has taken nothing, and the poller has not shown it since.
    pub(super) is_full: bool,
}

struct Frame {
    header: [u8; HEADER_BYTES],
    /// The address and the size of what follows the header.
    payload: (u64, u32),
    /// The put that is sent once this is written, unless it is a part.
    put: Option<u64>,
    /// How many parts must have been written first. A put that is reported as sent has to land even if this process ends.
    after_parts: u64,
}

impl Frame {
    fn of(put: &Put) -> Frame {
        let payload = match put.payload {
            Payload::Bytes { address, bytes } => (address, bytes),
            Payload::Words { .. } => (0, 0),
        };
        Frame { header: frame::header(put), payload, put: Some(put.id), after_parts: 0 }
    }

    fn payload(&self) -> &[u8] {
        match self.payload {
            (_, 0) => &[],
            // SAFETY: `put` was promised that it stays as it is until it is sent, which is after all its parts are.
            (address, bytes) => unsafe { slice::from_raw_parts(address as _, bytes as usize) },
        }
    }
}

impl Outgoing {
    pub(super) fn push(&mut self, put: &Put) {
        let whole = Frame::of(put);
        let (address, bytes @ LEAST_STRIPED..) = whole.payload else { return self.main.queue.push_back(whole) };
        self.large_bytes += u64::from(bytes);
        if self.stripes.is_empty() || self.writers().any(|writer| writer.stream.is_none()) {
            return self.main.queue.push_back(whole);
        }
        let part_bytes = bytes.div_ceil(self.stripes.len() as u32).clamp(LEAST_PART, LARGEST_PART);
        for start in (0..bytes).step_by(part_bytes as usize) {
            let payload = Payload::Bytes { address: address + u64::from(start), bytes: part_bytes.min(bytes - start) };
            // An offset that is out of range stays so, for the receiver to refuse.
            let part = Put { payload, offset: put.offset.saturating_add(start.into()), signal: None, ..*put };
            let stripe = (self.parts % self.stripes.len() as u64) as usize;
            self.stripes[stripe].queue.push_back(Frame { put: None, ..Frame::of(&part) });
            self.parts += 1;
        }
        let header = frame::fence_header(put, self.fence());
        self.main.queue.push_back(Frame { header, payload: (0, 0), after_parts: self.parts, ..whole });
    }

    fn fence(&self) -> Fence {
        Fence { parts: self.parts, stripes: self.stripes.len() as u8 }
    }

    pub(super) fn wants_stripes(&self) -> bool {
        let may_have_them = self.stripes.is_empty() && !self.does_without_stripes && !self.is_forgotten;
        may_have_them && self.large_bytes >= BYTES_BEFORE_STRIPES
    }

    /// Closes them for good, before any has been used, and returns how many they were.
    pub(super) fn do_without_stripes(&mut self) -> usize {
        self.does_without_stripes = true;
        self.stripes.drain(..).len()
    }

    /// Whether anything has been queued for a stripe. Until then none of them is needed.
    pub(super) fn uses_stripes(&self) -> bool {
        self.parts > 0
    }

    pub(super) fn can_write_parts(&self) -> bool {
        self.stripes.iter().any(Writer::can_write)
    }

    pub(super) fn writer(&mut self, index: u8) -> Option<&mut Writer> {
        match index.checked_sub(1) {
            None => Some(&mut self.main),
            Some(stripe) => self.stripes.get_mut(usize::from(stripe)),
        }
    }

    /// Writes to the main stream as [`Writer::write`] does.
    pub(super) fn write_main(&mut self, poller: BorrowedFd, events: &mut Vec<Event>) -> io::Result<bool> {
        if self.is_forgotten {
            self.stripes.iter_mut().for_each(|stripe| stripe.queue.clear());
            events.extend(self.main.queue.drain(..).filter_map(|frame| frame.put).map(Event::Sent));
            return Ok(true);
        }
        let parts = self.fence().parts_in_order(|stripe| self.stripes[usize::from(stripe)].frames);
        self.main.write(parts, poller, events)
    }

    pub(super) fn has_backlog(&self) -> bool {
        !self.main.queue.is_empty()
    }

    pub(super) fn writers(&mut self) -> impl Iterator<Item = &mut Writer> {
        std::iter::once(&mut self.main).chain(&mut self.stripes)
    }
}

impl Writer {
    /// The poller will show `stream` by `key`, when it has room again.
    pub(super) fn connect(&mut self, stream: TcpStream, key: u64) {
        self.stream = Some(Arc::new(stream.into()));
        self.key = key;
    }

    pub(super) fn can_write(&self) -> bool {
        self.stream.is_some() && !self.queue.is_empty() && !self.is_full
    }

    /// Writes what the socket takes in one call, if so many `parts` have been written, and tells whether that was
    /// anything. An error closes the stream.
    pub(super) fn write(&mut self, parts: u64, poller: BorrowedFd, events: &mut Vec<Event>) -> io::Result<bool> {
        self.try_write(parts, poller, events).inspect_err(|_| self.close(poller))
    }

    fn try_write(&mut self, parts: u64, poller: BorrowedFd, events: &mut Vec<Event>) -> io::Result<bool> {
        let frames = self.queue.iter().take(BATCH).take_while(|frame| frame.after_parts <= parts).count();
        let Some(WatchedStream { stream, .. }) = self.stream.as_deref().filter(|_| frames > 0) else {
            return Ok(false);
        };
        let mut slices = [IoSlice::new(&[]); 2 * BATCH];
        let mut slices = &mut slices[..2 * frames];
        for (frame, pair) in self.queue.iter().zip(slices.chunks_mut(2)) {
            pair.copy_from_slice(&[IoSlice::new(&frame.header), IoSlice::new(frame.payload())]);
        }
        IoSlice::advance_slices(&mut slices, self.written);
        let written = match rustix::net::sendmsg(stream, slices, &mut Default::default(), SendFlags::NOSIGNAL) {
            Err(Errno::AGAIN | Errno::INTR) => 0,
            outcome => outcome?,
        };
        self.written += written;
        while let Some(frame) = self.queue.front()
            && let Some(rest) = self.written.checked_sub(HEADER_BYTES + frame.payload().len())
        {
            events.extend(frame.put.map(Event::Sent));
            self.written = rest;
            self.frames += 1;
            self.queue.pop_front();
        }
        self.is_full = written == 0;
        match (self.is_polled, self.is_full) {
            (false, true) => epoll::add(poller, stream, EventData::new_u64(self.key), EventFlags::OUT)?,
            (true, false) => epoll::delete(poller, stream)?,
            _ => {}
        }
        self.is_polled = self.is_full;
        Ok(written > 0)
    }

    pub(super) fn close(&mut self, poller: BorrowedFd) {
        if let Some(closed) = self.stream.take() {
            // It fails if the stream was not in the set.
            let _ = epoll::delete(poller, &closed.stream);
        }
    }

    /// Makes the peer see the end, even if a forked child holds the socket.
    pub(super) fn shut_down(&self) {
        if let Some(watched) = &self.stream {
            // It fails if the peer has closed it.
            let _ = watched.stream.shutdown(Shutdown::Write);
        }
    }
}
