// SPDX-License-Identifier: Apache-2.0
//! All that differs from one element type to another.

use std::ffi::c_int;
use std::ops::Range;

use anyhow::{Result, bail};
use quoit::{DataType, bf16, f16};

#[derive(Clone, Copy)]
pub(super) struct Element {
    pub(super) data_type: DataType,
    pub(super) nccl_code: c_int,
    /// The type holds every whole number of up to this magnitude.
    pub(super) exact_up_to: u32,
    store: fn(f64, &mut [u8]),
}

impl Element {
    pub(super) fn of(data_type: DataType) -> Result<Element> {
        let (nccl_code, digits, store): (_, _, fn(f64, &mut [u8])) = match data_type {
            DataType::F32 => (7, f32::MANTISSA_DIGITS, |value, to| store(value as f32, to)),
            DataType::F16 => (6, f16::MANTISSA_DIGITS, |value, to| store(f16::from_f32(value as f32), to)),
            DataType::Bf16 => (9, bf16::MANTISSA_DIGITS, |value, to| store(bf16::from_f32(value as f32), to)),
            _ => bail!("quoit perf cannot verify {data_type}"),
        };
        Ok(Element { data_type, nccl_code, exact_up_to: 1 << digits, store })
    }

    pub(super) fn size(self) -> usize {
        self.data_type.size()
    }

    /// That range of the bytes of a buffer which holds `value(index)` at each index.
    pub(super) fn encode(self, bytes: Range<usize>, value: impl Fn(usize) -> f64) -> Vec<u8> {
        let mut encoded = vec![0; bytes.len()];
        for (place, index) in encoded.chunks_exact_mut(self.size()).zip(bytes.start / self.size()..) {
            (self.store)(value(index), place);
        }
        encoded
    }
}

fn store(value: impl bytemuck::Pod, to: &mut [u8]) {
    to.copy_from_slice(bytemuck::bytes_of(&value));
}
