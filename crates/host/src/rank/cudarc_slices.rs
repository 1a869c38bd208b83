// SPDX-License-Identifier: Apache-2.0
//! cudarc's slices and views as the inputs and outputs of calls.
//!
//! Each type is named, as `DevicePtr` is a safe trait, and anybody's implementation could give any address.

use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut, DeviceSlice};

use super::cudarc_loan::CudarcLoan;
use super::loan::Loan;
use crate::{Element, Slice, SliceMut};

/// A view borrows its slice's stream for all of `'a`, but lends it for less.
///
/// # Safety
/// `view` is a `CudaView<'a, T>` or a `CudaViewMut<'a, T>`.
unsafe fn stream_of<'a, T>(view: &impl DeviceSlice<T>) -> &'a CudaStream {
    // SAFETY: the slice holds the stream and never changes it, and is borrowed for `'a`.
    unsafe { &*Arc::as_ptr(view.stream()) }
}

impl<'a, T: Element> Slice<'a, T> {
    /// Lends `view` to calls that run on `stream`, in place of the stream that made its slice. That stream then waits for those calls.
    pub fn on_stream(view: CudaView<'a, T>, stream: &'a CudaStream) -> Slice<'a, T> {
        // SAFETY: it is such a view.
        let (owner, len) = (unsafe { stream_of(&view) }, view.len());
        let (address, guard) = view.view_ptr(stream);
        // SAFETY: the view has that many elements, and the loan orders all later uses of them after the call.
        unsafe { Slice::lent(address, len, Loan::Cudarc(CudarcLoan::new(guard, stream, owner, false))) }
    }
}

impl<'a, T: Element> SliceMut<'a, T> {
    /// Lends `view` to a call that runs on `stream`, in place of the stream that made its slice. With cudarc's event tracking,
    /// only work that uses the slice waits for the call.
    pub fn on_stream(view: CudaViewMut<'a, T>, stream: &'a CudaStream) -> SliceMut<'a, T> {
        // SAFETY: it is such a view.
        let (owner, len) = (unsafe { stream_of(&view) }, view.len());
        let (address, guard) = view.view_ptr_mut(stream);
        // SAFETY: as for a `Slice`, and the view was the only way to them.
        SliceMut(unsafe { Slice::lent(address, len, Loan::Cudarc(CudarcLoan::new(guard, stream, owner, true))) })
    }
}

impl<'a, T: Element> From<CudaView<'a, T>> for Slice<'a, T> {
    fn from(view: CudaView<'a, T>) -> Slice<'a, T> {
        // SAFETY: it is such a view.
        let stream = unsafe { stream_of(&view) };
        Slice::on_stream(view, stream)
    }
}

impl<'a, T: Element> From<CudaViewMut<'a, T>> for SliceMut<'a, T> {
    fn from(view: CudaViewMut<'a, T>) -> SliceMut<'a, T> {
        // SAFETY: it is such a view.
        let stream = unsafe { stream_of(&view) };
        SliceMut::on_stream(view, stream)
    }
}

impl<'a, T: Element> From<&'a CudaView<'_, T>> for Slice<'a, T> {
    fn from(view: &'a CudaView<'_, T>) -> Slice<'a, T> {
        view.slice(..).into()
    }
}

impl<'a, T: Element> From<&'a mut CudaViewMut<'_, T>> for SliceMut<'a, T> {
    fn from(view: &'a mut CudaViewMut<'_, T>) -> SliceMut<'a, T> {
        view.slice_mut(..).into()
    }
}

impl<'a, T: Element> From<&'a CudaSlice<T>> for Slice<'a, T> {
    fn from(slice: &'a CudaSlice<T>) -> Slice<'a, T> {
        slice.as_view().into()
    }
}

impl<'a, T: Element> From<&'a mut CudaSlice<T>> for SliceMut<'a, T> {
    fn from(slice: &'a mut CudaSlice<T>) -> SliceMut<'a, T> {
        slice.as_view_mut().into()
    }
}
