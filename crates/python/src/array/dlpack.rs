// SPDX-License-Identifier: Apache-2.0
//! DLPack 1: the capsules of `__dlpack__`, and the C functions by which a library spares its callers those.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use pyo3::{ffi, intern};
use quoit::{Device, RawStream};

use super::description::{Array, Description, count};
use super::element::ElementType;

const MAJOR_VERSION: u32 = 1;

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const CUDA_MANAGED: i32 = 13;

/// Flags of a `VersionedTensor`. What is written to a copy would be lost.
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// `DLTensor`, with which a `DLManagedTensor` begins.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    dimensions: i32,
    element: ElementType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct VersionedTensor {
    version: [u32; 2],
    manager: *mut c_void,
    deleter: *const c_void,
    flags: u64,
    tensor: Tensor,
}

/// `DLPackExchangeAPI`.
#[repr(C)]
struct ExchangeApi {
    version: [u32; 2],
    earlier_version: *const c_void,
    /// Those that make and take managed tensors.
    unused: [*const c_void; 3],
    describe: Option<unsafe extern "C" fn(*mut ffi::PyObject, *mut Tensor) -> c_int>,
    current_stream: unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int,
}

fn exchange_api(object: &Bound<PyAny>) -> Option<&'static ExchangeApi> {
    let attribute = object.get_type().getattr_opt(intern!(object.py(), "__dlpack_c_exchange_api__")).ok()??;
    let table = attribute.cast::<PyCapsule>().ok()?.pointer_checked(Some(c"dlpack_exchange_api")).ok()?;
    // SAFETY: by the protocol the table lives as long as the process, and begins with its version, which fixes the rest.
    unsafe { (table.cast::<u32>().read() == MAJOR_VERSION).then(|| table.cast().as_ref()) }
}

/// It runs no Python code and makes no capsule, as `__dlpack__` does for every array of every call.
pub(super) fn describe_directly(object: &Bound<PyAny>) -> PyResult<Option<Description>> {
    let Some(describe) = exchange_api(object).and_then(|api| api.describe) else { return Ok(None) };
    // PyTorch would give such a one, as a DTensor is, an address that leads nowhere.
    if object.get_type().hasattr(intern!(object.py(), "__tensor_flatten__"))? {
        return Err(PyBufferError::new_err("it wraps other tensors, and has no memory of its own"));
    }
    let mut tensor = MaybeUninit::uninit();
    // SAFETY: the object is of the table's type. The function fills the tensor in, or fails with an exception set.
    let description = unsafe {
        if describe(object.as_ptr(), tensor.as_mut_ptr()) != 0 {
            return Err(PyErr::fetch(object.py()));
        }
        tensor.assume_init_ref().describe(false, object.clone())
    };
    // PyTorch may only have noted that a complex tensor is conjugated, and only `__dlpack__` refuses such a one.
    Ok((!description.array.element.is_complex()).then_some(description))
}

pub(super) fn current_stream(object: &Bound<PyAny>, ordinal: usize) -> PyResult<Option<RawStream>> {
    let (Some(api), mut stream) = (exchange_api(object), ptr::null_mut()) else { return Ok(None) };
    // SAFETY: it writes one handle, or fails with an exception set.
    match unsafe { (api.current_stream)(CUDA, ordinal as i32, &raw mut stream) } {
        0 => Ok(Some(RawStream::new(stream))),
        _ => Err(PyErr::fetch(object.py())),
    }
}

/// Has the library order its own work on the array before `stream`.
///
/// The capsule is never renamed as used, so dropping it gives the tensor back.
pub(super) fn export(object: &Bound<PyAny>, stream: Option<RawStream>) -> PyResult<Description> {
    let (py, arguments) = (object.py(), PyDict::new(object.py()));
    let (device_type, _): (i32, i32) = object.call_method0(intern!(py, "__dlpack_device__"))?.extract()?;
    if let (Some(stream), CUDA | CUDA_MANAGED) = (stream, device_type) {
        // The protocol calls the null stream 1, as the driver also does.
        arguments.set_item("stream", stream.handle().addr().max(1))?;
    }
    let method = object.getattr(intern!(py, "__dlpack__"))?;
    let with_version = arguments.copy()?;
    with_version.set_item("max_version", (MAJOR_VERSION, 0))?;
    let exported = match method.call((), Some(&with_version)) {
        // The protocol's way to tell a library from before version 1, such as NumPy 1.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => method.call((), Some(&arguments)),
        outcome => outcome,
    }?;
    let capsule = exported.cast::<PyCapsule>()?;
    let versioned = capsule.is_valid_checked(Some(c"dltensor_versioned"));
    let pointer = capsule.pointer_checked(Some(if versioned { c"dltensor_versioned" } else { c"dltensor" }))?;
    // SAFETY: the capsule's name and the version say what it points to, which lives as long as it does.
    unsafe {
        if !versioned {
            return Ok(pointer.cast::<Tensor>().as_ref().describe(false, exported));
        } else if pointer.cast::<u32>().read() != MAJOR_VERSION {
            return Err(PyBufferError::new_err("its version of DLPack is not 1"));
        }
        let VersionedTensor { flags, tensor, .. } = pointer.cast().as_ref();
        Ok(tensor.describe(flags & (READ_ONLY | IS_COPIED) != 0, exported))
    }
}

impl Tensor {
    /// # Safety
    /// Its library has filled it in, and `owner` keeps it valid.
    unsafe fn describe(&self, is_read_only: bool, owner: Bound<PyAny>) -> Description {
        let read = |values: *const i64| {
            // SAFETY: each array that is there has a value for each dimension.
            (!values.is_null()).then(|| unsafe { slice::from_raw_parts(values, self.dimensions as usize) }.to_vec())
        };
        let shape = read(self.shape).unwrap_or_default();
        let device = match self.device_type {
            CPU | CUDA_HOST => Ok(Device::cpu()),
            CUDA | CUDA_MANAGED => Ok(Device::cuda(self.device_id as usize)),
            other => Err(format!("a device of DLPack's type {other}")),
        };
        let address = self.data.expose_provenance() as u64 + self.byte_offset;
        let array = Array { address, len: count(&shape), element: self.element, is_read_only, owner: owner.unbind() };
        Description { array, device: Some(device), shape, strides: read(self.strides) }
    }
}
