// SPDX-License-Identifier: Apache-2.0
//! A call as data, and in words.

mod checked;
mod describe;
mod summary;

pub(crate) use checked::{ADDRESS_LIMIT, BAD_OVERLAP, Call, Extent, Verb};
pub(crate) use describe::{describe_header, describe_message};
pub(crate) use summary::Summary;
