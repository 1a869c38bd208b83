// SPDX-License-Identifier: Apache-2.0
//! Where a rank runs.

use std::ffi::c_void;
use std::fmt;

/// The CPU, or a GPU.
///
/// ```
/// use quoit::Device;
///
/// assert_eq!("cuda:1".parse(), Ok(Device::cuda(1)));
/// assert_eq!(Device::cpu().to_string(), "cpu");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Device(pub(crate) Place);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    Cpu,
    Cuda { ordinal: usize },
    CudaContext { handle: usize },
}

impl Device {
    /// Host memory, with a thread for each rank.
    pub const fn cpu() -> Device {
        Device(Place::Cpu)
    }

    /// A GPU, through its primary context: the one that the CUDA runtime and cudarc use.
    ///
    /// quoit keeps that context until the process ends, and makes no more communicators there after `cudaDeviceReset`.
    pub const fn cuda(ordinal: usize) -> Device {
        Device(Place::Cuda { ordinal })
    }

    /// A GPU, through the caller's `CUcontext`.
    ///
    /// # Safety
    /// `context` must be valid whenever a communicator is made from this device. quoit then retains
    /// a primary context, which must not be reset; any other must not be destroyed before the process ends.
    pub unsafe fn from_cuda_context(context: *mut c_void) -> Device {
        Device(Place::CudaContext { handle: context.expose_provenance() })
    }

    /// Whether it is a GPU.
    pub const fn is_cuda(self) -> bool {
        !matches!(self.0, Place::Cpu)
    }

    /// The `ordinal` of a [`Device::cuda`], as for cudarc's `CudaContext::new`. The CPU and a caller's context have none.
    ///
    /// ```
    /// assert_eq!([quoit::Device::cuda(3), quoit::Device::cpu()].map(|device| device.cuda_ordinal()), [Some(3), None]);
    /// ```
    pub const fn cuda_ordinal(self) -> Option<usize> {
        if let Place::Cuda { ordinal } = self.0 { Some(ordinal) } else { None }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            Place::Cpu => write!(f, "cpu"),
            Place::Cuda { ordinal } => write!(f, "cuda:{ordinal}"),
            Place::CudaContext { handle } => write!(f, "cuda context {handle:#x}"),
        }
    }
}

/// A caller's `CUstream` or `cudaStream_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RawStream(usize);

impl RawStream {
    /// The null stream, and the only one that the CPU device takes.
    pub const NULL: RawStream = RawStream(0);
    /// The calling thread's default stream.
    pub const PER_THREAD: RawStream = RawStream(2);

    /// Wraps a handle, without taking ownership.
    pub fn new(handle: *mut c_void) -> RawStream {
        RawStream(handle.expose_provenance())
    }

    /// The handle.
    pub fn handle(self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}
