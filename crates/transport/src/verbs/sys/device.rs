// SPDX-License-Identifier: Apache-2.0
//! An open device: its ports, its events and the memory that is registered with it.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::null_mut;
use std::sync::{Arc, Once};
use std::{io, slice};

use ibverbs_sys as ffi;

use super::handle::{Handle, check};
use crate::base::event_loop;

pub(crate) struct Device {
    pub(crate) name: String,
    pub(crate) ports: u8,
    pub(crate) most_completions: usize,
    pub(super) context: Handle<ffi::ibv_context>,
    /// These are null only while it is being opened.
    pub(super) domain: *mut ffi::ibv_pd,
    pub(super) channel: *mut ffi::ibv_comp_channel,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Device {}
// SAFETY: likewise.
unsafe impl Sync for Device {}

pub(crate) struct PortState {
    pub(crate) is_active: bool,
    pub(crate) is_ethernet: bool,
    /// Whether packets need a global route even within the subnet.
    pub(crate) needs_global_route: bool,
    pub(crate) lid: u16,
    /// As the library counts: 1 for 256 bytes, up to 5 for 4096.
    pub(crate) mtu: u32,
    pub(crate) gids: Vec<Gid>,
}

#[derive(Clone, Copy)]
pub(crate) struct Gid {
    pub(crate) index: u8,
    pub(crate) bytes: [u8; 16],
    pub(crate) is_roce_v2: bool,
}

/// Who may write to registered memory.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    /// Only what this end has asked to receive.
    Local,
    Remote,
    /// Likewise, with PCIe's relaxed ordering if the device has it. A completion still vouches for all before it.
    RemoteRelaxed,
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

impl Device {
    pub(crate) fn open(name: &str) -> io::Result<Arc<Device>> {
        let what = format!("open {name}");
        prepare_for_forks();
        let mut count = 0;
        // SAFETY: the list has `count` devices, each with a name, and an open device outlives it.
        let context = unsafe {
            let list = Handle::new(ffi::ibv_get_device_list(&raw mut count), &what)?;
            let is_it = |device: &&_| CStr::from_ptr(ffi::ibv_get_device_name(**device)).to_bytes() == name.as_bytes();
            let device = slice::from_raw_parts(list.get(), count as usize).iter().find(is_it);
            let context = device.map(|&device| Handle::new(ffi::ibv_open_device(device), &what));
            ffi::ibv_free_device_list(list.get());
            context.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, format!("cannot {what}: it has gone")))??
        };
        let domain = null_mut();
        let channel = null_mut();
        let mut limits = ffi::ibv_device_attr::default();
        let mut device = Device { name: name.into(), ports: 0, most_completions: 0, context, domain, channel };
        // SAFETY: the context is open, and the query writes one structure.
        unsafe {
            // Others, such as EFA and iWARP, have no reliable queue pairs that are connected by hand.
            if (*(*device.context.get()).device).transport_type != ffi::IBV_TRANSPORT_IB {
                return Err(io::Error::other(format!("{name} is neither InfiniBand nor RoCE")));
            }
            check(ffi::ibv_query_device(device.context.get(), &raw mut limits), &what)?;
            device.domain = Handle::new(ffi::ibv_alloc_pd(device.context.get()), &what)?.get();
            device.channel = Handle::new(ffi::ibv_create_comp_channel(device.context.get()), &what)?.get();
        }
        device.ports = limits.phys_port_cnt;
        device.most_completions = limits.max_cqe as usize;
        device.wakers().into_iter().try_for_each(|waker| rustix::io::ioctl_fionbio(waker, true))?;
        Ok(Arc::new(device))
    }

    pub(crate) fn port(&self, number: u8) -> io::Result<PortState> {
        /// `IBV_QPF_GRH_REQUIRED`
        const GLOBAL_ROUTE: u8 = 1;
        let mut port = ffi::ibv_port_attr::default();
        // SAFETY: it writes the beginning of one such structure.
        check(unsafe { ffi::ibv_query_port(self.context.get(), number, (&raw mut port).cast()) }, "query a port")?;
        let is_active = port.state == ffi::ibv_port_state::IBV_PORT_ACTIVE;
        let mut table = vec![ffi::ibv_gid_entry::default(); port.gid_tbl_len as usize * usize::from(self.ports)];
        let size = size_of::<ffi::ibv_gid_entry>();
        // SAFETY: it writes at most that many entries, which are those of all ports.
        let count = unsafe { ffi::_ibv_query_gid_table(self.context.get(), table.as_mut_ptr(), table.len(), 0, size) };
        check(count.min(0) as i32, "read a port's addresses")?;
        let gid = |entry: &ffi::ibv_gid_entry| {
            // SAFETY: any bytes are a GID.
            let (bytes, is_roce_v2) = (unsafe { entry.gid.raw }, entry.gid_type == ffi::IBV_GID_TYPE_ROCE_V2);
            Some(Gid { index: entry.gid_index.try_into().ok()?, bytes, is_roce_v2 })
        };
        let own = table.iter().take(count as usize).filter(|entry| entry.port_num == u32::from(number));
        Ok(PortState {
            is_active,
            is_ethernet: u32::from(port.link_layer) == ffi::IBV_LINK_LAYER_ETHERNET,
            needs_global_route: port.flags & GLOBAL_ROUTE != 0,
            lid: port.lid,
            mtu: port.active_mtu,
            gids: own.filter_map(gid).collect(),
        })
    }

    /// The first turns readable for `take_events`, and the second for `take_wake_ups`.
    pub(crate) fn wakers(&self) -> [BorrowedFd<'_>; 2] {
        // SAFETY: both stay open for as long as the device.
        unsafe { [(*self.context.get()).async_fd, (*self.channel).fd].map(|number| BorrowedFd::borrow_raw(number)) }
    }

    /// Logs what has happened to the device, its ports and its queues. Tells whether it is still of use.
    pub(crate) fn take_events(&self) -> bool {
        let mut event = ffi::ibv_async_event::default();
        let mut is_alive = true;
        // SAFETY: it writes one event, which is acknowledged once; and every type has a static name.
        unsafe {
            while ffi::ibv_get_async_event(self.context.get(), &raw mut event) == 0 {
                let name = CStr::from_ptr(ffi::ibv_event_type_str(event.event_type));
                event_loop::log_debug(format_args!("{} reports {name:?}", self.name));
                is_alive &= ![ffi::IBV_EVENT_DEVICE_FATAL, ffi::IBV_EVENT_CQ_ERR].contains(&event.event_type);
                ffi::ibv_ack_async_event(&raw mut event);
            }
        }
        is_alive
    }

    /// Each completion queue that has woken its owner must then be armed again.
    pub(crate) fn take_wake_ups(&self) {
        let mut queue = null_mut();
        let mut unused = null_mut();
        // SAFETY: it writes two pointers, of which the first is a live queue's.
        unsafe {
            while ffi::ibv_get_cq_event(self.channel, &raw mut queue, &raw mut unused) == 0 {
                ffi::ibv_ack_cq_events(queue, 1);
            }
        }
    }

    /// `dma_buf` is a descriptor for the memory, and where it begins there. Without one, the memory is the host's or is
    /// known to a peer-memory module.
    ///
    /// # Safety
    /// The NIC may write to the memory, as `access` allows, until the registration is dropped.
    pub(crate) unsafe fn register(
        self: &Arc<Self>,
        (address, bytes): (u64, u64),
        dma_buf: Option<(BorrowedFd, u64)>,
        access: Access,
    ) -> io::Result<Registration> {
        use ffi::ibv_access_flags as Flags;
        let remote = Flags::IBV_ACCESS_LOCAL_WRITE | Flags::IBV_ACCESS_REMOTE_WRITE;
        let Flags(flags) = match access {
            Access::Local => Flags::IBV_ACCESS_LOCAL_WRITE,
            Access::Remote => remote,
            Access::RemoteRelaxed => remote | Flags::IBV_ACCESS_RELAXED_ORDERING,
        };
        let what = format!("register {} KiB with {}", bytes.div_ceil(1024), self.name);
        let bytes = bytes as usize;
        // SAFETY: the caller answers for the memory, which the kernel checks.
        let region = unsafe {
            match dma_buf {
                Some((descriptor, offset)) => {
                    ffi::ibv_reg_dmabuf_mr(self.domain, offset, bytes, address, descriptor.as_raw_fd(), flags as i32)
                }
                None => ffi::ibv_reg_mr_iova2(self.domain, address as *mut _, bytes, address, flags),
            }
        };
        let region = Handle::new(region, &what)?;
        // SAFETY: the region is live.
        let ffi::ibv_mr { lkey: local_key, rkey: remote_key, .. } = unsafe { *region.get() };
        Ok(Registration { local_key, remote_key, region, _device: Arc::clone(self) })
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: all that was made from these has been dropped, as it held the device.
        unsafe {
            if !self.channel.is_null() {
                ffi::ibv_destroy_comp_channel(self.channel);
            }
            if !self.domain.is_null() {
                ffi::ibv_dealloc_pd(self.domain);
            }
            ffi::ibv_close_device(self.context.get());
        }
    }
}

/// Memory that a device knows at its own address. Requests that name it after it is dropped fail.
pub(crate) struct Registration {
    pub(crate) local_key: u32,
    pub(crate) remote_key: u32,
    region: Handle<ffi::ibv_mr>,
    _device: Arc<Device>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: it is not used again. This fails only for a region that has memory windows.
        unsafe { ffi::ibv_dereg_mr(self.region.get()) };
    }
}
