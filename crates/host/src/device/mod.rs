// SPDX-License-Identifier: Apache-2.0
//! What the rest of the crate needs from a device: memory, and queues that run kernels.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;

use std::any::Any;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use quoit_kernels::abi::{FusedGroup, Launch, Partners};
use quoit_kernels::{Family, Kernel};

use crate::api::HostStep;
use crate::base::call::Summary;
use crate::base::device_id::Place;
use crate::base::topology::Link;
use crate::monitor::Health;
use crate::plan::{Capacity, Plan};
use crate::proxy::Proxy;
use crate::{Device, RawStream, Result};

#[cfg(feature = "cuda")]
pub(crate) use cuda::gpu_count;

#[cfg(not(feature = "cuda"))]
pub(crate) fn gpu_count() -> Result<usize> {
    Err(built_without_cuda())
}

#[cfg(not(feature = "cuda"))]
fn built_without_cuda() -> crate::Error {
    crate::Error::unavailable("this program was built without quoit's `cuda` feature")
}

/// Returns the same backend for devices that share memory.
pub(crate) fn open(device: Device) -> Result<Arc<dyn Backend>> {
    match device.0 {
        Place::Cpu => Ok(cpu::open()),
        #[cfg(feature = "cuda")]
        Place::Cuda { ordinal } => Ok(cuda::Context::primary(ordinal)?),
        #[cfg(feature = "cuda")]
        // SAFETY: the handle's validity was promised to `Device::from_cuda_context`.
        Place::CudaContext { handle } => Ok(unsafe { cuda::Context::adopt(handle) }?),
        #[cfg(not(feature = "cuda"))]
        _ => Err(built_without_cuda()),
    }
}

pub(crate) trait Backend: Any + Send + Sync {
    fn gpu(&self) -> Option<GpuId>;

    /// Where the device is in the PCI tree, under `/sys/devices`.
    fn pci_path(&self) -> Option<PathBuf>;

    /// Loads now what would otherwise be loaded on first use, as a library reads the environment when it starts.
    fn load_libraries(&self) {}

    /// The link to a device of this machine whose memory has been mapped.
    fn link_to(&self, gpu: Option<GpuId>) -> Link;

    /// Lets this device's kernels address the memory of `peer`, in this process, if they can.
    fn connect(&self, peer: &dyn Backend) -> Result<Option<Link>>;

    /// What the device has for `ranks` ranks that run at once, when so many of them have this backend.
    fn room_for(&self, ranks: usize, on_backend: usize) -> Result<Capacity>;

    /// Zeroed memory, aligned to 128 bytes or more, which connected peers can address.
    fn allocate(self: Arc<Self>, bytes: usize) -> Result<Arc<dyn Memory>>;

    /// The same, with [`Pages`] if the device can give them back.
    fn allocate_releasable(self: Arc<Self>, bytes: usize) -> Result<Arc<dyn Memory>>;

    /// The same, with a descriptor by which other backends and processes can map it.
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
    fn pulse(&self) -> Result<()>;

    /// Refuses a caller's buffer if the device plainly cannot use it, and says who else can.
    fn inspect(&self, address: u64, bytes: u64) -> Result<Reach>;

    /// Refuses a caller's buffer that a closer and slower look shows to be unusable.
    fn validate(&self, address: u64, bytes: u64, is_written: bool) -> Result<()>;

    /// Makes ready kernels that not every job needs.
    fn load_kernels(&self, family: Family) -> Result<()>;

    /// Addresses for `bytes` bytes on each of so many devices, if this one is on a switch that can multicast.
    fn multicast(self: Arc<Self>, bytes: usize, devices: usize) -> Result<Arc<dyn Multicast>>;

    fn copier(self: Arc<Self>) -> Result<Box<dyn Copier>>;

    /// What NICs need in order to reach the device's memory, if that is a GPU's and the driver allows it.
    #[cfg(feature = "ib")]
    fn gpu_direct(self: Arc<Self>) -> Option<Arc<dyn quoit_transport::verbs::Gpu>> {
        None
    }

