// SPDX-License-Identifier: Apache-2.0
//! What quoit keeps for each CUDA context, for as long as the process lives.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use cust::sys::{self, CUdevice_attribute::*, CUstreamCaptureMode};

use super::driver::{Handle, NOT_READY, call, check, new_stream, status};
use super::{cleanup, kernels::Kernels};
use crate::device::GpuId;
use crate::{Error, Result, lock};

/// The PTX is for this version of CUDA.
const OLDEST_DRIVER: i32 = 12040;

pub(crate) struct Context {
    pub(super) handle: Handle<sys::CUctx_st>,
    /// Unlike the handle, it changes when the context is reset.
    pub(super) id: u64,
    pub(super) device: sys::CUdevice,
    pub(super) uuid: GpuId,
    pub(super) multiprocessors: usize,
    pub(super) hardware_queues: usize,
    pub(super) kernels: Kernels,
    pub(super) pool: Handle<sys::CUmemPoolHandle_st>,
    /// The other GPUs of this process that get access to all that is allocated here.
    pub(super) peer_gpus: Mutex<BTreeSet<sys::CUdevice>>,
    /// For allocating, freeing and copying. Nothing on it ever waits for a collective.
    pub(super) service: Handle<sys::CUstream_st>,
}

pub(crate) fn gpu_count() -> Result<usize> {
    let (mut version, mut count) = (0, 0);
    // SAFETY: each writes at most one integer.
    let asked = unsafe {
        call!(cuInit(0))
            .and_then(|()| call!(cuDriverGetVersion(&raw mut version)))
            .and_then(|()| call!(cuDeviceGetCount(&raw mut count)))
    };
    asked.map_err(|error| Error::unavailable(format_args!("no usable GPU: {error}")))?;
    if version < OLDEST_DRIVER {
        let (major, minor) = (version / 1000, version % 1000 / 10);
        return Err(Error::unavailable(format_args!("the driver is for CUDA {major}.{minor}, and quoit needs 12.4")));
    }
    if count == 0 { Err(Error::unavailable("no GPU is visible")) } else { Ok(count as usize) }
}

impl Context {
    pub(crate) fn primary(ordinal: usize) -> Result<Arc<Context>> {
        let count = gpu_count()?;
        if ordinal >= count {
            return Err(Error::unavailable(format_args!("there is no cuda:{ordinal}; {count} GPUs are visible")));
        }
        let mut device = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(cuDeviceGet(&raw mut device, ordinal as i32)) }?;
        Context::find_or_set_up(retain_primary(device)?)
    }

    /// # Safety
    /// `handle` is null or a live context, which is primary or is never destroyed.
    pub(crate) unsafe fn adopt(handle: usize) -> Result<Arc<Context>> {
        if handle == 0 {
            return Err(Error::invalid("the CUDA context is null"));
        }
        gpu_count()?;
        let handle = Handle(std::ptr::with_exposed_provenance_mut(handle));
        let (mut device, mut flags, mut active) = (0, 0, 0);
        // SAFETY: each writes integers, and only a context that was just retained is released.
        unsafe {
            let _current = Current::enter(&handle)?;
            call!(cuCtxGetDevice(&raw mut device))?;
            call!(cuDevicePrimaryCtxGetState(device, &raw mut flags, &raw mut active))?;
            if active != 0 && retain_primary(device)?.0 != handle.0 {
                call!(cuDevicePrimaryCtxRelease_v2(device))?;
            }
        }
        Context::find_or_set_up(handle)
    }

    fn find_or_set_up(handle: Handle<sys::CUctx_st>) -> Result<Arc<Context>> {
        static CONTEXTS: Mutex<Vec<Arc<Context>>> = Mutex::new(Vec::new());
        let mut contexts = lock(&CONTEXTS);
        if let Some(known) = contexts.iter().find(|context| context.handle.0 == handle.0) {
            return known.refuse_if_reset().map(|()| Arc::clone(known));
        }
        let context = Arc::new(Context::set_up(handle)?);
        contexts.push(Arc::clone(&context));
        Ok(context)
    }

    fn set_up(handle: Handle<sys::CUctx_st>) -> Result<Context> {
        let _current = Current::enter(&handle)?;
        let mut device = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(cuCtxGetDevice(&raw mut device)) }?;
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: it writes one integer.
            unsafe { call!(cuDeviceGetAttribute(&raw mut value, which, device)) }.map(|()| value as usize)
        };
        if attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? == 0 {
            return Err(Error::unavailable(format_args!("cuda:{device} has no stream-ordered memory pools")));
        }
        cleanup::stop_at_exit();
        let queues = std::env::var("CUDA_DEVICE_MAX_CONNECTIONS").ok().and_then(|text| text.trim().parse().ok());
        Ok(Context {
            id: id_of(&handle)?,
            uuid: uuid(device)?,
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            hardware_queues: queues.filter(|&queues| queues > 0).unwrap_or(8).min(32),
            kernels: Kernels::new(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?)?,
            pool: new_pool(device)?,
            peer_gpus: Mutex::default(),
            service: new_stream()?,
            handle,
            device,
        })
    }

    /// An error that ends a context comes back from any query.
    pub(super) fn check_alive(&self) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the stream is the context's own.
        match unsafe { status!(cuStreamQuery(self.service.0)) } {
            NOT_READY => Ok(()),
            status => check("the CUDA context", status),
        }
    }

    /// What tells a stream from every other, as its handle does not: that can be reused, or stand for each thread's own.
    ///
    /// # Safety
    /// `stream` is valid in this context, which is current.
    pub(super) unsafe fn stream_id(&self, stream: sys::CUstream) -> Result<u64> {
        let mut id = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(driver::cuStreamGetId(stream.cast(), &raw mut id)) }.map(|()| id)
    }

    /// The driver crashes on a stream or an event from before a reset.
    fn refuse_if_reset(&self) -> Result<()> {
        const INVALID_CONTEXT: u32 = sys::CUresult::CUDA_ERROR_INVALID_CONTEXT as u32;
        const CONTEXT_IS_DESTROYED: u32 = sys::CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED as u32;
        // The handle of a primary context outlives a reset. Any other error is for the next call to report.
        let is_reset = match id_of(&self.handle) {
            Ok(id) => id != self.id,
            Err(error) => matches!(error, Error::Cuda { code: INVALID_CONTEXT | CONTEXT_IS_DESTROYED, .. }),
        };
        if !is_reset {
            return Ok(());
        }
        Err(Error::unavailable(format_args!("cuda:{} has been reset since quoit first used it", self.device)))
    }

    pub(super) fn enter(&self) -> Result<Current> {
        if cleanup::is_in_background() {
            self.refuse_if_reset()?;
        }
        Current::enter(&self.handle)
    }
}

