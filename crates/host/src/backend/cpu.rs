// SPDX-License-Identifier: Apache-2.0
//! The CPU device: host memory, and a thread for each rank that runs the same kernels as a GPU.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Condvar, LazyLock, Mutex, PoisonError};
use std::time::Duration;
use std::{ptr, thread};

use crossbeam::channel::{self, Receiver, Sender};
use quoit_kernels::arch::{run_grid, with_errand};
use quoit_transport::Region;

use super::{Backend, GpuId, Memory, Queue, Reach, Ticket, Work};
use crate::proxy::Proxy;
use crate::topology::Link;
use crate::{Device, Error, RawStream, Result, lock};

struct Cpu;

pub(super) fn open() -> Arc<dyn Backend> {
    static CPU: LazyLock<Arc<Cpu>> = LazyLock::new(|| Arc::new(Cpu));
    CPU.clone()
}

fn region(bytes: usize) -> Result<Region> {
    Region::new(bytes).map_err(|_| Error::OutOfMemory { bytes, device: Device::cpu().to_string() })
}

impl Memory for Region {
    fn address(&self) -> u64 {
        Region::address(self)
    }
}

impl Backend for Cpu {
    fn gpu(&self) -> Option<GpuId> {
        None
    }

    fn pci_path(&self) -> Option<PathBuf> {
        None
    }

    fn link_to(&self, _: Option<GpuId>) -> Link {
        Link::HostMemory
    }

    fn connect(&self, _: &dyn Backend) -> Result<Option<Link>> {
        Ok(Some(Link::HostMemory))
    }

    fn room_for(&self, _: usize, _: usize) -> Result<usize> {
        Ok(usize::MAX)
    }

    fn allocate(self: Arc<Self>, bytes: usize) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(region(bytes)?))
    }

    fn allocate_shareable(self: Arc<Self>, bytes: usize) -> Result<(Arc<dyn Memory>, OwnedFd)> {
        let (region, descriptor) = Region::shareable(bytes).map_err(Error::unavailable)?;
        Ok((Arc::new(region), descriptor))
    }

    fn map_shared(self: Arc<Self>, descriptor: BorrowedFd, bytes: usize) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(Region::of_peer(descriptor, bytes).map_err(Error::unavailable)?))
    }

    fn host_mapped(&self, bytes: usize) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(region(bytes)?))
    }

    unsafe fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller promised sole access to that much host memory.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), address as *mut u8, bytes.len()) };
        Ok(())
    }

    unsafe fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller promised that much host memory, with no writer.
        unsafe { ptr::copy_nonoverlapping(address as *const u8, bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    fn inspect(&self, _: u64, _: u64) -> Result<Reach> {
        Ok(Reach::Peers)
    }

    fn load_network_kernels(&self) -> Result<()> {
        Ok(())
    }

    fn queue(self: Arc<Self>, proxy: Option<Arc<Proxy>>) -> Result<Arc<dyn Queue>> {
        let (sender, tasks) = channel::unbounded();
        let queue = Arc::new(CpuQueue { sender: Mutex::new(Some(sender)), proxy, ..CpuQueue::default() });
        let worker = Arc::clone(&queue);
        let serve = move || match worker.proxy.clone() {
            Some(proxy) => with_errand(&move || proxy.assist(), || worker.serve(&tasks)),
            None => worker.serve(&tasks),
        };
        let spawned = thread::Builder::new().name("quoit-rank".into()).spawn(serve);
        spawned.map_err(|error| Error::no_thread(&error))?;
        Ok(queue)
    }
}

// Kernels are the usual task, and a box for each would be an allocation at every launch.
#[allow(clippy::large_enum_variant)]
enum Task {
    Run(Work),
    Follow(Arc<dyn Queue>, Ticket),
}

/// The atomics are relaxed: `issued` changes under the sender's lock, and `following` is a hint.
#[derive(Default)]
struct CpuQueue {
    sender: Mutex<Option<Sender<Task>>>,
    issued: AtomicU64,
    ended: Mutex<Ticket>,
    progress: Condvar,
    following: AtomicBool,
    proxy: Option<Arc<Proxy>>,
}

impl CpuQueue {
    fn serve(&self, tasks: &Receiver<Task>) {
        for task in tasks {
            match task {
                Task::Run(Work { plan, launch, rank, health, keepsakes }) => {
                    // Only this thread has the proxy's errand, and a larger grid runs on others.
                    if let Some(proxy) = self.proxy.as_ref().filter(|_| plan.blocks * plan.threads > 1) {
                        proxy.expect_work();
                    }
                    // SAFETY: `submit` was promised a sound launch, and the kernel keeps no thread.
                    let run = |blocks, threads| unsafe {
                        run_grid(blocks, threads, |thread| plan.kernel.run(thread, &launch))
                    };
                    if let Err(error) = run(plan.blocks, plan.threads) {
                        health.stop(rank, Error::no_thread(&error));
                        // One thread needs no starting. The call fails as it enters, and tells the peers.
                        let _ = run(1, 1);
                    }
                    drop(keepsakes);
                    *lock(&self.ended) = launch.ticket;
                    self.progress.notify_all();
                }
                Task::Follow(other, ticket) => {
                    self.following.store(true, Relaxed);
                    while other.wait(ticket, Duration::from_secs(1)) == Ok(false) {}
                    self.following.store(false, Relaxed);
                }
            }
        }
    }
}

fn send(sender: Option<&Sender<Task>>, task: Task) -> Result<()> {
    let sent = sender.is_some_and(|sender| sender.send(task).is_ok());
    if sent { Ok(()) } else { Err(Error::unavailable("the rank's thread has ended")) }
}

impl Queue for CpuQueue {
    unsafe fn submit(&self, mut work: Work, _: &[Option<RawStream>]) -> Result<()> {
        let sender = lock(&self.sender);
        work.set_ticket(self.issued.fetch_add(1, Relaxed) + 1);
        send(sender.as_ref(), Task::Run(work))
    }

    fn follow(&self, other: &Arc<dyn Queue>, ticket: Ticket) -> Result<()> {
        send(lock(&self.sender).as_ref(), Task::Follow(Arc::clone(other), ticket))
    }

    fn last_ticket(&self) -> Ticket {
        self.issued.load(Relaxed)
    }

    fn wait(&self, ticket: Ticket, patience: Duration) -> Result<bool> {
        let waited = self.progress.wait_timeout_while(lock(&self.ended), patience, |ended| *ended < ticket);
        Ok(*waited.unwrap_or_else(PoisonError::into_inner).0 >= ticket)
    }

    fn is_sure_to_drain(&self) -> bool {
        !self.following.load(Relaxed)
    }

    fn close(self: Arc<Self>) {
        lock(&self.sender).take();
    }
}
