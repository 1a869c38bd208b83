// SPDX-License-Identifier: Apache-2.0
//! A caller's own memory, streams and graphs, on a GPU.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::Mutex;

use bytemuck::Pod;
use cust::sys;
use quoit::{Communicator, Device, RawStream};
use quoit_cuda_sys::codes::Status;
use quoit_cuda_sys::status;

/// Calls the driver, which must succeed.
#[macro_export]
macro_rules! cuda {
    ($($call:tt)*) => {{
        // SAFETY: tests pass live handles, and places of the types that the driver writes.
        unsafe { quoit_cuda_sys::call!($($call)*) }.unwrap();
    }};
}

pub fn devices(ranks: usize) -> Vec<Device> {
    Device::all_cuda().unwrap().into_iter().cycle().take(ranks).collect()
}

/// Makes the primary context of the GPU that `devices` gave to `rank` current.
pub fn enter(rank: usize) -> (sys::CUdevice, sys::CUcontext) {
    let (device, mut context) = ((rank % Device::all_cuda().unwrap().len()) as i32, null_mut());
    cuda!(cuDevicePrimaryCtxRetain(&raw mut context, device));
    cuda!(cuCtxSetCurrent(context));
    (device, context)
}

/// The bytes that no process holds on the first GPU.
pub fn free_memory() -> usize {
    let (mut free, mut total) = (0, 0);
    enter(0);
    cuda!(cuMemGetInfo_v2(&raw mut free, &raw mut total));
    free
}

/// # Safety
/// The device of the rank can write that much at `address`, and no call is using it.
pub unsafe fn write_to<T: Pod>(rank: usize, address: u64, values: &[T]) {
    enter(rank);
    cuda!(cuMemcpyHtoD_v2(address, values.as_ptr().cast(), size_of_val(values)));
    cuda!(cuStreamSynchronize(null_mut()));
}

/// # Safety
/// The device of the rank can read that much at `address`, and no call is writing to it.
pub unsafe fn read_from<T: Pod>(rank: usize, address: u64, count: usize) -> Vec<T> {
    let mut values = vec![T::zeroed(); count];
    enter(rank);
    cuda!(cuMemcpyDtoH_v2(values.as_mut_ptr().cast(), address, count * size_of::<T>()));
    values
}

/// Memory that can be taken away without waiting for the GPU, so that any later access ends the context.
pub struct Mapping<T = f32> {
    rank: usize,
    address: u64,
    reserved: usize,
    count: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Mapping<T> {
    pub fn new(comm: &Communicator, values: &[T]) -> Mapping<T> {
        Mapping::with_handles(comm, values, sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE)
    }

    /// One that other processes can map, as a framework's own allocator makes it.
    pub fn exportable(comm: &Communicator, values: &[T]) -> Mapping<T> {
        Mapping::with_handles(comm, values, sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
    }

    fn with_handles(comm: &Communicator, values: &[T], handles: sys::CUmemAllocationHandleType) -> Mapping<T> {
        let type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        let location = sys::CUmemLocation { type_, id: enter(comm.rank()).0 };
        // SAFETY: zeroes are valid in every field.
        let mut properties: sys::CUmemAllocationProp = unsafe { std::mem::zeroed() };
        (properties.type_, properties.location) = (sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED, location);
        properties.requestedHandleTypes = handles;
        let access =
            sys::CUmemAccessDesc { location, flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
        let (reserved, mut pages, mut address) = (size_of_val(values).next_multiple_of(2 << 20), 0, 0);
        cuda!(cuMemCreate(&raw mut pages, reserved, &raw const properties, 0));
        cuda!(cuMemAddressReserve(&raw mut address, reserved, 0, 0, 0));
        cuda!(cuMemMap(address, reserved, 0, pages, 0));
        cuda!(cuMemRelease(pages));
        cuda!(cuMemSetAccess(address, reserved, &raw const access, 1));
        let mapping = Mapping { rank: comm.rank(), address, reserved, count: values.len(), element: PhantomData };
        mapping.copy_from(values);
        mapping
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn copy_from(&self, values: &[T]) {
        assert!(values.len() <= self.count);
        // SAFETY: the values fit.
        unsafe { write_to(self.rank, self.address, values) };
    }

    pub fn to_vec(&self) -> Vec<T> {
        // SAFETY: tests read only what is mapped.
        unsafe { read_from(self.rank, self.address, self.count) }
    }

    pub fn unmap(&self) {
        cuda!(cuMemUnmap(self.address, self.reserved));
    }
}

impl<T> Drop for Mapping<T> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: the range is this mapping's. Unmapping fails harmlessly if it is done already.
            unsafe { status!(cuMemUnmap(self.address, self.reserved)) };
            cuda!(cuMemAddressFree(self.address, self.reserved));
        }
    }
}

/// A stream, and its context.
pub struct Stream(pub sys::CUstream, sys::CUcontext);

impl Stream {
    pub fn new(comm: &Communicator) -> Stream {
        let (mut stream, (_, context)) = (null_mut(), enter(comm.rank()));
        cuda!(cuStreamCreate(&raw mut stream, cust::stream::StreamFlags::NON_BLOCKING.bits()));
        Stream(stream, context)
    }

