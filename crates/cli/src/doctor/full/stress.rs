// SPDX-License-Identifier: Apache-2.0
//! Looks for a link on which a signal overtakes its data. Calls follow each other with no pause, and no two in a row have the same
//! values, so a rank that reads too early reads what is wrong.

use std::time::{Duration, Instant};

use anyhow::Result;
use quoit::{Communicator, Op, Requirements};

use super::values::{compare, moved, sums, terms};

/// The elements of the calls, in turn.
const COUNTS: [usize; 4] = [16, 2_000, 30_000, 250_000];
/// So many are queued before any is checked.
const CALLS: usize = 32;
/// Each call's input begins at another multiple of four, so that it stays aligned, until they come round again.
const STARTS: usize = 251;
const PUT_COUNT: usize = 32 << 10;

/// Goes on for about so much `time`, and returns how many calls and how many puts each rank has checked.
pub(super) fn run(comm: &Communicator, time: Duration) -> Result<(usize, usize)> {
    let (rank, size, began) = (comm.rank(), comm.size(), Instant::now());
    let input = comm.buffer_from(&Vec::from_iter(terms(rank, 0..COUNTS[3] + 4 * STARTS)))?;
    let mut outputs = (0..CALLS).map(|call| comm.buffer::<f32>(COUNTS[call % 4])).collect::<Result<Vec<_>, _>>()?;
    let device = comm.device_communicator(&Requirements::default().proxy_contexts(1).signals(1))?;
    let (mut source, target) = (comm.window::<f32>(PUT_COUNT)?, comm.window::<f32>(PUT_COUNT)?);
    // Half way round, which is on another host if there is one.
    let (receiver, sender) = ((rank + size / 2) % size, (rank + size - size / 2) % size);
    let (to, from) = (device.host_channel(0, receiver)?, device.host_channel(0, sender)?);
    let mut is_over = comm.buffer::<u32>(1)?;
    let mut rounds = 0;
    loop {
        let indices = |call: usize| {
            let start = 4 * ((rounds * CALLS + call) % STARTS);
            start..start + COUNTS[call % 4]
        };
        for (call, output) in outputs.iter_mut().enumerate() {
            comm.all_reduce(input.slice(indices(call))?, output, Op::Sum)?;
        }
        for (call, output) in outputs.iter().enumerate() {
            compare("an all-reduce", rank, &output.to_vec()?, sums(size, indices(call)))?;
        }

        rounds += 1;
        source.copy_from(&Vec::from_iter(moved(rank, rounds..rounds + PUT_COUNT)))?;
        // SAFETY: the source is written only after the flush. The target is read between the signal and the all-reduce below, and
        // the next put follows that.
        unsafe { to.put((&source, 0), (&target, 0), PUT_COUNT) }?;
        to.signal(0, 1)?;
        from.wait(0, rounds as u64)?;
        compare("a put", rank, &target.to_vec()?, moved(sender, rounds..rounds + PUT_COUNT))?;
        to.flush()?;

        is_over.copy_from(&[(began.elapsed() >= time).into()])?;
        comm.all_reduce_in_place(&mut is_over, Op::Max)?;
        if is_over.to_vec()? != [0] {
            return Ok((rounds * CALLS, rounds));
        }
    }
}
