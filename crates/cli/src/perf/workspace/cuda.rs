// SPDX-License-Identifier: Apache-2.0
//! A workspace on a GPU, in its primary context.

use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::ptr::{self, null_mut};
use std::{slice, thread};

use anyhow::{Context, Result, ensure};
use quoit::{Device, RawStream};
use quoit_cuda_sys::codes::NOT_READY;
use quoit_cuda_sys::sys::{
    self, CUstream_flags::CU_STREAM_NON_BLOCKING, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
};
use quoit_cuda_sys::{call, driver, status};

use super::interface::{Allocation, Allocator, Buffers, CHUNK, Graph, POISON, Workspace};
use crate::perf::library::Library;

const EMPTY_KERNEL: &CStr = c".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry empty()\n{\nret;\n}\n";

/// A handle is null until it is made.
pub(super) struct GpuWorkspace {
    /// Never released, as quoit keeps it for the life of the process anyway.
    context: sys::CUcontext,
    stream: sys::CUstream,
    buffers: Buffers,
    /// A chunk of pinned memory, through which ranks copy side by side at the link's speed.
    pinned: *mut c_void,
    /// Its module is never unloaded, which could wait for the whole GPU.
    empty_kernel: sys::CUfunction,
}

// SAFETY: the driver's handles belong to no thread.
unsafe impl Send for GpuWorkspace {}

/// The driver is already initialised, from counting the GPUs.
pub(super) fn primary_context(ordinal: usize) -> Result<sys::CUcontext> {
    let (mut device, mut context) = (0, null_mut());
    // SAFETY: each writes one handle.
    unsafe {
        call!(cuDeviceGet(&raw mut device, ordinal as i32))?;
        call!(cuDevicePrimaryCtxRetain(&raw mut context, device))?;
    }
    Ok(context)
}

impl GpuWorkspace {
    pub(super) fn new(ordinal: usize, capacity: usize, allocator: Allocator) -> Result<GpuWorkspace> {
        let context = primary_context(ordinal)?;
        // SAFETY: the context is retained.
        unsafe { call!(cuCtxSetCurrent(context)) }?;
        let allocate = || {
            allocator.map_or_else(|| Plain::allocate(capacity), |allocate| allocate(Device::cuda(ordinal), capacity))
        };
        let buffers = Buffers::new(capacity, allocate)
            .with_context(|| format!("cannot allocate {capacity} bytes on cuda:{ordinal}"))?;
        let mut new =
            GpuWorkspace { context, stream: null_mut(), buffers, pinned: null_mut(), empty_kernel: null_mut() };
        // SAFETY: each writes one handle.
        unsafe {
            // cust's `Stream::new` drops the non-blocking flag.
            call!(cuStreamCreate(&raw mut new.stream, CU_STREAM_NON_BLOCKING as u32))?;
            call!(cuMemHostAlloc(&raw mut new.pinned, CHUNK, 0))?;
        }
        Ok(new)
    }

    fn check_chunk(bytes: usize) -> Result<()> {
        ensure!(bytes <= CHUNK, "{bytes} bytes are too many to copy at once");
        Ok(())
    }
}

impl Workspace for GpuWorkspace {
    fn make_current(&self) -> Result<()> {
        // SAFETY: the context is retained.
        Ok(unsafe { call!(cuCtxSetCurrent(self.context)) }?)
    }

    fn buffers(&self) -> &Buffers {
        &self.buffers
    }

    fn buffers_mut(&mut self) -> &mut Buffers {
        &mut self.buffers
    }

    fn stream(&self) -> RawStream {
        RawStream::new(self.stream.cast())
    }

