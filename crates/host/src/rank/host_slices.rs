// SPDX-License-Identifier: Apache-2.0
//! Slices, vectors and arrays as the inputs and outputs of calls on the CPU device.

use std::marker::PhantomData;

use super::loan::Loan;
use crate::{Element, Slice, SliceMut};

impl<'a, T: Element> From<&'a [T]> for Slice<'a, T> {
    fn from(values: &'a [T]) -> Slice<'a, T> {
        // SAFETY: they are borrowed for `'a`, and a call on such a loan has ended when it returns.
        unsafe { Slice::lent(values.as_ptr().expose_provenance() as u64, values.len(), Loan::Host(PhantomData)) }
    }
}

impl<'a, T: Element> From<&'a mut [T]> for SliceMut<'a, T> {
    fn from(values: &'a mut [T]) -> SliceMut<'a, T> {
        let address = values.as_mut_ptr().expose_provenance() as u64;
        // SAFETY: as for a `Slice`. They are borrowed mutably, and any bits are an element.
        SliceMut(unsafe { Slice::lent(address, values.len(), Loan::Host(PhantomData)) })
    }
}

impl<'a, T: Element> From<&'a Vec<T>> for Slice<'a, T> {
    fn from(values: &'a Vec<T>) -> Slice<'a, T> {
        values.as_slice().into()
    }
}

impl<'a, T: Element> From<&'a mut Vec<T>> for SliceMut<'a, T> {
    fn from(values: &'a mut Vec<T>) -> SliceMut<'a, T> {
        values.as_mut_slice().into()
    }
}

impl<'a, T: Element, const N: usize> From<&'a [T; N]> for Slice<'a, T> {
    fn from(values: &'a [T; N]) -> Slice<'a, T> {
        values.as_slice().into()
    }
}

impl<'a, T: Element, const N: usize> From<&'a mut [T; N]> for SliceMut<'a, T> {
    fn from(values: &'a mut [T; N]) -> SliceMut<'a, T> {
        values.as_mut_slice().into()
    }
}
