// SPDX-License-Identifier: Apache-2.0
//! What stands in for verbs in a build without the `ib` feature.

use std::io;

use quoit_transport::ports::{Choice, PortState};

use super::Settings;
use crate::Result;
use crate::base::control_plane::ControlPlane;

const REASON: &str = "this program was built without quoit's `ib` feature";

#[derive(Default)]
pub(crate) struct Devices {}

pub(crate) enum Options {}

impl Devices {
    pub(super) fn query(&mut self, _: &str, _: u8) -> io::Result<PortState> {
        Err(io::Error::other(REASON))
    }
}

/// No job comes to this, as this rank offers no port.
pub(crate) fn try_out(
    _: &ControlPlane,
    _: &[Vec<usize>],
    _: (Choice, &Devices),
    _: bool,
    _: &Settings,
) -> Result<Result<Options, String>> {
    Ok(Err(REASON.into()))
}
