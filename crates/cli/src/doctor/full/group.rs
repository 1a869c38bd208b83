// SPDX-License-Identifier: Apache-2.0
//! The ranks that a test runs on: threads of this process, or the processes of a launcher.

use std::thread;

use anyhow::{Context, Result, anyhow};
use quoit::{Communicator, Config, Device, UniqueId};

pub(in crate::doctor) enum RankGroup<'a> {
    Threads(Vec<Device>),
    Job {
        /// It carries no data, so it outlives any test.
        control: &'a Communicator,
        device: Device,
        shares_gpus: bool,
    },
}

impl RankGroup<'_> {
    pub(super) fn size(&self) -> usize {
        match self {
            RankGroup::Threads(devices) => devices.len(),
            RankGroup::Job { control, .. } => control.size(),
        }
    }

    pub(super) fn machines(&self) -> usize {
        match self {
            RankGroup::Threads(_) => 1,
            RankGroup::Job { control, .. } => control.properties().host_count(),
        }
    }

    pub(super) fn shares_gpus(&self) -> bool {
        match self {
            RankGroup::Threads(devices) => devices[1..].contains(&devices[0]),
            RankGroup::Job { shares_gpus, .. } => *shares_gpus,
        }
    }

    /// Whether no other process has any of the ranks.
    pub(super) fn is_whole_job(&self) -> bool {
        matches!(self, RankGroup::Threads(_))
    }

    /// Whether every process `says` so.
    pub(super) fn all_agree(&self, says: bool) -> Result<bool> {
        let RankGroup::Job { control, .. } = self else { return Ok(says) };
        Ok(control.bootstrap().all_gather(&[says.into()])?.iter().all(|vote| vote[..] == [1]))
    }

    /// Runs `work` on every rank of a new communicator, and returns what it gives on this process's first. If that
    /// `poses_as_hosts`, each half of its ranks is one. The outer error is the control communicator's.
    pub(in crate::doctor) fn run<T: Send>(
        &self,
        config: &Config,
        poses_as_hosts: bool,
        work: impl Fn(&Communicator) -> Result<T> + Sync,
    ) -> Result<Result<T>> {
        let size = self.size();
        let join = |id: &UniqueId, rank: usize, device| {
            let config = if poses_as_hosts { &config.clone().host_id((2 * rank / size).to_string()) } else { config };
            Communicator::join(id, rank, size, device, config)
        };
        // A rank that fails alone must not leave the others waiting.
        let work = |comm: &Communicator| work(comm).inspect_err(|_| comm.abort());
        // A rank that left early could pass for the cause of another's failure.
        let on_all = |comms: Vec<Communicator>| at_once(&comms, work).map(|mut outcomes| outcomes.swap_remove(0));
        match self {
            RankGroup::Threads(devices) if poses_as_hosts => {
                Ok(UniqueId::new(config).map_err(Into::into).and_then(|id| {
                    on_all(at_once(devices.iter().enumerate(), |(rank, &device)| Ok(join(&id, rank, device)?))?)
                }))
            }
            RankGroup::Threads(devices) => {
                Ok(Communicator::local(devices, config).map_err(Into::into).and_then(on_all))
            }
            RankGroup::Job { control, device, .. } => {
                // An id's deadline runs from its making.
                control.bootstrap().barrier()?;
                let own = (control.rank() == 0).then(|| UniqueId::new(config)).transpose()?;
                let ids = control.bootstrap().all_gather(&own.map_or(Vec::new(), |id| id.to_bytes().into()))?;
                let comm = join(&UniqueId::from_bytes(&ids[0])?, control.rank(), *device);
                let outcome = comm.as_ref().map_err(|error| error.clone().into()).and_then(work);
                control.bootstrap().barrier().map(|()| outcome).map_err(Into::into)
            }
        }
    }
}

/// Whether it only follows from the failure of another rank.
pub(super) fn is_an_effect(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(quoit::Error::Aborted { .. }))
}

/// Gives each of the `items` a thread. The error is a cause, if any is.
fn at_once<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let start = |item| thread::Builder::new().spawn_scoped(scope, || work(item));
        let threads = items.into_iter().map(start).collect::<Result<Vec<_>, _>>().context("cannot start a thread")?;
        let mut outcomes =
            Vec::from_iter(threads.into_iter().map(|it| it.join().unwrap_or_else(|_| Err(anyhow!("a rank panicked")))));
        outcomes.sort_by_key(|outcome| outcome.as_ref().is_err_and(is_an_effect));
        outcomes.into_iter().collect()
    })
}
