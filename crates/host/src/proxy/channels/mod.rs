// SPDX-License-Identifier: Apache-2.0
//! Delivers the requests of users' proxy channels, with a copy engine's stream, mailboxes and, across hosts, a transport.
//!
//! | a put | goes |
//! |---|---|
//! | within a host | by copy engine, into the peer's part of the window |
//! | between windows that the transport has registered | by the transport, likewise |
//! | otherwise, or if it is small or of packets | through the mailboxes, with a copy at each end |
//!
//! A signal is always a control message in the receiver's mailbox, behind the puts. The receiver's own proxy adds to the
//! word, once its copies are over. So a signal has one writer, and needs no atomics of a NIC or of PCIe.

mod delivery;
mod link;
mod mailbox;
mod mailboxes;
mod outbox;
mod registration;
mod task;

pub(crate) use delivery::{Command, WindowDelivery};
pub(crate) use mailboxes::Mailboxes;
pub(crate) use task::Rules;
