// SPDX-License-Identifier: Apache-2.0
//! Element types.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};
use quoit_kernels::abi;

use crate::Device;
use crate::base::parse::parse_choice;
use crate::{Error, F8E4M3, F8E5M2, Result};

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
            $(#[doc = concat!("`", stringify!($type), "`")] $variant,)*
        }

        impl DataType {
            const NAMES: &[(DataType, &[&str])] = &[$((DataType::$variant, &[$name $(, $alias)*]),)*];

            /// The bytes in one element.
            pub const fn size(self) -> usize {
                match self {
                    $(DataType::$variant => size_of::<$type>(),)*
                }
            }

            pub(crate) const fn code(self) -> abi::DataType {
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
            const _: () = assert!(DataType::$variant.code().bytes() == size_of::<$type>() as u64);

            impl sealed::Sealed for $type {}

            impl Element for $type {
                const DATA_TYPE: DataType = DataType::$variant;
            }
        )*
    };
}

data_types! {
    I8 i8 ["i8", "int8"];
    U8 u8 ["u8", "uint8"];
    I32 i32 ["i32", "int32", "int"];
    U32 u32 ["u32", "uint32"];
    I64 i64 ["i64", "int64"];
    U64 u64 ["u64", "uint64"];
    F8E4M3 F8E4M3 ["f8e4m3", "fp8e4m3", "float8e4m3", "float8e4m3fn", "e4m3"];
    F8E5M2 F8E5M2 ["f8e5m2", "fp8e5m2", "float8e5m2", "e5m2"];
    F64 f64 ["f64", "double", "float64", "fp64"];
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

pub(crate) fn size_of_many<T: Element>(len: usize) -> Result<usize> {
    let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| isize::try_from(bytes).is_ok());
    bytes.ok_or_else(|| Error::invalid(format_args!("{len} x {} is too large", T::DATA_TYPE)))
}

/// A vector of `len` zeroes, or an error where `vec!` would end the process.
pub(crate) fn host_zeroes<T: Element>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    let no_room = |_| Error::OutOfMemory { bytes: len * size_of::<T>(), device: Device::cpu() };
    values.try_reserve_exact(len).map_err(no_room)?;
    values.resize(len, T::zeroed());
    Ok(values)
}
