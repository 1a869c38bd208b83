// SPDX-License-Identifier: Apache-2.0
//! One transport's part of a device: its wake-ups, and the memory that it has registered.
//!
//! Each has a protection domain of its own, so that no key of one communicator's opens the memory of another.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::ptr::null_mut;
use std::sync::Arc;

use ibverbs_sys as ffi;

use super::context::{Context, Listener};
use super::handle::Handle;

pub(crate) struct Device {
    listener: Arc<Listener>,
    pub(super) domain: Domain,
    pub(super) channel: Channel,
    /// It is dropped after what was made from it.
    pub(crate) context: Arc<Context>,
}

pub(super) struct Domain(pub(super) Handle<ffi::ibv_pd>);
pub(super) struct Channel(pub(super) Handle<ffi::ibv_comp_channel>);

/// Who may write to registered memory.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    /// Only what this end has asked to receive.
    Local,
    Remote,
    /// Likewise, with PCIe's relaxed ordering if the device has it. A completion still vouches for all before it.
    RemoteRelaxed,
}

impl Device {
    pub(crate) fn open(name: &str) -> io::Result<Arc<Device>> {
        let what = format!("open {name}");
        let context =
            Context::shared(name).map_err(|error| io::Error::new(error.kind(), format!("{name}: {error}")))?;
        // SAFETY: the context is open, and outlives both.
        let (domain, channel) = unsafe {
            (
                Domain(Handle::new(ffi::ibv_alloc_pd(context.handle.get()), &what)?),
                Channel(Handle::new(ffi::ibv_create_comp_channel(context.handle.get()), &what)?),
            )
        };
        let device = Device { listener: context.listen(channel.0.get())?, domain, channel, context };
        rustix::io::ioctl_fionbio(device.completion_waker(), true)?;
        Ok(Arc::new(device))
    }

    /// It turns readable for `take_news`, once some transport has taken an event of the context's that concerns this one.
    pub(crate) fn news_waker(&self) -> BorrowedFd<'_> {
        self.listener.news.as_fd()
    }

    /// It turns readable for `take_wake_ups`.
    pub(crate) fn completion_waker(&self) -> BorrowedFd<'_> {
        // SAFETY: it stays open for as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.channel.0.get()).fd) }
    }

    /// Tells whether the device is still of use. Its ports may have changed.
    pub(crate) fn take_news(&self) -> bool {
        self.listener.news.clear();
        self.context.serves(&self.listener)
    }

    /// Each completion queue that has woken its owner must then be armed again.
    pub(crate) fn take_wake_ups(&self) {
        let mut queue = null_mut();
        let mut unused = null_mut();
        // SAFETY: it writes two pointers, of which the first is a live queue's.
        unsafe {
            while ffi::ibv_get_cq_event(self.channel.0.get(), &raw mut queue, &raw mut unused) == 0 {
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
        let what = format!("register {} KiB with {}", bytes.div_ceil(1024), self.context.name);
        let (domain, bytes) = (self.domain.0.get(), bytes as usize);
        // SAFETY: the caller answers for the memory, which the kernel checks.
        let region = unsafe {
            match dma_buf {
                Some((descriptor, offset)) => {
                    ffi::ibv_reg_dmabuf_mr(domain, offset, bytes, address, descriptor.as_raw_fd(), flags as i32)
                }
                None => ffi::ibv_reg_mr_iova2(domain, address as *mut _, bytes, address, flags),
            }
        };
        let region = Handle::new(region, &what)?;
        // SAFETY: the region is live.
        let ffi::ibv_mr { lkey: local_key, rkey: remote_key, .. } = unsafe { *region.get() };
        Ok(Registration { local_key, remote_key, region, _device: Arc::clone(self) })
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: all that was made in it has been dropped, as it held the device.
        unsafe { ffi::ibv_dealloc_pd(self.0.get()) };
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: its completion queues have been dropped, as they held the device.
        unsafe { ffi::ibv_destroy_comp_channel(self.0.get()) };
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
