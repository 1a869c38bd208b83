// SPDX-License-Identifier: Apache-2.0
//! One rank's end of a job: its life and its errors.

use std::fmt;

use quoit_transport::fork::Owned;

use crate::base::call::Verb;
use crate::base::job::Faults;
use crate::monitor::{Event, Refused};
use crate::rank::join::{self, Joiner, credentials};
use crate::rank::request::Request;
use crate::rank::{Comm, launch};
use crate::{
    AbortHandle, Bootstrap, Buffer, Config, Device, Element, Error, FlightRecord, Launcher, NetworkStats, Result,
    UniqueId,
};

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
    comm: Owned<Comm>,
}

impl Communicator {
    /// Makes a rank on each of `devices`, all in this process. Several ranks may share a device.
    ///
    /// There may be 1 to 64 ranks, either all on the CPU or all on GPUs.
    pub fn local(devices: &[Device], config: &Config) -> Result<Vec<Communicator>> {
        Ok(join::local(devices, config.settings()?)?.into_iter().map(Communicator::new).collect())
    }

    /// Joins the job that `id` names, as `rank` of `size`, and returns once all ranks have.
    ///
    /// There may be up to 16,384 ranks, in any processes and on any hosts, either all on the CPU or all on GPUs.
    pub fn join(id: &UniqueId, rank: usize, size: usize, device: Device, config: &Config) -> Result<Communicator> {
        let settings = config.settings()?;
        let rendezvous = id.rendezvous((rank, size), &settings)?;
        Joiner::new(device, settings).join(rendezvous, rank, size).map(Communicator::new)
    }

    /// Does what [`join`](Communicator::join) does, with no id: the ranks meet at [`Config::address`], where rank 0
    /// listens. They need the same [`Config::secret`], or with none the same home folder. Give jobs that may start
    /// there at the same time a [`Config::job`] each, or those that are found to be mixed fail.
    pub fn join_at_address(rank: usize, size: usize, device: Device, config: &Config) -> Result<Communicator> {
        let settings = config.settings()?;
        let rendezvous = credentials::at_address(None, (rank, size), &settings)?;
        Joiner::new(device, settings).join(rendezvous, rank, size).map(Communicator::new)
    }

    /// Joins the job of the [`Launcher`] that started this process. Each call makes a new communicator,
    /// with the same call of every other process.
    ///
    /// With the `cuda` feature the rank takes the GPU of its local rank, or the only one that it sees.
    pub fn from_env(config: &Config) -> Result<Communicator> {
        let number = Launcher::next_rendezvous();
        let settings = config.settings()?;
        let launcher = Launcher::detect()?.ok_or_else(|| {
            Error::bootstrap("no launcher found; use torchrun, mpirun or srun, or set RANK, WORLD_SIZE and MASTER_ADDR")
        })?;
        let joiner = Joiner::new(launcher.device(&settings)?, settings);
        let rendezvous = launcher.rendezvous(number, &joiner.settings, &joiner.abort.flag)?;
        joiner.join(rendezvous, launcher.rank(), launcher.size()).map(Communicator::new)
    }

    pub(super) fn new(comm: Comm) -> Communicator {
        Communicator { comm: comm.into() }
    }

    /// This rank, from 0.
    pub fn rank(&self) -> usize {
        self.comm.rank()
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.comm.size()
    }

    /// Where this rank runs.
    pub fn device(&self) -> Device {
        self.comm.device()
    }

