// SPDX-License-Identifier: Apache-2.0
//! Loops whose shape the kernel compiler must not choose.

/// Repeats its body for each index below a constant of at most 8. Arrays indexed that way stay in
/// registers, whereas a loop that the compiler declines to unroll puts them in local memory.
///
/// ```
/// let mut squares = [0; 3];
/// quoit_kernels::unroll!(for index in 3 => { squares[index] = index * index });
/// assert_eq!(squares, [0, 1, 4]);
/// ```
#[macro_export]
macro_rules! unroll {
    (for $index:ident in $count:expr => $body:block) => {
        $crate::unroll!(@ $index, $count, $body, 0 1 2 3 4 5 6 7)
    };
    (@ $index:ident, $count:expr, $body:block, $($value:literal)*) => {{
        $(
            let $index: usize = $value;
            #[allow(unconditional_panic)]
            if $index < $count $body
        )*
    }};
}

/// A range with a step. Unlike `step_by` it cannot trap, and a loop over it is never unrolled,
/// which keeps the kernels small.
pub(crate) struct Strided {
    next: u32,
    step: u32,
    end: u32,
}

impl Strided {
    #[inline(always)]
    pub(crate) fn new(first: u32, step: u32, end: u32) -> Strided {
        Strided { next: first, step, end }
    }

    #[inline(always)]
    pub(crate) fn below(end: u32) -> Strided {
        Strided::new(0, 1, end)
    }
}

impl Iterator for Strided {
    type Item = u32;

    #[inline(always)]
    fn next(&mut self) -> Option<u32> {
        let current = self.next;
        if current >= self.end {
            return None;
        }
        self.next = opaque(current + self.step);
        Some(current)
    }
}

/// Hides a value from the kernel compiler.
#[inline(always)]
#[cfg(target_os = "cuda")]
pub(crate) fn opaque(value: u32) -> u32 {
    let same;
    // SAFETY: touches only registers.
    unsafe { core::arch::asm!("mov.b32 {}, {};", out(reg32) same, in(reg32) value, options(pure, nomem)) }
    same
}

#[inline(always)]
#[cfg(not(target_os = "cuda"))]
pub(crate) fn opaque(value: u32) -> u32 {
    value
}
