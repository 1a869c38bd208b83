// SPDX-License-Identifier: Apache-2.0
//! A device as the process has opened it. All transports share that, as it takes milliseconds and pages of the NIC's.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Once, Weak};
use std::{io, slice};

use ibverbs_sys as ffi;

use super::handle::{Handle, check};
use crate::base::fork::PerProcess;
use crate::base::{EventFd, event_loop, lock};
use crate::ports::{Gid, PortState};

/// The library refuses room for 64 KiB of them. Only those in use need any, however many ports a device has.
const MOST_GIDS: usize = u16::MAX as usize / size_of::<ffi::ibv_gid_entry>();

/// These are of one queue, and say nothing of the ports. A queue pair's failure shows in its completions.
const QUEUE_EVENTS: [ffi::ibv_event_type; 6] = [
    ffi::IBV_EVENT_CQ_ERR,
    ffi::IBV_EVENT_QP_FATAL,
    ffi::IBV_EVENT_QP_REQ_ERR,
    ffi::IBV_EVENT_QP_ACCESS_ERR,
    ffi::IBV_EVENT_COMM_EST,
    ffi::IBV_EVENT_QP_LAST_WQE_REACHED,
];

pub(crate) struct Context {
    pub(crate) name: String,
    pub(crate) most_completions: usize,
    pub(super) handle: Handle<ffi::ibv_context>,
    /// Whoever takes an event tells all of these. The lock is held meanwhile.
    listeners: Mutex<Vec<Weak<Listener>>>,
    /// Relaxed, as is a listener's flag: it is set before the listeners' descriptors, and read after them.
    has_died: AtomicBool,
}

/// One transport's interest in a device's events.
pub(super) struct Listener {
    /// Readable once there has been an event that concerns it.
    pub(super) news: EventFd,
    /// The address of its completion channel, by which its queues are known.
    channel: usize,
    has_lost_completions: AtomicBool,
}

/// Before Linux 5.12 a fork can move a process off the pages that its NICs write to. On later ones this does nothing.
fn prepare_for_forks() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // SAFETY: it takes nothing.
        if let Err(error) = check(unsafe { ffi::ibv_fork_init() }, "guard registered memory against forks") {
            tracing::warn!("{error}; if this process forks, set RDMAV_FORK_SAFE=1");
        }
    });
}

impl Context {
    /// The one that the process has open, unless that has died, or else a new one.
    pub(crate) fn shared(name: &str) -> io::Result<Arc<Context>> {
        static OPEN: PerProcess<Mutex<BTreeMap<String, Weak<Context>>>> = PerProcess::new();
        let mut open = lock(&OPEN);
        if let Some(context) = open.get(name).and_then(Weak::upgrade) {
            context.take_events();
            if !context.has_died.load(Relaxed) {
                return Ok(context);
            }
        }
        let context = Arc::new(Context::open(name)?);
        open.insert(name.into(), Arc::downgrade(&context));
        Ok(context)
    }