    /// `proxy` is the rank's, if it has one.
    fn queue(self: Arc<Self>, proxy: Option<Arc<Proxy>>, orders_graphs: bool) -> Result<Arc<dyn Queue>>;
}

/// A GPU's UUID. Its ordinal differs from one process to the next.
pub(crate) type GpuId = [u8; 16];

/// Which ranks can address a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    /// Those on the same backend.
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    Local,
    /// Those on connected ones too.
    Peers,
    /// Those in other processes too. No buffer has this by its address, which means nothing there.
    Processes,
}

/// The allocation that a range is in.
pub(crate) struct Export {
    pub(crate) descriptor: OwnedFd,
    pub(crate) bytes: usize,
    /// Where the range begins in it.
    pub(crate) offset: u64,
}

/// An allocation. Dropping it never waits.
pub(crate) trait Memory: Send + Sync {
    fn address(&self) -> u64;

    /// None if it must keep its pages for as long as its address.
    fn pages(&self) -> Option<&dyn Pages> {
        None
    }
}

/// The pages behind a range of addresses. Each unsafe method replaces them, so nothing may be accessing them.
pub(crate) trait Pages {
    /// How much of the device they take.
    fn bytes(&self) -> usize;

    /// Whether they were mapped from another's descriptor.
    fn are_borrowed(&self) -> bool;

    /// Leaves the range with none.
    unsafe fn release(&self) -> Result<()>;

    /// Leaves it with only its first `bytes`, zeroed, and in host memory if the device can use that.
    unsafe fn shrink_to(&self, bytes: usize) -> Result<()>;

    /// Gives all of it zeroed ones, and returns their descriptor if it began as shareable.
    unsafe fn renew(&self) -> Result<Option<OwnedFd>>;

    /// Gives it those that another renewed.
    unsafe fn borrow(&self, descriptor: BorrowedFd) -> Result<()>;
}

/// Addresses that, once bound, name the same place on every device of a host. Dropping it unbinds it.
pub(crate) trait Multicast: Memory {
    /// Makes the object that they share, and returns its descriptor.
    fn create(&self) -> Result<OwnedFd>;

    /// Adds this device to another's object, or else to the one that it made.
    fn join(&self, object: Option<BorrowedFd>) -> Result<()>;

    /// Takes the addresses of this device's part, and of all the parts. Every device must have joined.
    fn bind(&self, own: u64, all: Vec<u64>) -> Result<()>;

    /// Undoes as much of all that as was done.
    fn unbind(&self);

    /// Runs the kernel of the proof on the 16 bytes at two offsets, and waits for it.
    ///
    /// # Safety
    /// They are aligned and bound on all devices, and no other access races with these.
    unsafe fn sum_and_store(&self, from: u64, to: u64) -> Result<()>;
}

/// Copies beside the device's kernels, and waits for none of them. Dropping it waits for its copies.
pub(crate) trait Copier: Send {
    /// Starts a copy among device and host memory. If `is_words`, each word lands whole.
    ///
    /// # Safety
    /// The ranges are apart, and are aligned words if `is_words`. Both stay until `finish` has returned. Meanwhile
    /// nothing writes to either, or reads the destination other than as such words.
    unsafe fn copy(&mut self, to: u64, from: u64, bytes: u64, is_words: bool) -> Result<()>;

    /// Returns once all its copies are over.
    fn finish(&mut self) -> Result<()>;

    /// Adds to a word that kernels may be polling, after all the copies. It is in the window with this `key`.
    ///
    /// # Safety
    /// It is aligned and in device memory, and nothing else is writing to it.
    unsafe fn add(&mut self, key: u32, word: u64, amount: u64) -> Result<()>;

    /// Lets go of any pages that `add` has mapped, but for those of the windows that are still wanted.
    fn keep_only(&mut self, _is_wanted: &dyn Fn(u32) -> bool) {}
}

