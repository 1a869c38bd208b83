// SPDX-License-Identifier: Apache-2.0
//! On a GPU the user loads and launches the kernels, here through the driver's own interface.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use cust::sys::{self, CUdevice_attribute::*, CUfunction_attribute::*};
use flate2::read::GzDecoder;
use fused_norm::{COMPRESSED_PTX, Kernel};
use quoit::{Communicator, Device, RawStream};
// So that this builds with no toolkit. A program that links libcuda calls `cust::sys` itself.
use quoit_cuda_sys::{call, status};

use crate::KERNELS;
use crate::tensors::{Shape, Tensors};

/// The runs in a graph.
const RUNS: usize = 100;

macro_rules! cuda {
    ($function:ident $arguments:tt) => {{
        // SAFETY: the handles are live, and the places are of the types that the driver writes.
        unsafe { call!($function $arguments) }?;
    }};
}

/// `CUlaunchAttribute`, and `CUlaunchConfig`, which are newer than cust.
#[repr(C)]
struct Attribute {
    id: u32,
    value: [u64; 8],
}

#[repr(C)]
struct LaunchConfig {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: sys::CUstream,
    attributes: *const Attribute,
    attribute_count: u32,
}

type LaunchKernelEx = unsafe extern "C" fn(&LaunchConfig, sys::CUfunction, *mut *mut c_void, *mut *mut c_void) -> u32;

/// Lets a kernel start while the one before it ends, as quoit's own do.
const PROGRAMMATIC_STREAM_SERIALIZATION: Attribute = Attribute { id: 6, value: [1, 0, 0, 0, 0, 0, 0, 0] };

/// Ranks that share a GPU need a hardware queue each.
pub(crate) fn prepare() {
    if std::env::var_os("CUDA_DEVICE_MAX_CONNECTIONS").is_none() {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var("CUDA_DEVICE_MAX_CONNECTIONS", "32") };
    }
}

pub(crate) struct Launcher {
    context: sys::CUcontext,
    stream: sys::CUstream,
    events: [sys::CUevent; 2],
    /// Each with its largest block.
    functions: Vec<(Kernel, sys::CUfunction, u32)>,
    launch: LaunchKernelEx,
    has_sm90: bool,
    /// The rank's share of the GPU's multiprocessors. Blocks that wait for each other must all be resident.
    room: u32,
}

// SAFETY: the driver's handles work from any thread that has their context current.
unsafe impl Sync for Launcher {}

