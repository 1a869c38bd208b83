// SPDX-License-Identifier: Apache-2.0
//! One rank's end of a job: its life and its errors.

use std::fmt;
use std::sync::Arc;

use quoit_transport::fork::Owned;

use crate::base::abort::AbortToken;
use crate::device::Backend;
use crate::memory::Reclaimer;
use crate::memory::Registry;
use crate::proxy::Carriers;
use crate::rank::call_queue::CallQueue;
use crate::rank::join::credentials;
use crate::rank::join::{self, Job, Seat};
use crate::rank::launch;
use crate::rank::launch::Snapshots;
use crate::rank::request::Request;
use crate::trace::TraceBuffer;
use crate::{AbortHandle, Bootstrap, Buffer, Config, Device, Element, Error, Launcher, Lineage, Result, UniqueId};

/// One rank's end of a job.
///
/// Every rank must make the same collective calls in the same order. Calls only queue their work, and run in
/// the order in which they were made. Once a call has failed, all later ones are refused with the
/// same error.
///
/// Dropping a communicator always returns. It aborts the rank's unfinished calls, and spoils none
/// that it has finished. No peer can change memory that it had registered afterwards.
///
/// A forked child can abort and drop its copy, which does nothing. Its calls are refused with [`Error::Forked`].
///
/// ```
/// use quoit::{Communicator, Config, Device, Op};
///
/// let comms = Communicator::local(&[Device::cpu(); 3], &Config::default())?;
/// std::thread::scope(|scope| {
///     let ranks = comms.iter().map(|comm| {
///         scope.spawn(move || {
///             let (own, mut all) = (comm.buffer_from(&[comm.rank() as i32])?, comm.buffer(comm.size())?);
///             comm.all_gather(&own, &mut all)?;
///             comm.all_reduce_in_place(&mut all, Op::Sum)?;
///             assert_eq!(all.to_vec()?, [0, 3, 6]);
///             comm.synchronize()
///         })
///     });
///     Vec::from_iter(ranks).into_iter().try_for_each(|rank| rank.join().unwrap())
/// })?;
/// # Ok::<(), quoit::Error>(())
/// ```
pub struct Communicator {
    pub(crate) job: Owned<Arc<Job>>,
    pub(crate) seat: Owned<Seat>,
    pub(crate) lane: Owned<Arc<CallQueue>>,
    pub(crate) registry: Owned<Arc<Registry>>,
    pub(crate) carriers: Owned<Carriers>,
    pub(crate) reclaimer: Owned<Arc<Reclaimer>>,
    pub(crate) snapshots: Owned<Snapshots>,
    /// Whether its windows get multicast addresses.
    pub(crate) multicasts: bool,
    /// What its launches are given of its notebook, or 0.
    pub(crate) trace_ring: u64,
    device: Device,
    pub(crate) lineage: Option<Lineage>,
}

impl Communicator {
    /// Makes a rank on each of `devices`, all in this process. Several ranks may share a device.
    ///
    /// There may be 1 to 64 ranks, either all on the CPU or all on GPUs.
    pub fn local(devices: &[Device], config: &Config) -> Result<Vec<Communicator>> {
        join::local(devices, config.settings()?)
    }

    /// Joins the job that `id` names, as `rank` of `size`, and returns once all ranks have.
    ///
    /// There may be up to 16,384 ranks, in any processes and on any hosts, either all on the CPU or all on GPUs.
    pub fn join(id: &UniqueId, rank: usize, size: usize, device: Device, config: &Config) -> Result<Communicator> {
        let settings = config.settings()?;
        let switch = AbortToken::new(settings.abort_handle.as_ref());
        join::join(id.meeting((rank, size), &settings)?, (rank, size), device, settings, switch)
    }

    /// Does what [`join`](Communicator::join) does, with no id: the ranks meet at [`Config::address`], where rank 0
    /// listens. They need the same [`Config::secret`], or with none the same home folder. Give jobs that may start
    /// there at the same time a [`Config::job`] each, or those that are found to be mixed fail.
    pub fn join_at_address(rank: usize, size: usize, device: Device, config: &Config) -> Result<Communicator> {
        let settings = config.settings()?;
        let meeting = credentials::at_address(None, (rank, size), &settings)?;
        let switch = AbortToken::new(settings.abort_handle.as_ref());
        join::join(meeting, (rank, size), device, settings, switch)
    }

    /// Joins the job of the [`Launcher`] that started this process. Each call makes a new communicator,
    /// with the same call of every other process.
    ///
    /// With the `cuda` feature the rank takes the GPU of its local rank, or the only one that it sees.
    pub fn from_env(config: &Config) -> Result<Communicator> {
        let number = Launcher::next_meeting();
        let settings = config.settings()?;
        let launcher = Launcher::detect()?.ok_or_else(|| {
            Error::bootstrap("no launcher found; use torchrun, mpirun or srun, or set RANK, WORLD_SIZE and MASTER_ADDR")
        })?;
        let (device, switch) = (launcher.device(&settings)?, AbortToken::new(settings.abort_handle.as_ref()));
        let meeting = launcher.meeting(number, &settings, &switch.flag)?;
        join::join(meeting, (launcher.rank(), launcher.size()), device, settings, switch)
    }