    fn write_input(&mut self, start: usize, bytes: &[u8]) -> Result<()> {
        Self::check_chunk(bytes.len())?;
        let to = self.buffers.input(start..start + bytes.len())?;
        // SAFETY: both ranges were checked, and the copy ends before the pinned memory is used again.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), self.pinned.cast(), bytes.len());
            call!(cuMemcpyHtoDAsync_v2(to, self.pinned, bytes.len(), self.stream))?;
            call!(cuStreamSynchronize(self.stream))?;
        }
        Ok(())
    }

    fn read_output(&mut self, bytes: Range<usize>) -> Result<&[u8]> {
        Self::check_chunk(bytes.len())?;
        let from = self.buffers.output(bytes.clone())?;
        // SAFETY: both ranges were checked, and the copy ends before the pinned memory is lent.
        unsafe {
            call!(cuMemcpyDtoHAsync_v2(self.pinned, from, bytes.len(), self.stream))?;
            call!(cuStreamSynchronize(self.stream))?;
            Ok(slice::from_raw_parts(self.pinned.cast(), bytes.len()))
        }
    }

    fn poison_output(&self, bytes: usize) -> Result<()> {
        let to = self.buffers.output(0..bytes)?;
        if bytes > 0 {
            // SAFETY: the range was checked.
            unsafe { call!(cuMemsetD8Async(to, POISON, bytes, self.stream)) }?;
        }
        Ok(())
    }

    fn copy_input_to_output(&self, bytes: usize, start: usize) -> Result<()> {
        let (from, to) = (self.buffers.input(0..bytes)?, self.buffers.output(start..start + bytes)?);
        if bytes > 0 {
            // SAFETY: both ranges were checked.
            unsafe { call!(cuMemcpyDtoDAsync_v2(to, from, bytes, self.stream)) }?;
        }
        Ok(())
    }

    fn load_empty_kernel(&mut self) -> Result<()> {
        let mut module = null_mut();
        // SAFETY: each reads one string, and writes one handle.
        unsafe {
            call!(cuModuleLoadData(&raw mut module, EMPTY_KERNEL.as_ptr().cast()))?;
            call!(cuModuleGetFunction(&raw mut self.empty_kernel, module, c"empty".as_ptr()))?;
        }
        Ok(())
    }

    fn launch_empty_kernel(&self) -> Result<()> {
        // SAFETY: the kernel takes no parameters, and the driver refuses a null one.
        Ok(unsafe {
            call!(cuLaunchKernel(self.empty_kernel, 1, 1, 1, 32, 1, 1, 0, self.stream, null_mut(), null_mut()))
        }?)
    }

    /// Polls, since a failed call holds its stream.
    fn wait(&self, library: Option<&dyn Library>) -> Result<()> {
        loop {
            // SAFETY: the stream is live.
            let status = unsafe { status!(cuStreamQuery(self.stream)) };
            library.map_or(Ok(()), Library::check)?;
            if status != NOT_READY {
                return Ok(driver::check("cuStreamQuery", status)?);
            }
            thread::yield_now();
        }
    }

    fn capture(&self, enqueue: &dyn Fn() -> Result<()>) -> Result<Option<Box<dyn Graph>>> {
        let stream = self.stream;
        let mut graph = null_mut();
        let mut instance = null_mut();
        // SAFETY: the stream is live, and each handle is written before it is read.
        unsafe {
            // Thread-local, so that what other ranks do meanwhile cannot spoil it.
            call!(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))?;
            let enqueued = enqueue();
            let ended = call!(cuStreamEndCapture(stream, &raw mut graph));
            enqueued?;
            ended?;
            call!(cuGraphInstantiateWithFlags(&raw mut instance, graph, 0))?;
            call!(cuGraphUpload(instance, stream))?;
        }
        self.wait(None)?;
        Ok(Some(Box::new(GpuGraph { graph, instance, stream })))
    }
}

impl Drop for GpuWorkspace {
    fn drop(&mut self) {
        // If the context has died, so has all that was in it. It stays current while the buffers are dropped.
        let Ok(()) = self.make_current() else { return };
        // SAFETY: the handles are this workspace's, and are not used again.
        unsafe {
            if !self.pinned.is_null() {
                status!(cuMemFreeHost(self.pinned));
            }
            if !self.stream.is_null() {
                status!(cuStreamDestroy_v2(self.stream));
            }
        }
    }
}

/// Memory from `cuMemAlloc`, in the current context.
struct Plain(u64);

impl Plain {
    fn allocate(bytes: usize) -> Result<Box<dyn Allocation>> {
        let mut address = 0;
        // SAFETY: it writes one address.
        unsafe { call!(cuMemAlloc_v2(&raw mut address, bytes)) }?;
        Ok(Box::new(Plain(address)))
    }
}

impl Allocation for Plain {
    fn address(&self) -> u64 {
        self.0
    }
}

impl Drop for Plain {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        unsafe { status!(cuMemFree_v2(self.0)) };
    }
}

struct GpuGraph {
    graph: sys::CUgraph,
    instance: sys::CUgraphExec,
    stream: sys::CUstream,
}

impl Graph for GpuGraph {
    fn launch(&self) -> Result<()> {
        // SAFETY: a graph lives within one measurement, which its workspace outlives.
        Ok(unsafe { call!(cuGraphLaunch(self.instance, self.stream)) }?)
    }

    fn destroy(self: Box<Self>) -> Result<()> {
        // SAFETY: the handles are this graph's, and are not used again.
        unsafe {
            call!(cuGraphExecDestroy(self.instance))?;
            call!(cuGraphDestroy(self.graph))?;
        }
        Ok(())
    }
}
