// SPDX-License-Identifier: Apache-2.0
//! What every layer uses: errors, settings, element types, calls as data, and the job as one rank sees it.

pub(crate) mod abort;
pub(crate) mod call;
pub(crate) mod config;
pub(crate) mod control_plane;
pub(crate) mod departures;
pub(crate) mod device_id;
pub(crate) mod element;
pub(crate) mod error;
pub(crate) mod exit;
pub(crate) mod fp8;
pub(crate) mod job;
pub(crate) mod name;
pub(crate) mod op;
pub(crate) mod parse;
pub(crate) mod sealed;
pub(crate) mod set_up;
pub(crate) mod stderr;
pub(crate) mod text_file;
pub(crate) mod threads;
pub(crate) mod topology;
pub mod transport;
pub(crate) mod tuning;
