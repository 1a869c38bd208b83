// SPDX-License-Identifier: Apache-2.0
//! The last rank aborts while all others wait for it in a call.

use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use quoit::{Communicator, Error, Op};

const COUNT: usize = 1 << 20;
/// For the others' kernels to start.
const PAUSE: Duration = Duration::from_millis(100);

pub(super) fn run(comm: &Communicator) -> Result<()> {
    let (mut values, is_last) = (comm.buffer::<f32>(COUNT)?, comm.rank() + 1 == comm.size());
    if !is_last {
        comm.all_reduce_in_place(&mut values, Op::Sum)?;
    }
    let met = comm.bootstrap().barrier();
    if is_last {
        met?;
        thread::sleep(PAUSE);
        comm.abort();
        return Ok(());
    }
    // The abort may have ended the barrier too, on a rank that was slow to leave it.
    match comm.synchronize() {
        Err(Error::Aborted { .. }) => Ok(()),
        Err(error) => bail!("the call of rank {} ended with another error: {error}", comm.rank()),
        Ok(()) => bail!("the call of rank {} ended well, although one rank never made it", comm.rank()),
    }
}
