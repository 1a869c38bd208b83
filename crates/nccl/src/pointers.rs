// SPDX-License-Identifier: Apache-2.0
//! The pointers that callers pass. Only a caller makes one, and it vouches that each is null or as `nccl.h` says. So
//! following them is safe here, and nowhere else are they followed.

use std::ffi::{CStr, c_char, c_uint};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Release;
use std::sync::atomic::fence;

use crate::abi::Header;
use crate::failure::{Result, invalid};

/// What the caller gives. Any bits are a valid `T`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct In<T>(*const T);

/// Where the caller wants an answer.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Out<T>(*mut T);

/// The same, known not to be null. It stays valid until the work that was asked for is over.
#[derive(Clone, Copy)]
pub(crate) struct Place<T>(NonNull<T>);

// SAFETY: the caller leaves the place alone until then, other than to poll it.
unsafe impl<T: Send> Send for Place<T> {}

/// A struct that opens with its own size, which may be more or less than that of `T`.
#[repr(transparent)]
pub(crate) struct Versioned<T>(*mut T);

impl<T: Copy> In<T> {
    pub(crate) fn address(self) -> u64 {
        self.0.expose_provenance() as u64
    }

    /// For an untyped pointer whose type another argument gives.
    pub(crate) fn cast<U>(self) -> In<U> {
        In(self.0.cast())
    }

    pub(crate) fn optional(self) -> Option<T> {
        // SAFETY: see the module's note.
        (!self.0.is_null()).then(|| unsafe { self.0.read_unaligned() })
    }

    pub(crate) fn read(self, name: &str) -> Result<T> {
        self.optional().ok_or_else(|| invalid!("{name} is null"))
    }

    /// `len` is the one that the caller gave with it.
    pub(crate) fn list(self, name: &str, len: usize) -> Result<Vec<T>> {
        (0..len).map(|index| In(self.0.wrapping_add(index)).read(name)).collect()
    }
}

impl In<c_char> {
    /// Returns none for a null pointer.
    pub(crate) fn text(self) -> Option<String> {
        // SAFETY: see the module's note.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_string_lossy().into())
    }
}

impl<T> Out<T> {
    pub(crate) fn place(self, name: &str) -> Result<Place<T>> {
        NonNull::new(self.0).map(Place).ok_or_else(|| invalid!("{name} is null"))
    }

    pub(crate) fn set(self, name: &str, value: T) -> Result<()> {
        self.place(name).map(|place| place.set(value))
    }

    /// `index` is below the length that the caller gave with it.
    pub(crate) fn at(self, index: usize) -> Out<T> {
        Out(self.0.wrapping_add(index))
    }
}

impl<T> Place<T> {
    pub(crate) fn set(self, value: T) {
        // Release: another thread may be polling for a handle, and go on to use it.
        fence(Release);
        // SAFETY: see the module's note.
        unsafe { self.0.write_volatile(value) }
    }
}

impl<T: Copy> Versioned<T> {
    pub(crate) const NULL: Versioned<T> = Versioned(std::ptr::null_mut());

    pub(crate) fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn header(&self, name: &str, magic: c_uint) -> Result<Header> {
        let header = In(self.0.cast::<Header>()).read(name)?;
        if header.magic == magic && header.size >= size_of::<Header>() {
            Ok(header)
        } else {
            Err(invalid!("{name} was not set up by its initializer macro"))
        }
    }

    /// Returns `value`, overlaid with as much as the caller's struct has. `header` is its own.
    pub(crate) fn read_over(&self, header: Header, mut value: T) -> T {
        // SAFETY: both have that many bytes.
        unsafe { (&raw mut value).cast::<u8>().copy_from(self.0.cast(), header.size.min(size_of::<T>())) };
        value
    }

    /// Writes as much of `value` as the caller's struct has room for.
    pub(crate) fn write(&self, header: Header, value: T) {
        // SAFETY: likewise.
        unsafe { self.0.cast::<u8>().copy_from((&raw const value).cast(), header.size.min(size_of::<T>())) };
    }
}
