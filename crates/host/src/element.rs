// SPDX-License-Identifier: Apache-2.0
//! Element types and operators.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};
use quoit_kernels::abi;

use crate::config::parse_choice;
use crate::{Error, Result};

mod sealed {
    pub trait Sealed: bytemuck::Pod + Send + Sync {}
}

/// A Rust type that a [`Buffer`](crate::Buffer) can hold.
pub trait Element: sealed::Sealed {
    /// The same type, as a value.
    const DATA_TYPE: DataType;
}

/// Declares each type with its name, and the others that people know it by.
macro_rules! data_types {
    ($($variant:ident $type:ident [$name:literal $(, $alias:literal)*];)*) => {
        /// The type of a call's elements. It parses from names such as `f32` and `bfloat16`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DataType {
            $(#[doc = concat!("[`", stringify!($type), "`](type@", stringify!($type), ")")] $variant,)*
        }

        impl DataType {
            const NAMES: &[(DataType, &[&str])] = &[$((DataType::$variant, &[$name $(, $alias)*]),)*];

            /// The bytes in one element.
            pub const fn size(self) -> usize {
                match self {
                    $(DataType::$variant => size_of::<$type>(),)*
                }
            }

            pub(crate) fn code(self) -> abi::DataType {
                match self {
                    $(DataType::$variant => abi::DataType::$variant,)*
                }
            }

            pub(crate) fn from_code(code: abi::DataType) -> DataType {
                match code {
                    $(abi::DataType::$variant => DataType::$variant,)*
                }
            }
        }

        impl fmt::Display for DataType {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(match self {
                    $(DataType::$variant => $name,)*
                })
            }
        }

        $(
            impl sealed::Sealed for $type {}

            impl Element for $type {
                const DATA_TYPE: DataType = DataType::$variant;
            }
        )*
    };
}

data_types! {
    F32 f32 ["f32", "float", "float32", "fp32"];
    F16 f16 ["f16", "half", "float16", "fp16"];
    Bf16 bf16 ["bf16", "bfloat16"];
}

impl FromStr for DataType {
    type Err = Error;

    fn from_str(text: &str) -> Result<DataType> {
        parse_choice(text, DataType::NAMES).map_err(Error::invalid)
    }
}

/// How a reduction combines elements. It parses from its name.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Op {
    /// The sum.
    Sum,
}

impl Op {
    pub(crate) fn code(self) -> abi::Operator {
        match self {
            Op::Sum => abi::Operator::Sum,
        }
    }

    pub(crate) fn name_of(code: abi::Operator) -> &'static str {
        match code {
            abi::Operator::Sum => "sum",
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
        parse_choice(text, &[(Op::Sum, &["sum"])]).map_err(Error::invalid)
    }
}
