// SPDX-License-Identifier: Apache-2.0
//! All that differs from one operator to another.

use std::ffi::c_int;

use anyhow::{Result, bail};
use quoit::Op;

#[derive(Clone, Copy)]
pub(super) struct Operator {
    pub(super) op: Op,
    pub(super) nccl_code: c_int,
    identity: f64,
    combine: fn(f64, f64) -> f64,
}

impl Operator {
    pub(super) fn of(op: Op) -> Result<Operator> {
        Ok(match op {
            Op::Sum => Operator { op, nccl_code: 0, identity: 0.0, combine: |a, b| a + b },
            _ => bail!("quoit perf cannot verify {op}"),
        })
    }

    pub(super) fn reduce(self, values: impl Iterator<Item = f64>) -> f64 {
        values.fold(self.identity, self.combine)
    }
}
