// SPDX-License-Identifier: Apache-2.0
//! The bytes on a connection: a handshake, and then frames.

mod codec;
mod contact;
mod frame;
mod handshake;
mod keyring;
mod origin;
mod recovery;
#[cfg(test)]
mod tests;

pub(crate) use codec::{Decoder, encode};
pub(crate) use contact::{Contact, MAX_ADDRESSES};
pub(crate) use frame::{CheckIn, Chunk, Frame, Item, Message, Piece, Provenance, clip};
pub(crate) use handshake::{ADMITTED, Handshake, Identity, Purpose, ROOT, Step};
pub(crate) use keyring::{Keyring, Label, Refusal};
pub use origin::Origin;
pub(crate) use recovery::{Beat, BranchMessage, Decision, Invitation, Nonce, Round, Vote};
