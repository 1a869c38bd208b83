// SPDX-License-Identifier: Apache-2.0
//! A machine's InfiniBand and RoCE ports, as plain data. Nothing here needs libibverbs, so a process that lacks it can still
//! say which ports it has had to do without.

mod filter;
mod list;
mod table;

pub use filter::PortFilter;
pub use list::{Port, Unfit, list};
pub use table::{Gid, Kind, PortState};

/// The ports that a rank is to use.
#[derive(Clone, Debug)]
pub struct Choice {
    /// The kind of address that all of the job's ranks use.
    pub kind: Kind,
    /// The one entry of its GID table that a RoCE port may use, if that is set.
    pub gid_index: Option<u8>,
    /// The best first. Each says whether it is near; the others stand by until no near one works.
    pub ports: Vec<(Port, bool)>,
}
