// SPDX-License-Identifier: Apache-2.0
//! What a group holds for each of its communicators.

use crate::RawStream;
use crate::base::call::Extent;
use crate::rank::Comm;
use crate::rank::request::Request;

/// One communicator's part of a group.
pub(super) struct Share<'a> {
    pub(super) comm: &'a Comm,
    pub(super) requests: Vec<Request<'a>>,
    /// The place of each among all the group's calls, from 1.
    pub(super) numbers: Vec<usize>,
    /// Likewise numbered: what the caller reads once the group's calls have run.
    pub(super) later_reads: Vec<(usize, Extent, RawStream)>,
}
