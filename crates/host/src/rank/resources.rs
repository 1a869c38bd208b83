// SPDX-License-Identifier: Apache-2.0
//! What a rank's kernels need for as long as they may run, which can be longer than their communicator lasts.

use std::sync::Arc;

use crate::device::{KeepAlive, Memory};
use crate::runtime::MonitorTask;

pub(crate) struct Resources {
    /// Those of the host's ranks, in order. Every kernel writes to all of them.
    pub(crate) scratches: Vec<Arc<dyn Memory>>,
    /// The memory of its proxy and of its timeline.
    pub(super) _others: Vec<KeepAlive>,
    pub(super) _monitor: MonitorTask,
}
