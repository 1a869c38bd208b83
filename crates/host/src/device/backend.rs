// SPDX-License-Identifier: Apache-2.0
//! A device, as the rest of the crate uses it.

use std::any::Any;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use quoit_kernels::Family;
use quoit_transport::Region as SharedMemory;
use serde::{Deserialize, Serialize};

use super::memory::{Copier, Export, Memory, Multicast, Reach};
use super::queue::{Queue, QueueObserver, QueueProxy};
use crate::Result;
use crate::base::topology::{Link, NumaNode};

pub(crate) trait Backend: Any + Send + Sync {
    fn gpu(&self) -> Option<GpuId>;

    /// The address of its `CUcontext`.
    #[cfg(feature = "cudarc")]
    fn cuda_context(&self) -> Option<usize> {
        None
    }

    /// Where the device is in the PCI tree, under `/sys/devices`.
    fn pci_path(&self) -> Option<PathBuf>;

    fn numa_node(&self) -> Option<NumaNode> {
        NumaNode::of(&self.pci_path()?)
    }

    /// Loads now what would otherwise be loaded on first use, as a library reads the environment when it starts.
    fn load_libraries(&self) {}

    /// The link to a device of this machine whose memory has been mapped.
    fn link_to(&self, gpu: Option<GpuId>) -> Link;

    /// Whether `link_to` knows that link, and does not just assume the worst.
    fn knows_link_to(&self, _gpu: Option<GpuId>) -> bool {
        true
    }

    /// Whether NVLink joins it to another GPU of this machine, or seems to, whether or not that is within reach.
    fn has_nvlink_to(&self, _gpu: GpuId) -> bool {
        false
    }

    /// Lets this device's kernels address the memory of `peer`, in this process, if they can.
    fn connect(&self, peer: &dyn Backend) -> Result<Option<Link>>;

    /// What the device has for `ranks` ranks that run at once, when so many of them have this backend.
    fn room_for(&self, ranks: usize, on_backend: usize) -> Result<Capacity>;

    /// Zeroed memory, aligned to 128 bytes or more, which connected peers can address.
    fn allocate(self: Arc<Self>, bytes: usize) -> Result<Arc<dyn Memory>>;

    /// The same, with [`Pages`](super::Pages) if the device can give them back.
    fn allocate_releasable(self: Arc<Self>, bytes: usize) -> Result<Arc<dyn Memory>>;

    /// The same, of the kind that NICs are proved to reach. A proxy may drop it, as that makes no driver call.
    fn allocate_for_nics(self: Arc<Self>, bytes: usize) -> Result<Arc<dyn Memory>> {
        self.allocate_releasable(bytes)
    }

    /// Releasable memory with a descriptor by which other backends and processes can map it.
    fn allocate_shareable(self: Arc<Self>, bytes: usize) -> Result<(Arc<dyn Memory>, OwnedFd)>;

    fn map_shared(self: Arc<Self>, descriptor: BorrowedFd, bytes: usize) -> Result<Arc<dyn Memory>>;

    /// Shareable memory for the caller, which `export` knows.
    fn allocate_exportable(self: Arc<Self>, bytes: usize) -> Result<Arc<dyn Memory>>;

    /// What others need in order to map a range of the caller's.
    fn export(&self, address: u64, bytes: u64) -> Result<Export>;

    /// What tells the exportable allocation at `address` from all that were or will be there, and from its own earlier pages.
    fn allocation_id(&self, address: u64) -> Option<u64>;

    /// Gives the shareable allocation that holds a range new pages, with the same contents. Those who have mapped the old
    /// ones keep them. An access from this process meanwhile may fault, so that no write is lost unnoticed.
    ///
    /// # Safety
    /// The range is in such an allocation of this device's, or is the whole of one from `allocate_shareable`.
    unsafe fn replace_pages(&self, address: u64, bytes: usize) -> Result<()>;

    /// Zeroed host memory, at the same address for the host and all devices.
    fn host_mapped(&self, bytes: usize) -> Result<Arc<dyn Memory>>;

