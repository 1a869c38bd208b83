// SPDX-License-Identifier: Apache-2.0
//! The machines that one GPU can be shown as.

use std::fmt;

/// How many GPUs a machine has.
pub const GPUS: usize = 4;

/// One of a machine's GPUs. It is the same in every process, as its ordinal need not be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Gpu(pub(crate) usize);

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "GPU {}", self.0)
    }
}

/// What joins the GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    /// NVLink joins every pair.
    Nvlink,
    /// Every pair has peer access by PCIe.
    Pcie,
    /// No pair has peer access, as among GeForces.
    Apart,
    /// As `Pcie`, but the writes of GPU 1 to its peers are lost, as a switch with ACS can lose them.
    Lossy,
    /// As `Pcie`, but a context can enable only one peer.
    OnePeer,
    /// The process sees only one GPU, and its control group hides the rest.
    Hidden {
        /// Which it sees.
        own: usize,
    },
}

impl Machine {
    /// The machine of that name, as the process with this number sees it.
    pub fn named(name: &str, process: usize) -> Result<Machine, String> {
        let named = [
            ("nvlink", Machine::Nvlink),
            ("pcie", Machine::Pcie),
            ("apart", Machine::Apart),
            ("lossy", Machine::Lossy),
            ("one-peer", Machine::OnePeer),
            ("hidden", Machine::Hidden { own: process % GPUS }),
        ];
        let found = named.iter().find(|(known, _)| *known == name);
        found.map(|&(_, machine)| machine).ok_or_else(|| format!("`{name}` is not one of {:?}", named.map(|it| it.0)))
    }

    /// The GPUs that the process sees, by ordinal.
    pub(crate) fn visible(self) -> impl ExactSizeIterator<Item = Gpu> {
        match self {
            Machine::Hidden { own } => own..own + 1,
            _ => 0..GPUS,
        }
        .map(Gpu)
    }

    pub(crate) fn ordinal(self, gpu: Gpu) -> Option<i32> {
        self.visible().position(|visible| visible == gpu).map(|ordinal| ordinal as i32)
    }

    /// As in CUDA, no GPU is its own peer.
    pub(crate) fn are_peers(self, one: Gpu, other: Gpu) -> bool {
        one != other && !matches!(self, Machine::Apart | Machine::Hidden { .. })
    }

    pub(crate) fn loses_writes(self, from: Gpu, to: Gpu) -> bool {
        self == Machine::Lossy && from == Gpu(1) && to != from
    }

    pub(crate) fn most_peers(self) -> usize {
        if self == Machine::OnePeer { 1 } else { GPUS }
    }
}
