// SPDX-License-Identifier: Apache-2.0
//! The GPU's memory. Accesses are `asm!`, because the kernel compiler turns `core`'s atomics into traps and
//! splits wide accesses. Each unsafe function needs its address to be aligned, mapped global memory.

use crate::arch::{Address, Pack};
use core::arch::asm;
use core::sync::atomic::Ordering;

#[inline(always)]
pub(crate) fn fence(order: Ordering) {
    // SAFETY: it only orders accesses, and so is not `nomem`.
    unsafe {
        match order {
            Ordering::SeqCst => asm!("fence.sc.sys;"),
            _ => asm!("fence.acq_rel.sys;"),
        }
    }
}

/// PTX has no access that is sequentially consistent by itself.
#[inline(always)]
fn fence_if_sequential(order: Ordering) {
    if let Ordering::SeqCst = order {
        fence(order);
    }
}

#[inline(always)]
pub(in crate::arch) unsafe fn load_flag(at: Address, order: Ordering) -> u64 {
    fence_if_sequential(order);
    let value;
    match order {
        Ordering::Relaxed => asm!("ld.relaxed.sys.global.u64 {}, [{}];", out(reg64) value, in(reg64) at),
        _ => asm!("ld.acquire.sys.global.u64 {}, [{}];", out(reg64) value, in(reg64) at),
    }
    value
}

#[inline(always)]
pub(in crate::arch) unsafe fn store_flag(at: Address, value: u64, order: Ordering) {
    fence_if_sequential(order);
    match order {
        Ordering::Relaxed => asm!("st.relaxed.sys.global.u64 [{}], {};", in(reg64) at, in(reg64) value),
        _ => asm!("st.release.sys.global.u64 [{}], {};", in(reg64) at, in(reg64) value),
    }
}

#[inline(always)]
pub(in crate::arch) unsafe fn add_to_flag(at: Address, value: u64) -> u64 {
    let old;
    // `%tid.y` is 0. It keeps the assembler from merging a warp's additions, which stalls the warp.
    asm!(
        "{{ .reg .u32 y; .reg .u64 a; mov.u32 y, %tid.y; mad.wide.u32 a, y, 8, {1}; atom.relaxed.gpu.global.add.u64 {0}, [a], {2}; }}",
        out(reg64) old,
        in(reg64) at,
        in(reg64) value,
    );
    old
}

#[inline(always)]
pub(in crate::arch) unsafe fn claim_flag(at: Address, value: u64) -> bool {
    let old: u64;
    asm!("atom.relaxed.gpu.global.cas.b64 {}, [{}], 0, {};", out(reg64) old, in(reg64) at, in(reg64) value);
    old == 0
}

/// Reads two adjacent flags. Each is atomic; the pair is not.
#[inline(always)]
pub(crate) unsafe fn load_flag_pair(at: Address, order: Ordering) -> [u64; 2] {
    let (a, b);
    match order {
        Ordering::Relaxed => {
            asm!("ld.relaxed.sys.global.v2.u64 {{{}, {}}}, [{}];", out(reg64) a, out(reg64) b, in(reg64) at)
        }
        _ => asm!("ld.acquire.sys.global.v2.u64 {{{}, {}}}, [{}];", out(reg64) a, out(reg64) b, in(reg64) at),
    }
    [a, b]
}

/// Writes two adjacent flags, relaxed.
#[inline(always)]
pub(crate) unsafe fn store_flag_pair(at: Address, pair: [u64; 2]) {
    asm!("st.relaxed.sys.global.v2.u64 [{}], {{{}, {}}};", in(reg64) at, in(reg64) pair[0], in(reg64) pair[1]);
}

/// Does `load_flag_pair`, relaxed, if `wanted`. A predicate costs far less than a branch.
#[inline(always)]
pub(crate) unsafe fn load_flag_pair_if(wanted: bool, at: Address, [mut a, mut b]: [u64; 2]) -> [u64; 2] {
    asm!(
        "{{ .reg .pred p; setp.ne.u32 p, {3}, 0; @p ld.relaxed.sys.global.v2.u64 {{{0}, {1}}}, [{2}]; }}",
        inout(reg64) a,
        inout(reg64) b,
        in(reg64) at,
        in(reg32) wanted as u32,
    );
    [a, b]
}

