// SPDX-License-Identifier: Apache-2.0
//! A call whose arguments have been checked.

use std::fmt;

use quoit_kernels::abi::{Collective, Signature};

use crate::{DataType, Error, Op, Result};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub(crate) collective: Collective,
    pub(crate) input: u64,
    pub(crate) output: u64,
    pub(crate) count: u64,
    pub(crate) bytes: u64,
    pub(crate) data_type: DataType,
    pub(crate) op: Op,
}

/// No address is as high as this, so sums of addresses and sizes cannot overflow in a kernel.
const ADDRESS_LIMIT: u64 = 1 << 57;

impl Call {
    pub(crate) fn all_reduce(input: u64, output: u64, count: usize, data_type: DataType, op: Op) -> Result<Call> {
        let count = count as u64;
        let bytes = count.saturating_mul(data_type.size() as u64);
        if count == 0 {
            return Ok(Call { collective: Collective::AllReduce, input: 0, output: 0, count, bytes, data_type, op });
        }
        for (name, address) in [("input", input), ("output", output)] {
            if address == 0 {
                return Err(Error::invalid(format_args!("the {name} is null")));
            }
            if !address.is_multiple_of(data_type.size() as u64) {
                return Err(Error::invalid(format_args!("the {name} at {address:#x} is not aligned for {data_type}")));
            }
            if address.saturating_add(bytes) > ADDRESS_LIMIT {
                return Err(Error::invalid(format_args!("{count} x {data_type} cannot fit at {address:#x}")));
            }
        }
        if input != output && input.abs_diff(output) < bytes {
            return Err(Error::invalid("the input and the output overlap without being the same"));
        }
        Ok(Call { collective: Collective::AllReduce, input, output, count, bytes, data_type, op })
    }
}

/// A call as a header tells it, such as `all_reduce(1024 x f32, sum)`.
pub(crate) struct Described {
    pub(crate) count: u64,
    pub(crate) signature: Signature,
}

impl fmt::Display for Described {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Signature { collective, data_type, operator, .. } = self.signature;
        let name = match collective {
            Collective::AllReduce => "all_reduce",
        };
        write!(f, "{name}({} x {}, {})", self.count, DataType::from_code(data_type), Op::name_of(operator))
    }
}
