// SPDX-License-Identifier: Apache-2.0
//! Symmetric memory: the same size on every rank, and addressable by all the ranks of a host.

mod porter;
mod shareable;
mod symmetric;

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

pub(crate) use porter::Porter;
pub use shareable::ShareableMemory;
pub(crate) use symmetric::Symmetric;

use quoit_transport::fork::Owned;

use crate::buffer::{Storage, size_of_many};
use crate::holdings::Holdings;
use crate::{Buffer, Communicator, Element, Purpose, Result, Slice, SliceMut, WindowHandle};

/// Whether the network may reorder its writes to a window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WindowOrdering {
    /// It may, which lets some NICs go faster. A signal that is not in the window still follows its data.
    #[default]
    Relaxed,
    /// It may not. Windows that hold signals need this.
    Strict,
}

/// One rank's part of symmetric memory, made by [`Communicator::window`].
///
/// Calls on its own communicator take it wherever they take a [`Buffer`], and large ones then read
/// and write it directly, even from other processes. Once such a call has failed a late peer may
/// still do so, so the window can never again be written, nor read if it was that call's output.
///
/// Dropping it is local, never waits, and harms no peer. Its memory is freed once the ranks of its
/// host have all dropped either it or their communicators.
///
/// ```
/// # let comm = quoit::Communicator::local(&[quoit::Device::cpu()], &quoit::Config::default())?.remove(0);
/// let mut window = comm.window::<f32>(2)?;
/// window.copy_from(&[1.0, 2.0])?;
/// comm.all_reduce_in_place(&mut window, quoit::Op::PreMulSum(quoit::Scalar::new(0.5f32)))?;
/// assert_eq!(window.to_vec()?, [0.5, 1.0]);
/// # Ok::<(), quoit::Error>(())
/// ```
pub struct Window<T> {
    buffer: Buffer<T>,
    handle: WindowHandle,
    holdings: Owned<Arc<Holdings>>,
}

impl Communicator {
    /// Makes a window of `len` zeroes on each rank, with relaxed ordering.
    ///
    /// All ranks must ask for the same size, and either all succeed or none. It blocks until they
    /// have, so each rank needs a thread for it. A rank may have 4,096 windows at a time.
    pub fn window<T: Element>(&self, len: usize) -> Result<Window<T>> {
        self.window_with(len, WindowOrdering::Relaxed)
    }

    /// Does what [`window`](Self::window) does, with the ordering that all ranks give.
    pub fn window_with<T: Element>(&self, len: usize, ordering: WindowOrdering) -> Result<Window<T>> {
        let memory = Symmetric::make(self, None, size_of_many::<T>(len), ordering, Purpose::Windows)?;
        Ok(Window::new(self, &memory, len))
    }

    /// Does what [`window_with`](Self::window_with) does, on `len` elements of the caller's, which keep their values.
    ///
    /// `address` must be a multiple of 16. Unless all the ranks of a host are in one process, the range must be
    /// within a [`ShareableMemory`], or within one allocation that `cuMemCreate` made for export as a file descriptor.
    ///
    /// # Safety
    /// The range must be memory that this rank's device can read and write, until all the ranks of this
    /// process have dropped the window and ended their calls on it. Meanwhile it may be accessed by other
    /// means only as a raw call's buffer could be, and not at all once a call on it has failed.
    ///
    /// Dropping the window does not stop a proxy channel's puts and signals, and after a fault nobody can know that
    /// they have landed. So once one may be made to or from the window, all of this holds until all the ranks of this
    /// process have dropped the communicator too.
    pub unsafe fn register_window<T: Element>(
        &self,
        address: u64,
        len: usize,
        ordering: WindowOrdering,
    ) -> Result<Window<T>> {
        let memory = Symmetric::make(self, Some(address), size_of_many::<T>(len), ordering, Purpose::Registered)?;
        Ok(Window::new(self, &memory, len))
    }
}

impl<T: Element> Window<T> {
    fn new(comm: &Communicator, memory: &Arc<Symmetric>, len: usize) -> Window<T> {
        let buffer = Buffer::on(Storage::in_window(comm, memory), len);
        Window { buffer, handle: memory.handle(), holdings: Arc::clone(&comm.holdings).into() }
    }

    /// How many elements each rank's part holds.
    pub fn len(&self) -> usize {
        self.buffer.len()
    }

    /// Whether that is none.
    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// Where this rank's part is on its device. Raw calls know addresses in it for what they are.
    pub fn address(&self) -> u64 {
        self.handle.address()
    }

    /// Where this rank's device can address the part of `rank`, if that is on this host and the communicator lives.
    pub fn address_on(&self, rank: usize) -> Option<u64> {
        if self.holdings.origin().is_ancestor() {
            return None;
        }
        let index = self.holdings.near.binary_search(&rank).ok()?;
        Some(self.holdings.window(self.handle.key())?.address_on(index))
    }

    /// What a kernel needs in order to use it. Such kernels must end before the window or the communicator is dropped.
    pub fn handle(&self) -> WindowHandle {
        self.handle
    }

    /// A range of its elements, as a call's input.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<'_, T>> {
        self.buffer.slice(range)
    }

    /// A range of its elements, as a call's output.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<SliceMut<'_, T>> {
        self.buffer.slice_mut(range)
    }

    /// Waits for the calls that write to this rank's part, and copies it to the host. It does not wait
    /// for raw calls, or for kernels that were given the handle.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.buffer.to_vec()
    }

    /// Waits likewise for the calls that use this rank's part, and replaces its elements with as many `values`.
    pub fn copy_from(&mut self, values: &[T]) -> Result<()> {
        self.buffer.copy_from(values)
    }
}

impl<T> Drop for Window<T> {
    fn drop(&mut self) {
        if !self.holdings.origin().is_ancestor() {
            self.holdings.close(self.handle.key());
        }
    }
}

impl<'a, T: Element> From<&'a Window<T>> for Slice<'a, T> {
    fn from(window: &'a Window<T>) -> Slice<'a, T> {
        Slice::from(&window.buffer)
    }
}

impl<'a, T: Element> From<&'a mut Window<T>> for SliceMut<'a, T> {
    fn from(window: &'a mut Window<T>) -> SliceMut<'a, T> {
        SliceMut::from(&mut window.buffer)
    }
}

impl<T: Element> fmt::Debug for Window<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Window({}: {} x {})", self.handle.key(), self.len(), T::DATA_TYPE)
    }
}