impl Launcher {
    /// All are made before any kernel runs, as loading a module can wait for the whole GPU.
    pub(crate) fn new(comm: &Communicator) -> Result<Launcher> {
        let gpus = Device::all_cuda()?.len();
        let (mut device, mut context, mut major, mut processors) = (0, null_mut(), 0, 0);
        cuda!(cuDeviceGet(&raw mut device, (comm.rank() % gpus) as i32));
        cuda!(cuDevicePrimaryCtxRetain(&raw mut context, device));
        cuda!(cuCtxSetCurrent(context));
        cuda!(cuDeviceGetAttribute(&raw mut major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
        cuda!(cuDeviceGetAttribute(&raw mut processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));

        let (has_sm90, mut module, mut functions) = (major >= 9, null_mut(), Vec::new());
        let ptx = CString::new(std::io::read_to_string(GzDecoder::new(COMPRESSED_PTX[usize::from(has_sm90)]))?)?;
        cuda!(cuModuleLoadData(&raw mut module, ptx.as_ptr().cast()));
        for kernel in KERNELS {
            let name = CString::new(kernel.entry_point(comm.size()).context("too many ranks")?)?;
            let (mut function, mut threads) = (null_mut(), 0);
            cuda!(cuModuleGetFunction(&raw mut function, module, name.as_ptr()));
            cuda!(cuFuncGetAttribute(&raw mut threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function));
            functions.push((kernel, function, threads as u32));
        }

        let (mut stream, mut events, mut launch) = (null_mut(), [null_mut(); 2], null_mut());
        cuda!(cuStreamCreate(&raw mut stream, cust::stream::StreamFlags::NON_BLOCKING.bits()));
        for event in &mut events {
            cuda!(cuEventCreate(event, 0));
        }
        cuda!(cuGetProcAddress(c"cuLaunchKernelEx".as_ptr(), &raw mut launch, 12000, 0));
        // SAFETY: it is null, or the function as CUDA 12.0 declares it.
        let launch = unsafe { std::mem::transmute::<*mut c_void, Option<LaunchKernelEx>>(launch) };
        let launch = launch.context("the driver has no cuLaunchKernelEx")?;
        let room = (processors as u32 / comm.size().div_ceil(gpus) as u32).max(1);
        Ok(Launcher { context, stream, events, functions, launch, has_sm90, room })
    }

    pub(crate) fn grid(&self, blocks: Option<u32>, threads: Option<u32>) -> (u32, u32) {
        (blocks.unwrap_or(64).min(self.room), threads.unwrap_or(1024))
    }

    fn queue(&self, comm: &Communicator, tensors: &Tensors, kernel: Kernel) -> Result<()> {
        let Shape { rows, mut blocks, threads, .. } = tensors.shape;
        if kernel == Kernel::NormAlone {
            // SAFETY: all that uses the tensors is in order on this stream.
            unsafe { tensors.all_reduce(comm, RawStream::new(self.stream.cast())) }?;
            // It waits for nobody, so it may have as many as it likes.
            blocks = rows;
        }
        let &(_, function, most) =
            self.functions.iter().find(|(known, ..)| *known == kernel).context("no such kernel")?;
        let config = LaunchConfig {
            grid: [blocks, 1, 1],
            block: [threads.min(most), 1, 1],
            shared_bytes: 0,
            stream: self.stream,
            attributes: &PROGRAMMATIC_STREAM_SERIALIZATION,
            attribute_count: self.has_sm90.into(),
        };
        let mut layer = tensors.layer;
        // SAFETY: the kernel takes one `Layer`, which the driver copies. Every rank launches it on this grid, and the
        // tensors outlive it.
        let status = unsafe { (self.launch)(&config, function, [(&raw mut layer).cast()].as_mut_ptr(), null_mut()) };
        ensure!(status == 0, "cuLaunchKernelEx failed with error {status}");
        Ok(())
    }

    pub(crate) fn run(&self, comm: &Communicator, tensors: &Tensors, kernel: Kernel) -> Result<()> {
        cuda!(cuCtxSetCurrent(self.context));
        self.queue(comm, tensors, kernel)?;
        cuda!(cuStreamSynchronize(self.stream));
        Ok(comm.check()?)
    }

    /// The seconds that a run takes, in each of some replays of a graph of many.
    pub(crate) fn time<const N: usize>(
        &self,
        comm: &Communicator,
        tensors: &Tensors,
        kernel: Kernel,
    ) -> Result<[f64; N]> {
        let (mut graph, mut instance, mut times) = (null_mut(), null_mut(), [0.0; N]);
        let (stream, [start, end]) = (self.stream, self.events);
        // Making and destroying a graph can wait for the whole GPU, so no rank has a kernel running meanwhile.
        comm.bootstrap().barrier()?;
        cuda!(cuStreamBeginCapture_v2(stream, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        (0..RUNS).try_for_each(|_| self.queue(comm, tensors, kernel))?;
        cuda!(cuStreamEndCapture(stream, &raw mut graph));
        cuda!(cuGraphInstantiate_v2(&raw mut instance, graph, null_mut(), null_mut(), 0));
        cuda!(cuGraphDestroy(graph));
        cuda!(cuGraphUpload(instance, stream));
        cuda!(cuStreamSynchronize(stream));
        for time in &mut times {
            comm.bootstrap().barrier()?;
            // The first replay brings the ranks into step.
            for event in [start, end] {
                cuda!(cuGraphLaunch(instance, stream));
                cuda!(cuEventRecord(event, stream));
            }
            let mut milliseconds = 0.0;
            cuda!(cuStreamSynchronize(stream));
            cuda!(cuEventElapsedTime(&raw mut milliseconds, start, end));
            *time = f64::from(milliseconds) / 1e3 / RUNS as f64;
        }
        comm.bootstrap().barrier()?;
        cuda!(cuGraphExecDestroy(instance));
        comm.check()?;
        Ok(times)
    }
}

impl Drop for Launcher {
    /// The module stays, as unloading it can wait for the whole GPU.
    fn drop(&mut self) {
        // SAFETY: the handles are not used again.
        unsafe {
            status!(cuStreamDestroy_v2(self.stream));
            for event in self.events {
                status!(cuEventDestroy_v2(event));
            }
        }
    }
}
