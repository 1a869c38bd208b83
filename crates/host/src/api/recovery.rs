// SPDX-License-Identifier: Apache-2.0
//! Communicators that are made from another: to divide a job, or to carry on after a loss.

use std::sync::Arc;

use quoit_transport::control::{self, Joining, Mesh, MeshOptions, Ranks, Secret};
use serde::{Deserialize, Serialize};

use crate::base::abort::AbortToken;
use crate::base::config::Settings;
use crate::base::control_plane::ControlPlane;
use crate::rank::join::{self, ParentInfo};
use crate::{Communicator, Config, Error, Result, UniqueId};

/// A death just as the survivors finish can fail their attempt and still leave their number unchanged.
const ATTEMPTS: usize = 3;

/// Where the ranks of a communicator that was split, shrunk or grown from another came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lineage {
    parent_ranks: Vec<usize>,
    last_completed_call: u64,
}

impl Lineage {
    pub(crate) fn of(heritages: Vec<ParentInfo>) -> Lineage {
        Lineage {
            parent_ranks: heritages.iter().map(|heritage| heritage.rank).collect(),
            last_completed_call: heritages.iter().map(|heritage| heritage.last_completed_call).min().unwrap_or(0),
        }
    }

    /// The rank that each had in the parent. Newcomers come after these.
    pub fn parent_ranks(&self) -> &[usize] {
        &self.parent_ranks
    }

    /// The last of the parent's collectives that every one of them had completed, or 0. Some may have completed the next,
    /// or the rest of its group. The new communicator numbers its own from 1 again.
    pub fn last_completed_call(&self) -> u64 {
        self.last_completed_call
    }
}

/// These block until the ranks that take part have called, or for [`join_timeout`](crate::Config::join_timeout), so each
/// rank needs a thread of its own. The new communicator has this one's device and settings, and shares no memory or
/// connection with it, so either may be dropped first.
impl Communicator {
    /// Makes a communicator of the ranks that give the same `colour`, in the order of their keys and then of their
    /// ranks here. Every rank must call it, and one that gives no colour gets none.
    pub fn split(&self, colour: Option<u64>, key: i64) -> Result<Option<Communicator>> {
        self.split_as(colour, key, &self.job.settings)
    }

    /// Does what [`split`](Communicator::split) does, with the settings of `config` in place of this one's.
    pub fn split_with(&self, colour: Option<u64>, key: i64, config: &Config) -> Result<Option<Communicator>> {
        self.split_as(colour, key, &config.settings()?)
    }

    fn split_as(&self, colour: Option<u64>, key: i64, settings: &Settings) -> Result<Option<Communicator>> {
        self.refuse_if_inherited()?;
        let _span = tracing::info_span!("split", rank = self.rank(), colour).entered();
        let wishes = self.roll().all_gather(&(colour, key))?;
        let mut members: Vec<_> = (0..self.size()).filter(|&rank| wishes[rank].0 == colour).collect();
        members.sort_by_key(|&rank| wishes[rank].1);
        colour.map(|_| self.branch(&members, settings)).transpose()
    }

    /// Makes a communicator of this rank and `peer` alone, in which the lower is rank 0. Only those two call it. They can
    /// then make windows and channels without the others.
    pub fn connect(&self, peer: usize) -> Result<Communicator> {
        self.refuse_if_inherited()?;
        if peer >= self.size() || peer == self.rank() {
            return Err(Error::invalid(format_args!("rank {peer} is not another of {} ranks", self.size())));
        }
        self.branch(&[peer.min(self.rank()), peer.max(self.rank())], &self.job.settings)
    }

    /// Makes a communicator without the `excluded` ranks, which need not call. All others must, with the same ranks, and
    /// keep their order. If one more is lost meanwhile, the error names it.
    ///
    /// Of sides that leave each other out, at most one goes on. So a shrink needs the consent of most ranks that are not
    /// known to have died or left, or of half and the lowest. Excluded ranks that can be reached give it unasked, to the
    /// first side that they hear of. The error is [`Error::Minority`] if too few can be reached, and [`Error::Expelled`]
    /// if another side came first. [`Config::force_shrink`] is for a caller who knows better.
    ///
    /// It first waits for this rank's queued calls; [`revoke`](Communicator::revoke) ends them. If any call has
    /// failed, it lets held streams go on. If none has, this communicator can still be used.
    ///
    /// ```
    /// # let mut comms = quoit::Communicator::local(&[quoit::Device::cpu(); 2], &quoit::Config::default())?;
    /// drop(comms.remove(0));
    /// let comm = &comms[0];
    /// let Err(quoit::Error::PeerLost { rank, .. }) = comm.barrier().and(comm.synchronize()) else { panic!() };
    /// let survivors = comm.shrink(&[rank])?;
    /// assert_eq!((survivors.rank(), survivors.size()), (0, 1));
    /// survivors.barrier().and(survivors.synchronize())?;
    /// # Ok::<(), quoit::Error>(())
    /// ```
    pub fn shrink(&self, excluded: &[usize]) -> Result<Communicator> {
        self.shrink_as(excluded, &self.job.settings)
    }

