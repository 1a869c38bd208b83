// SPDX-License-Identifier: Apache-2.0
//! Communicators that are made from another: to divide a job, or to carry on after a loss.

use std::sync::Arc;

use quoit_transport::control::{self, Joining, Mesh, MeshOptions, Ranks};

use crate::base::config::Settings;
use crate::base::job::SetUp;
use crate::base::sealed::Sealed;
use crate::base::set_up::Takers;
use crate::monitor::{Event, Refused};
use crate::rank::join::{Joiner, make_room_to_join};
use crate::rank::lineage::ParentInfo;
use crate::{Communicator, Config, Error, Lineage, Result, UniqueId};

/// A death just as the survivors finish can fail their attempt and still leave their number unchanged.
const ATTEMPTS: usize = 3;

/// These block until the ranks that take part have called, or for [`join_timeout`](crate::Config::join_timeout), so each
/// rank needs a thread of its own. The new communicator has this one's device and settings, and shares no memory
/// with it, so either may be dropped first.
impl Communicator {
    /// Makes a communicator of the ranks that give the same `colour`, in the order of their keys and then of their
    /// ranks here. Every rank must call it, and one that gives no colour gets none.
    pub fn split(&self, colour: Option<u64>, key: i64) -> Result<Option<Communicator>> {
        self.split_as(colour, key, &self.comm().job.settings)
    }

    /// Does what [`split`](Communicator::split) does, with the settings of `config` in place of this one's.
    pub fn split_with(&self, colour: Option<u64>, key: i64, config: &Config) -> Result<Option<Communicator>> {
        self.split_as(colour, key, &self.noting_refusal("split", config.settings())?)
    }

    fn split_as(&self, colour: Option<u64>, key: i64, settings: &Settings) -> Result<Option<Communicator>> {
        self.comm().refuse_if_inherited()?;
        let _span = tracing::info_span!("split", rank = self.rank(), colour).entered();
        let set_up = self.begin("split", Takers::All);
        let choices = set_up.exchange(Ok((colour, key)))?;
        let mut members: Vec<_> = (0..self.size()).filter(|&rank| choices[rank].0 == colour).collect();
        members.sort_by_key(|&rank| choices[rank].1);
        set_up.divide(members[0]);
        colour.map(|_| self.branch(set_up, &members, settings)).transpose()
    }

    /// Makes a communicator of this rank and `peer` alone, in which the lower is rank 0. Only those two call it. They can
    /// then make windows and channels without the others.
    pub fn connect(&self, peer: usize) -> Result<Communicator> {
        self.comm().refuse_if_inherited()?;
        if peer >= self.size() || peer == self.rank() {
            let error = Error::invalid(format_args!("rank {peer} is not another of {} ranks", self.size()));
            return self.noting_refusal("connect", Err(error));
        }
        let pair = [peer.min(self.rank()), peer.max(self.rank())];
        let name = format!("connect ranks {} and {}", pair[0], pair[1]);
        self.branch(self.begin(&name, Takers::Pair(pair.into())), &pair, &self.comm().job.settings)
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
        self.shrink_as(excluded, &self.comm().job.settings)
    }

    /// Does what [`shrink`](Communicator::shrink) does, with the settings of `config` in place of this one's. Its
    /// [`force_shrink`](Config::force_shrink) holds for this call alone.
    pub fn shrink_with(&self, excluded: &[usize], config: &Config) -> Result<Communicator> {
        self.shrink_as(excluded, &self.noting_refusal("shrink", config.settings())?)
    }

    fn shrink_as(&self, excluded: &[usize], settings: &Settings) -> Result<Communicator> {
        self.comm().refuse_if_inherited()?;
        let _span = tracing::info_span!("shrink", rank = self.rank(), ?excluded).entered();
        let (members, excluded) = self.noting_refusal("shrink", self.partition(excluded))?;
        self.comm().reclaimer.note_excluded(&excluded);
        self.come_to_rest();
        let mut inherited = settings.clone();
        inherited.force_shrink = self.comm().job.settings.force_shrink;
        let name = if excluded.is_empty() { "shrink".into() } else { format!("shrink without {}", Ranks(&excluded)) };
        let set_up = self.begin(&name, Takers::Members(members.clone()));
        let child = self.take_over(set_up, &members, settings.force_shrink, &inherited)?;
        self.comm().job.mesh.set_lives_on(true);
        Ok(child)
    }