    fn open(name: &str) -> io::Result<Context> {
        prepare_for_forks();
        let mut count = 0;
        // SAFETY: the list has `count` devices, each with a name, and an open device outlives it.
        let handle = unsafe {
            let list = Handle::new(ffi::ibv_get_device_list(&raw mut count), "list the devices")?;
            let is_it = |device: &&_| CStr::from_ptr(ffi::ibv_get_device_name(**device)).to_bytes() == name.as_bytes();
            let device = slice::from_raw_parts(list.get(), count as usize).iter().find(is_it);
            let handle = device.map(|&device| Handle::new(ffi::ibv_open_device(device), "open the device"));
            ffi::ibv_free_device_list(list.get());
            handle.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "it has gone"))??
        };
        let (listeners, has_died) = Default::default();
        let mut context = Context { name: name.into(), most_completions: 0, handle, listeners, has_died };
        let mut limits = ffi::ibv_device_attr::default();
        // SAFETY: the device is open, and the query writes one structure.
        check(unsafe { ffi::ibv_query_device(context.handle.get(), &raw mut limits) }, "query the device")?;
        context.most_completions = limits.max_cqe as usize;
        rustix::io::ioctl_fionbio(context.waker(), true)?;
        Ok(context)
    }

    pub(crate) fn port(&self, number: u8) -> io::Result<PortState> {
        /// `IBV_QPF_GRH_REQUIRED`
        const GLOBAL_ROUTE: u8 = 1;
        let mut port = ffi::ibv_port_attr::default();
        // SAFETY: it writes the beginning of one such structure.
        check(unsafe { ffi::ibv_query_port(self.handle.get(), number, (&raw mut port).cast()) }, "query a port")?;
        let mut table = vec![ffi::ibv_gid_entry::default(); MOST_GIDS];
        let size = size_of::<ffi::ibv_gid_entry>();
        // SAFETY: it writes at most that many entries, which are those of all ports.
        let count = unsafe { ffi::_ibv_query_gid_table(self.handle.get(), table.as_mut_ptr(), table.len(), 0, size) };
        check(count.min(0) as i32, "read a port's addresses")?;
        let gid = |entry: &ffi::ibv_gid_entry| {
            // SAFETY: any bytes are a GID.
            let (bytes, is_roce_v2) = (unsafe { entry.gid.raw }, entry.gid_type == ffi::IBV_GID_TYPE_ROCE_V2);
            Some(Gid { index: entry.gid_index.try_into().ok()?, bytes, is_roce_v2 })
        };
        let own = table.iter().take(count as usize).filter(|entry| entry.port_num == u32::from(number));
        Ok(PortState {
            is_active: port.state == ffi::ibv_port_state::IBV_PORT_ACTIVE,
            is_ethernet: u32::from(port.link_layer) == ffi::IBV_LINK_LAYER_ETHERNET,
            needs_global_route: port.flags & GLOBAL_ROUTE != 0,
            lid: port.lid,
            mtu: port.active_mtu,
            gids: own.filter_map(gid).collect(),
        })
    }

    /// It turns readable for `take_events`.
    pub(crate) fn waker(&self) -> BorrowedFd<'_> {
        // SAFETY: it stays open for as long as the device.
        unsafe { BorrowedFd::borrow_raw((*self.handle.get()).async_fd) }
    }

    pub(super) fn listen(&self, channel: *mut ffi::ibv_comp_channel) -> io::Result<Arc<Listener>> {
        let listener = Listener { news: EventFd::new()?, channel: channel.addr(), has_lost_completions: false.into() };
        let (listener, mut listeners) = (Arc::new(listener), lock(&self.listeners));
        listeners.retain(|other| other.strong_count() > 0);
        listeners.push(Arc::downgrade(&listener));
        Ok(listener)
    }

    /// Logs what has happened to the device, its ports and its queues, and tells the listeners whom that concerns.
    pub(crate) fn take_events(&self) {
        let guard = lock(&self.listeners);
        let listeners = Vec::from_iter(guard.iter().filter_map(Weak::upgrade));
        let mut event = ffi::ibv_async_event::default();
        // SAFETY: it writes one event, which is acknowledged once. Until then the queue that it names is not destroyed.
        // Every type has a static name.
        unsafe {
            while ffi::ibv_get_async_event(self.handle.get(), &raw mut event) == 0 {
                let name = CStr::from_ptr(ffi::ibv_event_type_str(event.event_type));
                event_loop::log_debug(format_args!("{} reports {name:?}", self.name));
                self.has_died.fetch_or(event.event_type == ffi::IBV_EVENT_DEVICE_FATAL, Relaxed);
                let overrun = (event.event_type == ffi::IBV_EVENT_CQ_ERR).then(|| (*event.element.cq).channel.addr());
                let is_for_all = !QUEUE_EVENTS.contains(&event.event_type);
                for listener in listeners.iter().filter(|listener| is_for_all || overrun == Some(listener.channel)) {
                    listener.has_lost_completions.fetch_or(overrun.is_some(), Relaxed);
                    listener.news.set();
                }
                ffi::ibv_ack_async_event(&raw mut event);
            }
        }
    }

    /// Whether the device is still of use to `listener`, by the events that have been taken.
    pub(super) fn serves(&self, listener: &Listener) -> bool {
        !self.has_died.load(Relaxed) && !listener.has_lost_completions.load(Relaxed)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: all that was made from it has been dropped, as it held this.
        unsafe { ffi::ibv_close_device(self.handle.get()) };
    }
}
