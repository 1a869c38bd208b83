// SPDX-License-Identifier: Apache-2.0
//! One rank's end of a job: its life, its errors, and the path from a call to a queue.

use std::fmt;
use std::sync::Arc;

use quoit_kernels::abi::{Header, Launch, Schedule, Signature, Upstream};

use crate::backend::{Backend, Reach, Ticket, Work};
use crate::buffer::Storage;
use crate::call::Call;
use crate::health::Health;
use crate::job::Job;
use crate::lane::Lane;
use crate::{Buffer, Config, Device, Element, Error, OnFault, RawStream, Result};

/// One rank's end of a job.
///
/// Every rank must make the same calls in the same order. Calls only queue their work, and run in
/// the order in which they were made. Once a call has failed, all later ones are refused with the
/// same error.
///
/// Dropping a communicator always returns. It aborts the rank's unfinished calls, and spoils none
/// that it has finished.
pub struct Communicator {
    job: Arc<Job>,
    lane: Arc<Lane>,
    device: Device,
}

impl Communicator {
    /// Makes a rank on each of `devices`, all in this process. Several ranks may share a device.
    ///
    /// There may be 1 to 64 ranks, either all on the CPU or all on GPUs with peer access.
    pub fn local(devices: &[Device], config: &Config) -> Result<Vec<Communicator>> {
        let job = Arc::new(Job::new(devices, config.resolve(std::env::vars_os())?)?);
        let join = |(rank, &device): (usize, &Device)| {
            let queue = Arc::clone(&job.backends[rank]).queue()?;
            let lane = Arc::new(Lane { rank, queue, health: Arc::clone(&job.health) });
            Ok(Communicator { job: Arc::clone(&job), lane, device })
        };
        devices.iter().enumerate().map(join).collect()
    }

    /// This rank, from 0.
    pub fn rank(&self) -> usize {
        self.lane.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.job.backends.len()
    }

