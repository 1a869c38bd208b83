// SPDX-License-Identifier: Apache-2.0
//! The GPU's instructions for floats that Rust lacks. A function that gives `None` leaves the work to its caller.

use core::arch::asm;

#[inline(always)]
pub(crate) fn widen_f16_pair(pair: u32) -> [f32; 2] {
    let (low, high);
    // SAFETY: touches only registers.
    unsafe {
        asm!(
            "{{ .reg .f16 l, h; mov.b32 {{l, h}}, {2}; cvt.f32.f16 {0}, l; cvt.f32.f16 {1}, h; }}",
            out(reg32) low,
            out(reg32) high,
            in(reg32) pair,
            options(pure, nomem),
        );
    }
    [low, high]
}

#[inline(always)]
pub(crate) fn narrow_f16_pair(low: f32, high: f32) -> u32 {
    let pair;
    // SAFETY: touches only registers.
    unsafe {
        asm!(
            "{{ .reg .f16 l, h; cvt.rn.f16.f32 l, {1}; cvt.rn.f16.f32 h, {2}; mov.b32 {0}, {{l, h}}; }}",
            out(reg32) pair,
            in(reg32) low,
            in(reg32) high,
            options(pure, nomem),
        );
    }
    pair
}

#[cfg(feature = "sm90")]
#[inline(always)]
pub(crate) fn narrow_bf16_pair(low: f32, high: f32) -> u32 {
    let pair;
    // SAFETY: touches only registers.
    unsafe {
        asm!("cvt.rn.bf16x2.f32 {}, {}, {};", out(reg32) pair, in(reg32) high, in(reg32) low, options(pure, nomem));
    }
    pair
}

#[cfg(not(feature = "sm90"))]
pub(crate) use crate::arch::soft_float::{extreme_f32, f16_pair_of_f8, narrow_bf16_pair, saturate_f8_pair};

/// The greater of the two or the lesser, where NaN wins and -0 is below +0.
#[cfg(feature = "sm90")]
#[inline(always)]
pub(crate) fn extreme_f32(a: f32, b: f32, greater: bool) -> Option<f32> {
    let extreme;
    // SAFETY: touches only registers.
    unsafe {
        if greater {
            asm!("max.NaN.f32 {}, {}, {};", out(reg32) extreme, in(reg32) a, in(reg32) b, options(pure, nomem));
        } else {
            asm!("min.NaN.f32 {}, {}, {};", out(reg32) extreme, in(reg32) a, in(reg32) b, options(pure, nomem));
        }
    }
    Some(extreme)
}

/// Two 8-bit floats with so many bits of `mantissa`, as `f16`s. That is exact.
#[cfg(feature = "sm90")]
#[inline(always)]
pub(crate) fn f16_pair_of_f8(pair: u32, mantissa: u32) -> Option<u32> {
    let halves;
    let pair = pair as u16;
    // SAFETY: touches only registers.
    unsafe {
        if mantissa == 3 {
            asm!("cvt.rn.f16x2.e4m3x2 {}, {};", out(reg32) halves, in(reg16) pair, options(pure, nomem));
        } else {
            asm!("cvt.rn.f16x2.e5m2x2 {}, {};", out(reg32) halves, in(reg16) pair, options(pure, nomem));
        }
    }
    Some(halves)
}

/// The reverse from `f32`s, which rounds to nearest, ties to even. Even an infinity becomes the largest finite value.
#[cfg(feature = "sm90")]
#[inline(always)]
pub(crate) fn saturate_f8_pair(low: f32, high: f32, mantissa: u32) -> Option<u32> {
    let pair: u16;
    // SAFETY: touches only registers.
    unsafe {
        if mantissa == 3 {
            asm!("cvt.rn.satfinite.e4m3x2.f32 {}, {}, {};", out(reg16) pair, in(reg32) high, in(reg32) low, options(pure, nomem));
        } else {
            asm!("cvt.rn.satfinite.e5m2x2.f32 {}, {}, {};", out(reg16) pair, in(reg32) high, in(reg32) low, options(pure, nomem));
        }
    }
    Some(pair.into())
}
