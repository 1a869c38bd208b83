// SPDX-License-Identifier: Apache-2.0
//! What it takes to begin a connection.

use mio::{Poll, Token};

use crate::wire::Keyring;

/// What it takes to begin a connection.
pub(super) struct Context {
    pub(super) poll: Poll,
    pub(super) keyring: Keyring,
    pub(super) rank: usize,
    pub(super) next_token: usize,
}

impl Context {
    /// The first of `count` tokens that have never been used.
    pub(super) fn tokens(&mut self, count: usize) -> Token {
        let first = self.next_token;
        self.next_token += count.max(1);
        Token(first)
    }
}