    /// Where this rank runs.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Makes a buffer of `len` zeroes on this rank's device.
    pub fn buffer<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::zeroed(self.backend(), len)
    }

    /// Makes a buffer on this rank's device, and copies `values` into it.
    pub fn buffer_from<T: Element>(&self, values: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.buffer(values.len())?;
        buffer.copy_from(values)?;
        Ok(buffer)
    }

    /// Returns the first error, if a call has failed on any rank or this one was aborted. It never blocks.
    pub fn check(&self) -> Result<()> {
        self.job.health.check(self.rank())
    }

    /// Waits for the calls made so far, other than those in graphs, and returns this rank's first error.
    ///
    /// On a GPU an error can come while a stream is still held, or is behind the caller's own work.
    pub fn synchronize(&self) -> Result<()> {
        self.lane.wait(self.lane.queue.last_ticket())?;
        self.job.health.own_error(self.rank()).map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Ends this rank's unfinished calls, lets any stream that a failed call holds go on, and fails
    /// the calls of other ranks that still need this one. It never blocks.
    pub fn abort(&self) {
        self.job.health.abort(self.rank());
    }

    /// Returns a handle that aborts this rank from anywhere.
    pub fn abort_handle(&self) -> AbortHandle {
        AbortHandle { health: Arc::clone(&self.job.health), rank: self.rank() }
    }

    /// The device address of a `u64` that is zero until one of this rank's calls fails. A kernel
    /// queued after a call can read it, and skip work on a result that failed.
    ///
    /// It is valid while the communicator lives, and must never be written.
    pub fn fault_address(&self) -> u64 {
        self.job.inboxes[self.rank()].fault().address()
    }

    fn backend(&self) -> &Arc<dyn Backend> {
        &self.job.backends[self.rank()]
    }

    /// Queues a call on buffers that quoit owns. It replaces all that `output` held if `overwrites`.
    ///
    /// # Safety
    /// The call reads only within `input`, and writes only within `output`, which the caller has
    /// borrowed mutably.
    pub(crate) unsafe fn enqueue(&self, call: Call, input: &Storage, output: &Storage, overwrites: bool) -> Result<()> {
        self.check()?;
        if ![input, output].iter().all(|storage| storage.is_on(self.backend())) {
            return Err(Error::invalid(format_args!("a buffer is not on this rank's device, {}", self.device)));
        }
        let upstream = input.order_read(&self.lane).map_err(|error| self.give_up(error))?;
        output.order_write(&self.lane).map_err(|error| self.give_up(error))?;

        let mut work = self.work(call, Reach::Peers);
        work.launch.upstream = upstream.as_ref().map_or(Upstream::default(), |used| used.lane.as_upstream(used.ticket));
        let upstream = upstream.map(|used| Arc::clone(&used.lane.health) as _);
        work.keepsakes[1..].clone_from_slice(&[Some(input.keepsake()), Some(output.keepsake()), upstream]);
        // SAFETY: the keepsakes hold both buffers, and all other work on them is ordered before this.
        if let Some(ticket) = unsafe { self.submit(work, None) }? {
            input.record_read(&self.lane, ticket);
            output.record_write(&self.lane, ticket, overwrites);
        }
        Ok(())
    }

    /// Queues a call on the caller's memory and stream.
    ///
    /// # Safety
    /// As for [`Communicator::all_reduce_raw`].
    pub(crate) unsafe fn enqueue_raw(&self, call: Call, stream: RawStream) -> Result<()> {
        self.check()?;
        let inspect = |address| self.backend().inspect(address, call.bytes);
        let reach = if call.bytes == 0 { Reach::Peers } else { inspect(call.input)?.min(inspect(call.output)?) };
        let mut work = self.work(call, reach);
        work.launch.holds_on_fault = self.job.settings.on_fault != OnFault::Continue;
        self.job.health.mark_unwatched(self.rank());
        // SAFETY: the caller answers for the buffers and the stream.
        unsafe { self.submit(work, Some(stream)) }.map(drop)
    }

    /// # Safety
    /// As for `Queue::submit`.
    unsafe fn submit(&self, work: Work, stream: Option<RawStream>) -> Result<Option<Ticket>> {
        // SAFETY: passed on to the caller.
        unsafe { self.lane.queue.submit(work, stream) }.map_err(|error| self.give_up(error))
    }

    /// Fails the rank, so that peers do not wait for a call that it cannot make. A bad argument is
    /// let off, as the caller can mend it and call again.
    fn give_up(&self, error: Error) -> Error {
        match error {
            Error::InvalidArgument { .. } => error,
            _ => self.job.health.fail(self.rank(), error),
        }
    }

    fn work(&self, call: Call, reach: Reach) -> Work {
        let (job, rank) = (&self.job, self.rank());
        let plan = job.planner.plan(call.bytes);
        tracing::trace!(rank, ?call, ?plan);
        let signature = Signature {
            collective: call.collective,
            data_type: call.data_type.code(),
            operator: call.op.code(),
            schedule: plan.schedule,
        };
        let reachable = plan.schedule == Schedule::Direct
            && reach >= job.reach_needed
            && job.settings.rig.unreachable_rank != Some(rank);
        let launch = Launch {
            inbox: job.inboxes[rank],
            control: job.health.control(rank),
            input: call.input,
            output: call.output,
            bytes: call.bytes,
            slice: plan.slice,
            tile: plan.tile,
            header: Header::new(call.count, signature, call.input, call.output, reachable),
            ticket: 0,
            upstream: Upstream::default(),
            rank: rank as u32,
            ranks: job.planner.ranks,
            signature,
            holds_on_fault: false,
            layout: job.planner.layout,
            ring: job.ring[rank],
            inboxes: job.inboxes,
        };
        Work {
            plan,
            launch,
            health: Arc::clone(&job.health),
            keepsakes: [Some(Arc::clone(job) as _), None, None, None],
        }
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        let queue = &self.lane.queue;
        self.job.health.leave(self.rank());
        if queue.is_sure_to_drain() {
            // How the aborted calls ended no longer matters.
            let _ = self.lane.wait(queue.last_ticket());
        }
        Arc::clone(queue).close();
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Communicator(rank {} of {} on {})", self.rank(), self.size(), self.device)
    }
}

/// Aborts one rank from any thread. It may outlive its communicator.
#[derive(Clone)]
pub struct AbortHandle {
    health: Arc<Health>,
    rank: usize,
}

impl AbortHandle {
    /// Does what [`Communicator::abort`] does.
    pub fn abort(&self) {
        self.health.abort(self.rank);
    }
}

impl fmt::Debug for AbortHandle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "AbortHandle(rank {})", self.rank)
    }
}

const _: () = {
    const fn crosses_threads<T: Send + Sync>() {}
    crosses_threads::<(Communicator, AbortHandle, Buffer<f32>)>();
};
