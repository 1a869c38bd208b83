// SPDX-License-Identifier: Apache-2.0
//! The epoll set that has all the control sockets of a process.

use std::io;

use mio::{Poll, Token};

/// No token is used twice, so an event of a socket that has closed is taken for nothing else.
pub(super) struct Sockets {
    pub(super) poll: Poll,
    next_token: usize,
}

impl Sockets {
    pub(super) fn new() -> io::Result<Sockets> {
        Ok(Sockets { poll: Poll::new()?, next_token: 0 })
    }

    /// The first of `count` new tokens.
    pub(super) fn tokens(&mut self, count: usize) -> Token {
        let first = self.next_token;
        self.next_token += count.max(1);
        Token(first)
    }
}
