// SPDX-License-Identifier: Apache-2.0
//! Windows: memory with a part on every rank, which all the ranks of its host can address.

use std::fmt;
use std::ops::RangeBounds;
use std::sync::{Arc, Weak};

use crate::base::element::size_of_many;
use crate::memory::{Region, Sizes, WindowOrdering};
use crate::rank::Comm;
use crate::rank::reclaim::Reclaimer;
use quoit_transport::fork::Owned;

use crate::memory::Registry;
use crate::rank::storage::Storage;
use crate::{Buffer, Communicator, Element, Purpose, Result, Slice, SliceMut, WindowHandle};

/// One rank's part of symmetric memory, made by [`Communicator::window`].
///
/// Calls on its own communicator take it wherever they take a [`Buffer`], and large ones then read
/// and write it directly, even from other processes. Once such a call has failed a late peer may still do so, and writes
/// are refused, until the rank has shrunk or [reclaimed](Communicator::revoke_and_reclaim) its windows.
///
/// Dropping it is local, and harms no peer's calls. Its memory is freed once the ranks of its host have all dropped either
/// it or their communicators. Only on [registered memory](Communicator::register_window) can a drop wait.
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
    sizes: Owned<Sizes>,
    registry: Owned<Arc<Registry>>,
    reclaimer: Weak<Reclaimer>,
}

impl Communicator {
    /// Makes a window whose part on this rank is `len` zeroes, with relaxed ordering.
    ///
    /// All ranks must call it, each with a length of its own, and either all succeed or none. It blocks until they
    /// have, so each rank needs a thread for it. A rank may have 4,096 windows at a time.
    pub fn window<T: Element>(&self, len: usize) -> Result<Window<T>> {
        self.window_with(len, WindowOrdering::Relaxed)
    }

    /// Does what [`window`](Self::window) does, with the ordering that all ranks give.
    pub fn window_with<T: Element>(&self, len: usize, ordering: WindowOrdering) -> Result<Window<T>> {
        Window::new(self.comm(), None, len, ordering)
    }

    /// Does what [`window_with`](Self::window_with) does, on `len` elements of the caller's, which keep their values.
    ///
    /// `address` must be a multiple of 16. Unless all the ranks of a host are in one process, the range must be
    /// within a [`ShareableMemory`](crate::ShareableMemory), or within one allocation that `cuMemCreate` made for
    /// export as a file descriptor.
    ///
    /// Dropping the window waits for the puts that are landing in it, and discards later ones. After a fault it
    /// [reclaims](Self::revoke_and_reclaim) all the rank's windows.
    ///
    /// # Safety
    /// The range must be memory that this rank's device can read and write, until all the ranks of this process have
    /// dropped the window, and ended their calls, kernels and puts on it. Meanwhile it may be accessed by other means only
    /// as a raw call's buffer could be, and a call that fails counts as running until the rank's windows are reclaimed. If
    /// the window is dropped while the communicator is suspended, all of this holds until that is dropped too.
    pub unsafe fn register_window<T: Element>(
        &self,
        address: u64,
        len: usize,
        ordering: WindowOrdering,
    ) -> Result<Window<T>> {
        Window::new(self.comm(), Some(address), len, ordering)
    }
}

impl<T: Element> Window<T> {
    fn new(comm: &Comm, registered: Option<u64>, len: usize, ordering: WindowOrdering) -> Result<Window<T>> {
        comm.refuse_if_inherited()?;
        let purpose = if registered.is_some() { Purpose::Registered } else { Purpose::Windows };
        let region = Region::make(&comm.registry, registered, size_of_many::<T>(len), ordering, purpose)?;
        comm.reclaimer.add_window(&region);
        Ok(Window {
            buffer: Buffer::on(Storage::in_window(comm, &region), len),
            handle: region.handle(),
            sizes: region.sizes.clone().into(),
            registry: Arc::clone(&comm.registry).into(),
            reclaimer: Arc::downgrade(&comm.reclaimer),
        })
    }

    pub(crate) fn key(&self) -> u32 {
        self.handle.key()
    }

    fn is_inherited(&self) -> bool {
        self.registry.origin().is_ancestor()
    }

    /// How many elements this rank's part holds.
    pub fn len(&self) -> usize {
        self.buffer.len()
    }

    /// How many the part of `rank` holds, on any host. It is None if there is no such rank.
    pub fn len_on(&self, rank: usize) -> Option<usize> {
        (rank < self.registry.job.size).then(|| self.sizes.of(rank) / size_of::<T>())
    }

    /// Whether this rank's part has none.
    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// Where this rank's part is on its device. Raw calls know addresses in it for what they are.
    pub fn address(&self) -> u64 {
        self.handle.address()
    }

    /// Where this rank's device can address the part of `rank`, if that is on this host and the communicator lives. It is
    /// None if `rank` took its memory back before this was first asked.
    pub fn address_on(&self, rank: usize) -> Option<u64> {
        if self.is_inherited() {
            return None;
        }
        let index = self.registry.job.local_ranks.binary_search(&rank).ok()?;
        let window = self.registry.window(self.key())?;
        window.grant_pointers(1 << index).then(|| window.address_on(index))
    }

    /// What a kernel needs in order to use it. Such kernels must end before the window or the communicator is dropped.
    ///
    /// If a rank of the host took its memory back before this was first asked, the handle is that of an empty window.
    pub fn handle(&self) -> WindowHandle {
        let is_granted = !self.is_inherited()
            && self.registry.window(self.key()).is_none_or(|window| window.grant_pointers(u64::MAX));
        if is_granted { self.handle } else { self.handle.emptied() }
    }

    /// Does to this rank's part what a drop does, for a window that queued work keeps from being dropped. Raw calls no longer
    /// know its addresses, and registered memory is the caller's again. Its own puts and pointers stay valid.
    pub fn deregister(&self) {
        if self.is_inherited() {
            return;
        }
        self.registry.forget_address(self.address(), self.key());
        self.reclaim();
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

impl<T> Window<T> {
    fn reclaim(&self) {
        if let Some(reclaimer) = self.reclaimer.upgrade() {
            reclaimer.reclaim_dropped(self.handle.key());
        }
    }
}

impl<T> Drop for Window<T> {
    fn drop(&mut self) {
        if !self.registry.origin().is_ancestor() {
            self.registry.close(self.handle.key());
            self.reclaim();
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
