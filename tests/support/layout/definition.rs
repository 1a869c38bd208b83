// SPDX-License-Identifier: Apache-2.0
//! What a layout is made of.

use std::time::Duration;

use super::router::Path;
use super::{gpus, worker};

/// Seats, over which each job's ranks are dealt, and the processes and the network that they are in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// A letter for each seat, which names its host.
    pub(super) hosts: &'static str,
    pub(super) process_each: bool,
    pub(super) network: Option<Wiring>,
    pub(super) variable: Option<(&'static str, &'static str)>,
    /// A test runs one in this many of its cases.
    pub(super) thinning: usize,
    pub(super) allowance: Duration,
}

/// How hosts in network namespaces are joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wiring {
    Cables { set_up: &'static str },
    Routed(Path),
}

impl Layout {
    /// One new process, whose threads pose as the hosts.
    pub const fn posing(hosts: &'static str) -> Layout {
        Layout { hosts, process_each: false, network: None, variable: None, thinning: 1, allowance: Duration::ZERO }
    }

    /// A new process for each seat.
    pub const fn processes(hosts: &'static str) -> Layout {
        Layout { process_each: true, ..Layout::posing(hosts) }
    }

    /// Puts hosts `a` and `b` in network namespaces, joined by their `eth0` and by their `eth1`, which needs root.
    /// Each runs the shell commands in `set_up`, with `HOST` as 1 or 2.
    pub const fn in_namespaces(self, set_up: &'static str) -> Layout {
        Layout { network: Some(Wiring::Cables { set_up }), ..self }
    }

    /// Puts each seat, which must be a host of its own, in a network namespace with such a `path` to every other. That
    /// needs root too.
    pub const fn routed(self, path: Path) -> Layout {
        Layout { network: Some(Wiring::Routed(path)), ..self }
    }

    pub const fn with_variable(self, name: &'static str, value: &'static str) -> Layout {
        Layout { variable: Some((name, value)), ..self }
    }

    /// Lets no rank map another's device memory, so that those of a host's letter go through host memory.
    pub const fn without_peer_access(self) -> Layout {
        self.with_variable("QUOIT_PEER_ACCESS", "off")
    }

    /// Has the stand-in show the GPU as its machine of that name.
    pub const fn with_gpus(self, machine: &'static str) -> Layout {
        self.with_variable(gpus::GPUS, machine)
    }

    /// Gives hosts `a` and `b` their ends of the two Soft-RoCE rails.
    pub const fn with_verbs(self) -> Layout {
        self.with_variable(worker::VERBS, "1")
    }

    /// Adds to the time limit, for a step that is not quoit's.
    pub const fn allowing(self, allowance: Duration) -> Layout {
        Layout { allowance, ..self }
    }

    pub(super) const fn thinned(self, thinning: usize) -> Layout {
        Layout { thinning, ..self }
    }
}
