// SPDX-License-Identifier: Apache-2.0
//! Carries news between a job's error state and users' kernels, which know only a [`DeviceStatus`].

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Mutex, Once, OnceLock, Weak};
use std::time::Instant;

use quoit_kernels::abi::{DeviceError, DeviceStatus, Handle, NOBODY};

use super::story::{Plot, Story};
use super::{Health, Subscription};
use crate::device::Memory;
use crate::{Error, lock};

/// It is set once there is one, which keeps the lock out of other programs' calls.
pub(super) type Bridges = OnceLock<Mutex<Vec<Weak<Bridge>>>>;

/// The host's end of one device communicator's status block.
pub(crate) struct Bridge {
    rank: usize,
    handle: Handle,
    _memory: Arc<dyn Memory>,
    /// Whether its kernels run on streams where nobody may be checking for errors.
    is_unwatched: bool,
    born: Instant,
    /// The lock is also held to write to the status block.
    departures: Mutex<Subscription>,
    heard: Once,
}

impl Health {
    /// Keeps the status block of `handle`, which is in `memory`, up to date while the bridge lives. `departures` yields
    /// each rank that has gone, once all that it sent has arrived.
    pub(crate) fn bridge(
        &self,
        rank: usize,
        handle: Handle,
        memory: Arc<dyn Memory>,
        departures: Subscription,
        is_unwatched: bool,
    ) -> Arc<Bridge> {
        let timeout = self.timeout.as_nanos().div_ceil(1_000_000).min(DeviceStatus::LONGEST.into());
        // Relaxed: no kernel knows of it yet.
        handle.status.timeout().store(timeout as u64, Relaxed);
        let (born, departures, heard) = (Instant::now(), Mutex::new(departures), Once::new());
        let bridge = Arc::new(Bridge { rank, handle, _memory: memory, is_unwatched, born, departures, heard });
        lock(self.bridges.get_or_init(Mutex::default)).push(Arc::downgrade(&bridge));
        bridge.inform(self);
        bridge
    }

    fn live_bridges(&self, is_wanted: impl Fn(&Arc<Bridge>) -> bool) -> Vec<Arc<Bridge>> {
        let Some(mut bridges) = self.bridges.get().map(lock) else { return Vec::new() };
        bridges.retain(|bridge| bridge.strong_count() > 0);
        bridges.iter().filter_map(Weak::upgrade).filter(is_wanted).collect()
    }

    /// Tells users' kernels the time, who has gone, and whether to stop.
    pub(super) fn inform_kernels(&self) {
        self.live_bridges(|_| true).iter().for_each(|bridge| bridge.inform(self));
    }

    /// Fails the job if a user's kernel has given up.
    pub(crate) fn hear_kernels(&self) {
        for bridge in self.live_bridges(|bridge| bridge.handle.status.report().is_some()) {
            if let Some((device_error, number)) = bridge.handle.status.report() {
                bridge.give_up(self, device_error, number);
            }
        }
    }

    /// Fails the job for what a kernel of the rank's did.
    pub(crate) fn blame_kernel(&self, rank: usize, reason: String) {
        self.raise(rank, Story::new(self.next_call(rank), Plot::Kernel { rank, reason }));
    }

    /// Stops the rank, and makes `story` the job's fault unless it has one.
    pub(super) fn raise(&self, rank: usize, story: Story) {
        if !self.has_fault() {
            self.declare(story.clone());
        }
        self.stop(rank, story.into());
    }
}

impl Bridge {
    /// Fails the job as if a kernel had made this device error, unless one has made any.
    pub(crate) fn give_up(&self, health: &Health, device_error: DeviceError, number: u64) {
        self.heard.call_once(|| self.pass_on(health, device_error, number));
    }

    fn inform(&self, health: &Health) {
        let (status, departures) = (self.handle.status, lock(&self.departures));
        let mut orders = if health.is_stopping(self.rank) || health.has_fault() { DeviceStatus::STOP } else { 0 };
        for (word, bit) in std::iter::from_fn(|| departures.pop()).map(|rank| status.gone(rank as u32)) {
            // Release: a kernel that sees the bit must see all that the rank did.
            word.store(word.load(Relaxed) | bit, Release);
            orders |= DeviceStatus::SOME_GONE;
        }
        // Relaxed: neither vouches for other memory.
        status.commands().store(status.commands().load(Relaxed) | orders, Relaxed);
        status.clock().store(self.born.elapsed().as_millis() as u64 + 1, Relaxed);
    }

    fn pass_on(&self, health: &Health, device_error: DeviceError, number: u64) {
        let (rank, call) = (self.rank, health.next_call(self.rank));
        let awaited = (number != u64::from(NOBODY)).then_some(number as usize);
        let plot = match device_error {
            DeviceError::TimedOut => {
                Plot::Timeout { timeout: health.timeout, missing: Vec::from_iter(awaited), last_calls: Vec::new() }
            }
            _ => Plot::Kernel { rank, reason: describe(&self.handle, device_error, number) },
        };
        let departed = match device_error {
            DeviceError::Stopped => health.departure(rank),
            DeviceError::Lost => awaited.and_then(|peer| health.departure(peer)),
            _ => None,
        };
        let story = departed.map_or(Story::new(call, plot), |departure| departure.story(call));
        let error = Error::from(story.clone());
        tracing::error!(rank, %error, "a user's kernel gave up");
        if self.is_unwatched {
            Health::warn_on_stderr(rank, &error);
        }
        health.raise(rank, story);
    }
}

/// What the kernel did.
fn describe(handle: &Handle, device_error: DeviceError, number: u64) -> String {
    let one_of = |thing, count| format!("used {thing} {number}, but there are {count}");
    match device_error {
        DeviceError::Stopped => "was stopped by a fault".into(),
        DeviceError::TimedOut | DeviceError::Lost => format!("waited in vain for rank {number}"),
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
    }
}
