// SPDX-License-Identifier: Apache-2.0
//! Device memory that safe code can hand to a collective.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use quoit_transport::fork::Owned;

use super::slice::{Slice, SliceMut};
use super::storage::Storage;
use crate::base::element::size_of_many;

use crate::device::Backend;
use crate::{Element, Result};

/// Elements on a device, made by [`Communicator::buffer`](crate::Communicator::buffer).
///
/// Any communicator on that device can use it. Reading it, writing it, or giving it to another
/// communicator is ordered after the calls that are queued on it. Those calls keep its memory
/// alive, so dropping it never waits.
///
/// It lends no address. For data that other kernels work on, use a [`Window`](crate::Window) or the raw calls.
///
/// ```
/// # let comm = quoit::Communicator::local(&[quoit::Device::cpu()], &quoit::Config::default())?.remove(0);
/// let (input, mut output) = (comm.buffer_from(&[1u32, 2, 3])?, comm.buffer(4)?);
/// comm.broadcast(input.slice(1..)?, output.slice_mut(..2)?, 0)?;
/// assert_eq!(output.to_vec()?, [2, 3, 0, 0]);
/// # Ok::<(), quoit::Error>(())
/// ```
pub struct Buffer<T> {
    storage: Owned<Storage>,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Element> Buffer<T> {
    pub(crate) fn zeroed(backend: &Arc<dyn Backend>, len: usize) -> Result<Buffer<T>> {
        Ok(Buffer::on(Storage::new(backend, size_of_many::<T>(len)?)?, len))
    }

    /// `storage` holds `len` elements.
    pub(crate) fn on(storage: Storage, len: usize) -> Buffer<T> {
        Buffer { storage: storage.into(), len, element: PhantomData }
    }

    /// How many elements it holds.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A range of its elements, as a call's input.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<'_, T>> {
        Slice::from(self).narrowed(range)
    }

    /// A range of its elements, as a call's output.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<SliceMut<'_, T>> {
        self.slice(range).map(SliceMut)
    }

    /// Waits for the calls that write to it, and copies it to the host.
    ///
    /// If one of those calls failed, so does this, until the whole buffer is written again.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        Slice::from(self).to_vec()
    }

    /// Waits for the calls that use it, and replaces its elements with as many `values`.
    pub fn copy_from(&mut self, values: &[T]) -> Result<()> {
        SliceMut::from(self).copy_from(values)
    }
}

impl<T: Element> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Buffer({} x {})", self.len, T::DATA_TYPE)
    }
}

impl<'a, T: Element> From<&'a Buffer<T>> for Slice<'a, T> {
    fn from(buffer: &'a Buffer<T>) -> Slice<'a, T> {
        Slice::whole(&buffer.storage, buffer.len)
    }
}

impl<'a, T: Element> From<&'a mut Buffer<T>> for SliceMut<'a, T> {
    fn from(buffer: &'a mut Buffer<T>) -> SliceMut<'a, T> {
        SliceMut(Slice::from(&*buffer))
    }
}