fn id_of(context: &Handle<sys::CUctx_st>) -> Result<u64> {
    let mut id = 0;
    // SAFETY: it writes one integer.
    unsafe { call!(driver::cuCtxGetId(context.0.cast(), &raw mut id)) }.map(|()| id)
}

fn retain_primary(device: sys::CUdevice) -> Result<Handle<sys::CUctx_st>> {
    // SAFETY: it writes one handle.
    Handle::from(|context| unsafe { call!(cuDevicePrimaryCtxRetain(context, device)) })
}

/// While this lives a context is current on the thread, whose calls spoil nobody's stream capture.
pub(super) struct Current {
    capture_mode: CUstreamCaptureMode,
    /// False if the context was current already, which spares each launch several calls.
    was_pushed: bool,
    on_this_thread: PhantomData<*mut ()>,
}

impl Current {
    fn enter(context: &Handle<sys::CUctx_st>) -> Result<Current> {
        let mut capture_mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        let mut current = null_mut();
        // SAFETY: the context is live, the query writes one handle, and the exchange writes back a valid mode.
        unsafe {
            call!(cuCtxGetCurrent(&raw mut current))?;
            if current != context.0 {
                call!(cuCtxPushCurrent_v2(context.0))?;
            }
            status!(cuThreadExchangeStreamCaptureMode(&raw mut capture_mode));
        }
        Ok(Current { capture_mode, was_pushed: current != context.0, on_this_thread: PhantomData })
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        let mut popped = null_mut();
        // SAFETY: these undo `enter`, on the same thread.
        unsafe {
            status!(cuThreadExchangeStreamCaptureMode(&raw mut self.capture_mode));
            if self.was_pushed {
                status!(cuCtxPopCurrent_v2(&raw mut popped));
            }
        }
    }
}

pub(super) fn uuid(device: sys::CUdevice) -> Result<GpuId> {
    let mut uuid = sys::CUuuid { bytes: [0; 16] };
    // SAFETY: it writes one UUID. This version tells the instances of a partitioned GPU apart.
    unsafe { call!(cuDeviceGetUuid_v2(&raw mut uuid, device)) }?;
    Ok(bytemuck::cast(uuid.bytes))
}

pub(super) fn location(device: sys::CUdevice) -> sys::CUmemLocation {
    sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: device }
}

fn new_pool(device: sys::CUdevice) -> Result<Handle<sys::CUmemPoolHandle_st>> {
    let properties = sys::CUmemPoolProps {
        allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        handleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
        location: location(device),
        win32SecurityAttributes: null_mut(),
        reserved: [0; 64],
    };
    // SAFETY: it reads the properties and writes one handle.
    Handle::from(|pool| unsafe { call!(cuMemPoolCreate(pool, &raw const properties)) })
}