    /// The ranks that stay and those that are `excluded`, both rising.
    fn partition(&self, excluded: &[usize]) -> Result<(Vec<usize>, Vec<usize>)> {
        let mut stays = vec![true; self.size()];
        for &rank in excluded {
            let unknown = || Error::invalid(format_args!("rank {rank} is not one of {} ranks", self.size()));
            *stays.get_mut(rank).ok_or_else(unknown)? = false;
        }
        if !stays[self.rank()] {
            return Err(Error::invalid(format_args!("rank {} is excluded, and so must not call shrink", self.rank())));
        }
        Ok((0..self.size()).partition(|&rank| stays[rank]))
    }

    /// Does what [`shrink`](Communicator::shrink) does, but the ranks agree among themselves on who is left, however many
    /// more are lost meanwhile. They leave out those that have died, fallen silent, been aborted or been dropped.
    ///
    /// A lost rank may be alive beyond a partition, unless a rank under the same kernel has seen its process end. The rest
    /// must outnumber such ranks, or match them and have the lowest. Otherwise the error is [`Error::Minority`], whatever
    /// [`Config::force_shrink`] says.
    pub fn shrink_to_survivors(&self) -> Result<Communicator> {
        self.comm().refuse_if_inherited()?;
        let _span = tracing::info_span!("shrink_to_survivors", rank = self.rank()).entered();
        self.come_to_rest();
        let begin = |takers| self.begin("shrink to the survivors", takers);
        let agree = |is_ready: bool| {
            let set_up = begin(Takers::Survivors(self.size()));
            let agreement = self.comm().job.mesh.agree(is_ready.into(), self.comm().job.settings.join_timeout());
            agreement.map_err(|error| set_up.fail(error))
        };
        let (mut members, mut attempts) = (agree(true)?.members, 0);
        loop {
            tracing::info!(rank = self.rank(), "the survivors are {}", Ranks(&members));
            // The attempt may fail on some ranks alone, so none takes it until all are known to have.
            let attempt =
                self.take_over(begin(Takers::AgreedSurvivors(self.size())), &members, false, &self.comm().job.settings);
            let outcome = agree(attempt.is_ok()).inspect_err(|error| {
                // The others may have taken it, and must learn why this rank has not.
                if let Ok(child) = &attempt {
                    child.give_up(error);
                }
            })?;
            attempts = if outcome.members == members { attempts + 1 } else { 0 };
            match attempts {
                0 => members = outcome.members,
                _ if outcome.least == 1 => {
                    let child = attempt?;
                    self.comm().job.mesh.set_lives_on(true);
                    return Ok(child);
                }
                ATTEMPTS => return attempt.and(Err(Error::bootstrap("another rank could not make the communicator"))),
                _ => {}
            }
        }
    }

    /// Makes a communicator of `size` ranks, in which these keep their numbers. Every rank must call it, and one or more
    /// must give a new `id`. The newcomers [`join`](Communicator::join) with that id and the remaining numbers.
    pub fn grow(&self, id: Option<&UniqueId>, size: usize) -> Result<Communicator> {
        self.grow_as(id, size, &self.comm().job.settings)
    }

    /// Does what [`grow`](Communicator::grow) does, with the settings of `config` in place of this one's.
    pub fn grow_with(&self, id: Option<&UniqueId>, size: usize, config: &Config) -> Result<Communicator> {
        self.grow_as(id, size, &self.noting_refusal("grow", config.settings())?)
    }

    fn grow_as(&self, id: Option<&UniqueId>, size: usize, settings: &Settings) -> Result<Communicator> {
        self.comm().refuse_if_inherited()?;
        let _span = tracing::info_span!("grow", rank = self.rank(), size).entered();
        let secret = self.comm().job.mesh.secret();
        let own = self.noting_refusal(
            "grow",
            self.check_growth(size).and_then(|()| id.map(|id| Sealed::new(&id.to_bytes(), &secret)).transpose()),
        )?;
        let set_up = self.begin("grow", Takers::All);
        let offers = set_up.exchange(Ok(own))?;
        set_up.divide(0);
        let open = |(rank, id): (usize, Option<Sealed>)| Some(id?.open(&secret).map(|id| (rank, id)));
        let mut ids = offers.into_iter().enumerate().filter_map(open).collect::<Result<Vec<_>>>()?.into_iter();
        let (giver, id) = ids.next().ok_or_else(|| Error::invalid("no rank gave an id to grow with"))?;
        if let Some((other, _)) = ids.find(|(_, other)| *other != id) {
            return Err(Error::invalid(format_args!("ranks {giver} and {other} gave different ids to grow with")));
        }
        let rank = self.rank();
        let rendezvous = UniqueId::from_bytes(&id)?
            .rendezvous((rank, size), settings)
            .inspect_err(|error| set_up.fail_alone(error))?;
        self.make_child(set_up, &[], settings, |options| {
            self.comm().job.mesh.grow(Joining { rendezvous, rank, size, options })
        })
    }

