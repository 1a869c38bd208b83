// SPDX-License-Identifier: Apache-2.0
//! Conversions for machines that lack the instruction.

/// Rounds to nearest, ties to even.
#[inline(always)]
pub(crate) fn narrow_bf16_pair(low: f32, high: f32) -> u32 {
    narrow_bf16(low) | narrow_bf16(high) << 16
}

#[inline(always)]
fn narrow_bf16(value: f32) -> u32 {
    let bits = value.to_bits();
    if value.is_nan() {
        0x7fff
    } else {
        (bits + 0x7fff + (bits >> 16 & 1)) >> 16
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bf16_rounds_as_the_half_crate_does() {
        for high in 0..=0xffff {
            for low in [0, 1, 0x7fff, 0x8000, 0x8001, 0xffff] {
                let value = f32::from_bits(high << 16 | low);
                let narrow = half::bf16::from_bits(narrow_bf16(value) as u16);
                let expected = half::bf16::from_f32(value);
                assert!(narrow.to_bits() == expected.to_bits() || narrow.is_nan() && expected.is_nan());
            }
        }
    }
}
