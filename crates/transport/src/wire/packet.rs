// SPDX-License-Identifier: Apache-2.0
//! What a connection carries after its handshake: the links of any number of meshes, and heartbeats for all of them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::frame::Frame;
use crate::base::Process;

/// Link 0 is the one that the connection's own handshake has opened. The dialer numbers its further links 2, 4, 6...,
/// and the acceptor 1, 3, 5...
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Packet {
    Frame {
        link: u64,
        frame: Frame,
    },
    /// One message of a further link's handshake, which is the same as a connection's. The hello opens the link.
    Handshake {
        link: u64,
        bytes: Vec<u8>,
    },
    /// The sender has hung up on the link.
    Close {
        link: u64,
    },
    /// For all links whose meshes have this heartbeat timeout.
    Beat {
        timeout: Duration,
        beat: Beat,
    },
    /// The first packet between ranks: the sender's listener, and its process, which the receiver may be able to watch.
    Introduction {
        listener: u64,
        process: Option<Process>,
    },
}

/// A heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Beat {
    /// When it was sent, in microseconds by the sender's clock.
    pub(crate) stamp: u64,
    /// The latest stamp that the sender has had, if it has heard anything since its last beat.
    pub(crate) echo: Option<u64>,
}
