// SPDX-License-Identifier: Apache-2.0
//! The call that a rank's caller last tried and could not make. No peer can see that, and one may be waiting for it.

use std::collections::BTreeMap;
use std::time::Instant;

use super::timers::SUSPICION;

/// What could not be made. It is for libnccl too, which refuses some calls itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refused {
    /// A collective, a send or a receive.
    Call,
    /// A call that blocks until other ranks have made it too, such as making a window.
    SetUp,
    /// One of those that makes a communicator out of this one. Ranks wait for it even after a fault.
    Child,
    /// A buffer, without which the next call may not be made.
    Buffer,
    /// Any later call, as the communicator has been finalized.
    Everything,
}

/// Where a rank is in its program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Position {
    /// How many collectives it has issued, which is the one count that all ranks have in common.
    pub(super) collectives: u64,
    /// How many calls it has made, of any kind.
    pub(super) calls: u64,
}

pub(super) struct Refusal {
    pub(super) what: Refused,
    pub(super) reason: String,
    pub(super) since: Instant,
    position: Position,
    /// Whether the rank has been seen to move on, other than by a call.
    is_overtaken: bool,
}

#[derive(Default)]
pub(super) struct LastRefusal(Option<Refusal>);

impl LastRefusal {
    /// A caller that keeps trying in vain gets no more time for that.
    pub(super) fn set(&mut self, what: Refused, reason: String, position: Position, now: Instant) {
        let earlier = self.standing(position);
        if earlier.is_none_or(|earlier| earlier.what != Refused::Everything) {
            let since = earlier.map_or(now, |earlier| earlier.since);
            self.0 = Some(Refusal { what, reason, since, position, is_overtaken: false });
        }
    }

    /// For a graph's replay, which may have been the call; or for a buffer that could be made after all.
    pub(super) fn overtake(&mut self, is_concerned: impl Fn(Refused) -> bool) {
        if let Some(refusal) = self.0.as_mut().filter(|refusal| is_concerned(refusal.what)) {
            refusal.is_overtaken = true;
        }
    }

    /// The refusal, unless a call has followed it.
    pub(super) fn standing(&self, position: Position) -> Option<&Refusal> {
        let stands = |refusal: &&Refusal| !refusal.is_overtaken && refusal.position == position;
        self.0.as_ref().filter(|refusal| refusal.what == Refused::Everything || stands(refusal))
    }

    /// After how many collectives the rank last had a call refused.
    pub(super) fn mark(&self) -> Option<u64> {
        self.0
            .as_ref()
            .filter(|refusal| refusal.what != Refused::Everything)
            .map(|refusal| refusal.position.collectives)
    }

    /// What keeps this rank from a call that a rank with that `mark` waits for. If that one has had a call refused too,
    /// and no sooner, both have run the same line of their program. Then this one has moved on as well, and is merely late.
    pub(super) fn obstacle(&self, position: Position, mark: Option<u64>) -> Option<&Refusal> {
        self.standing(position).filter(|_| self.mark().is_none() || mark < self.mark())
    }
}

/// The connects that have failed on this rank alone, by their names. The rank may go on without one, and then comes to wait for
/// a peer that is still in it. So unlike the last refusal, these stand whatever calls follow.
#[derive(Default)]
pub(super) struct FailedConnects {
    untold: BTreeMap<String, Refusal>,
    /// When the peers of the latest others were told.
    told: BTreeMap<String, Instant>,
}

impl FailedConnects {
    pub(super) fn add(&mut self, name: String, reason: String, position: Position, now: Instant) {
        self.untold.insert(name, Refusal { what: Refused::Child, reason, since: now, position, is_overtaken: false });
    }

    /// For one whose peer is being told.
    pub(super) fn tell(&mut self, name: &str, now: Instant) {
        self.told.retain(|_, &mut since| now - since < SUSPICION);
        if let Some((name, _)) = self.untold.remove_entry(name) {
            self.told.insert(name, now);
        }
    }

    /// Whether a probe from the peer's wait in this connect may have crossed the news that ends it.
    pub(super) fn was_just_told(&self, name: &str, now: Instant) -> bool {
        self.told.get(name).is_some_and(|&since| now - since < SUSPICION)
    }

    /// For one that is being tried again.
    pub(super) fn remove(&mut self, name: &str) {
        self.untold.remove(name);
    }

    /// For a peer that waits in this connect, with that `mark`. If it has had a call refused too, and no sooner, or if a later
    /// collective has `finished`, the peer has gone on as well, and this is a new connect.
    pub(super) fn forget_if_outdated(&mut self, name: &str, mark: Option<u64>, finished: u64) {
        let issued = self.get(name).map(|failed| failed.position.collectives);
        if issued.is_some_and(|issued| mark >= Some(issued) || finished > issued) {
            self.remove(name);
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<&Refusal> {
        self.untold.get(name)
    }
}