    fn check_growth(&self, size: usize) -> Result<()> {
        let (least, most) = (self.size(), control::MAX_RANKS);
        if (least..=most).contains(&size) {
            Ok(())
        } else {
            Err(Error::invalid(format_args!("{size} ranks is not from {least} to {most}")))
        }
    }

    /// Where this communicator's ranks came from, if this rank made it out of another.
    pub fn lineage(&self) -> Option<&Lineage> {
        self.comm().lineage.as_ref()
    }

    fn begin<'a>(&'a self, name: &'a str, takers: Takers) -> SetUp<'a> {
        let job = &self.comm().job;
        job.begin(name, takers, job.settings.join_timeout())
    }

    fn noting_refusal<T>(&self, function: &str, outcome: Result<T>) -> Result<T> {
        self.comm().noting_refusal(Refused::Child, function, outcome)
    }

    fn give_up(&self, error: &Error) {
        match error {
            Error::Aborted { .. } => self.abort(),
            _ => self.comm().monitor.handle(Event::Leave(error.to_string())),
        }
    }

    /// Leaves no call of this rank's running or holding its stream.
    fn come_to_rest(&self) {
        if self.synchronize().and_then(|()| self.check()).is_err() || self.comm().reclaimer.has_lost_a_writer() {
            // If it fails, `make_child` tries again and says why.
            let _ = self.revoke_and_reclaim();
            // Calls that are still behind the caller's own work will fail as they begin.
            let _ = self.synchronize();
        }
    }

    fn branch(&self, set_up: SetUp, members: &[usize], settings: &Settings) -> Result<Communicator> {
        self.make_child(set_up, members, settings, |options| self.comm().job.mesh.branch(members, options))
    }

    /// A branch that is to go on as the job. A rank that fails to make it is still in the job by this communicator.
    fn take_over(
        &self,
        set_up: SetUp,
        members: &[usize],
        is_forced: bool,
        settings: &Settings,
    ) -> Result<Communicator> {
        let child = self.make_child(set_up, members, settings, |options| {
            self.comm().job.mesh.shrink(members, is_forced, options)
        })?;
        child.comm().job.mesh.set_lives_on(false);
        Ok(child)
    }

    /// Until the child is made, its errors call its ranks by their `names` here, and this rank's abort ends it.
    fn make_child(
        &self,
        set_up: SetUp,
        names: &[usize],
        settings: &Settings,
        link_up: impl FnOnce(MeshOptions) -> control::Result<Mesh>,
    ) -> Result<Communicator> {
        let prepared = self.comm().reclaimer.reclaim_if_failed().and_then(|()| make_room_to_join());
        prepared.inspect_err(|error| set_up.fail_alone(error))?;
        let comm = self.comm();
        let parent = ParentInfo { rank: self.rank(), last_completed_call: self.last_completed_call() };
        let joiner = Joiner::new(self.device(), settings.clone());
        let abort = Arc::clone(&joiner.abort);
        let options =
            settings.mesh_options(self.device(), &abort.flag).inspect_err(|error| set_up.fail_alone(error))?;
        comm.abort.children.attach(&abort);
        let mesh =
            link_up(MeshOptions { interrupt: set_up.interrupt(), ..options }).map_err(|error| set_up.fail(error));
        // All members have come, and hear of any later failure through the new mesh.
        drop(set_up);
        // The child's last steps are watched by its own monitor, which knows the ranks by their new numbers.
        let true_cause = |error: Error| {
            let gone = || comm.job.mesh.gone_among(|rank| names.is_empty() || names.contains(&rank));
            let cause = match &error {
                Error::Bootstrap { missing, .. } if !missing.is_empty() => gone(),
                Error::Aborted { .. } if abort.flag.is_raised() => Some(control::Error::Aborted),
                Error::Aborted { .. } | Error::PeerLost { .. } => gone(),
                Error::Expelled { reason, .. } => Some(control::Error::Expelled(reason.clone())),
                _ => None,
            };
            cause.map_or(error, |cause| Error::from_control(self.rank(), cause))
        };
        let child = mesh.and_then(|mesh| joiner.join_as_child(mesh, parent, names).map_err(true_cause));
        comm.abort.children.detach(&abort);
        child.map(Communicator::new)
    }
}
