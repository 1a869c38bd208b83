// SPDX-License-Identifier: Apache-2.0
//! The GPU's packs under a predicate, which costs far less than a branch: payload, and the rows of LL128 tiles.
//!
//! Each unsafe function needs its address to be aligned, mapped global memory, if the access is `wanted`.

use crate::arch::{Address, Pack, Reuse};
use core::arch::asm;

/// The threads whose packs make up 128 bytes.
pub(crate) const LINE_LANES: u32 = 8;

/// Does `$instruction` if `$wanted`. Its operands have the names of their variables.
macro_rules! access_if {
    ($wanted:expr, $instruction:literal, $class:tt, $way:tt [$($value:ident),*], $($address:ident),*) => {
        asm!(
            concat!("{{ .reg .pred p; setp.ne.u32 p, {wanted}, 0; @p ", $instruction, " }}"),
            wanted = in(reg32) $wanted as u32,
            $($value = $way($class) $value,)*
            $($address = in(reg64) $address,)*
        )
    };
}

/// Reads a pack of payload, or else gives the one that it was given.
#[inline(always)]
pub(crate) unsafe fn load_pack_if(wanted: bool, at: Address, reuse: Reuse, [mut a, mut b]: Pack) -> Pack {
    match reuse {
        Reuse::Never => access_if!(wanted, "ld.global.cs.v2.u64 {{{a}, {b}}}, [{at}];", reg64, inout[a, b], at),
        _ => access_if!(wanted, "ld.global.v2.u64 {{{a}, {b}}}, [{at}];", reg64, inout[a, b], at),
    }
    [a, b]
}

#[inline(always)]
pub(crate) unsafe fn store_pack_if(wanted: bool, at: Address, reuse: Reuse, [a, b]: Pack) {
    match reuse {
        Reuse::Soon if cfg!(feature = "sm90") => {
            let policy: u64;
            asm!("createpolicy.fractional.L2::evict_last.b64 {}, 1.0;", out(reg64) policy, options(pure, nomem));
            access_if!(wanted, "st.global.L2::cache_hint.v2.u64 [{at}], {{{a}, {b}}}, {policy};", reg64, in[a, b], at, policy);
        }
        Reuse::Never => access_if!(wanted, "st.global.cs.v2.u64 [{at}], {{{a}, {b}}};", reg64, in[a, b], at),
        _ => access_if!(wanted, "st.global.v2.u64 [{at}], {{{a}, {b}}};", reg64, in[a, b], at),
    }
}

/// The same for 1, 2 or 4 bytes.
#[inline(always)]
pub(crate) unsafe fn load_part_if(wanted: bool, at: Address, bytes: u32, mut part: u32) -> u32 {
    match bytes {
        1 => access_if!(wanted, "ld.global.u8 {part}, [{at}];", reg32, inout[part], at),
        2 => access_if!(wanted, "ld.global.u16 {part}, [{at}];", reg32, inout[part], at),
        _ => access_if!(wanted, "ld.global.u32 {part}, [{at}];", reg32, inout[part], at),
    }
    part
}

#[inline(always)]
pub(crate) unsafe fn store_part_if(wanted: bool, at: Address, bytes: u32, part: u32) {
    match bytes {
        1 => access_if!(wanted, "st.global.u8 [{at}], {part};", reg32, in[part], at),
        2 => access_if!(wanted, "st.global.u16 [{at}], {part};", reg32, in[part], at),
        _ => access_if!(wanted, "st.global.u32 [{at}], {part};", reg32, in[part], at),
    }
}

/// Reads this thread's pack of a row. Relaxed: a line's threads read it as one, stamp and all, if they have converged.
/// The PTX is linted for that, by the comment.
#[inline(always)]
pub(crate) unsafe fn load_row_if(wanted: bool, at: Address, [mut a, mut b]: Pack) -> Pack {
    access_if!(wanted, "ld.relaxed.sys.global.v2.u64 {{{a}, {b}}}, [{at}]; // row\n", reg64, inout[a, b], at);
    [a, b]
}

/// Writes it, likewise.
#[inline(always)]
pub(crate) unsafe fn store_row_if(wanted: bool, at: Address, [a, b]: Pack) {
    access_if!(wanted, "st.relaxed.sys.global.v2.u64 [{at}], {{{a}, {b}}}; // row\n", reg64, in[a, b], at);
}

/// Brings a warp's threads together, so that they make their next accesses as one. The whole warp calls this.
#[inline(always)]
pub(crate) fn converge() {
    super::issue_loads();
}
