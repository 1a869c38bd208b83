// SPDX-License-Identifier: Apache-2.0
//! The types of arrays' elements, of which quoit can reduce some and move all.

use std::fmt;

use quoit::DataType;

const INT: u8 = 0;
const UINT: u8 = 1;
const FLOAT: u8 = 2;
const BFLOAT: u8 = 4;
const COMPLEX: u8 = 5;
const BOOL: u8 = 6;
const FLOAT8_E4M3FN: u8 = 10;
const FLOAT8_E5M2: u8 = 12;

/// DLPack's `DLDataType`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct ElementType {
    code: u8,
    bits: u8,
    lanes: u16,
}

impl ElementType {
    /// Reads NumPy's notation, such as `<f4`.
    pub(super) fn from_typestr(text: &str) -> Option<ElementType> {
        let (kind, bytes) = text.strip_prefix(['<', '|', '='])?.split_at_checked(1)?;
        let codes = [("i", INT), ("u", UINT), ("f", FLOAT), ("c", COMPLEX), ("b", BOOL)];
        let (_, code) = codes.into_iter().find(|&(letter, _)| letter == kind)?;
        Some(ElementType { code, bits: bytes.parse::<u8>().ok()?.checked_mul(8)?, lanes: 1 })
    }

    pub(crate) fn is_complex(self) -> bool {
        self.code == COMPLEX
    }

    /// None unless it fills whole bytes.
    pub(crate) fn bytes(self) -> Option<usize> {
        let bits = usize::from(self.bits) * usize::from(self.lanes);
        (bits > 0 && bits % 8 == 0).then_some(bits / 8)
    }

    /// The type in which quoit can reduce it. That of a complex number is that of its two parts.
    pub(crate) fn number(self) -> Option<DataType> {
        Some(match (self.code, self.bits, self.lanes) {
            (INT, 8, 1) => DataType::I8,
            (INT, 32, 1) => DataType::I32,
            (INT, 64, 1) => DataType::I64,
            (UINT, 8, 1) => DataType::U8,
            (UINT, 32, 1) => DataType::U32,
            (UINT, 64, 1) => DataType::U64,
            (FLOAT, 16, 1) | (COMPLEX, 32, 1) => DataType::F16,
            (FLOAT, 32, 1) | (COMPLEX, 64, 1) => DataType::F32,
            (FLOAT, 64, 1) | (COMPLEX, 128, 1) => DataType::F64,
            (BFLOAT, 16, 1) => DataType::Bf16,
            (FLOAT8_E4M3FN, 8, 1) => DataType::F8E4M3,
            (FLOAT8_E5M2, 8, 1) => DataType::F8E5M2,
            _ => return None,
        })
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ElementType { code, bits, lanes } = *self;
        match code {
            INT => write!(f, "int{bits}"),
            UINT => write!(f, "uint{bits}"),
            FLOAT => write!(f, "float{bits}"),
            BFLOAT => write!(f, "bfloat{bits}"),
            COMPLEX => write!(f, "complex{bits}"),
            BOOL => write!(f, "bool"),
            FLOAT8_E4M3FN => write!(f, "float8_e4m3fn"),
            FLOAT8_E5M2 => write!(f, "float8_e5m2"),
            _ => write!(f, "DLPack's type {code} of {bits} bits"),
        }?;
        if lanes == 1 { Ok(()) } else { write!(f, " in vectors of {lanes}") }
    }
}
