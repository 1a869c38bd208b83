// SPDX-License-Identifier: Apache-2.0
//! The kernel that proves a new toolchain: it waits for a flag, then copies 16-byte words.
#![no_std]
#![feature(register_attr, asm_experimental_arch)]
#![register_attr(nvvm_internal)]

use core::arch::asm;
use cuda_std::{kernel, thread};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Params {
    pub src: *const [u32; 4],
    pub dst: *mut [u32; 4],
    pub flag: *const u32,
    pub words: u64,
    pub expected: u32,
    pub max_spins: u32,
}

#[inline(always)]
unsafe fn load16(p: *const [u32; 4]) -> [u32; 4] {
    let (a, b, c, d);
    asm!("ld.v4.u32 {{{}, {}, {}, {}}}, [{}];",
        out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in(reg64) p);
    [a, b, c, d]
}

#[inline(always)]
unsafe fn store16(p: *mut [u32; 4], v: [u32; 4]) {
    asm!("st.v4.u32 [{}], {{{}, {}, {}, {}}};",
        in(reg64) p, in(reg32) v[0], in(reg32) v[1], in(reg32) v[2], in(reg32) v[3]);
}

#[inline(always)]
unsafe fn load_acquire(p: *const u32) -> u32 {
    let v;
    asm!("ld.acquire.sys.u32 {}, [{}];", out(reg32) v, in(reg64) p);
    v
}

/// A barrier for the whole block that tells every thread whether any of them voted yes.
#[inline(always)]
unsafe fn block_any(vote: bool) -> bool {
    let any: u32;
    asm!("{{ .reg .pred p; setp.ne.u32 p, {1}, 0; bar.red.or.pred p, 0, p; selp.u32 {0}, 1, 0, p; }}",
        out(reg32) any, in(reg32) vote as u32);
    any != 0
}

/// Launch one block. `src` and `dst` must be 16-byte aligned and hold `words` words.
#[kernel]
#[nvvm_internal(maxntidx(512), minctasm(1))]
pub unsafe fn copy_when_ready(p: Params) {
    let mut spins = 0;
    while spins < p.max_spins && load_acquire(p.flag) != p.expected {
        spins += 1;
    }
    if block_any(spins == p.max_spins) {
        return;
    }
    let mut i = thread::thread_idx_x() as usize;
    while i < p.words as usize {
        store16(p.dst.add(i), load16(p.src.add(i)));
        i += thread::block_dim_x() as usize;
    }
}
