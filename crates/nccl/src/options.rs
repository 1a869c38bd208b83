// SPDX-License-Identifier: Apache-2.0
//! `ncclConfig_t`, of any release.

use std::ffi::{c_int, c_uint};
use std::ops::RangeInclusive;

use crate::abi::MAGIC;
use crate::failure::{Result, invalid};
use crate::pointers::Versioned;

/// The struct as `int`s. Its two strings are not read.
pub(crate) type RawConfig = Versioned<[c_int; 30]>;

pub(crate) const UNSET: c_int = c_int::MIN;
const ANY: c_int = c_int::MAX;

/// Each field's name, offset, first release and values. In an earlier release's struct its place may be padding.
const FIELDS: [(&str, usize, c_uint, RangeInclusive<c_int>); 20] = [
    ("blocking", 16, 0, 0..=1),
    ("cgaClusterSize", 20, 21700, 0..=ANY),
    ("minCTAs", 24, 21700, 1..=ANY),
    ("maxCTAs", 28, 21700, 1..=ANY),
    ("splitShare", 40, 21800, 0..=1),
    ("collnetEnable", 56, 22700, 0..=1),
    ("CTAPolicy", 60, 22700, 0..=3),
    ("shrinkShare", 64, 22700, 0..=1),
    ("nvlsCTAs", 68, 22700, 1..=ANY),
    ("nChannelsPerNetPeer", 72, 22800, 1..=ANY),
    ("nvlinkCentricSched", 76, 22800, 0..=1),
    ("graphUsageMode", 80, 22900, 0..=2),
    ("numRmaCtx", 84, 22900, 0..=ANY),
    ("maxP2pPeers", 88, 23000, 0..=ANY),
    ("graphStreamOrdering", 92, 23000, 0..=1),
    ("launchOrderImplicit", 96, 23100, 0..=1),
    ("numRmaSig", 100, 23100, 0..=ANY),
    ("rmaEagerInit", 104, 23100, 0..=1),
    ("hostCftMode", 108, 23100, 0..=3),
    ("nvlsHostMode", 112, 23200, 0..=ANY),
];

/// The fields that mean something to quoit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Options {
    pub(crate) is_blocking: bool,
    pub(crate) max_ctas: Option<c_int>,
    pub(crate) mixes_graphs: bool,
    /// Whether the caller may be PyTorch 2.9, which is built with NCCL 2.27.
    pub(crate) mixes_scalars: bool,
    /// How many contexts one-sided calls may name, and how many signals in each.
    pub(crate) rma_contexts: c_int,
    pub(crate) rma_signals: c_int,
    /// Whether one-sided calls are set up with the communicator.
    pub(crate) makes_channels_at_once: bool,
}

impl Options {
    pub(crate) const DEFAULT: Options = Options {
        is_blocking: true,
        max_ctas: None,
        mixes_graphs: true,
        mixes_scalars: false,
        rma_contexts: 1,
        rma_signals: 1,
        makes_channels_at_once: false,
    };

    /// How many signals a rank has for each sender, in all contexts together.
    pub(crate) fn signals(self) -> u32 {
        (self.rma_contexts as u32).saturating_mul(self.rma_signals as u32)
    }

    /// Returns none for a null pointer.
    pub(crate) fn read(config: &RawConfig) -> Result<Option<Options>> {
        if config.is_null() {
            return Ok(None);
        }
        let header = config.header("the config", MAGIC)?;
        let words = config.read_over(header, [UNSET; 30]);
        let mut values = [None; FIELDS.len()];
        for ((name, offset, since, range), slot) in FIELDS.into_iter().zip(&mut values) {
            let is_there = header.version >= since && offset + size_of::<c_int>() <= header.size;
            *slot = Some(words[offset / size_of::<c_int>()]).filter(|&value| is_there && value != UNSET);
            if let Some(value) = slot.filter(|value| !range.contains(value)) {
                return Err(invalid!("the config's {name} cannot be {value}"));
            }
        }
        let [blocking, _, min_ctas, max_ctas, .., graph_usage, rma_contexts, _, _, _, rma_signals, rma_eager, _, _] =
            values;
        if let Some((least, most)) = min_ctas.zip(max_ctas).filter(|(least, most)| least > most) {
            return Err(invalid!("the config's minCTAs, {least}, is more than its maxCTAs, {most}"));
        }
        Ok(Some(Options {
            is_blocking: blocking != Some(0),
            max_ctas,
            mixes_graphs: graph_usage.unwrap_or(2) == 2,
            mixes_scalars: header.version / 100 == 227,
            rma_contexts: rma_contexts.unwrap_or(1).max(1),
            rma_signals: rma_signals.unwrap_or(1).max(1),
            makes_channels_at_once: rma_eager == Some(1),
        }))
    }
}