#[inline(always)]
pub(crate) unsafe fn store_flag_pair_if(wanted: bool, at: Address, pair: [u64; 2]) {
    asm!(
        "{{ .reg .pred p; setp.ne.u32 p, {3}, 0; @p st.relaxed.sys.global.v2.u64 [{0}], {{{1}, {2}}}; }}",
        in(reg64) at,
        in(reg64) pair[0],
        in(reg64) pair[1],
        in(reg32) wanted as u32,
    );
}

/// Draws the next of the numbers from 0 to `last`, after which they start again.
#[inline(always)]
pub(in crate::arch) unsafe fn draw_from_flag(at: Address, last: u32) -> u32 {
    let drawn;
    asm!("atom.relaxed.gpu.global.inc.u32 {}, [{}], {};", out(reg32) drawn, in(reg64) at, in(reg32) last);
    drawn
}

/// Reads a word of payload if it is `wanted`, or else gives the one that it was given.
#[inline(always)]
pub(crate) unsafe fn load_if(wanted: bool, at: Address, mut word: u64) -> u64 {
    asm!(
        "{{ .reg .pred p; setp.ne.u32 p, {2}, 0; @p ld.global.u64 {0}, [{1}]; }}",
        inout(reg64) word,
        in(reg64) at,
        in(reg32) wanted as u32,
    );
    word
}

#[inline(always)]
pub(crate) unsafe fn store_if(wanted: bool, at: Address, word: u64) {
    asm!(
        "{{ .reg .pred p; setp.ne.u32 p, {2}, 0; @p st.global.u64 [{0}], {1}; }}",
        in(reg64) at,
        in(reg64) word,
        in(reg32) wanted as u32,
    );
}

/// Reads 1, 2, 4 or 8 bytes of payload.
#[inline(always)]
pub(crate) unsafe fn load(at: Address, bytes: u64) -> u64 {
    let value;
    match bytes {
        1 => asm!("ld.global.u8 {}, [{}];", out(reg64) value, in(reg64) at),
        2 => asm!("ld.global.u16 {}, [{}];", out(reg64) value, in(reg64) at),
        4 => asm!("ld.global.u32 {}, [{}];", out(reg64) value, in(reg64) at),
        _ => asm!("ld.global.u64 {}, [{}];", out(reg64) value, in(reg64) at),
    }
    value
}

/// Writes the low 1, 2, 4 or 8 bytes of `value` as payload.
#[inline(always)]
pub(crate) unsafe fn store(at: Address, bytes: u64, value: u64) {
    match bytes {
        1 => asm!("st.global.u8 [{}], {};", in(reg64) at, in(reg64) value),
        2 => asm!("st.global.u16 [{}], {};", in(reg64) at, in(reg64) value),
        4 => asm!("st.global.u32 [{}], {};", in(reg64) at, in(reg64) value),
        _ => asm!("st.global.u64 [{}], {};", in(reg64) at, in(reg64) value),
    }
}

#[inline(always)]
pub(crate) unsafe fn load_pack(at: Address) -> Pack {
    let (a, b);
    asm!("ld.global.v2.u64 {{{}, {}}}, [{}];", out(reg64) a, out(reg64) b, in(reg64) at);
    [a, b]
}

#[inline(always)]
pub(crate) unsafe fn store_pack(at: Address, pack: Pack) {
    asm!("st.global.v2.u64 [{}], {{{}, {}}};", in(reg64) at, in(reg64) pack[0], in(reg64) pack[1]);
}

/// A word's low and high halves. As a move, it costs nothing once registers are assigned.
#[inline(always)]
pub(crate) fn split(word: u64) -> [u32; 2] {
    let (low, high);
    // SAFETY: touches only registers.
    unsafe {
        asm!("mov.b64 {{{}, {}}}, {};", out(reg32) low, out(reg32) high, in(reg64) word, options(pure, nomem));
    }
    [low, high]
}

#[inline(always)]
pub(crate) fn join(low: u32, high: u32) -> u64 {
    let word;
    // SAFETY: touches only registers.
    unsafe {
        asm!("mov.b64 {}, {{{}, {}}};", out(reg64) word, in(reg32) low, in(reg32) high, options(pure, nomem));
    }
    word
}
