// SPDX-License-Identifier: Apache-2.0
//! Operators.

use std::fmt;
use std::str::FromStr;

use quoit_kernels::abi::{self, Operator};

use crate::base::parse::parse_choice;
use crate::{DataType, Element, Error, Result};

/// How a reduction combines elements. All but the last parse from their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// The sum. Integers wrap.
    Sum,
    /// The product. Integers wrap.
    Product,
    /// The least. NaN wins, and -0 is below +0.
    Min,
    /// The greatest, likewise.
    Max,
    /// The sum divided by the number of ranks; for integers, toward zero.
    Average,
    /// The sum, after each rank's input is multiplied by that rank's own scalar.
    PreMulSum(Scalar),
}

/// A factor for [`Op::PreMulSum`], of the call's element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scalar {
    pub(crate) data_type: DataType,
    pub(crate) value: abi::Scalar,
}

impl Scalar {
    /// A factor that is known now.
    pub fn new<T: Element>(value: T) -> Scalar {
        let mut bytes = [0; 8];
        bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        Scalar { data_type: T::DATA_TYPE, value: abi::Scalar { word: u64::from_le_bytes(bytes), on_device: false } }
    }

    /// A factor in device memory, which is read each time a call runs.
    ///
    /// # Safety
    /// While any call that is given this runs, `address` must hold an element of `data_type` that
    /// the rank's device can read, and nothing may write to it.
    pub unsafe fn on_device(address: u64, data_type: DataType) -> Scalar {
        Scalar { data_type, value: abi::Scalar { word: address, on_device: true } }
    }
}

impl Op {
    pub(crate) fn code(self) -> Operator {
        match self {
            Op::Sum => Operator::Sum,
            Op::Product => Operator::Product,
            Op::Min => Operator::Min,
            Op::Max => Operator::Max,
            Op::Average => Operator::Average,
            Op::PreMulSum(_) => Operator::PreMulSum,
        }
    }

    pub(crate) fn scalar(self) -> Option<Scalar> {
        if let Op::PreMulSum(scalar) = self { Some(scalar) } else { None }
    }

    pub(crate) fn name_of(code: Operator) -> &'static str {
        match code {
            Operator::Sum => "sum",
            Operator::Product => "prod",
            Operator::Min => "min",
            Operator::Max => "max",
            Operator::Average => "avg",
            Operator::PreMulSum => "premul_sum",
        }
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(Op::name_of(self.code()))
    }
}

impl FromStr for Op {
    type Err = Error;

    fn from_str(text: &str) -> Result<Op> {
        let names: [(Op, &[&str]); 5] = [
            (Op::Sum, &["sum"]),
            (Op::Product, &["prod", "product"]),
            (Op::Min, &["min", "minimum"]),
            (Op::Max, &["max", "maximum"]),
            (Op::Average, &["avg", "average", "mean"]),
        ];
        parse_choice(text, &names).map_err(Error::invalid)
    }
}
