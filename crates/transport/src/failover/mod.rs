// SPDX-License-Identifier: Apache-2.0
//! Puts from one rank to another over several paths, any of which may fail. There is no I/O here, and no clock.
//!
//! A put is cut into numbered *fragments*. Each travels on one path, as a write and then a *notice*. The receiver carries
//! out notices in the order of their numbers, and only notices set words and signals. So a signal is stored once, and
//! after all earlier writes on every path.
//!
//! An error does not tell a sender what has arrived, since only the acknowledgement may be lost. And a write that did
//! arrive must not be made again, since the receiver may have reused its place. So the ends talk, over a reliable
//! connection:
//!
//! 1. The sender shuts its end of the path, and asks the receiver to close the other.
//! 2. The receiver does so, after which nothing can land by it, and answers with how many notices it took from it.
//! 3. The sender posts the rest on other paths. No signal has vouched for any of those.
//!
//! A receiver may also close a path unasked. Either way it answers each opening with one closing, and the sender opens
//! a path again only after that.

mod credit;
mod fragment;
mod path;
mod receiver;
mod sender;
#[cfg(test)]
mod tests;

#[cfg(feature = "ib")]
pub(crate) use credit::CREDIT_STEP;
pub(crate) use credit::DEPTH;
#[cfg(feature = "ib")]
pub(crate) use fragment::Write;
pub(crate) use fragment::{Fragment, Notice};
pub(crate) use receiver::Receiver;
pub(crate) use sender::{Action, Sender};
