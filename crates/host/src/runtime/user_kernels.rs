// SPDX-License-Identifier: Apache-2.0
//! The host's end of a device communicator's status block, which is all that users' kernels know of the monitor.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::{Duration, Instant};

use quoit_kernels::abi::{DeviceError, DeviceStatus, Handle, NOBODY};

use crate::base::departures::Subscription;
use crate::device::Memory;
use crate::monitor::KernelError;

/// Its methods are called under the monitor's lock.
pub(crate) struct UserKernels {
    handle: Handle,
    _memory: Arc<dyn Memory>,
    /// Yields each rank that has gone, once all that it sent has arrived.
    departures: Subscription,
    epoch: Instant,
    /// Relaxed: the lock orders it.
    has_reported: AtomicBool,
}

impl UserKernels {
    /// The status block of `handle` is in `memory`.
    pub(crate) fn new(handle: Handle, memory: Arc<dyn Memory>, departures: Subscription, timeout: Duration) -> Self {
        let millis = timeout.as_nanos().div_ceil(1_000_000).min(DeviceStatus::LONGEST.into());
        // Relaxed: no kernel knows of it yet.
        handle.status.timeout().store(millis as u64, Relaxed);
        UserKernels { handle, _memory: memory, departures, epoch: Instant::now(), has_reported: AtomicBool::new(false) }
    }

    /// Tells the kernels the time, who has gone, and whether to stop.
    pub(super) fn inform(&self, must_stop: bool) {
        let status = self.handle.status;
        let mut commands = if must_stop { DeviceStatus::STOP } else { 0 };
        while let Some(rank) = self.departures.pop() {
            let (word, bit) = status.gone(rank as u32);
            // Release: a kernel that sees the bit must see all that the rank did.
            word.store(word.load(Relaxed) | bit, Release);
            commands |= DeviceStatus::SOME_GONE;
        }
        // Relaxed: neither vouches for other memory.
        status.commands().store(status.commands().load(Relaxed) | commands, Relaxed);
        status.clock().store(self.epoch.elapsed().as_millis() as u64 + 1, Relaxed);
    }

    /// Whether a kernel has given up, and `take_error` has yet to say so.
    pub(super) fn has_new_error(&self) -> bool {
        self.handle.status.report().is_some() && !self.has_reported.load(Relaxed)
    }

    pub(super) fn take_error(&self) -> Option<KernelError> {
        let (device_error, number) = self.handle.status.report()?;
        (!self.has_reported.swap(true, Relaxed)).then(|| decode(&self.handle, device_error, number))
    }
}

fn decode(handle: &Handle, device_error: DeviceError, number: u64) -> KernelError {
    let one_of = |thing, count| format!("used {thing} {number}, but there are {count}");
    KernelError::Misuse(match device_error {
        DeviceError::Stopped => return KernelError::Stopped,
        DeviceError::TimedOut => {
            return KernelError::TimedOut((number != u64::from(NOBODY)).then_some(number as usize));
        }
        DeviceError::Lost => return KernelError::Lost(number as usize),
        DeviceError::BrokenCrew => format!("had a thread return while its crew of {number} still needed it"),
        DeviceError::NoSuchLocalRank => one_of("host rank", handle.teams[1].size),
        DeviceError::NoSuchRank => one_of("rank", handle.teams[0].size),
        DeviceError::NoSuchBarrier => one_of("barrier", handle.barriers),
        DeviceError::NoSuchChannel => one_of("memory channel", handle.channels),
        DeviceError::NoSuchStamp => one_of("stamp counter", handle.stamps),
        DeviceError::NoSuchProxy => one_of("proxy context", handle.proxies.count),
        DeviceError::NoSuchSignal => one_of("signal", handle.proxies.signals),
        DeviceError::NoSuchCounter => one_of("counter", handle.proxies.counters),
        DeviceError::NoSuchProxyBarrier => one_of("proxy barrier", handle.proxies.barriers),
        DeviceError::QueueTooShallow => {
            format!("wanted room for {number} requests in a queue of {}", handle.proxies.depth)
        }
        DeviceError::OutOfBounds if number == DeviceError::LARGEST => "went far past the end of a window".into(),
        DeviceError::OutOfBounds => format!("went past the end of a window, to byte {number}"),
        DeviceError::Misaligned => format!("gave an offset or an address that is not a multiple of {number}"),
        DeviceError::TooManyPackets => format!("gave {number} bytes for packets, which is more than 1 GiB"),
    })
}
