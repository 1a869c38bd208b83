// SPDX-License-Identifier: Apache-2.0
//! The memory of another library's array, by DLPack or the CUDA array interface.

mod cuda_interface;
mod description;
mod dlpack;
mod element;

use pyo3::intern;
use pyo3::prelude::*;
use quoit::{Device, RawStream};

pub(crate) use self::description::Array;
use self::description::{Description, stream_at};
pub(crate) use self::element::ElementType;
use crate::error::{invalid, is_interruption};

impl Array {
    /// Takes the argument called `name`, for a call on `device` and `stream`.
    pub(crate) fn new(object: &Bound<PyAny>, name: &str, device: Device, stream: RawStream) -> PyResult<Array> {
        let py = object.py();
        let refuse = |reason: String| invalid(py, format_args!("{name} {reason}"));
        let described = describe(object, device.is_cuda().then_some(stream)).map_err(|error| {
            if is_interruption(py, &error) {
                return error;
            }
            let refusal = refuse(format!("cannot be used: {}", error.value(py)));
            refusal.set_cause(py, Some(error));
            refusal
        })?;
        let Some(Description { array, device: place, shape, strides }) = described else {
            let kind = object.get_type().name()?;
            return Err(refuse(format!("is a {kind}, which has neither DLPack nor the CUDA array interface")));
        };
        if let Some(place) = place.filter(|place| *place != Ok(device)) {
            let place = place.map_or_else(|other| other, |place| place.to_string());
            return Err(refuse(format!("is on {place}, and the communicator on {device}")));
        }
        match strides.filter(|strides| array.len > 0 && !is_row_major(&shape, strides)) {
            Some(strides) => Err(refuse(format!("is not contiguous: it has shape {shape:?} and strides {strides:?}"))),
            None => Ok(array),
        }
    }
}

/// `stream` is the call's, if that is on a GPU.
fn describe(object: &Bound<PyAny>, stream: Option<RawStream>) -> PyResult<Option<Description>> {
    if let Some(description) = dlpack::describe_directly(object)? {
        Ok(Some(description))
    } else if object.hasattr(intern!(object.py(), "__dlpack__"))? {
        dlpack::export(object, stream).map(Some)
    } else {
        cuda_interface::describe(object)
    }
}

fn is_row_major(shape: &[i64], strides: &[i64]) -> bool {
    let mut expected = 1i64;
    shape.iter().zip(strides).rev().all(|(&extent, &stride)| {
        let fits = extent == 1 || stride == expected;
        expected = expected.saturating_mul(extent);
        fits
    })
}

/// The stream to which the library of `object` now gives its work on GPU `ordinal`, if it says.
pub(crate) fn current_stream(object: &Bound<PyAny>, ordinal: usize) -> PyResult<Option<RawStream>> {
    dlpack::current_stream(object, ordinal)?.map_or_else(|| cuda_interface::stream(object), |stream| Ok(Some(stream)))
}

/// Takes a handle, or an object that gives one by CUDA's stream protocol.
pub(crate) fn stream(object: &Bound<PyAny>) -> PyResult<RawStream> {
    let py = object.py();
    if let Ok(handle) = object.extract() {
        return Ok(stream_at(handle));
    }
    let Some(method) = object.getattr_opt(intern!(py, "__cuda_stream__"))? else {
        return Err(invalid(py, format_args!("the stream is {object}, which is no handle and has no __cuda_stream__")));
    };
    method.call0()?.extract().map(|(_version, handle): (u32, _)| stream_at(handle))
}