    /// Lets the kernels of all this process's devices address host memory that other processes can map too.
    fn pin(self: Arc<Self>, memory: SharedMemory) -> Result<Arc<dyn Memory>>;

    /// Has this device copy bytes, as its kernels would: over its own link. It waits for that.
    ///
    /// # Safety
    /// The device has mapped both ranges, which are apart. Nothing else writes to either, or reads the destination.
    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()>;

    /// # Safety
    /// The bytes at `address` are this device's, and nothing else is accessing them.
    unsafe fn write(&self, address: u64, bytes: &[u8]) -> Result<()>;

    /// # Safety
    /// The bytes at `address` are this device's, and nothing is writing to them.
    unsafe fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()>;

    /// Reads words that kernels may be writing, in order on the CPU.
    ///
    /// # Safety
    /// They are flags, in memory that this device has mapped.
    unsafe fn peek(&self, address: u64, words: &mut [u64]) -> Result<()>;

    /// Sets words to 1 that kernels may be reading. Whatever is read afterwards is read after that.
    ///
    /// # Safety
    /// As for `peek`.
    unsafe fn raise_flags(&self, addresses: &[u64]) -> Result<()>;

    /// Fails if the device will run nothing more for this process. It waits for no work.
    fn check_alive(&self) -> Result<()>;

    /// Refuses a caller's buffer if the device plainly cannot use it, and says who else can.
    fn inspect(&self, address: u64, bytes: u64) -> Result<Reach>;

    /// Refuses a caller's buffer that a closer and slower look shows to be unusable.
    fn validate(&self, address: u64, bytes: u64, is_written: bool) -> Result<()>;

    /// Makes ready kernels that not every job needs. Those for a scratch in host memory are a build of their own.
    fn load_kernels(&self, family: Family, is_through_host: bool) -> Result<()>;

    /// Addresses for `bytes` bytes on each of so many devices, if this one is on a switch that can multicast.
    fn multicast(self: Arc<Self>, bytes: usize, devices: usize) -> Result<Arc<dyn Multicast>>;

    fn copier(self: Arc<Self>) -> Result<Box<dyn Copier>>;

    /// What NICs need in order to reach the device's memory, if that is a GPU's and the driver allows it.
    #[cfg(feature = "ib")]
    fn gpu_direct(self: Arc<Self>, _readers: Readers) -> Option<Arc<dyn quoit_transport::verbs::Gpu>> {
        None
    }

    /// `proxy` is the rank's, if it has one.
    fn queue(
        self: Arc<Self>,
        observer: Arc<dyn QueueObserver>,
        proxy: Option<Arc<dyn QueueProxy>>,
        orders_graphs: bool,
    ) -> Result<Arc<dyn Queue>>;
}

/// Whose kernels read what NICs write to a GPU's memory.
#[cfg(feature = "ib")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Readers {
    /// Only that GPU's. They must need no flush, as their proxy makes no driver call.
    Owner,
    /// Those of any GPU of the host.
    All,
}

/// A GPU's UUID. Its ordinal differs from one process to the next.
pub(crate) type GpuId = [u8; 16];

/// A GPU's multiprocessors, and how launches reach them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Capacity {
    pub(crate) all: usize,
    /// Those that fall to each of the ranks that share it.
    pub(crate) each: usize,
    /// Whether a launch that waits for the kernel before it lets other streams in its hardware queue go on. That takes
    /// programmatic stream serialization, and so sm_90.
    pub(crate) chains_launches: bool,
}

impl Capacity {
    /// That of the CPU device, or of a GPU that is only imagined.
    pub(crate) const ANY: Capacity = Capacity { all: usize::MAX, each: usize::MAX, chains_launches: true };

    /// What both have.
    pub(crate) fn least(self, other: Capacity) -> Capacity {
        Capacity {
            all: self.all.min(other.all),
            each: self.each.min(other.each),
            chains_launches: self.chains_launches && other.chains_launches,
        }
    }
}
