// SPDX-License-Identifier: Apache-2.0
//! A socket that carries frames.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;

use mio::net::TcpStream;
use rustix::ioctl::{Getter, Opcode, ioctl};

use crate::wire::{Decoder, Frame, encode};

/// Reads in a turn, so that one busy peer does not starve the others.
const READS: usize = 16;
/// Asks how many bytes the peer's kernel has not acknowledged. This is its number on x86 and Arm.
const SIOCOUTQ: Opcode = 0x5411;

/// Why nothing more will come.
pub(super) enum Ending {
    HungUp,
    Broken(String),
}

pub(super) struct Connection {
    pub(super) stream: TcpStream,
    /// The peer's process, if it is watched, and whether it has ended.
    pub(super) process: Option<OwnedFd>,
    pub(super) is_orphaned: bool,
    decoder: Decoder,
    unsent: VecDeque<u8>,
}

impl Connection {
    pub(super) fn new(stream: TcpStream) -> Connection {
        Connection { stream, process: None, is_orphaned: false, decoder: Decoder::default(), unsent: VecDeque::new() }
    }

    pub(super) fn queue(&mut self, frame: &Frame) {
        encode(frame, &mut self.unsent);
    }

    pub(super) fn unsent(&self) -> usize {
        self.unsent.len()
    }

    /// Whether all that was queued is on the peer's host, where closing this socket cannot drop it.
    pub(super) fn has_delivered(&self) -> bool {
        // SAFETY: this request writes one `int`.
        let unacknowledged = unsafe { ioctl(&self.stream, Getter::<SIOCOUTQ, c_int>::new()) };
        self.unsent.is_empty() && unacknowledged.unwrap_or(0) == 0
    }

    pub(super) fn flush(&mut self) {
        while !self.unsent.is_empty() {
            match self.stream.write(self.unsent.as_slices().0) {
                Ok(sent) => _ = self.unsent.drain(..sent),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                // Only reading ends a connection: the peer's goodbye may be waiting there.
                Err(_) => self.unsent.clear(),
            }
        }
        self.unsent.shrink_to(1024);
    }

    /// Writes what the kernel takes now, and drops the rest.
    pub(super) fn retire(&mut self) {
        self.flush();
        self.unsent = VecDeque::new();
    }

    /// Hands over the frames that have come. Returns whether there may be more, or why there never will.
    pub(super) fn read(&mut self, buffer: &mut [u8], mut found: impl FnMut(Frame)) -> Result<bool, Ending> {
        for _ in 0..READS {
            match self.stream.read(buffer) {
                Ok(0) => return Err(Ending::HungUp),
                Ok(count) => self
                    .decoder
                    .feed(&buffer[..count], &mut found)
                    .map_err(|error| Ending::Broken(error.to_string()))?,
                Err(error) => match error.kind() {
                    ErrorKind::Interrupted => {}
                    ErrorKind::WouldBlock if self.is_orphaned => return Err(Ending::HungUp),
                    ErrorKind::WouldBlock => return Ok(false),
                    ErrorKind::ConnectionReset => return Err(Ending::HungUp),
                    _ => return Err(Ending::Broken(format!("its connection failed ({error})"))),
                },
            }
        }
        Ok(true)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Closing does nothing while a forked child has the socket too.
        _ = self.stream.shutdown(Shutdown::Write);
    }
}
