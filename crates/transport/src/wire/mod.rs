// SPDX-License-Identifier: Apache-2.0
//! The bytes on a connection: a handshake, and then packets that carry the frames of links.

mod codec;
mod contact;
mod frame;
mod handshake;
mod keyring;
mod origin;
mod packet;
mod recovery;
#[cfg(test)]
mod tests;

pub(crate) use codec::{Decoder, encode};
pub(crate) use contact::{Contact, ListenAddress, MAX_ADDRESSES};
pub(crate) use frame::{CheckIn, Chunk, Frame, Item, Message, Piece, Provenance, clip};
pub(crate) use handshake::{ADMITTED, Handshake, Identity, Keys, Purpose, ROOT, Step, StreamId};
pub(crate) use keyring::{Keyring, Label, Refusal};
pub use origin::Origin;
pub(crate) use packet::{Beat, Packet};
pub(crate) use recovery::{BranchMessage, Decision, Invitation, Nonce, Round, Vote};
