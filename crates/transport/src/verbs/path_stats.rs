// SPDX-License-Identifier: Apache-2.0
//! What all of a rank's transports share about their paths.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::lock;

/// Counts, and warnings of paths that have failed.
///
/// A silent loss takes half a second to show. Without warnings a call would spend that on each direction and each
/// transport in turn. All accesses are relaxed, as the lock orders what needs it.
#[derive(Debug, Default)]
pub struct PathStats {
    pub(super) failovers: AtomicU64,
    pub(super) recoveries: AtomicU64,
    /// The number of the latest warning about each peer and local port, and of the latest of all.
    warnings: Mutex<BTreeMap<(usize, usize), u64>>,
    latest: AtomicU64,
}

impl PathStats {
    /// How often a path that was up has failed, and how often such a one has come back.
    pub fn counts(&self) -> (u64, u64) {
        (self.failovers.load(Relaxed), self.recoveries.load(Relaxed))
    }

    pub(super) fn warn(&self, peer: usize, port: usize) {
        let mut warnings = lock(&self.warnings);
        warnings.insert((peer, port), self.latest.fetch_add(1, Relaxed) + 1);
    }

    /// The peers and ports of the warnings after the first `read`, which it updates.
    pub(super) fn news(&self, read: &mut u64) -> Vec<(usize, usize)> {
        if self.latest.load(Relaxed) == *read {
            return Vec::new();
        }
        let warnings = lock(&self.warnings);
        let before = std::mem::replace(read, self.latest.load(Relaxed));
        warnings.iter().filter(|&(_, &number)| number > before).map(|(&path, _)| path).collect()
    }
}
