// SPDX-License-Identifier: Apache-2.0
//! The bytes on a connection: a handshake, and then frames.

mod codec;
mod frame;
mod handshake;

pub(super) use codec::{Decoder, encode};
pub(super) use frame::{Card, CheckIn, Chunk, Frame, Item, MAX_ADDRESSES, Mail, Piece, clip};
pub(super) use handshake::{ADMITTED, DESK, Greeting, Handshake, Purpose, Step};