    pub fn raw(&self) -> RawStream {
        RawStream::new(self.0.cast())
    }

    pub fn query(&self) -> Status {
        // SAFETY: the stream is live.
        unsafe { status!(cuStreamQuery(self.0)) }
    }

    /// Returns as soon as the calls on it have ended, well or badly.
    pub fn finish(&self, _: &Communicator) {
        self.synchronize();
    }

    pub fn synchronize(&self) {
        cuda!(cuStreamSynchronize(self.0));
    }

    pub fn capture(&self, work: impl FnOnce()) -> Graph {
        let (mut graph, mut instance) = (null_mut(), null_mut());
        cuda!(cuCtxSetCurrent(self.1));
        cuda!(cuStreamBeginCapture_v2(self.0, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL));
        work();
        cuda!(cuStreamEndCapture(self.0, &raw mut graph));
        cuda!(cuGraphInstantiate_v2(&raw mut instance, graph, null_mut(), null_mut(), 0));
        cuda!(cuGraphDestroy(graph));
        cuda!(cuGraphUpload(instance, self.0));
        Graph(instance)
    }

    /// Makes this stream wait for what is queued on `other`.
    pub fn follow(&self, other: &Stream) {
        let mut event = null_mut();
        // An event is recorded only on a stream of its own context.
        cuda!(cuCtxSetCurrent(other.1));
        cuda!(cuEventCreate(&raw mut event, cust::event::EventFlags::DISABLE_TIMING.bits()));
        cuda!(cuEventRecord(event, other.0));
        cuda!(cuStreamWaitEvent(self.0, event, 0));
        cuda!(cuEventDestroy_v2(event));
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is not used again.
        unsafe { status!(cuStreamDestroy_v2(self.0)) };
    }
}

/// A user's own kernels, and a stream for them.
pub struct Launcher {
    rank: usize,
    stream: Stream,
    functions: BTreeMap<&'static str, sys::CUfunction>,
}

// SAFETY: the driver's handles work from any thread that has their context current.
unsafe impl Send for Launcher {}
// SAFETY: likewise.
unsafe impl Sync for Launcher {}

impl Launcher {
    /// Loads the kernels with these `names`, which can wait for the whole GPU.
    pub fn new(comm: &Communicator, ptx: &'static str, names: impl Iterator<Item = &'static str>) -> Launcher {
        /// By device and by the PTX's length. Unloading too would wait for the whole GPU.
        static MODULES: Mutex<BTreeMap<(sys::CUdevice, usize), usize>> = Mutex::new(BTreeMap::new());
        let load = || {
            let (text, mut module) = (CString::new(ptx).unwrap(), null_mut());
            cuda!(cuModuleLoadData(&raw mut module, text.as_ptr().cast()));
            module as usize
        };
        let module = *MODULES.lock().unwrap().entry((enter(comm.rank()).0, ptx.len())).or_insert_with(load);
        let find = |name| {
            let (text, mut function) = (CString::new(name).unwrap(), null_mut());
            cuda!(cuModuleGetFunction(&raw mut function, module as sys::CUmodule, text.as_ptr()));
            (name, function)
        };
        Launcher { rank: comm.rank(), functions: names.map(find).collect(), stream: Stream::new(comm) }
    }

    /// Also makes the rank's context current.
    pub fn stream(&self) -> &Stream {
        enter(self.rank);
        &self.stream
    }

    /// The kernel takes one `T`.
    pub fn launch<T>(&self, name: &str, (blocks, threads): (u32, u32), mut parameter: T) {
        let (function, stream, mut all) = (self.functions[name], self.stream().0, [(&raw mut parameter).cast()]);
        cuda!(cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, all.as_mut_ptr(), null_mut()));
    }
}

pub struct Graph(sys::CUgraphExec);

impl Graph {
    pub fn replay(&self, stream: &Stream) {
        cuda!(cuGraphLaunch(self.0, stream.0));
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the instance is not used again.
        unsafe { status!(cuGraphExecDestroy(self.0)) };
    }
}
