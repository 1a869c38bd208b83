// SPDX-License-Identifier: Apache-2.0
//! A transport's open devices, with their ports and their completion queues.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use if_addrs::IfAddr;

use super::address::Address;
use super::sys::{Completion, CompletionQueue, Device, Fabric, QueuePair};
use crate::base::event_loop;
use crate::failover::DEPTH;
use crate::ports::{Choice, Kind};

/// The entries that a queue pair is allowed: twice what it can have, as those of a dropped one may linger.
const ENTRIES: usize = 2 * (2 * DEPTH + 8);
/// Each completion queue of a device serves twice as many queue pairs as the one before, so there are few to poll.
const FIRST_REGISTRATIONS: usize = 4;
/// Ports are looked at again before a path is opened, unless they were this recently.
const FRESH: Duration = Duration::from_millis(20);

pub(super) struct Nics {
    pub(super) devices: Vec<Arc<Device>>,
    pub(super) ports: Vec<Port>,
    /// The latest failure to make a queue pair that was for want of memory, or of the right to lock it.
    pub(super) shortage: Option<String>,
    kind: Kind,
    gid_index: Option<u8>,
    fabric: Fabric,
    subnets: Vec<(IpAddr, u8)>,
    queues: Vec<Queue>,
    surveyed_at: Instant,
    last_name: u32,
    is_armed: bool,
}

pub(super) struct Port {
    /// Such as `mlx5_0:1`.
    pub(super) name: String,
    /// Its place among the devices.
    pub(super) device: usize,
    number: u8,
    pub(super) is_near: bool,
    pub(super) is_active: bool,
    /// Whether it counts as down for good.
    pub(super) is_retired: bool,
    /// The last that it had, best first.
    pub(super) addresses: Vec<Address>,
}

struct Queue {
    device: usize,
    registrations: usize,
    /// Each of its queue pairs holds it too.
    completions: Arc<CompletionQueue>,
}

impl Port {
    /// Why a path from `address` cannot work, if it cannot.
    pub(super) fn fault(&self, address: &Address) -> Option<String> {
        let what = if self.is_active { "has changed its address" } else { "is down" };
        (!self.is_active || !self.addresses.contains(address)).then(|| format!("{} {what}", self.name))
    }
}

impl Nics {
    pub(super) fn open(choice: &Choice, fabric: Fabric) -> io::Result<Nics> {
        let mut nics = Nics {
            devices: Vec::new(),
            ports: Vec::new(),
            shortage: None,
            kind: choice.kind,
            gid_index: choice.gid_index,
            // Ethernet has no partitions.
            fabric: if choice.kind == Kind::InfiniBand { fabric } else { Fabric { pkey_index: 0, ..fabric } },
            subnets: Vec::new(),
            queues: Vec::new(),
            surveyed_at: Instant::now(),
            last_name: 0,
            is_armed: false,
        };
        for (port, is_near) in &choice.ports {
            let is_its = |open: &Arc<Device>| open.context.name == port.device;
            let device = nics.devices.iter().position(is_its).unwrap_or(nics.devices.len());
            if device == nics.devices.len() {
                nics.devices.push(Device::open(&port.device)?);
            }
            nics.ports.push(Port {
                name: port.to_string(),
                device,
                number: port.number,
                is_near: *is_near,
                is_active: false,
                is_retired: false,
                addresses: Vec::new(),
            });
        }
        nics.survey();
        Ok(nics)
    }

    pub(super) fn survey(&mut self) {
        // If they cannot be had, no address must seem to have changed.
        if let Ok(subnets) = subnets() {
            self.subnets = subnets;
        }
        for port in &mut self.ports {
            let state = self.devices[port.device].context.port(port.number).ok();
            let addresses = state
                .filter(|state| state.is_active && !port.is_retired)
                .map(|state| Address::all_of(&state, self.kind, self.gid_index, &self.subnets))
                .unwrap_or_default();
            port.is_active = !addresses.is_empty();
            if port.is_active {
                port.addresses = addresses;
            }
        }
        self.surveyed_at = Instant::now();
    }

    /// Gives up a device that has died, or whose completions are lost. A survey must follow.
    pub(super) fn retire(&mut self, device: usize) {
        let name = self.devices[device].context.name.clone();
        event_loop::log(move || {
            tracing::warn!(device = name, "a device has failed, and this communicator stops using it")
        });
        for port in self.ports.iter_mut().filter(|port| port.device == device) {
            port.is_retired = true;
        }
        self.queues.retain(|queue| queue.device != device);
    }

    /// Not every change comes with an event.
    pub(super) fn refresh(&mut self) {
        if self.surveyed_at.elapsed() > FRESH {
            self.survey();
        }
    }

    /// `shape` is how many requests and incoming messages it has room for.
    pub(super) fn queue_pair(&mut self, port: usize, shape: (usize, usize)) -> io::Result<QueuePair> {
        self.new_queue_pair(port, shape).inspect_err(|error| {
            if matches!(error.kind(), io::ErrorKind::OutOfMemory | io::ErrorKind::PermissionDenied) {
                self.shortage = Some(error.to_string());
            }
        })
    }

    fn new_queue_pair(&mut self, port: usize, shape: (usize, usize)) -> io::Result<QueuePair> {
        let Port { device, number, .. } = self.ports[port];
        let own = || self.queues.iter().filter(|queue| queue.device == device);
        let completions = match own().find(|queue| Arc::strong_count(&queue.completions) <= queue.registrations) {
            Some(queue) => Arc::clone(&queue.completions),
            None => {
                let wanted = own().next_back().map_or(FIRST_REGISTRATIONS, |last| 2 * last.registrations);
                let registrations = wanted.min(self.devices[device].context.most_completions / ENTRIES).max(1);
                let completions = Arc::new(CompletionQueue::new(&self.devices[device], registrations * ENTRIES)?);
                self.queues.push(Queue { device, registrations, completions: Arc::clone(&completions) });
                self.is_armed = false;
                completions
            }
        };
        self.last_name = self.last_name.wrapping_add(1);
        QueuePair::new(completions, (number, self.last_name), shape, self.fabric)
    }

    /// A queue that cannot be polled yields nothing, and its device says why in an event.
    pub(super) fn drain(&self, completions: &mut Vec<Completion>) {
        for error in self.queues.iter().filter_map(|queue| queue.completions.drain(completions).err()) {
            event_loop::log_debug(format_args!("{error}"));
        }
    }

    /// Has the next completion make a device's waker readable.
    pub(super) fn arm(&mut self) {
        self.is_armed = self.is_armed || self.queues.iter().all(|queue| queue.completions.arm().is_ok());
    }

    pub(super) fn take_wake_ups(&mut self, device: usize) {
        self.devices[device].take_wake_ups();
        self.is_armed = false;
    }
}

/// The IP addresses of this network namespace, with the lengths of their prefixes.
fn subnets() -> io::Result<Vec<(IpAddr, u8)>> {
    let subnet = |interface: if_addrs::Interface| match interface.addr {
        IfAddr::V4(own) => (own.ip.into(), own.prefixlen),
        IfAddr::V6(own) => (own.ip.into(), own.prefixlen),
    };
    Ok(if_addrs::get_if_addrs()?.into_iter().map(subnet).collect())
}
