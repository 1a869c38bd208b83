// SPDX-License-Identifier: Apache-2.0
//! What either protocol tells of an array.

use pyo3::prelude::*;
use quoit::{Device, RawStream};

use super::element::ElementType;

/// An array whose elements lie end to end, in row-major order.
pub(crate) struct Array {
    pub(crate) address: u64,
    pub(crate) len: usize,
    pub(crate) element: ElementType,
    pub(crate) is_read_only: bool,
    /// What keeps the memory alive.
    pub(crate) owner: Py<PyAny>,
}

/// What a library says of an array.
pub(super) struct Description {
    pub(super) array: Array,
    /// The device, or words for one that quoit cannot use. An empty array need not have any.
    pub(super) device: Option<Result<Device, String>>,
    pub(super) shape: Vec<i64>,
    /// In elements. None means row-major.
    pub(super) strides: Option<Vec<i64>>,
}

pub(super) fn count(shape: &[i64]) -> usize {
    shape.iter().fold(1usize, |count, &extent| count.saturating_mul(extent.try_into().unwrap_or(usize::MAX)))
}

pub(super) fn stream_at(handle: usize) -> RawStream {
    RawStream::new(std::ptr::with_exposed_provenance_mut(handle))
}
