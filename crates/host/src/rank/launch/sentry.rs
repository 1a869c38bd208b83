// SPDX-License-Identifier: Apache-2.0
//! The kernel behind a host step, which fails if that has. So the stream is held, and traps, as after any failed call.
//!
//! It is a launch of messages whose list is empty until the alarm is raised. From then on it has a receive from its own
//! rank, which nothing sends, and so it waits and finds that the rank has stopped.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use quoit_kernels::abi::{Label, Message, Upstream};

use super::{Ordered, give_up, messages, submit, work};
use crate::base::call::Extent;
use crate::device::HostFunction;
use crate::device::{KeepAlive, Memory, Work};
use crate::rank::Comm;
use crate::rank::request::Request;
use crate::{DataType, RawStream, Result};

pub(crate) struct Alarm {
    list: Arc<dyn Memory>,
    /// The word of the list that says where the rank's receives from itself begin.
    word: usize,
}

impl Alarm {
    pub(crate) fn raise(&self) {
        // SAFETY: the word is in the list, which is aligned. Relaxed: the queue orders the sentry after the step.
        unsafe { AtomicU64::from_ptr((self.list.address() as *mut u64).add(self.word)) }.store(0, Relaxed);
    }
}

/// Queues what `step` makes, and then its sentry.
///
/// # Safety
/// `stream` is valid in the rank's context.
pub(crate) unsafe fn launch_step(
    comm: &Comm,
    step: impl FnOnce(Alarm) -> HostFunction,
    stream: RawStream,
) -> Result<()> {
    comm.check()?;
    let _resident = comm.registry.resident()?;
    let sentry = sentry(comm, stream).and_then(|(sentry, alarm)| {
        // SAFETY: passed on to the caller.
        unsafe { comm.calls.queue.submit_step(step(alarm), stream) }.map(|()| sentry)
    });
    submit(comm, Ok(sentry.map_err(|error| give_up(comm, error))?), &[], &[Some(stream)])
}

fn sentry(comm: &Comm, stream: RawStream) -> Result<(Work, Alarm)> {
    let request = Request::to_self(comm, true, Extent::default(), Some(stream));
    let mut sentry = messages::listed(comm, &[Ordered::unordered(&request)])?;

    // Every connection's messages begin after the only one.
    let (ranks, label) = (comm.job.local_ranks.len(), Label::new(0, DataType::U8.code(), false));
    let mut words = vec![1; 2 * ranks + 1];
    words.extend(Message { address: 0, bytes: 0, label, upstream: Upstream::default() }.words());
    let list = work::list(comm, &words)?;
    sentry.launch.next = list.address();
    sentry.keep_alives.own.push(Arc::clone(&list) as KeepAlive);
    Ok((sentry, Alarm { list, word: ranks + comm.job.local_rank }))
}