    /// Makes a buffer of `len` zeroes on this rank's device.
    pub fn buffer<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        self.comm.refuse_if_inherited()?;
        let buffer = Buffer::zeroed(self.comm.backend(), len);
        self.comm.monitor.note_allocation(buffer.as_ref().err());
        buffer
    }

    /// Makes a buffer on this rank's device, and copies `values` into it.
    pub fn buffer_from<T: Element>(&self, values: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.buffer(values.len())?;
        buffer.copy_from(values)?;
        Ok(buffer)
    }

    /// Returns the first error, if a call has failed on any rank or this one was aborted.
    ///
    /// It never waits for a call or a device. Once a call has failed, it waits here
    /// for the others' accounts of that: for one round of messages, or seconds if one is frozen.
    pub fn check(&self) -> Result<()> {
        self.comm.check()
    }

    /// Waits for the calls made so far, and returns this rank's first error. Graph replays count only under
    /// [`Config::order_graphs`].
    ///
    /// On a GPU an error can come while a stream is still held, or is behind the caller's own work.
    pub fn synchronize(&self) -> Result<()> {
        self.comm.refuse_if_inherited()?;
        let Comm { calls, monitor, .. } = self.comm();
        calls.queue.follow_replays().map_err(|error| monitor.fail(error))?;
        calls.wait(calls.queue.last_ticket())?;
        monitor.own_error().map_or(Ok(()), |error| Err(monitor.inform(error.clone())))
    }

    /// Ends this rank's unfinished calls, lets any stream that a failed call holds go on, and fails
    /// the calls of other ranks that still need this one. It never blocks.
    pub fn abort(&self) {
        if !self.comm.is_inherited() {
            self.comm.abort.abort();
        }
    }

    /// Does what [`abort`](Communicator::abort) does to the calls, but leaves this rank fit to
    /// [`split`](Communicator::split), to [`shrink`](Communicator::shrink) and to pass host messages. It never blocks.
    pub fn revoke(&self) {
        if !self.comm.is_inherited() {
            self.comm.monitor.handle(Event::Revoke);
        }
    }

    /// Does what [`revoke`](Self::revoke) does, and returns once no peer, proxy or NIC can change the memory of this rank's
    /// windows again. Held streams go on only then. A shrink does the same after a fault, and so does a drop of the
    /// communicator, or of a window on registered memory.
    ///
    /// If another process is stopped while it writes, or holds a pointer, that takes a second, and the memory gets new pages
    /// with the same contents. Nothing of the caller's may be using the allocation meanwhile, and any other communicator that
    /// has a window in it fails.
    pub fn revoke_and_reclaim(&self) -> Result<()> {
        self.comm.refuse_if_inherited()?;
        self.comm.reclaimer.reclaim_all(|| self.revoke())
    }

    /// The same for [`abort`](Self::abort).
    pub fn abort_and_reclaim(&self) -> Result<()> {
        if self.comm.is_inherited() {
            return Ok(());
        }
        self.comm.reclaimer.reclaim_all(|| self.abort())
    }

    /// The number of the latest collective that has succeeded on this rank, or 0. It is exact when none is running.
    pub fn last_completed_call(&self) -> u64 {
        if self.comm.is_inherited() { 0 } else { self.comm.monitor.last_completed_call() }
    }

    /// Returns a handle that aborts this rank from anywhere.
    pub fn abort_handle(&self) -> AbortHandle {
        let handle = AbortHandle::new();
        if !self.comm.is_inherited() {
            handle.attach(&self.comm.abort);
        }
        handle
    }

    /// Returns what passes small messages between the ranks' hosts.
    pub fn bootstrap(&self) -> Bootstrap<'_> {
        Bootstrap(&self.comm)
    }

    /// The device address of a `u64` that is zero until one of this rank's calls fails. A kernel
    /// queued after a call can read it, and skip work on a result that failed.
    ///
    /// It is valid while the communicator lives, and must never be written. It is not zero while that is
    /// suspended, and must not be read while `suspend` or `resume` is running.
    pub fn fault_address(&self) -> u64 {
        self.comm.node().state_flags().fault().address()
    }

    /// Reports this rank's last calls and its counters. It is local, never waits for a call, and works after a fault.
    ///
    /// ```
    /// # use quoit::{Communicator, Config, Device, Op};
    /// # let comm = Communicator::local(&[Device::cpu()], &Config::default())?.remove(0);
    /// let mut values = comm.buffer::<f32>(1000)?;
    /// comm.all_reduce_in_place(&mut values, Op::Sum)?;
    /// comm.synchronize()?;
    ///
    /// let record = comm.flight_record();
    /// assert_eq!((record.collectives(), record.bytes()), (1, 4000));
    /// assert_eq!(record.completed()[0].to_string(), "call 1, all_reduce(1000 x f32, sum)");
    /// # Ok::<(), quoit::Error>(())
    /// ```
    pub fn flight_record(&self) -> FlightRecord {
        if self.comm.is_inherited() {
            return FlightRecord::empty(self.rank());
        }
        self.comm.monitor.recorder.read()
    }

    /// Reports what carries this rank's data to other hosts. It is local, and never waits.
    pub fn network_stats(&self) -> NetworkStats {
        if self.comm.is_inherited() { NetworkStats::default() } else { self.comm.monitor.recorder.network() }
    }

    pub(crate) fn comm(&self) -> &Comm {
        &self.comm
    }

    #[inline]
    pub(crate) fn issue<'a>(&self, verb: Verb, request: impl FnOnce(&Comm, Verb) -> Result<Request<'a>>) -> Result<()> {
        let outcome = request(&self.comm, verb).and_then(|request| launch::launch_one(&self.comm, &request));
        self.comm.noting_refusal(Refused::Call, verb.name(), outcome)
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.comm.fmt(f)
    }
}

const _: () = {
    const fn crosses_threads<T: Send + Sync>() {}
    crosses_threads::<(Communicator, AbortHandle, Buffer<f32>)>();
};
