// SPDX-License-Identifier: Apache-2.0
//! The settings that only narrow a choice. They may differ between ranks, and the job uses what all allow.

use serde::{Deserialize, Serialize};

use super::choices::{Algorithm, Check, PeerAccess, TransportKind};
use super::settings::Settings;
use crate::{Error, Result};

/// What one rank allows, and what it insists on.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Allowance {
    /// By their names, so that the wire does not hang on the order of a public enum.
    algorithm: String,
    transport_kind: String,
    peer_access: String,
    rank_order: bool,
    batch_invariant: bool,
    direct: bool,
    through_host: bool,
    ll128: bool,
    multicast: bool,
    checks_closely: bool,
    pub(crate) is_traced: bool,
    max_blocks: Option<usize>,
    scratch: usize,
}

impl Settings {
    pub(crate) fn allowance(&self) -> Allowance {
        let Settings { rank_order, batch_invariant, direct, ll128, multicast, max_blocks, scratch, .. } = *self;
        Allowance {
            algorithm: self.algorithm.to_string(),
            transport_kind: self.transport_kind.to_string(),
            peer_access: self.peer_access.to_string(),
            rank_order,
            batch_invariant,
            direct,
            through_host: self.through_host,
            ll128,
            multicast,
            checks_closely: self.check == Check::Debug,
            is_traced: self.trace.is_some(),
            max_blocks,
            scratch,
        }
    }

    /// Takes every rank's allowance, and so comes to the same on all. Errors call a rank by its `name`.
    pub(crate) fn narrow(&mut self, all: &[Allowance], name: impl Fn(usize) -> usize) -> Result<()> {
        let first = |has: fn(&Allowance) -> bool| all.iter().position(has).map(&name);
        // `auto` allows any choice, and each other value only itself.
        let choice = |variable, of: fn(&Allowance) -> &str| {
            let mut chosen = all.iter().map(of).enumerate().filter(|&(_, value)| value != "auto");
            let (rank, value) = chosen.next().unwrap_or((0, "auto"));
            match chosen.find(|&(_, other)| other != value) {
                None => Ok((name(rank), value)),
                Some((other, theirs)) => Err(Error::bootstrap(format_args!(
                    "ranks disagree on {variable}: rank {} has {value}, rank {} has {theirs}",
                    name(rank),
                    name(other)
                ))),
            }
        };
        let (chooser, algorithm) = choice("QUOIT_ALGORITHM", |it| &it.algorithm)?;
        self.algorithm = algorithm.parse::<Algorithm>()?;
        self.transport_kind = choice("QUOIT_TRANSPORT", |it| &it.transport_kind)?.1.parse::<TransportKind>()?;
        let orders = [
            ("QUOIT_RANK_ORDER", first(|it| it.rank_order), self.algorithm.allows_rank_order()),
            ("QUOIT_BATCH_INVARIANT", first(|it| it.batch_invariant), self.algorithm.allows_batch_invariance()),
        ];
        if let Some((variable, Some(rank), _)) = orders.into_iter().find(|(_, rank, fits)| rank.is_some() && !fits) {
            return Err(Error::bootstrap(format_args!(
                "ranks disagree: rank {chooser} has QUOIT_ALGORITHM={algorithm}, which rules out rank {rank}'s {variable}"
            )));
        }
        let accesses = all.iter().map(|it| it.peer_access.parse::<PeerAccess>()).collect::<Result<Vec<_>>>()?;
        // `auto` allows a little less than `any`.
        let nearest = accesses.into_iter().min_by_key(|&access| (access.farthest(), access == PeerAccess::Any));
        self.peer_access = nearest.unwrap_or(self.peer_access);
        for allowance in all {
            self.rank_order |= allowance.rank_order;
            self.batch_invariant |= allowance.batch_invariant;
            self.direct &= allowance.direct;
            self.through_host &= allowance.through_host;
            self.ll128 &= allowance.ll128;
            self.multicast &= allowance.multicast;
            self.check = if allowance.checks_closely { Check::Debug } else { self.check };
            self.max_blocks = self.max_blocks.into_iter().chain(allowance.max_blocks).min();
            self.scratch = self.scratch.min(allowance.scratch);
        }
        Ok(())
    }
}

#[test]
fn stored_samples_keep_their_meaning() {
    crate::samples::check_message::<Allowance>("allowance");
}
