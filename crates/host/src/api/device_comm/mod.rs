// SPDX-License-Identifier: Apache-2.0
//! What users' own kernels communicate through.

mod host_channel;
mod requirements;
mod teams;

use std::sync::Arc;
use std::{fmt, thread};

pub use host_channel::HostChannel;
use quoit_kernels::abi::{DeviceStatus, Handle, ProxyContexts, Roster};
use quoit_kernels::arch::run_grid;
use quoit_kernels::{DeviceHandle, Thread};
use quoit_transport::fork::Owned;
pub use requirements::Requirements;
use teams::Teams;

use crate::base::job::Faults;
use crate::memory::Region;
use crate::memory::Registry;
use crate::rank::join::preset_counters;
use crate::rank::resources::Resources;
use crate::runtime::{Channels, Owner};
use crate::runtime::{MonitorHandle, UserKernels};
use crate::{Communicator, Device, Error, Purpose, Result, WindowOrdering};

const STEP: &str = "make a device communicator";

/// The barriers, channels and teams that a rank's own kernels use, through [`quoit_kernels::Context`].
///
/// It shares its communicator's fate: an abort or a fault there ends the kernels' waits, and a kernel that gives up
/// fails the communicator on all ranks. Keep it until those kernels have ended, and their graphs are destroyed.
/// Dropping it never waits, and does not harm the kernels of other ranks.
///
/// ```
/// # let comm = quoit::Communicator::local(&[quoit::Device::cpu()], &quoit::Config::default())?.remove(0);
/// use quoit_kernels::{Context, Crew};
///
/// let device_comm = comm.device_communicator(&quoit::Requirements::default().barriers(1))?;
/// let handle = device_comm.handle();
/// device_comm.run(1, 4, |thread| {
///     // SAFETY: the handle is this rank's, and its device communicator outlives the kernel.
///     let context = unsafe { Context::new(thread, &handle) };
///     // A kernel just returns when a wait fails. The host gets the error.
///     let _ = context.and_then(|context| context.host_barrier(Crew::block(thread), 0));
/// })?;
/// # Ok::<(), quoit::Error>(())
/// ```
pub struct DeviceCommunicator {
    handle: Handle,
    device: Device,
    rank: usize,
    monitor: Owned<Arc<MonitorHandle>>,
    registry: Owned<Arc<Registry>>,
    _kernels: Owned<Arc<UserKernels>>,
    _resources: Owned<Arc<Resources>>,
    /// None without proxy contexts.
    channels: Owned<Option<Channels>>,
    _flags: Owned<Arc<Region>>,
}

/// Deals out a window's bytes.
#[derive(Default)]
struct Offsets(u64);

impl Offsets {
    /// Each part has cache lines of its own.
    fn take(&mut self, bytes: u64) -> u64 {
        let offset = self.0;
        self.0 = (offset + bytes).next_multiple_of(128);
        offset
    }
}

