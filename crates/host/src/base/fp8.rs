// SPDX-License-Identifier: Apache-2.0
//! The 8-bit floating-point element types.

use std::cmp::Ordering;
use std::fmt;

use quoit_kernels::Fp8;

macro_rules! fp8 {
    ($(#[$doc:meta])* $name:ident, $mantissa:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        pub struct $name(u8);

        impl $name {
            /// The number with these bits.
            pub const fn from_bits(bits: u8) -> $name {
                $name(bits)
            }

            /// Its bits.
            pub const fn to_bits(self) -> u8 {
                self.0
            }

            /// Rounds to nearest, ties to even. A finite value that is too large saturates.
            pub fn from_f32(value: f32) -> $name {
                $name(Fp8::<$mantissa>::narrow(value))
            }

            /// Its exact value.
            pub fn to_f32(self) -> f32 {
                Fp8::<$mantissa>::widen(self.0)
            }
        }

        // SAFETY: it is one byte, of any value.
        unsafe impl bytemuck::Zeroable for $name {}
        // SAFETY: likewise.
        unsafe impl bytemuck::Pod for $name {}

        impl PartialEq for $name {
            fn eq(&self, other: &$name) -> bool {
                self.to_f32() == other.to_f32()
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &$name) -> Option<Ordering> {
                self.to_f32().partial_cmp(&other.to_f32())
            }
        }

        impl From<$name> for f32 {
            fn from(value: $name) -> f32 {
                value.to_f32()
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                fmt::Debug::fmt(&self.to_f32(), f)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                fmt::Display::fmt(&self.to_f32(), f)
            }
        }
    };
}

fp8! {
    /// Four bits of exponent and three of mantissa. It reaches 448, and has no infinity.
    ///
    /// ```
    /// use quoit::F8E4M3;
    ///
    /// assert_eq!(f32::from(F8E4M3::from_f32(1000.0)), 448.0);
    /// assert_eq!(F8E4M3::from_f32(0.3).to_string(), "0.3125");
    /// assert!(F8E4M3::from_f32(-2.0) < F8E4M3::from_f32(1.0));
    /// ```
    F8E4M3, 3
}

fp8! {
    /// Five bits of exponent and two of mantissa. It reaches 57,344, and has infinities.
    F8E5M2, 2
}
