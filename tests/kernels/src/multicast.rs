// SPDX-License-Identifier: Apache-2.0
//! A kernel that uses multicast channels.

use crate::Arguments;
use quoit_kernels::{Aborted, Bf16, Context, Crew, Scope, Thread};

/// Each local peer sums its so many packs of everybody's window 0, from an offset, into the same place in everybody's window 1.
#[inline(always)]
pub(crate) unsafe fn all_reduce(context: Context, thread: Thread, arguments: &Arguments) -> Result<(), Aborted> {
    let ([data_type, packs, start, ..], crew) = (arguments.numbers, Crew::block(thread));
    let (from, to) =
        (context.multicast_channel(&arguments.windows[0]), context.multicast_channel(&arguments.windows[1]));
    from.barrier(crew, 0)?;
    for pack in crew.share_of(packs as u32) {
        let offset = start + (u64::from(context.team(Scope::Host).rank()) * packs + u64::from(pack)) * 16;
        let sum = match data_type {
            0 => from.load_sum::<f32>(offset)?,
            1 => from.load_sum::<Bf16>(offset)?,
            _ => from.load_sum::<i32>(offset)?,
        };
        to.store(offset, sum)?;
    }
    to.barrier(crew, 0)
}