    pub(crate) fn new(job: Arc<Job>, seat: Seat, device: Device) -> Result<Communicator> {
        let (rank, health) = (job.health.near[seat.index], Arc::clone(&job.health));
        let queue = Arc::clone(&seat.backend).queue(job.proxy.clone(), job.settings.order_graphs);
        let queue = queue.inspect_err(|_| job.proxy.iter().for_each(|proxy| proxy.close()))?;
        health.set_mesh(rank, &seat.mesh);
        seat.switch.wire_to(&health, rank);
        let registry = Arc::new(Registry::new(rank, &health));
        let trace_ring = job.notebooks.get(rank - health.ranks().start).map_or(0, TraceBuffer::address);
        let lane = Arc::new(CallQueue::new(rank, queue, health));
        Ok(Communicator {
            reclaimer: Reclaimer::new(&job, &registry, &seat).into(),
            snapshots: Snapshots::default().into(),
            job: job.into(),
            seat: seat.into(),
            lane: lane.into(),
            registry: registry.into(),
            carriers: Carriers::default().into(),
            multicasts: false,
            trace_ring,
            device,
            lineage: None,
        })
    }

    /// This rank, from 0.
    pub fn rank(&self) -> usize {
        self.lane.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.job.planner.ranks as usize
    }

    /// Where this rank runs.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Makes a buffer of `len` zeroes on this rank's device.
    pub fn buffer<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        self.refuse_if_inherited()?;
        Buffer::zeroed(self.backend(), len)
    }

    /// Makes a buffer on this rank's device, and copies `values` into it.
    pub fn buffer_from<T: Element>(&self, values: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.buffer(values.len())?;
        buffer.copy_from(values)?;
        Ok(buffer)
    }

    /// Returns the first error, if a call has failed on any rank or this one was aborted.
    ///
    /// It never waits for a call or a device. Once a call has failed, a rank that has joined waits here
    /// for the others' accounts of that: for one round of messages, or seconds if one is frozen.
    pub fn check(&self) -> Result<()> {
        self.refuse_if_inherited()?;
        self.job.health.check(self.rank())
    }

    /// Waits for the calls made so far, and returns this rank's first error. Graph replays count only under
    /// [`Config::order_graphs`].
    ///
    /// On a GPU an error can come while a stream is still held, or is behind the caller's own work.
    pub fn synchronize(&self) -> Result<()> {
        self.refuse_if_inherited()?;
        self.lane.queue.follow_replays().map_err(|error| self.job.health.fail(self.rank(), error))?;
        self.lane.wait(self.lane.queue.last_ticket())?;
        self.job.health.own_error(self.rank()).map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Ends this rank's unfinished calls, lets any stream that a failed call holds go on, and fails
    /// the calls of other ranks that still need this one. It never blocks.
    pub fn abort(&self) {
        if !self.is_inherited() {
            self.seat.switch.throw();
        }
    }

    /// Does what [`abort`](Communicator::abort) does to the calls, but leaves this rank fit to
    /// [`split`](Communicator::split), to [`shrink`](Communicator::shrink) and to pass host messages. It never blocks.
    pub fn revoke(&self) {
        if !self.is_inherited() {
            self.job.health.revoke(self.rank());
        }
    }

    /// The number of the latest collective that has succeeded on this rank, or 0. It is exact when none is running.
    pub fn last_completed_call(&self) -> u64 {
        if self.is_inherited() { 0 } else { self.job.health.last_completed(self.rank()) }
    }

    /// Returns a handle that aborts this rank from anywhere.
    pub fn abort_handle(&self) -> AbortHandle {
        let handle = AbortHandle::new();
        if !self.is_inherited() {
            handle.attach(&self.seat.switch);
        }
        handle
    }

    /// Returns what passes small messages between the ranks' hosts.
    pub fn bootstrap(&self) -> Bootstrap<'_> {
        Bootstrap(self)
    }

    /// The device address of a `u64` that is zero until one of this rank's calls fails. A kernel
    /// queued after a call can read it, and skip work on a result that failed.
    ///
    /// It is valid while the communicator lives, and must never be written. It is not zero while that is
    /// suspended, and must not be read while `suspend` or `resume` is running.
    pub fn fault_address(&self) -> u64 {
        self.job.scratches[self.seat.index].fault().address()
    }

    /// Whether this is a forked child's copy.
    pub(crate) fn is_inherited(&self) -> bool {
        self.job.origin().is_ancestor()
    }

    pub(crate) fn refuse_if_inherited(&self) -> Result<()> {
        Error::if_inherited_from(self.job.origin())
    }

    pub(crate) fn backend(&self) -> &Arc<dyn Backend> {
        &self.seat.backend
    }

    /// With `issue`, what the calls need of a communicator or of a group's member.
    pub(crate) fn comm(&self) -> &Communicator {
        self
    }

    pub(crate) fn issue(&self, request: Request) -> Result<()> {
        launch::launch_one(self, &request)
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        const DROPPED: &str = "its communicator was dropped";
        if self.is_inherited() {
            return;
        }
        let queue = &self.lane.queue;
        self.reclaimer.reclaim_on_leaving(|| self.job.health.leave(self.rank(), DROPPED));
        if queue.is_sure_to_drain() {
            // How the aborted calls ended no longer matters.
            let _ = self.lane.wait(queue.last_ticket());
        }
        Arc::clone(queue).close();
        self.job.proxy.iter().for_each(|proxy| proxy.close());
        self.carriers.close();
        self.seat.mesh.close(DROPPED);
        self.registry.close_all();
        self.job.health.close_record(self.rank());
        tracing::debug!(rank = self.rank(), communicator = self.job.health.short_name(), "a communicator is dropped");
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Communicator(rank {} of {} on {})", self.rank(), self.size(), self.device)
    }
}

const _: () = {
    const fn crosses_threads<T: Send + Sync>() {}
    crosses_threads::<(Communicator, AbortHandle, Buffer<f32>)>();
};
