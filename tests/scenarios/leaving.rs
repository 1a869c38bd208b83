// SPDX-License-Identifier: Apache-2.0
//! A rank that has finished its calls and left is blamed for none of them, however its goodbye and its data are timed.

use quoit::{Communicator, Result};
use quoit_tests::*;

const COUNT: usize = 100;

#[test]
fn a_receiver_may_leave_before_the_send_has_returned() {
    POSING.run(|| {
        for hosts in ["aa", "ab"] {
            let mut comms = posing(hosts, |rank| config().testing_launch_outlasts_a_peer(rank == 0));
            at_once([0, 1].map(|rank| comms.take(rank).unwrap()), |comm| assert_eq!(by_message(&comm), Ok(())));
        }
    });
}

/// Rank 0's ramp goes to rank 1.
fn by_message(comm: &Communicator) -> Result<()> {
    let mut values = comm.buffer_from(&ramp(comm.rank(), COUNT))?;
    if comm.rank() == 0 { comm.send(&values, 1) } else { comm.recv(&mut values, 0) }?;
    comm.synchronize()?;
    assert!(values.to_vec()? == ramp(0, COUNT));
    comm.check()
}
