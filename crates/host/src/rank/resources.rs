// SPDX-License-Identifier: Apache-2.0
//! What a rank's kernels need for as long as they may run, which can be longer than their communicator lasts.

use crate::device::KeepAlive;
use crate::memory::Node;
use crate::proxy::RegionMemory;
use crate::runtime::MonitorTask;

pub(crate) struct Resources {
    pub(crate) node: Node,
    /// The memory that they share with their proxy, if the job spans hosts.
    pub(crate) region: Option<RegionMemory>,
    /// That of its timeline.
    pub(super) _others: Vec<KeepAlive>,
    pub(super) _monitor: MonitorTask,
}
