// SPDX-License-Identifier: Apache-2.0
//! How far a sender may run ahead of its receiver.

/// The most fragments on a path that are not both acknowledged and credited. Its queues have room for so many.
pub(crate) const DEPTH: usize = 64;
/// A receiver gives credit for at least so many notices at a time.
pub(crate) const CREDIT_STEP: usize = DEPTH / 4;
