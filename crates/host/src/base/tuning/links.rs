// SPDX-License-Identifier: Apache-2.0
//! What each kind of link costs. The names here are those of the stored format, and so are kept for good.

use std::ops::{Index, IndexMut, RangeInclusive};

use crate::base::topology::Link;

/// A kind of link that has figures of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Path {
    Within(Link),
    Network,
}

pub(super) const PATHS: [(Path, &str); 6] = [
    (Path::Within(Link::HostMemory), "host_memory"),
    (Path::Within(Link::SameGpu), "same_gpu"),
    (Path::Within(Link::Nvlink), "nvlink"),
    (Path::Within(Link::Pcie), "pcie"),
    (Path::Within(Link::ThroughHost), "through_host"),
    (Path::Network, "network"),
];

/// Ranks on one GPU share its bandwidths, and there the plain one counts reads and writes. Elsewhere they are
/// what one rank, or one NIC, can send.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Figures {
    /// What a call costs besides its hops and its bytes.
    pub(crate) launch_us: f64,
    /// A hop of data that carries its own flags; or a hop across the network.
    pub(crate) latency_us: f64,
    /// A hop of plain data, with a fence and a flag after it.
    pub(crate) fenced_latency_us: f64,
    /// What each peer after the first adds to a hop.
    pub(crate) per_peer_us: f64,
    pub(crate) bandwidth_gbs: f64,
    /// The payload of data that carries its own flags.
    pub(crate) flagged_gbs: f64,
    /// How much of either is left when ranks send to all peers, and not to one.
    pub(crate) all_to_all_share: f64,
}

pub(crate) struct Field {
    pub(crate) name: &'static str,
    pub(crate) range: RangeInclusive<f64>,
    pub(crate) place: fn(&mut Figures) -> &mut f64,
}

macro_rules! fields {
    ($($name:ident $range:expr,)*) => {
        [$(Field { name: stringify!($name), range: $range, place: |figures| &mut figures.$name },)*]
    };
}

pub(crate) static FIELDS: [Field; 7] = fields! {
    launch_us 0.0..=1e6,
    latency_us 0.0..=1e6,
    fenced_latency_us 0.0..=1e6,
    per_peer_us 0.0..=1e6,
    bandwidth_gbs 1e-6..=1e6,
    flagged_gbs 1e-6..=1e6,
    all_to_all_share 1e-3..=1.0,
};

impl Field {
    pub(crate) fn of(&self, mut figures: Figures) -> f64 {
        *(self.place)(&mut figures)
    }
}

impl Path {
    pub(crate) fn name(self) -> &'static str {
        PATHS[self.index()].1
    }

    /// The fields that a measurement can tell.
    pub(crate) fn fields(self) -> impl Iterator<Item = &'static Field> {
        FIELDS.iter().filter(move |field| match self {
            Path::Network => matches!(field.name, "latency_us" | "bandwidth_gbs"),
            Path::Within(link) => link == Link::Pcie || field.name != "all_to_all_share",
        })
    }

    fn index(self) -> usize {
        PATHS.iter().position(|&(path, _)| path == self).unwrap_or(0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Links([Figures; PATHS.len()]);

impl Links {
    /// Every link costs nothing.
    pub(super) const FREE: Links = Links(
        [Figures {
            launch_us: 0.0,
            latency_us: 0.0,
            fenced_latency_us: 0.0,
            per_peer_us: 0.0,
            bandwidth_gbs: 1e6,
            flagged_gbs: 1e6,
            all_to_all_share: 1.0,
        }; PATHS.len()],
    );

    /// The figures that are not the built-in ones, each named as `link.field`.
    pub(super) fn changed(self) -> impl Iterator<Item = (String, f64)> {
        let all = PATHS.iter().flat_map(|&(path, _)| FIELDS.iter().map(move |field| (path, field)));
        all.filter(move |&(path, field)| field.of(self[path]) != field.of(Links::default()[path]))
            .map(move |(path, field)| (format!("{}.{}", path.name(), field.name), field.of(self[path])))
    }
}

impl Index<Path> for Links {
    type Output = Figures;

    fn index(&self, path: Path) -> &Figures {
        &self.0[path.index()]
    }
}

impl IndexMut<Path> for Links {
    fn index_mut(&mut self, path: Path) -> &mut Figures {
        &mut self.0[path.index()]
    }
}
