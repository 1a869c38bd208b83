// SPDX-License-Identifier: Apache-2.0
//! The bytes on a connection: a handshake, and then frames.

mod codec;
mod frame;
#[cfg(any(test, fuzzing))]
#[cfg_attr(not(fuzzing), expect(unreachable_pub))]
pub mod fuzz;
mod handshake;
mod keyring;
mod recovery;
#[cfg(test)]
mod tests;

pub(super) use codec::{Decoder, encode};
pub(super) use frame::{Card, CheckIn, Chunk, Frame, Item, MAX_ADDRESSES, Mail, Piece, Provenance, clip};
pub(super) use handshake::{ADMITTED, DESK, Greeting, Handshake, Purpose, Step};
pub(super) use keyring::{Keyring, Label, Rebuff};
pub(super) use recovery::{Beat, Decision, Invitation, Nonce, Note, Process, Round, Vote};
