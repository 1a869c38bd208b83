// SPDX-License-Identifier: Apache-2.0
//! Settings that take one of a few named values.

use std::fmt;
use std::str::FromStr;

use crate::base::parse::parse_choice;
use crate::base::topology::Distance;
use crate::{Error, Result};

macro_rules! choice {
    (
        $(#[$doc:meta])* $type:ident {
            $($(#[$variant_doc:meta])* $variant:ident [$name:literal $(, $alias:literal)*],)*
        }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $type {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $type {
            pub(super) fn parse(text: &str) -> Result<$type, String> {
                parse_choice(text, &[$(($type::$variant, &[$name $(, $alias)*]),)*])
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<$type> {
                $type::parse(text).map_err(Error::invalid)
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(match self {
                    $($type::$variant => $name,)*
                })
            }
        }
    };
}

choice! {
    /// How a call's data travels. Each of these handles any size.
    Algorithm {
        /// The best for each call's size and the links between the ranks.
        Auto ["auto"],
        /// Every rank sends everything to every rank, as flagged lines.
        OneShot ["one-shot", "one-shot-ll"],
        /// Flagged lines, as a reduce-scatter and then an all-gather.
        TwoShot ["two-shot", "two-shot-ll"],
        /// Ranks read and write one another's buffers, or stage if any is out of reach.
        Direct ["direct"],
        /// A pipeline through scratch memory.
        Staged ["staged"],
        /// A ring, with a fence for each tile.
        Ring ["ring", "ring-simple"],
        /// A ring of flagged lines.
        RingLl ["ring-ll"],
        /// Loads and stores within each host, and a pipeline through a tree of hosts along each rail. On one host it is `Auto`.
        Hierarchical ["hierarchical"],
    }
}

impl Algorithm {
    pub(super) fn allows_rank_order(self) -> bool {
        self.allows_batch_invariance() && self != Algorithm::Hierarchical
    }

    pub(super) fn allows_batch_invariance(self) -> bool {
        !matches!(self, Algorithm::Ring | Algorithm::RingLl)
    }
}

choice! {
    /// What a failed call does to a stream that the caller owns, where later work may be waiting to
    /// consume its result.
    OnFault {
        /// Keep the stream waiting until the communicator is aborted, revoked, shrunk or dropped. Trap if that takes
        /// longer than [`Config::hold_timeout`](crate::Config::hold_timeout).
        Hold ["hold"],
        /// Let the stream go on. The caller must check the communicator before trusting a result.
        Continue ["continue"],
        /// Trap at once, so that every later CUDA call in the context fails.
        Trap ["trap"],
    }
}

choice! {
    /// How closely calls are checked.
    Check {
        /// All that costs next to nothing, including that ranks agree on each call.
        Normal ["normal", "default"],
        /// Also that a caller's buffers are usable from end to end, and that all ranks give the same windows and offsets.
        Debug ["debug"],
    }
}

choice! {
    /// How far apart two GPUs of a machine may be, and still address each other's memory. Where they may not, or cannot,
    /// the built-in calls go through host memory.
    PeerAccess {
        /// `Any` for windows and users' kernels, and `Socket` for the built-in calls.
        Auto ["auto"],
        /// No ranks do, not even on one GPU or on the CPU.
        Off ["off", "none"],
        /// Those that NVLink joins.
        Nvlink ["nvlink"],
        /// Also those under one PCIe switch.
        Switch ["switch"],
        /// Also those on one CPU socket.
        Socket ["socket"],
        /// All that can.
        Any ["any"],
    }
}

impl PeerAccess {
    /// The farthest that it allows, or None if it allows none.
    pub(crate) fn farthest(self) -> Option<Distance> {
        match self {
            PeerAccess::Off => None,
            PeerAccess::Nvlink => Some(Distance::Nvlink),
            PeerAccess::Switch => Some(Distance::Switch),
            PeerAccess::Socket => Some(Distance::Socket),
            PeerAccess::Any | PeerAccess::Auto => Some(Distance::AcrossSockets),
        }
    }
}

choice! {
    /// What carries data between hosts.
    TransportKind {
        /// `Ib` if all ranks have working ports of one kind, and otherwise `Tcp`.
        Auto ["auto"],
        /// InfiniBand or RoCE, which needs the `ib` feature.
        Ib ["ib", "infiniband", "roce", "rdma", "verbs"],
        /// TCP.
        Tcp ["tcp", "socket"],
    }
}
