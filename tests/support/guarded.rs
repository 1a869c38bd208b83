// SPDX-License-Identifier: Apache-2.0
//! A buffer that knows what it should hold in the end, inside a call's range and around it.

use std::ops::Range;

use quoit::{Buffer, Communicator, Slice, SliceMut};

use super::number::Number;

/// Elements on each side of the range, which must not change.
const GUARD: usize = 40;

/// Elements that no call has written.
pub fn blank<T: Number>(count: usize) -> Vec<T> {
    vec![T::with_bits(0xa5a5_a5a5_a5a5_a5a5); count]
}

pub struct Guarded<T> {
    buffer: Buffer<T>,
    range: Range<usize>,
    expected: Vec<T>,
    /// Where a reduction writes, and so any NaN is as good as another.
    reduced: Range<usize>,
}

impl<T: Number> Guarded<T> {
    /// The values begin `offset` elements later than they need to, and are expected to stay.
    pub fn new(comm: &Communicator, offset: usize, values: &[T]) -> Guarded<T> {
        // A whole number of cache lines, so that an offset of zero is aligned for every type.
        let start = GUARD.next_multiple_of(128) + offset;
        let expected = [&blank(start), values, &blank(GUARD)].concat();
        let buffer = comm.buffer_from(&expected).unwrap();
        Guarded { buffer, range: start..start + values.len(), expected, reduced: 0..0 }
    }

    pub fn slice(&self) -> Slice<'_, T> {
        self.buffer.slice(self.range.clone()).unwrap()
    }

    pub fn slice_mut(&mut self) -> SliceMut<'_, T> {
        self.buffer.slice_mut(self.range.clone()).unwrap()
    }

    pub fn expect_moved(&mut self, at: usize, values: &[T]) {
        self.expected[self.range.clone()][at..at + values.len()].copy_from_slice(values);
    }

    pub fn expect_reduced(&mut self, at: usize, values: &[T]) {
        self.expect_moved(at, values);
        self.reduced = self.range.start + at..self.range.start + at + values.len();
    }

    fn promised_bits(&self, index: usize, value: T) -> u64 {
        if self.reduced.contains(&index) { value.bits_but_for_payload() } else { value.bits() }
    }

    /// All that it holds, with the payloads of a reduction's NaNs left out.
    #[cfg(feature = "cuda")]
    pub fn contents(&self) -> Vec<u64> {
        let values = self.buffer.to_vec().unwrap();
        values.into_iter().enumerate().map(|(index, value)| self.promised_bits(index, value)).collect()
    }

    /// Waits for the calls that write to it, and says what is wrong, if anything is.
    pub fn verdict(&self) -> Result<(), String> {
        const STRETCH: usize = 64;
        let got = self.buffer.to_vec().map_err(|error| error.to_string())?;
        let stretches = got.chunks(STRETCH).zip(self.expected.chunks(STRETCH)).zip((0..).step_by(STRETCH));
        let bytes = bytemuck::cast_slice::<T, u8>;
        for ((stretch, _), start) in stretches.filter(|((got, expected), _)| bytes(got) != bytes(expected)) {
            for (index, &value) in (start..).zip(stretch) {
                let [got, expected] = [value, self.expected[index]].map(|value| self.promised_bits(index, value));
                if got != expected {
                    let (index, len) = (index as isize - self.range.start as isize, self.range.len());
                    return Err(format!("element {index} of {len} is {got:#x}, not {expected:#x}"));
                }
            }
        }
        Ok(())
    }
}