/// Counts a queue's eager calls from 1.
pub(crate) type Ticket = u64;

/// What a kernel may touch, kept alive until it has ended.
pub(crate) type KeepAlive = Arc<dyn Send + Sync>;
/// The job, and then what this work alone needs.
pub(crate) type KeepAlives = [Option<KeepAlive>; 7];

/// One kernel to run.
pub(crate) struct Work {
    pub(crate) plan: Plan,
    pub(crate) launch: Launch,
    /// The second parameter, of the one kernel that has it.
    pub(crate) fused: Option<Box<FusedGroup>>,
    /// If a kernel of one warp is to wait for the peers first, its second parameter.
    pub(crate) awaited: Option<Partners>,
    pub(crate) rank: usize,
    /// The sum of its calls' sizes.
    pub(crate) bytes: u64,
    pub(crate) health: Arc<Health>,
    pub(crate) keep_alives: KeepAlives,
}

impl Work {
    /// For a launch of messages, which has room for one more keep_alive.
    pub(crate) fn keeping(mut self, keep_alive: KeepAlive) -> Work {
        let [.., last] = &mut self.keep_alives;
        debug_assert!(last.is_none());
        *last = Some(keep_alive);
        self
    }

    fn second_parameter(&self) -> *const () {
        self.fused.as_deref().map_or(std::ptr::null(), |fused| std::ptr::from_ref(fused).cast())
    }

    /// Gives the ticket to an eager launch, and to any that are chained to it, and records them as issued.
    fn set_ticket(&mut self, ticket: Ticket) {
        let (mut launch, recorder) = (&mut self.launch, self.health.recorder(self.rank));
        launch.ticket = ticket;
        recorder.note_issued(Summary(launch.summary), self.bytes);
        while matches!(self.plan.kernel, Kernel::LowLatency | Kernel::FusedGroup) && launch.next != 0 {
            // SAFETY: a keep_alive holds the chain, and no kernel knows of it yet.
            launch = unsafe { &mut *(launch.next as *mut Launch) };
            launch.ticket = ticket;
            recorder.note_issued(Summary(launch.summary), 0);
        }
    }
}

/// One rank's kernels, which run in the order of their tickets.
pub(crate) trait Queue: Any + Send + Sync {
    /// Queues `work` on all of `streams` at once: one or more, where `None` is the queue's own. Work
    /// that is captured in a graph gets no ticket. An `InvalidArgument` means that nothing was queued.
    ///
    /// # Safety
    /// The launch is sound while the keep_alives live, and the streams are valid.
    unsafe fn submit(&self, work: Work, streams: &[Option<RawStream>]) -> Result<()>;

    /// Queues `step` likewise.
    ///
    /// # Safety
    /// The stream is valid.
    unsafe fn submit_step(&self, step: HostStep, stream: RawStream) -> Result<()>;

    /// Whether work for `stream` would go to a graph.
    ///
    /// # Safety
    /// The stream is valid.
    unsafe fn is_capturing(&self, _stream: Option<RawStream>) -> Result<bool> {
        Ok(false)
    }

    /// If the queue orders graphs, takes a ticket that ends after the replays launched so far.
    fn follow_replays(&self) -> Result<()> {
        Ok(())
    }

    /// Makes later work on the queue's own stream wait for `ticket` of another of the backend's queues.
    fn follow(&self, other: &Arc<dyn Queue>, ticket: Ticket) -> Result<()>;

    fn last_ticket(&self) -> Ticket;

    /// Whether `ticket` has ended, or does so within `patience`.
    fn wait(&self, ticket: Ticket, patience: Duration) -> Result<bool>;

    /// Whether what is running is sure to end soon after an abort. The caller has no other way to
    /// know when a CPU call has let go of its memory, so such a queue is worth waiting for.
    fn is_sure_to_drain(&self) -> bool;

    /// Lets go of the queue's resources once its work has ended. It takes no more.
    fn close(self: Arc<Self>);
}
