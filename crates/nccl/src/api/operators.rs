// SPDX-License-Identifier: Apache-2.0
//! `ncclRedOp_t`: the built-in operators, and those that callers make.

use std::ffi::c_int;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use quoit::{DataType, Element, F8E4M3, F8E5M2, Op, Scalar, bf16, f16};

use crate::comm::{COMMS, Comm};
use crate::export::export;
use crate::failure::{Failure, Result, invalid};
use crate::handles::Handle;
use crate::pointers::{In, Out};
use crate::{arguments, lock};

const BUILT_IN: [Op; 5] = [Op::Sum, Op::Product, Op::Max, Op::Min, Op::Average];
const ON_DEVICE: c_int = 0;
const ON_HOST: c_int = 1;

export!(
    fn ncclRedOpCreatePreMulSum(
        op: Out<c_int>,
        scalar: In<u8>,
        code: c_int,
        residence: c_int,
        comm: Handle,
    ) -> Result<()> {
        let comm = COMMS.get(comm)?;
        let place = op.place("op")?;
        let data_type = arguments::data_type(code)?;
        comm.ready()?;
        let scalar = match residence {
            ON_HOST => read_scalar(scalar, data_type)?,
            ON_DEVICE if scalar.address() == 0 => return Err(invalid!("scalar is null")),
            // SAFETY: NCCL asks the same of its callers.
            ON_DEVICE => unsafe { Scalar::on_device(scalar.address(), data_type) },
            _ => return Err(invalid!("{residence} is not a residence of a scalar")),
        };
        let mut operators = lock(&comm.operators);
        let code = std::iter::repeat_with(next_code).find(|code| !operators.contains_key(code)).unwrap_or_default();
        operators.insert(code, Op::PreMulSum(scalar));
        place.set(code);
        Ok(())
    }

    fn ncclRedOpDestroy(op: c_int, comm: Handle) -> Result<()> {
        if comm.is_inherited() {
            return Ok(());
        }
        lock(&COMMS.get(comm)?.operators).remove(&op).map(drop).ok_or_else(|| not_made(op))
    }
);

impl Comm {
    pub(super) fn operator(&self, code: c_int) -> Result<Op> {
        let custom = || lock(&self.operators).get(&code).copied();
        BUILT_IN.get(code as usize).copied().or_else(custom).ok_or_else(|| not_made(code))
    }
}

fn not_made(code: c_int) -> Failure {
    invalid!("{code} is not an operator that was made for this communicator, or it has been destroyed")
}

/// The whole process counts together, so that another communicator's operator is not taken for one's own.
fn next_code() -> c_int {
    static MADE: AtomicU64 = AtomicU64::new(0);
    let first = BUILT_IN.len() as u64;
    // Relaxed: it only has to differ.
    (first + MADE.fetch_add(1, Relaxed) % (c_int::MAX as u64 - first)) as c_int
}

fn read_scalar(scalar: In<u8>, data_type: DataType) -> Result<Scalar> {
    fn read<T: Element>(scalar: In<u8>) -> Result<Scalar> {
        scalar.cast::<T>().read("scalar").map(Scalar::new)
    }

    match data_type {
        DataType::I8 => read::<i8>(scalar),
        DataType::U8 => read::<u8>(scalar),
        DataType::I32 => read::<i32>(scalar),
        DataType::U32 => read::<u32>(scalar),
        DataType::I64 => read::<i64>(scalar),
        DataType::U64 => read::<u64>(scalar),
        DataType::F16 => read::<f16>(scalar),
        DataType::F32 => read::<f32>(scalar),
        DataType::F64 => read::<f64>(scalar),
        DataType::Bf16 => read::<bf16>(scalar),
        DataType::F8E4M3 => read::<F8E4M3>(scalar),
        DataType::F8E5M2 => read::<F8E5M2>(scalar),
        _ => Err(invalid!("{data_type} is not one of NCCL's types")),
    }
}
