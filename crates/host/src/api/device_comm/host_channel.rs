// SPDX-License-Identifier: Apache-2.0
//! A proxy channel, as the host uses it.

use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use crossbeam::channel::{Receiver, RecvTimeoutError};
use quoit_kernels::abi::{ProxyRequest, WindowAddress};

use super::DeviceCommunicator;
use crate::base::job::Faults;
use crate::monitor::{Event, KernelError};
use crate::runtime::Channels;
use crate::{Element, Error, Result, Window};

/// The longest that a wait goes without looking for a fault, or for its signal.
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// The host's hold on a [`quoit_kernels::ProxyChannel`], with the same queue, signals and order. Its requests come
/// after those of kernels that have ended, and before those of kernels that are launched later.
///
/// A bad argument is refused and harms nothing. A wait that passes the deadline, or needs a rank that has gone, fails
/// the communicator as a kernel's would. Places are counted in elements.
#[derive(Clone, Copy)]
pub struct HostChannel<'a> {
    owner: &'a DeviceCommunicator,
    channels: &'a Channels,
    context: u32,
    peer: u32,
}

impl DeviceCommunicator {
    /// The channel to `peer` in proxy context `context`.
    pub fn host_channel(&self, context: u32, peer: usize) -> Result<HostChannel<'_>> {
        let count = self.handle.proxies.count;
        let channels = self.channels.as_ref().filter(|_| context < count);
        let channels =
            channels.ok_or_else(|| Error::invalid(format_args!("proxy context {context} is not one of {count}")))?;
        channels.check_peer(peer)?;
        Ok(HostChannel { owner: self, channels, context, peer: peer as u32 })
    }
}

/// Names `len` elements in the part of `rank`.
fn window_address<T: Element>((window, index): (&Window<T>, usize), rank: usize, len: usize) -> Result<WindowAddress> {
    let room = window.len_on(rank).ok_or_else(|| Error::invalid("the window is another rank's or communicator's"))?;
    if index.checked_add(len).is_none_or(|end| end > room) {
        return Err(Error::invalid(format_args!(
            "{len} elements at {index} do not fit the part of rank {rank} in window {}, which has {room}",
            window.key()
        )));
    }
    Ok(WindowAddress { key: window.key(), address: window.address() + (index * size_of::<T>()) as u64 })
}

impl HostChannel<'_> {
    /// Queues a put of `len` elements from this rank's part of a window to the peer's part of one. It waits while the
    /// queue is full, but not for calls or kernels that use the windows.
    ///
    /// # Safety
    /// Nothing writes to the source until a flush. Nothing accesses the target from now until the peer has seen a later
    /// signal.
    pub unsafe fn put<T: Element>(&self, from: (&Window<T>, usize), to: (&Window<T>, usize), len: usize) -> Result<()> {
        let (source, target) =
            (window_address(from, self.owner.rank, len)?, window_address(to, self.peer as usize, len)?);
        let bytes = (len * size_of::<T>()) as u64;
        self.submit(ProxyRequest { flags: ProxyRequest::PUT, source, target, bytes, ..ProxyRequest::default() })
    }

    /// Queues an addition of `amount` to the peer's signal `index`, which is seen only after the puts before it.
    pub fn signal(&self, index: u32, amount: u64) -> Result<()> {
        let signal = WindowAddress { key: 0, address: self.checked(index)? };
        self.submit(ProxyRequest { flags: ProxyRequest::SIGNAL, signal, amount, ..ProxyRequest::default() })
    }

    /// Waits until the peer has brought this rank's signal `index` as far as `least`, and returns its value. No signal
    /// lands while the rank is suspended, so the wait then ends with [`Error::Suspended`].
    pub fn wait(&self, index: u32, least: u64) -> Result<u64> {
        self.owner.refuse_if_inherited()?;
        // SAFETY: both indices were checked, and the channels keep the memory.
        let signal = unsafe { self.channels.contexts().queue(self.context) }.signal(self.checked(index)?);
        self.channels.expect_work();
        self.wait_for(Some(self.peer), |sleep| {
            // Acquire: the caller goes on to read what was put.
            let value = Some(signal.load(Acquire)).filter(|value| value.wrapping_sub(least) as i64 >= 0);
            value.or_else(|| {
                thread::sleep(sleep);
                None
            })
        })
    }

    /// Waits until the context's requests so far no longer need this rank. Their sources may then change, and the rank
    /// leave. They may not yet have landed.
    pub fn flush(&self) -> Result<()> {
        self.is_usable()?;
        self.await_reply(&self.channels.flush(self.context))
    }

    fn checked(&self, index: u32) -> Result<u64> {
        let count = self.channels.contexts().signals;
        (index < count)
            .then_some(index.into())
            .ok_or_else(|| Error::invalid(format_args!("signal {index} is not one of {count}")))
    }

    fn is_usable(&self) -> Result<()> {
        self.owner.refuse_if_inherited()?;
        self.owner.monitor.check().and_then(|()| self.owner.registry.resident().map(drop))
    }

    fn submit(&self, request: ProxyRequest) -> Result<()> {
        self.is_usable()?;
        self.await_reply(&self.channels.submit(self.context, &ProxyRequest { peer: self.peer, ..request })?)
    }

    fn await_reply(&self, reply: &Receiver<()>) -> Result<()> {
        self.wait_for(None, |_| match reply.recv_timeout(LONGEST_SLEEP) {
            // The rank is stopping, as the next look finds.
            Err(RecvTimeoutError::Disconnected) => {
                thread::yield_now();
                None
            }
            outcome => outcome.ok(),
        })
    }

    /// Repeats `poll`, which may sleep for as long as it is told, until it finds something or the wait is in vain.
    fn wait_for<T>(&self, awaited: Option<u32>, mut poll: impl FnMut(Duration) -> Option<T>) -> Result<T> {
        let DeviceCommunicator { handle, monitor, registry, .. } = self.owner;
        let began = Instant::now();
        let error = loop {
            // Acquire: leaving is no fault, so the poll must see all that the rank sent first.
            let has_gone =
                awaited.map(|peer| handle.status.gone(peer)).is_some_and(|(word, bit)| word.load(Acquire) & bit != 0);
            if let Some(found) = poll((began.elapsed() / 16).min(LONGEST_SLEEP)) {
                return Ok(found);
            }
            monitor.check()?;
            if awaited.is_some() {
                self.owner.registry.resident().map(drop)?;
            }
            if monitor.is_stopping() {
                break KernelError::Stopped;
            } else if let Some(peer) = awaited.filter(|_| has_gone) {
                break KernelError::Lost(peer as usize);
            } else if began.elapsed() >= registry.job.settings.timeout {
                break KernelError::TimedOut(awaited.map(|peer| peer as usize));
            }
        };
        monitor.handle(Event::UserKernelFailed(error));
        monitor.check().and_then(|()| Err(Error::unavailable("the rank has stopped")))
    }
}

impl fmt::Debug for HostChannel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "HostChannel(rank {} to rank {}, context {})", self.owner.rank, self.peer, self.context)
    }
}