    /// Does what [`shrink`](Communicator::shrink) does, with the settings of `config` in place of this one's. Its
    /// [`force_shrink`](Config::force_shrink) holds for this call alone.
    pub fn shrink_with(&self, excluded: &[usize], config: &Config) -> Result<Communicator> {
        self.shrink_as(excluded, &config.settings()?)
    }

    fn shrink_as(&self, excluded: &[usize], settings: &Settings) -> Result<Communicator> {
        self.refuse_if_inherited()?;
        let _span = tracing::info_span!("shrink", rank = self.rank(), ?excluded).entered();
        let mut stays = vec![true; self.size()];
        for &rank in excluded {
            let unknown = || Error::invalid(format_args!("rank {rank} is not one of {} ranks", self.size()));
            *stays.get_mut(rank).ok_or_else(unknown)? = false;
        }
        if !stays[self.rank()] {
            return Err(Error::invalid(format_args!("rank {} is excluded, and so must not call shrink", self.rank())));
        }
        let (members, outcasts): (Vec<_>, Vec<_>) = (0..self.size()).partition(|&rank| stays[rank]);
        self.reclaimer.note_outcasts(&outcasts);
        self.come_to_rest();
        let mut inherited = settings.clone();
        inherited.force_shrink = self.job.settings.force_shrink;
        let child = self.take_over(&members, settings.force_shrink, &inherited)?;
        self.seat.mesh.set_lives_on(true);
        Ok(child)
    }

    /// Does what [`shrink`](Communicator::shrink) does, but the ranks agree among themselves on who is left, however many
    /// more are lost meanwhile. They leave out those that have died, fallen silent, been aborted or been dropped.
    ///
    /// A lost rank may be alive beyond a partition, unless a rank under the same kernel has seen its process end. The rest
    /// must outnumber such ranks, or match them and have the lowest. Otherwise the error is [`Error::Minority`], whatever
    /// [`Config::force_shrink`] says.
    pub fn shrink_to_survivors(&self) -> Result<Communicator> {
        self.refuse_if_inherited()?;
        let _span = tracing::info_span!("shrink_to_survivors", rank = self.rank()).entered();
        self.come_to_rest();
        let agree = |is_ready: bool| {
            let agreement = self.seat.mesh.agree(is_ready.into(), self.job.settings.join_timeout());
            agreement.map_err(|error| self.roll().error(error))
        };
        let (mut members, mut attempts) = (agree(true)?.members, 0);
        loop {
            tracing::info!(rank = self.rank(), "the survivors are {}", Ranks(&members));
            // The attempt may fail on some ranks alone, so none takes it until all are known to have.
            let attempt = self.take_over(&members, false, &self.job.settings);
            let outcome = agree(attempt.is_ok()).inspect_err(|error| {
                // The others may have taken it, and must learn why this rank has not.
                attempt.iter().for_each(|child| child.give_up(error));
            })?;
            attempts = if outcome.members == members { attempts + 1 } else { 0 };
            match attempts {
                0 => members = outcome.members,
                _ if outcome.least == 1 => return attempt.inspect(|_| self.seat.mesh.set_lives_on(true)),
                ATTEMPTS => return attempt.and(Err(Error::bootstrap("another rank could not make the communicator"))),
                _ => {}
            }
        }
    }

    /// Makes a communicator of `size` ranks, in which these keep their numbers. Every rank must call it, and one or more
    /// must give a new `id`. The newcomers [`join`](Communicator::join) with that id and the remaining numbers.
    pub fn grow(&self, id: Option<&UniqueId>, size: usize) -> Result<Communicator> {
        self.grow_as(id, size, &self.job.settings)
    }

    /// Does what [`grow`](Communicator::grow) does, with the settings of `config` in place of this one's.
    pub fn grow_with(&self, id: Option<&UniqueId>, size: usize, config: &Config) -> Result<Communicator> {
        self.grow_as(id, size, &config.settings()?)
    }

