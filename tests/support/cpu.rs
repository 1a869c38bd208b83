// SPDX-License-Identifier: Apache-2.0
//! A caller's own memory and stream, on the CPU device.

use std::marker::PhantomData;
use std::ptr::null_mut;

use bytemuck::Pod;
use quoit::{Communicator, Device, RawStream};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};

pub fn devices(ranks: usize) -> Vec<Device> {
    vec![Device::cpu(); ranks]
}

/// # Safety
/// The device of the rank can write that much at `address`, and no call is using it.
pub unsafe fn write_to<T: Pod>(_rank: usize, address: u64, values: &[T]) {
    // SAFETY: passed on to the caller.
    unsafe { (address as *mut T).copy_from(values.as_ptr(), values.len()) };
}

/// # Safety
/// The device of the rank can read that much at `address`, and no call is writing to it.
pub unsafe fn read_from<T: Pod>(_rank: usize, address: u64, count: usize) -> Vec<T> {
    // SAFETY: passed on to the caller.
    unsafe { std::slice::from_raw_parts(address as _, count) }.to_vec()
}

/// Memory that can be taken away, so that any later access ends the process.
pub struct Mapping<T = f32> {
    address: usize,
    count: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Mapping<T> {
    pub fn new(_: &Communicator, values: &[T]) -> Mapping<T> {
        let (access, bytes) = (ProtFlags::READ | ProtFlags::WRITE, size_of_val(values));
        // SAFETY: the mapping is new, and as long as the values.
        unsafe {
            let start = mmap_anonymous(null_mut(), bytes, access, MapFlags::PRIVATE).unwrap();
            start.cast::<T>().copy_from(values.as_ptr(), values.len());
            Mapping { address: start as usize, count: values.len(), element: PhantomData }
        }
    }

    pub fn address(&self) -> u64 {
        self.address as u64
    }

    pub fn copy_from(&self, values: &[T]) {
        assert!(values.len() <= self.count);
        // SAFETY: the values fit.
        unsafe { write_to(0, self.address(), values) };
    }

    pub fn to_vec(&self) -> Vec<T> {
        // SAFETY: tests read only what is mapped.
        unsafe { read_from(0, self.address(), self.count) }
    }

    pub fn unmap(&self) {
        // SAFETY: the range is this mapping's. It stays reserved, so that nothing else can move in.
        unsafe { mprotect(self.address as _, self.count * size_of::<T>(), MprotectFlags::empty()) }.unwrap();
    }
}

impl<T> Drop for Mapping<T> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: the range is this mapping's, and a test that passed has ended its calls.
            unsafe { munmap(self.address as _, self.count * size_of::<T>()) }.unwrap();
        }
    }
}

pub struct Stream;

impl Stream {
    pub fn new(_: &Communicator) -> Stream {
        Stream
    }

    pub fn raw(&self) -> RawStream {
        RawStream::NULL
    }

    /// Returns as soon as the calls on it have ended, well or badly.
    pub fn finish(&self, comm: &Communicator) {
        let _ = comm.synchronize();
    }
}
