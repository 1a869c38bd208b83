// SPDX-License-Identifier: Apache-2.0
//! Checks the integers that callers pass.

use std::ffi::c_int;

use quoit::DataType;

use crate::failure::{Result, invalid};

/// Reads an `ncclDataType_t`.
pub(crate) fn data_type(code: c_int) -> Result<DataType> {
    use DataType::*;
    const TYPES: [DataType; 12] = [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16, F8E4M3, F8E5M2];
    let found = usize::try_from(code).ok().and_then(|index| TYPES.get(index).copied());
    found.ok_or_else(|| invalid!("{code} is not a data type"))
}

/// Reads the number of one of `size` ranks.
pub(crate) fn rank(role: &str, rank: c_int, size: usize) -> Result<usize> {
    let found = usize::try_from(rank).ok().filter(|&rank| rank < size);
    found.ok_or_else(|| invalid!("the {role}, rank {rank}, is not one of {size} ranks"))
}

/// Reads a count that must not be zero.
pub(crate) fn positive(what: &str, count: c_int) -> Result<usize> {
    let found = usize::try_from(count).ok().filter(|&count| count > 0);
    found.ok_or_else(|| invalid!("the number of {what} is {count}, and must be at least 1"))
}
