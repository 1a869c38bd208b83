// SPDX-License-Identifier: Apache-2.0
//! The streams on which one peer's puts arrive.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::mem::{self, MaybeUninit};
use std::net::TcpStream;
use std::os::fd::BorrowedFd;
use std::slice;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::RecvFlags;

use super::frame::{Decoder, Segments};

/// Headers and small payloads are read through a buffer of this size. Larger ones go straight to their place.
const BUFFER_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct Incoming {
    pub(super) main: Reader,
    /// By their streams' indices, which begin at 1.
    pub(super) stripes: BTreeMap<u8, Reader>,
    /// Whether a part that a fence waits for will never come.
    is_severed: bool,
    ended_stripes: usize,
}

#[derive(Default)]
pub(super) struct Reader {
    /// None before it is accepted, and once it has ended.
    stream: Option<TcpStream>,
    decoder: Decoder,
    has_ended: bool,
    /// Why it has. The kind is `Other` if this end has given it up.
    pub(super) end: Option<io::Error>,
    /// Whether the poller has shown it since it was last read.
    pub(super) is_ready: bool,
}

impl Incoming {
    /// Stores the signals whose parts have landed. Returns, once, why some never will.
    ///
    /// A stripe that its sender ends is no loss by itself, as that may have left, or never have used it.
    pub(super) fn release_signals(&mut self, segments: &Segments) -> Option<&io::Error> {
        let fence = self.main.decoder.fence;
        let stripe = |stripe: u8| self.stripes.get(&(stripe + 1));
        let parts = fence.parts_in_order(|it| stripe(it).map_or(0, |reader| reader.decoder.puts));
        self.main.decoder.release(segments, parts);
        if self.is_severed {
            return None;
        }
        let lacks_parts = |it: u8| {
            let reader = stripe(it)?;
            reader.end.as_ref().filter(|_| fence.first_missing(it, reader.decoder.puts) < fence.parts)
        };
        // The sender of a stripe that this end has given up may never come to its fence.
        let given_up = self.stripes.values().flat_map(|reader| &reader.end).find(|end| end.kind() == ErrorKind::Other);
        let end = given_up.or_else(|| (0..fence.stripes).find_map(lacks_parts));
        self.is_severed = end.is_some();
        end
    }

    /// Whether more may land that its sender has reported as sent.
    pub(super) fn is_open(&self) -> bool {
        self.main.stream.is_some() || self.main.decoder.awaits_parts() && !self.is_severed
    }

    /// Closes the stripes once it is not open. They may yet bring parts of puts that were never sent, for memory that
    /// its owner has taken back by then. Returns how many stripes have ended, here or otherwise, since the last call.
    pub(super) fn close_stripes(&mut self, poller: BorrowedFd) -> usize {
        if self.main.has_ended && !self.is_open() {
            self.stripes.values_mut().for_each(|reader| reader.close(poller));
        }
        let ended = self.stripes.values().filter(|reader| reader.has_ended).count();
        ended.saturating_sub(mem::replace(&mut self.ended_stripes, ended))
    }
}

impl Reader {
    /// `poller` will show it by `key`.
    pub(super) fn new(stream: TcpStream, poller: BorrowedFd, key: u64) -> Reader {
        match epoll::add(poller, &stream, EventData::new_u64(key), EventFlags::IN) {
            Ok(()) => Reader { stream: Some(stream), ..Reader::default() },
            Err(error) => {
                let end = io::Error::other(format!("cannot watch its connection: {error}"));
                Reader { has_ended: true, end: Some(end), ..Reader::default() }
            }
        }
    }

    pub(super) fn read(&mut self, segments: &Segments, poller: BorrowedFd) {
        self.is_ready = false;
        let Some(stream) = &self.stream else { return };
        if let Err(error) = read(stream, &mut self.decoder, segments) {
            self.close(poller);
            self.end = Some(error);
        }
    }

    fn close(&mut self, poller: BorrowedFd) {
        self.has_ended = true;
        if let Some(stream) = self.stream.take() {
            // A forked child may hold the socket, and closing it would then leave it in the poller.
            let _ = epoll::delete(poller, &stream);
        }
    }
}

/// Reads until a put has landed, or there is nothing more.
fn read(stream: &TcpStream, decoder: &mut Decoder, segments: &Segments) -> io::Result<()> {
    let mut buffer = [MaybeUninit::uninit(); BUFFER_BYTES];
    loop {
        let room = decoder.room(segments).map_err(io::Error::other)?.filter(|&(_, bytes)| bytes > BUFFER_BYTES);
        // SAFETY: the room is in a segment, and nothing else accesses it before its signal.
        let into = room.map_or(&mut buffer[..], |(at, bytes)| unsafe { slice::from_raw_parts_mut(at as _, bytes) });
        match rustix::net::recv(stream, into, RecvFlags::empty()) {
            Ok((_, 0)) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed")),
            Ok((_, bytes)) if room.is_some() => decoder.landed(segments, bytes),
            Ok(((bytes, _), _)) => decoder.feed(segments, bytes).map_err(io::Error::other)?,
            Err(Errno::AGAIN | Errno::INTR) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
        if decoder.is_between_puts() {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::frame::{Fence, fence_header, header};
    use super::*;
    use crate::data::{Payload, Put, Segment};

    /// Two stripes have had a part each, and the second has ended.
    fn after_a_fence(parts: u64) -> (bool, bool) {
        // SAFETY: it is empty.
        let segments = Segments::from([(0, unsafe { Segment::new(8, 0) })]);
        let put = Put::new(0, 0, Payload::Bytes { address: 0, bytes: 0 }, (0, 0), None);
        let mut incoming = Incoming::default();
        for index in [1, 2] {
            let reader = incoming.stripes.entry(index).or_default();
            reader.decoder.feed(&segments, &header(&put)).unwrap();
            reader.end = (index == 2).then(|| ErrorKind::ConnectionReset.into());
        }
        incoming.main.decoder.feed(&segments, &fence_header(&put, Fence { parts, stripes: 2 })).unwrap();
        (incoming.release_signals(&segments).is_some(), incoming.is_open())
    }

    #[test]
    fn the_end_of_a_stripe_is_a_loss_only_if_a_fence_waits_for_it() {
        assert_eq!([2, 3, 4].map(after_a_fence), [(false, false), (false, true), (true, false)]);
    }
}