    fn grow_as(&self, id: Option<&UniqueId>, size: usize, settings: &Settings) -> Result<Communicator> {
        self.refuse_if_inherited()?;
        if !(self.size()..=control::MAX_RANKS).contains(&size) {
            return Err(Error::invalid(format_args!(
                "{size} ranks is not from {} to {}",
                self.size(),
                control::MAX_RANKS
            )));
        }
        let _span = tracing::info_span!("grow", rank = self.rank(), size).entered();
        let (secret, nonce) = (self.seat.mesh.secret(), crate::base::name::random_name()?);
        let own = id.map(|id| Sealed { nonce, bytes: id.to_bytes().to_vec() }.toggled(&secret));
        let offers = self.roll().all_gather(&own)?;
        let mut ids = offers.into_iter().enumerate().filter_map(|(rank, id)| Some((rank, id?.toggled(&secret).bytes)));
        let (giver, id) = ids.next().ok_or_else(|| Error::invalid("no rank gave an id to grow with"))?;
        if let Some((other, _)) = ids.find(|(_, other)| *other != id) {
            return Err(Error::invalid(format_args!("ranks {giver} and {other} gave different ids to grow with")));
        }
        let (meeting, rank) = (UniqueId::from_bytes(&id)?.meeting((self.rank(), size), settings)?, self.rank());
        self.beget(&[], settings, |options| self.seat.mesh.grow(Joining { rendezvous: meeting, rank, size, options }))
    }

    /// Where this communicator's ranks came from, if this rank made it out of another.
    pub fn lineage(&self) -> Option<&Lineage> {
        self.lineage.as_ref()
    }

    fn roll(&self) -> ControlPlane<'_> {
        ControlPlane { mesh: &self.seat.mesh, timeout: self.job.settings.join_timeout(), names: &[] }
    }

    fn give_up(&self, error: &Error) {
        match error {
            Error::Aborted { .. } => self.abort(),
            _ => self.job.health.leave(self.rank(), &error.to_string()),
        }
    }

    /// Leaves no call of this rank's running or holding its stream.
    fn come_to_rest(&self) {
        if self.synchronize().and_then(|()| self.check()).is_err() || self.reclaimer.has_lost_a_borrower() {
            // If it fails, `beget` tries again and says why.
            let _ = self.revoke_and_reclaim();
            // Calls that are still behind the caller's own work will fail as they begin.
            let _ = self.synchronize();
        }
    }

    fn branch(&self, members: &[usize], settings: &Settings) -> Result<Communicator> {
        self.beget(members, settings, |options| self.seat.mesh.branch(members, options))
    }

    /// A branch that is to go on as the job. A rank that fails to make it is still in the job by this communicator.
    fn take_over(&self, members: &[usize], is_forced: bool, settings: &Settings) -> Result<Communicator> {
        let child = self.beget(members, settings, |options| self.seat.mesh.shrink(members, is_forced, options))?;
        child.seat.mesh.set_lives_on(false);
        Ok(child)
    }

    /// Until the child is made, its errors call its ranks by their `names` here, and this rank's abort ends it.
    fn beget(
        &self,
        names: &[usize],
        settings: &Settings,
        link_up: impl FnOnce(MeshOptions) -> control::Result<Mesh>,
    ) -> Result<Communicator> {
        self.reclaimer.reclaim_if_failed()?;
        let (settings, device) = (settings.clone(), self.device());
        let switch = AbortToken::new(settings.abort_handle.as_ref());
        let heritage = ParentInfo { rank: self.rank(), last_completed_call: self.last_completed_call() };
        let options = settings.mesh_options(device, &switch.flag)?;
        self.seat.switch.offspring.attach(&switch);
        let mesh = link_up(options).map_err(|error| self.roll().error(error));
        let child = mesh.and_then(|mesh| join::descend(mesh, device, settings, Arc::clone(&switch), heritage, names));
        self.seat.switch.offspring.detach(&switch);
        child
    }
}

/// An id on its way between ranks. It holds a secret, and the control plane is not encrypted.
#[derive(Debug, Serialize, Deserialize)]
struct Sealed {
    nonce: u128,
    bytes: Vec<u8>,
}

impl Sealed {
    /// Seals it, or opens it.
    fn toggled(mut self, secret: &Secret) -> Sealed {
        let pad = (0u32..).flat_map(|block| secret.tag(&[b"grow", &self.nonce.to_le_bytes(), &block.to_le_bytes()]));
        self.bytes.iter_mut().zip(pad).for_each(|(byte, pad)| *byte ^= pad);
        self
    }
}

#[test]
fn stored_samples_keep_their_meaning() {
    crate::samples::check_message::<Sealed>("sealed id");
}
