// SPDX-License-Identifier: Apache-2.0
//! What started a rank, which can tell two jobs at one address apart.

use serde::{Deserialize, Serialize};

use crate::base::{Digest, Process, digest};

/// Ranks of one job that have the same scope have the same starter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub(crate) scope: Digest,
    pub(crate) starter: Digest,
}

impl Origin {
    /// That of the ranks that a launcher started as the job of this identity.
    pub(crate) fn launcher(identity: &[u8]) -> Origin {
        Origin { scope: digest(&[b"launcher"]), starter: digest(&[identity]) }
    }

    /// That of the ranks that one process of this host started, if `/proc` tells which host it is.
    pub(crate) fn process(pid: u32) -> Option<Origin> {
        Some(Origin { scope: Process::this()?.host, starter: digest(&[&pid.to_le_bytes()]) })
    }
}
