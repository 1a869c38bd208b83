// SPDX-License-Identifier: Apache-2.0
//! Ranges of a buffer.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use super::storage::Storage;
use crate::base::element::host_zeroes;
use crate::{Element, Error, Result};

/// A range of a [`Buffer`](crate::Buffer) or a [`Window`](crate::Window) that a call can read. A reference to either converts into one.
#[derive(Clone, Copy)]
pub struct Slice<'a, T> {
    pub(crate) storage: &'a Storage,
    start: usize,
    len: usize,
    element: PhantomData<T>,
}

/// A range of a buffer or a window that a call can write. A mutable reference to either converts into one.
pub struct SliceMut<'a, T>(pub(crate) Slice<'a, T>);

impl<'a, T: Element> Slice<'a, T> {
    /// `storage` holds `len` elements.
    pub(super) fn whole(storage: &'a Storage, len: usize) -> Slice<'a, T> {
        Slice { storage, start: 0, len, element: PhantomData }
    }

    pub(crate) fn narrowed(self, range: impl RangeBounds<usize>) -> Result<Slice<'a, T>> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        if start > end || end > self.len {
            return Err(Error::invalid(format_args!("{start}..{end} is not a range of {} elements", self.len)));
        }
        Ok(Slice { start: self.start + start, len: end - start, ..self })
    }

    /// How many elements it covers.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it covers none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Does what [`Buffer::to_vec`](crate::Buffer::to_vec) does, for this range.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        Error::if_inherited_from(self.storage.origin)?;
        let mut values = host_zeroes(self.len)?;
        // SAFETY: the range is within the buffer, and while it is borrowed no new writer can be queued.
        unsafe { self.storage.read(self.address(), bytemuck::cast_slice_mut(&mut values)) }?;
        Ok(values)
    }

    pub(crate) fn address(&self) -> u64 {
        self.storage.address() + (self.start * size_of::<T>()) as u64
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.len * size_of::<T>() == self.storage.bytes()
    }
}

impl<'a, T: Element> SliceMut<'a, T> {
    /// How many elements it covers.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it covers none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Divides it into its first `mid` elements and the rest, so that a group can write to both.
    pub fn split_at(self, mid: usize) -> Result<(SliceMut<'a, T>, SliceMut<'a, T>)> {
        Ok((SliceMut(self.0.narrowed(..mid)?), SliceMut(self.0.narrowed(mid..)?)))
    }

    /// Does what [`Buffer::copy_from`](crate::Buffer::copy_from) does, for this range.
    pub fn copy_from(&mut self, values: &[T]) -> Result<()> {
        let (slice, given) = (self.0, values.len());
        Error::if_inherited_from(slice.storage.origin)?;
        if given != slice.len {
            return Err(Error::invalid(format_args!("{given} values cannot replace {} elements", slice.len)));
        }
        // SAFETY: the range is within the buffer, which is borrowed mutably.
        unsafe { slice.storage.write(slice.address(), bytemuck::cast_slice(values), slice.is_whole()) }
    }
}

impl<T: Element> fmt::Debug for Slice<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Slice({} x {} from {})", self.len, T::DATA_TYPE, self.start)
    }
}

impl<T: Element> fmt::Debug for SliceMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("SliceMut").field(&self.0).finish()
    }
}
