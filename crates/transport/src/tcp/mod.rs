// SPDX-License-Identifier: Apache-2.0
//! Puts over TCP.

mod frame;
mod helpers;
mod incoming;
mod outgoing;
mod transport;

pub use frame::Decoder;
pub use transport::{Options, Tcp};
