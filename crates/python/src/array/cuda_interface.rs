// SPDX-License-Identifier: Apache-2.0
//! The CUDA array interface, which Numba's arrays have in place of DLPack, and which tells CuPy's stream.

use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use quoit::{Device, RawStream};

use super::description::{Array, Description, count, stream_at};
use super::element::ElementType;

fn interface<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyDict>>> {
    let attribute = object.getattr_opt(intern!(object.py(), "__cuda_array_interface__"))?;
    attribute.map(|interface| Ok(interface.cast_into()?)).transpose()
}

/// A key that is left out means the same as one whose value is None.
fn optional<'py>(interface: &Bound<'py, PyDict>, key: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
    Ok(interface.get_item(key)?.filter(|value| !value.is_none()))
}

pub(super) fn stream(object: &Bound<PyAny>) -> PyResult<Option<RawStream>> {
    let Some(interface) = interface(object)? else { return Ok(None) };
    optional(&interface, "stream")?.map(|handle| handle.extract().map(stream_at)).transpose()
}

pub(super) fn describe(object: &Bound<PyAny>) -> PyResult<Option<Description>> {
    let Some(interface) = interface(object)? else { return Ok(None) };
    if optional(&interface, "mask")?.is_some() {
        return Err(PyTypeError::new_err("it has a mask"));
    }
    let required = |key| interface.as_any().get_item(key);
    let (typestr, shape): (String, Vec<i64>) = (required("typestr")?.extract()?, required("shape")?.extract()?);
    let (address, is_read_only): (u64, bool) = required("data")?.extract()?;
    let known = ElementType::from_typestr(&typestr).and_then(|element| Some((element, element.bytes()? as i64)));
    let (element, bytes) = known.ok_or_else(|| PyTypeError::new_err(format!("its type, {typestr}, is unknown")))?;
    // They are in bytes here. One that is no whole number of elements becomes one that fits no layout.
    let in_elements = |stride: i64| if stride % bytes == 0 { stride / bytes } else { -1 };
    let strides = optional(&interface, "strides")?.map(|strides| strides.extract::<Vec<i64>>()).transpose()?;
    let strides = strides.map(|strides| strides.into_iter().map(in_elements).collect());
    let array = Array { address, len: count(&shape), element, is_read_only, owner: object.clone().unbind() };
    // An empty array has no address to ask about.
    let device = (array.len > 0).then(|| device_of(address).ok_or_else(|| "no GPU that the driver knows of".into()));
    Ok(Some(Description { array, device, shape, strides }))
}

/// The interface does not say which GPU it is.
#[cfg(feature = "cuda")]
fn device_of(address: u64) -> Option<Device> {
    let attribute = quoit_cuda_sys::sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
    let mut ordinal = -1i32;
    // SAFETY: it writes one integer, and does not follow the address.
    unsafe { quoit_cuda_sys::call!(cuPointerGetAttribute((&raw mut ordinal).cast(), attribute, address)) }.ok()?;
    ordinal.try_into().ok().map(Device::cuda)
}

#[cfg(not(feature = "cuda"))]
fn device_of(_: u64) -> Option<Device> {
    None
}
