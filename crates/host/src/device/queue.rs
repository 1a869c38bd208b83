// SPDX-License-Identifier: Apache-2.0
//! A rank's queue of kernels, and what goes into it.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use quoit_kernels::Kernel;
use quoit_kernels::abi::{FusedGroup, Launch, Partners};
use smallvec::SmallVec;

use crate::base::call::Summary;
use crate::{Error, RawStream, Result};

/// Counts a queue's eager calls from 1.
pub(crate) type Ticket = u64;

/// Something that a kernel may touch.
pub(crate) type KeepAlive = Arc<dyn Send + Sync>;

/// What is kept until some work has ended.
#[derive(Default)]
pub(crate) struct KeepAlives {
    /// What all of a rank's kernels need.
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    pub(crate) shared: Option<KeepAlive>,
    /// What this work alone needs. A launch must not allocate, and there is room for all that one call can have.
    pub(crate) own: SmallVec<[KeepAlive; 6]>,
}

/// One kernel to run.
pub(crate) struct Work {
    pub(crate) kernel: Kernel,
    pub(crate) blocks: u32,
    pub(crate) threads: u32,
    pub(crate) launch: Launch,
    /// The second parameter, of the one kernel that has it.
    pub(crate) fused: Option<Box<FusedGroup>>,
    /// If a kernel of one warp is to wait for the peers first, its second parameter.
    pub(crate) awaited: Option<Partners>,
    /// An empty launch that runs first, under the same ticket, with nothing of this queue's in between.
    pub(crate) marker: Option<Box<Work>>,
    /// The sum of its calls' sizes.
    pub(crate) bytes: u64,
    pub(crate) keep_alives: KeepAlives,
}

impl Work {
    pub(crate) fn keeping(mut self, keep_alive: KeepAlive) -> Work {
        self.keep_alives.own.push(keep_alive);
        self
    }

    pub(super) fn second_parameter(&self) -> *const () {
        self.fused.as_deref().map_or(std::ptr::null(), |fused| std::ptr::from_ref(fused).cast())
    }

    /// Gives the ticket to an eager launch, and to any that are chained to it, and reports them as issued.
    pub(super) fn set_ticket(&mut self, ticket: Ticket, observer: &dyn QueueObserver) {
        if let Some(marker) = &mut self.marker {
            marker.set_ticket(ticket, observer);
        }
        let mut launch = &mut self.launch;
        launch.ticket = ticket;
        observer.issued(Summary(launch.summary), self.bytes);
        while launch.next_launch != 0 {
            // SAFETY: the work keeps the chain, and no kernel knows of it yet.
            launch = unsafe { &mut *(launch.next_launch as *mut Launch) };
            launch.ticket = ticket;
            observer.issued(Summary(launch.summary), 0);
        }
    }
}

/// Work of the host's that takes its turn among a queue's kernels.
pub(crate) struct HostFunction {
    pub(crate) run: Box<dyn Fn() + Send + Sync>,
    /// As in [`KeepAlives`].
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    pub(crate) shared: KeepAlive,
}

/// What a queue tells its rank's monitor. None of it may block.
pub(crate) trait QueueObserver: Send + Sync {
    /// A call is about to be launched. The queue's lock is held.
    fn issued(&self, summary: Summary, bytes: u64);

    /// A call has joined a graph, whose replays the queue will not see.
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    fn captured(&self);

    /// A kernel cannot be run.
    fn failed(&self, error: Error);
}

/// What a queue needs of its rank's proxy.
pub(crate) trait QueueProxy: Send + Sync {
    /// Says that the work with this ticket is about to run, and may make requests until it has ended.
    fn expect_launch(&self, ticket: Ticket);

    /// Says that work has been captured in a graph, which may run at any time from now on.
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    fn expect_replays(&self);

    /// Does a step on a CPU kernel's own thread, and tells whether there was anything to do.
    fn assist(&self) -> bool;

    /// Returns once the proxy will read no more of the buffers of a launch that has failed.
    fn give_back_buffers(&self);
}

/// One rank's kernels, which run in the order of their tickets.
pub(crate) trait Queue: Any + Send + Sync {
    /// Queues `work` on all of `streams` at once: one or more, where `None` is the queue's own. Work
    /// that is captured in a graph gets no ticket. An `InvalidArgument` means that nothing was queued.
    ///
    /// # Safety
    /// The launch is sound while its keep-alives are, and the streams are valid.
    unsafe fn submit(&self, work: Work, streams: &[Option<RawStream>]) -> Result<()>;

    /// Queues `step` likewise.
    ///
    /// # Safety
    /// The stream is valid.
    unsafe fn submit_step(&self, step: HostFunction, stream: RawStream) -> Result<()>;

    /// The id of the capture that work for `stream` would join, if it would go to a graph.
    ///
    /// # Safety
    /// The stream is valid.
    unsafe fn capture_on(&self, _stream: Option<RawStream>) -> Result<Option<u64>> {
        Ok(None)
    }

    /// If the queue orders graphs, takes a ticket that ends after the replays launched so far.
    fn follow_replays(&self) -> Result<()> {
        Ok(())
    }

    /// Makes later work on the queue's own stream wait for `ticket` of another of the backend's queues.
    fn follow(&self, other: &Arc<dyn Queue>, ticket: Ticket) -> Result<()>;

    fn last_ticket(&self) -> Ticket;

    /// Says that users' kernels may wait for peers from now on, which the queue does not see.
    fn expect_users_kernels(&self) {}

    /// The latest ticket that is known to have ended. It makes no driver call, so it may lag.
    fn last_ended(&self) -> Ticket;

    /// Whether its next launch to end is on one stream with an earlier one of `other`'s, which has not ended. It is for
    /// quoit's own threads.
    fn is_behind(&self, _other: &dyn Queue) -> bool {
        false
    }

    /// Whether `ticket` has ended, or does so within `timeout`.
    fn wait(&self, ticket: Ticket, timeout: Duration) -> Result<bool>;

    /// Whether `ticket` has ended, or None if the device has died or the process is exiting. It is for quoit's own threads.
    fn has_ended(&self, ticket: Ticket) -> Option<bool> {
        self.wait(ticket, Duration::ZERO).ok()
    }

    /// Whether what is running is sure to end soon after an abort. The caller has no other way to
    /// know when a CPU call has let go of its memory, so such a queue is worth waiting for.
    fn is_sure_to_drain(&self) -> bool;

    /// Lets go of the queue's resources once its work has ended. It takes no more.
    fn close(self: Arc<Self>);
}
