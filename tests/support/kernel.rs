// SPDX-License-Identifier: Apache-2.0
//! Running the kernels of `tests/kernels` on either device.

use quoit::{Communicator, DeviceCommunicator, Element, Requirements, Result, Window};
use quoit_test_kernels::{Arguments, Kernel};

use crate::{Held, Job, at_once};

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));

/// Blocks, and threads in each.
pub type Grid = (u32, u32);

/// All that one rank needs to run a kernel.
pub struct Rig {
    pub rank: usize,
    pub device_comm: DeviceCommunicator,
    /// The last is for notes.
    pub windows: [Window<u8>; 4],
    #[cfg(feature = "cuda")]
    launcher: crate::gpu::Launcher,
}

impl Rig {
    /// Makes one for each rank that is held here, with `bytes` in each window.
    pub fn for_each(comms: &Job, requirements: &Requirements, bytes: usize) -> Held<Rig> {
        // The driver can take longer than a deadline to compile the kernels.
        #[cfg(feature = "cuda")]
        {
            comms.iter().for_each(|comm| drop(crate::gpu::Launcher::new(comm, PTX, std::iter::empty())));
            crate::together();
        }
        at_once(comms, |comm| (comm.rank(), Rig::new(comm, requirements, bytes))).into_iter().collect()
    }

    /// Collective.
    pub fn new(comm: &Communicator, requirements: &Requirements, bytes: usize) -> Rig {
        Rig::with_ptx(comm, requirements, bytes, PTX, Kernel::ALL)
    }

    /// The same, but a GPU runs the `kernels` that are in `ptx`.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub fn with_ptx(
        comm: &Communicator,
        requirements: &Requirements,
        bytes: usize,
        ptx: &'static str,
        kernels: &[Kernel],
    ) -> Rig {
        Rig {
            rank: comm.rank(),
            // Before the collective steps, as it can wait for the whole GPU.
            #[cfg(feature = "cuda")]
            launcher: crate::gpu::Launcher::new(comm, ptx, kernels.iter().map(|kernel| kernel.name())),
            windows: [(); 4].map(|()| comm.window(bytes).unwrap()),
            device_comm: comm.device_communicator(requirements).unwrap(),
        }
    }

    pub fn arguments(&self, numbers: &[u64]) -> Arguments {
        Arguments {
            comm: self.device_comm.handle(),
            windows: self.windows.each_ref().map(Window::handle),
            numbers: std::array::from_fn(|index| numbers.get(index).copied().unwrap_or(0)),
        }
    }

    /// Runs `kernel` to its end, and returns the rank's error.
    #[cfg(not(feature = "cuda"))]
    pub fn run(&self, _: &Communicator, kernel: Kernel, (blocks, threads): Grid, numbers: &[u64]) -> Result<()> {
        let arguments = self.arguments(numbers);
        // SAFETY: the rig keeps all that the arguments name, and each test gives its kernels room enough.
        self.device_comm.run(blocks, threads, |thread| _ = unsafe { kernel.run(thread, &arguments) })
    }

    /// Runs `kernel` to its end, and returns the rank's error.
    #[cfg(feature = "cuda")]
    pub fn run(&self, comm: &Communicator, kernel: Kernel, grid: Grid, numbers: &[u64]) -> Result<()> {
        self.queue(kernel, grid, numbers);
        self.stream().synchronize();
        comm.synchronize()
    }

    #[cfg(feature = "cuda")]
    pub fn queue(&self, kernel: Kernel, grid: Grid, numbers: &[u64]) {
        self.launcher.launch(kernel.name(), grid, self.arguments(numbers));
    }

    /// Also makes the rank's context current.
    #[cfg(feature = "cuda")]
    pub fn stream(&self) -> &crate::Stream {
        self.launcher.stream()
    }

    /// The first `count` elements from `offset` in a window.
    pub fn read<T: Element>(&self, window: usize, offset: usize, count: usize) -> Vec<T> {
        let bytes = self.windows[window].slice(offset..offset + count * size_of::<T>()).unwrap().to_vec().unwrap();
        bytes.chunks(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()
    }

    pub fn write<T: Element>(&mut self, window: usize, offset: usize, values: &[T]) {
        let bytes = bytemuck::cast_slice(values);
        self.windows[window].slice_mut(offset..offset + bytes.len()).unwrap().copy_from(bytes).unwrap();
    }

    pub fn notes(&self, count: usize) -> Vec<u64> {
        self.read(3, 0, count)
    }

    /// The ranks of its host.
    pub fn local_peers(&self, size: usize) -> Vec<usize> {
        (0..size).filter(|&rank| self.windows[0].address_on(rank).is_some()).collect()
    }
}

/// Runs `kernel` on every rank that is held here, where it must succeed.
#[track_caller]
pub fn run_on_all(comms: &Job, rigs: &[Rig], kernel: Kernel, grid: Grid, numbers: &[u64]) {
    for outcome in at_once(rigs, |rig| rig.run(&comms[rig.rank], kernel, grid, numbers)) {
        assert_eq!(outcome, Ok(()), "{kernel:?} {numbers:?}");
    }
}
