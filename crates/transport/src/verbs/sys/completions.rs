// SPDX-License-Identifier: Apache-2.0
//! Where a device says how requests have ended.

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Arc;

use ibverbs_sys as ffi;

use super::device::Device;
use super::handle::{Handle, check, missing};

const BATCH: usize = 32;
/// A request's id has its queue pair's name, then this bit if it receives, and then a number.
pub(super) const RECEIVES: u64 = 1 << 31;

pub(crate) struct CompletionQueue {
    pub(super) queue: Handle<ffi::ibv_cq>,
    pub(super) device: Arc<Device>,
}

pub(crate) struct Completion {
    /// The name that its queue pair was given.
    pub(crate) queue_pair: u32,
    pub(crate) outcome: Outcome,
}

pub(crate) enum Outcome {
    /// Both ends may now send.
    Connected,
    /// The request with this tag has been acknowledged, and so have all before it.
    Sent(u16),
    /// A message is in this slot.
    Received(usize),
    /// The queue pair will do nothing more.
    Failed(String),
}

impl CompletionQueue {
    pub(crate) fn new(device: &Arc<Device>, entries: usize) -> io::Result<CompletionQueue> {
        let (context, channel) = (device.context.handle.get(), device.channel.0.get());
        // SAFETY: the device is open, and the queue keeps it so.
        let queue = unsafe { ffi::ibv_create_cq(context, entries as i32, null_mut(), channel, 0) };
        Ok(CompletionQueue { queue: Handle::new(queue, "make a completion queue")?, device: Arc::clone(device) })
    }

    /// Moves all that it holds to `completions`.
    pub(crate) fn drain(&self, completions: &mut Vec<Completion>) -> io::Result<()> {
        // SAFETY: the context is open.
        let poll = unsafe { (*self.device.context.handle.get()).ops.poll_cq }.ok_or_else(|| missing("poll"))?;
        let mut batch = [MaybeUninit::<ffi::ibv_wc>::zeroed(); BATCH];
        loop {
            // SAFETY: it writes at most that many entries.
            let count = unsafe { poll(self.queue.get(), BATCH as i32, batch.as_mut_ptr().cast()) };
            check(count.min(0), "poll for completions")?;
            // SAFETY: they are integers, and began as zeroes.
            completions.extend(batch[..count as usize].iter().map(|entry| read(unsafe { entry.assume_init_ref() })));
            if (count as usize) < BATCH {
                return Ok(());
            }
        }
    }

    /// Has the next completion wake the device's owner.
    pub(crate) fn arm(&self) -> io::Result<()> {
        // SAFETY: the context is open, and the queue is live.
        let status =
            unsafe { (*self.device.context.handle.get()).ops.req_notify_cq.map(|arm| arm(self.queue.get(), 0)) };
        check(status.ok_or_else(|| missing("wake a thread"))?, "ask to be woken")
    }
}

fn read(entry: &ffi::ibv_wc) -> Completion {
    let outcome = match entry.error() {
        Some((status, _)) => {
            // SAFETY: every status has a static name.
            Outcome::Failed(unsafe { CStr::from_ptr(ffi::ibv_wc_status_str(status)) }.to_string_lossy().into())
        }
        None if entry.wr_id() & RECEIVES != 0 => Outcome::Received((entry.wr_id() as u16).into()),
        None => Outcome::Sent(entry.wr_id() as u16),
    };
    Completion { queue_pair: (entry.wr_id() >> 32) as u32, outcome }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs have been dropped, as they held it, and its wake-ups were all acknowledged.
        unsafe { ffi::ibv_destroy_cq(self.queue.get()) };
    }
}
