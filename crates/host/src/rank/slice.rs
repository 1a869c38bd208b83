// SPDX-License-Identifier: Apache-2.0
//! Ranges of a buffer, or of the caller's own memory.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use super::loan::Loan;
use super::storage::Storage;
use crate::base::element::host_zeroes;
use crate::{Element, Error, Result};

/// Elements that a call can read. A reference to any of these converts into one:
///
/// | memory | a call on it |
/// |---|---|
/// | a [`Buffer`](crate::Buffer) or a [`Window`](crate::Window) | only queues |
/// | on the CPU device, a slice, a `Vec` or an array | returns once it has ended, with its error if it failed. In a [`Group`](crate::Group), `end` does. |
/// | with the feature `cudarc`, a `CudaSlice` or a view of one | queues on the slice's stream, in order with cudarc's own work on it |
///
/// ```
/// # use quoit::{Communicator, Config, Device, Group, Op};
/// let comms = Communicator::local(&[Device::cpu(); 2], &Config::default())?;
/// let mut values = [vec![1, 2], vec![10, 20]];
/// // One thread can drive both ranks, since a group waits only when all its calls are queued.
/// let mut group = Group::new();
/// for (comm, values) in comms.iter().zip(&mut values) {
///     group.on(comm).all_reduce_in_place(values, Op::Sum)?;
/// }
/// group.end()?;
/// assert_eq!(values, [[11, 22], [11, 22]]);
/// # Ok::<(), quoit::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Slice<'a, T> {
    memory: Memory<'a>,
    start: usize,
    len: usize,
    element: PhantomData<T>,
}

#[derive(Clone, Copy)]
enum Memory<'a> {
    Storage(&'a Storage),
    Lent { address: u64, loan: Loan<'a> },
}

/// Elements that a call can write. A mutable reference to anything that makes a [`Slice`] converts into one.
pub struct SliceMut<'a, T>(pub(crate) Slice<'a, T>);

impl<'a, T: Element> Slice<'a, T> {
    /// `storage` holds `len` elements.
    pub(super) fn whole(storage: &'a Storage, len: usize) -> Slice<'a, T> {
        Slice { memory: Memory::Storage(storage), start: 0, len, element: PhantomData }
    }

    /// # Safety
    /// There are `len` elements at `address`, which nothing frees or writes during `'a`, nor after it until the calls that keep
    /// to the `loan` have ended. For a `SliceMut`, nothing reads them either, and they may be written.
    pub(super) unsafe fn lent(address: u64, len: usize, loan: Loan<'a>) -> Slice<'a, T> {
        Slice { memory: Memory::Lent { address, loan }, start: 0, len, element: PhantomData }
    }

    pub(crate) fn storage(&self) -> Option<&'a Storage> {
        if let Memory::Storage(storage) = self.memory { Some(storage) } else { None }
    }

    pub(super) fn loan(&self) -> Option<Loan<'a>> {
        if let Memory::Lent { loan, .. } = self.memory { Some(loan) } else { None }
    }

    /// For a copy to or from the host.
    fn own_storage(&self) -> Result<&'a Storage> {
        let lent =
            || Error::invalid("quoit copies only its buffers and windows; use borrowed memory through its owner");
        let storage = self.storage().ok_or_else(lent)?;
        Error::if_inherited_from(storage.origin).map(|()| storage)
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

    /// Does what [`Buffer::to_vec`](crate::Buffer::to_vec) does, for this range of a buffer or a window.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let storage = self.own_storage()?;
        let mut values = host_zeroes(self.len)?;
        // SAFETY: the range is within the buffer, and while it is borrowed no new writer can be queued.
        unsafe { storage.read(self.address(), bytemuck::cast_slice_mut(&mut values)) }?;
        Ok(values)
    }

    pub(crate) fn address(&self) -> u64 {
        let first = match self.memory {
            Memory::Storage(storage) => storage.address(),
            Memory::Lent { address, .. } => address,
        };
        first + (self.start * size_of::<T>()) as u64
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.storage().is_some_and(|storage| self.len * size_of::<T>() == storage.bytes())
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

    /// Does what [`Buffer::copy_from`](crate::Buffer::copy_from) does, for this range of a buffer or a window.
    pub fn copy_from(&mut self, values: &[T]) -> Result<()> {
        let (slice, given) = (self.0, values.len());
        let storage = slice.own_storage()?;
        if given != slice.len {
            return Err(Error::invalid(format_args!("{given} values cannot replace {} elements", slice.len)));
        }
        // SAFETY: the range is within the buffer, which is borrowed mutably.
        unsafe { storage.write(slice.address(), bytemuck::cast_slice(values), slice.is_whole()) }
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
