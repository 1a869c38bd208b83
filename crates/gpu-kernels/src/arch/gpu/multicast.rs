// SPDX-License-Identifier: Apache-2.0
//! NVSwitch's multicast. A multicast address names one place on each of several GPUs, and only `multimem` instructions
//! may use it. Each unsafe function needs `MULTICASTS`, and such an address, aligned for a pack.

use super::{join, split};
use crate::arch::{Addends, Address, Pack};
use core::arch::asm;

/// Whether this build has the instructions.
pub(crate) const MULTICASTS: bool = cfg!(feature = "sm90");

/// The sum of the packs at all the places.
#[inline(always)]
pub(crate) unsafe fn multicast_sum(at: Address, addends: Addends) -> Pack {
    let (a, b, c, d);
    macro_rules! load_reduce {
        ($form:literal) => {
            asm!(
                concat!("multimem.ld_reduce.relaxed.sys.global.add.", $form, " {{{}, {}, {}, {}}}, [{}];"),
                out(reg32) a,
                out(reg32) b,
                out(reg32) c,
                out(reg32) d,
                in(reg64) at,
            )
        };
    }
    match addends {
        Addends::F32 => load_reduce!("v4.f32"),
        Addends::F16 => load_reduce!("acc::f32.v4.f16x2"),
        Addends::Bf16 => load_reduce!("acc::f32.v4.bf16x2"),
    }
    [join(a, b), join(c, d)]
}

/// Writes a pack to all the places. Only floats have a form that is so wide.
#[inline(always)]
pub(crate) unsafe fn multicast_store(at: Address, pack: Pack) {
    let ([a, b], [c, d]) = (split(pack[0]), split(pack[1]));
    asm!(
        "multimem.st.relaxed.sys.global.v4.f32 [{}], {{{}, {}, {}, {}}};",
        in(reg64) at,
        in(reg32) a,
        in(reg32) b,
        in(reg32) c,
        in(reg32) d,
    );
}

/// Two accesses to one place, of which just one is by multicast, are ordered only if this lies on the path between
/// them, as well as all that would order plain ones.
#[inline(always)]
pub(crate) fn alias_fence() {
    if MULTICASTS {
        // SAFETY: it only orders accesses, and so is not `nomem`.
        unsafe { asm!("fence.proxy.alias;") }
    }
}
