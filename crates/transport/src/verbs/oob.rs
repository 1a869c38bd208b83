// SPDX-License-Identifier: Apache-2.0
//! The TCP connection over which a sender and its receiver open and close paths. No put travels on it.

use std::io::{self, ErrorKind, Read};
use std::net::{Shutdown, TcpStream};

use rustix::io::Errno;
use rustix::net::SendFlags;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::address::Endpoint;
use super::memory::Target;
use crate::data::Key;

const LONGEST_MESSAGE: usize = 4096;

/// From the sender.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Question {
    /// `port` is the place of the path's port among the sender's. So many attempts have failed since the path was last up.
    Open {
        path: u8,
        port: u8,
        attempt: u32,
        from: Endpoint,
    },
    Close {
        path: u8,
    },
    /// A request on the path has failed, so the way back is in doubt too.
    Warn {
        path: u8,
    },
    Find(Key),
}

/// From the receiver.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Answer {
    /// `device` says which of a target's keys to use.
    Opened {
        path: u8,
        at: Endpoint,
        device: u8,
    },
    Closed {
        path: u8,
        taken: u64,
        fault: Option<String>,
    },
    Found(Key, Option<Target>),
    /// What was found under this key holds no longer.
    Withdrawn(Key),
}

#[derive(Default)]
pub(super) struct OobSocket {
    /// None while it connects.
    pub(super) stream: Option<TcpStream>,
    unsent: Vec<u8>,
    unread: Vec<u8>,
}

impl OobSocket {
    pub(super) fn say(&mut self, message: &impl Serialize) {
        // Nothing in these messages can fail to be encoded.
        self.unsent.extend(postcard::to_stdvec(message).unwrap_or_default());
    }

    /// Sends what it can, and tells whether that was all.
    pub(super) fn flush(&mut self) -> io::Result<bool> {
        if let Some(stream) = self.stream.as_ref().filter(|_| !self.unsent.is_empty()) {
            match rustix::net::send(stream, &self.unsent, SendFlags::NOSIGNAL) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                written => drop(self.unsent.drain(..written?)),
            }
        }
        Ok(self.unsent.is_empty())
    }

    /// The messages that one read completes.
    pub(super) fn hear<T: DeserializeOwned>(&mut self) -> io::Result<Vec<T>> {
        let mut buffer = [0; LONGEST_MESSAGE];
        match self.stream.as_mut().map(|stream| stream.read(&mut buffer)) {
            Some(Ok(0)) => return Err(io::Error::other("the connection was closed")),
            Some(Ok(bytes)) => self.unread.extend(&buffer[..bytes]),
            Some(Err(error)) if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                return Err(error);
            }
            _ => {}
        }
        let mut messages = Vec::new();
        loop {
            match postcard::take_from_bytes(&self.unread) {
                Ok((message, rest)) => {
                    messages.push(message);
                    self.unread = rest.to_vec();
                }
                Err(postcard::Error::DeserializeUnexpectedEnd) if self.unread.len() < LONGEST_MESSAGE => {
                    return Ok(messages);
                }
                Err(error) => return Err(io::Error::other(format!("a message is garbled: {error}"))),
            }
        }
    }
}

impl Drop for OobSocket {
    fn drop(&mut self) {
        // The peer must see the end even if a forked child holds the socket. It fails if the peer has closed it.
        let _ = self.stream.as_ref().map(|stream| stream.shutdown(Shutdown::Both));
    }
}

#[test]
fn stored_samples_keep_their_meaning() {
    crate::samples::check_message::<Question>("verbs question");
    crate::samples::check_message::<Answer>("verbs answer");
}