impl Communicator {
    /// Makes a device communicator, whose counts all start at zero.
    ///
    /// Every rank calls this with the same `requirements`, and it blocks until all have.
    pub fn device_communicator(&self, requirements: &Requirements) -> Result<DeviceCommunicator> {
        let comm = self.comm();
        comm.refuse_if_inherited()?;
        let (job, rank, size) = (&*comm.job, comm.rank(), comm.size());
        let status =
            requirements.check(size).and_then(|()| comm.backend().host_mapped(DeviceStatus::bytes(size as u32)));
        let own = status.as_ref().map(|_| (job.local_ranks[0], format!("{requirements:?}"))).map_err(Error::clone);
        let (heads, wishes): (Vec<_>, Vec<_>) = job.agree(STEP, own)?.into_iter().unzip();
        if let Some(other) = wishes.iter().position(|wish| *wish != wishes[0]) {
            return Err(Error::invalid(format_args!("rank 0 gave {}, rank {other} gave {}", wishes[0], wishes[other])));
        }

        let (teams, mut offsets) = (Teams::new(rank, &heads), Offsets::default());
        let Requirements { barriers, channels, stamps, .. } = *requirements;
        let first_stamp = offsets.take(u64::from(stamps) * 8);
        let [host_table, rail_table] = teams.largest.map(|members| offsets.take((members + size) as u64 * 4));
        let proxies = requirements.proxies(size);
        let first_proxy = offsets.take(u64::from(proxies.count) * proxies.device_stride);
        let row = teams.largest[0] as u64 * Handle::SEMAPHORE_BYTES;
        let [first_barrier, first_channel] = [barriers, channels].map(|rows| offsets.take(u64::from(rows) * row));
        let flags = Region::make(
            &comm.registry,
            None,
            Ok(offsets.0 as usize),
            WindowOrdering::Strict,
            Purpose::DeviceCommunicators,
        )?;
        let proxies = ProxyContexts { on_device: flags.address() + first_proxy, ..proxies };
        let owner = Owner {
            registry: &comm.registry,
            recorder: &comm.monitor.recorder,
            device: comm.device(),
            transports: comm.transports.as_ref(),
        };
        let open =
            || Channels::open(&comm.channel_proxies, owner, (flags.key, proxies), &teams.rail, requirements.exclusive);
        let (proxied, departures) = (proxies.count > 0).then(open).transpose()?.unzip();
        let roster = |offset, members: &[u32]| -> Result<Roster> {
            let (table, index) = (flags.address() + offset, members.iter().position(|&member| member == rank as u32));
            // SAFETY: the window has room for the table, and no kernel knows of it yet.
            unsafe { comm.backend().write(table, bytemuck::cast_slice(&teams.table(members))) }?;
            Ok(Roster { table, size: members.len() as u32, rank: index.unwrap_or(0) as u32 })
        };
        let rosters = comm.registry.resident().and_then(|_resident| {
            preset_counters(
                &**comm.backend(),
                flags.address(),
                first_barrier..offsets.0,
                &job.settings,
                |start, _| start,
            )?;
            let world = Roster { table: 0, size: size as u32, rank: rank as u32 };
            Ok([world, roster(host_table, &teams.host)?, roster(rail_table, &teams.rail)?])
        });
        // No rank may launch sooner: a driver call above can wait for a kernel that is waiting for its caller.
        let rosters = job.agree_on_success(STEP, rosters)?;

        let (status, departures) = (status?, departures.unwrap_or_else(|| job.faults.subscribe_to_departures()));
        let handle = Handle {
            version: Handle::VERSION,
            barriers,
            channels,
            stamps,
            latch: comm.node().state_flags().kernel_fault(),
            // SAFETY: the memory is new and that large, and `UserKernels` keeps it.
            status: unsafe { DeviceStatus::at(status.address()) },
            first_barrier,
            first_channel,
            first_stamp,
            teams: rosters,
            proxies: proxied.as_ref().map_or_else(ProxyContexts::default, Channels::contexts),
            reserved: Default::default(),
            flags: flags.handle(),
        };
        let kernels = Arc::new(UserKernels::new(handle, status, departures, job.settings.timeout));
        comm.calls.queue.expect_users_kernels();
        comm.monitor.add_user_kernels(&kernels);
        Ok(DeviceCommunicator {
            handle,
            device: self.device(),
            rank,
            monitor: Arc::clone(&comm.monitor).into(),
            registry: Arc::clone(&comm.registry).into(),
            _kernels: kernels.into(),
            _resources: Arc::clone(&comm.resources).into(),
            channels: proxied.into(),
            _flags: flags.into(),
        })
    }
}

impl DeviceCommunicator {
    /// The most threads in a block on the CPU device, where each is a thread of the operating system.
    pub const MAX_CPU_THREADS: u32 = 256;
    /// The most blocks there.
    pub const MAX_CPU_BLOCKS: u32 = 256;

    /// What this rank's kernels take as a parameter.
    pub fn handle(&self) -> DeviceHandle {
        self.handle.into()
    }

    /// Runs `kernel` on the CPU device, on a grid of `blocks` blocks of `threads` threads. It returns when all have
    /// ended, with the communicator's error if it has one. It does not wait for the communicator's queued calls.
    ///
    /// On a GPU, launch the kernel's PTX yourself, and call [`Communicator::check`] once it has ended.
    pub fn run(&self, blocks: u32, threads: u32, kernel: impl Fn(Thread) + Sync) -> Result<()> {
        self.refuse_if_inherited()?;
        let most = (Self::MAX_CPU_BLOCKS, Self::MAX_CPU_THREADS);
        if self.device.is_cuda() {
            return Err(Error::invalid(format_args!("rank {} is on {}, and not the CPU", self.rank, self.device)));
        } else if !(1..=most.0).contains(&blocks) || !(1..=most.1).contains(&threads) {
            let grid = format_args!("a grid of {blocks} x {threads} is not from 1 x 1 to {} x {}", most.0, most.1);
            return Err(Error::invalid(grid));
        }
        self.monitor.check()?;
        drop(self.registry.resident()?);
        if let Some(channels) = &*self.channels {
            channels.expect_work();
        }
        let guarded = |thread| {
            let _guard = StopOnPanic(self);
            kernel(thread);
        };
        // SAFETY: a thread that is kept gives only its indices, unless its keeper breaks the terms of `Context::new`.
        let ran = unsafe { run_grid(blocks, threads, guarded) };
        ran.map_err(|error| self.monitor.fail(Error::no_thread(&error)))?;
        self.monitor.own_error().map_or(Ok(()), |error| Err(error.clone()))
    }

    fn refuse_if_inherited(&self) -> Result<()> {
        Error::if_inherited_from(self.monitor.origin())
    }
}

/// Spares the other threads and ranks their waits for a thread that has panicked.
struct StopOnPanic<'a>(&'a DeviceCommunicator);

impl Drop for StopOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.monitor.blame_kernel("panicked".into());
        }
    }
}

impl Drop for DeviceCommunicator {
    fn drop(&mut self) {
        if !self.monitor.origin().is_ancestor() {
            self.monitor.hear_user_kernels();
        }
    }
}

impl fmt::Debug for DeviceCommunicator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "DeviceCommunicator(rank {} on {})", self.rank, self.device)
    }
}
