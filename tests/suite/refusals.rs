// SPDX-License-Identifier: Apache-2.0
//! A call that is refused on one rank can be made again. If it is not, the ranks that wait for it learn why.

use std::thread;
use std::time::Duration;

use quoit::{Communicator, Error, Group, Op, Result};
use quoit_tests::*;

type Call = fn(&Communicator) -> Result<()>;

/// What rank 1 has refused, what rank 0 does meanwhile, and the reason that it is to hear.
const CASES: [(Call, Call, &str); 7] = [
    (
        |comm| comm.broadcast_in_place(&mut comm.buffer::<u8>(1)?, 7),
        |comm| comm.broadcast_in_place(&mut comm.buffer::<u8>(1)?, 0),
        "its broadcast was refused: invalid argument: the root, rank 7, is not one of 2 ranks",
    ),
    (
        |comm| comm.send(&comm.buffer::<u8>(1)?, 2),
        |comm| comm.recv(&mut comm.buffer::<u8>(1)?, 1),
        "its send was refused: invalid argument: the peer, rank 2, is not one of 2 ranks",
    ),
    (
        |comm| {
            let (values, mut group) = (comm.buffer::<u8>(1)?, Group::new());
            group.on(comm).barrier()?;
            group.on(comm).send(&values, 1)?;
            group.end()
        },
        Communicator::barrier,
        "its group was refused: invalid argument: rank 1 has 1 sends to itself",
    ),
    (
        |comm| {
            // The buffer comes after the group, and need not outlive it.
            let mut group = Group::new();
            let values = comm.buffer::<u8>(1)?;
            group.on(comm).barrier()?;
            group.on(comm).send(values.slice(2..)?, 0)?;
            group.end()
        },
        Communicator::barrier,
        "its group was dropped without `end`",
    ),
    (|comm| comm.buffer::<u8>(1 << 50).map(drop), Communicator::barrier, "it could not make a buffer: out of memory"),
    (
        |comm| comm.grow(None, 1).map(drop),
        |comm| comm.grow(None, 2).map(drop),
        "its grow was refused: invalid argument: 1 ranks is not from 2",
    ),
    (
        |comm| comm.buffer::<u8>(1 << 50).map(drop),
        |comm| comm.window::<u8>(64).map(drop),
        "it could not make a buffer: out of memory",
    ),
];

fn patient_job() -> Job {
    job(2, &config().timeout(Duration::MAX).join_timeout(Duration::MAX).max_blocks(1))
}

#[test]
fn the_ranks_that_wait_learn_what_was_refused() {
    anywhere(|| {
        let jobs = CASES.map(|_| patient_job());
        for (comms, (refused, ..)) in jobs.iter().zip(CASES) {
            comms.on(1, |comm| refused(comm).unwrap_err());
        }
        at_once(jobs.iter().zip(CASES).filter(|(comms, _)| comms.holds(0)), |(comms, (_, call, expected))| {
            let error = call(&comms[0]).and_then(|()| comms[0].synchronize()).unwrap_err();
            assert!(
                matches!(&error, Error::Refused { rank: 1, call: 1, reason, .. } if reason.starts_with(expected)),
                "{error:?}"
            );
        });
        together();

        // A set-up call that was refused has harmed nothing.
        for comms in &jobs[5..] {
            at_once(comms.iter(), |comm| (comm.split(Some(0), 0).unwrap(), comm.window::<u8>(64).unwrap()));
            assert_sums(comms, 10);
        }
    });
}

#[test]
fn a_refused_call_can_be_corrected_while_the_others_wait() {
    anywhere(|| {
        let comms = patient_job();
        let mut buffers = comms.map(|comm| comm.buffer_from(&[1u32]).unwrap());
        together();
        at_once(comms.iter().zip(buffers.iter_mut()), |(comm, values)| {
            if comm.rank() == 1 {
                assert_refused(comm.reduce_in_place(&mut *values, Op::Sum, 2), "is not one of 2 ranks");
                thread::sleep(Duration::from_millis(1500));
            }
            comm.all_reduce_in_place(&mut *values, Op::Sum).unwrap();
            assert_eq!(values.to_vec().unwrap(), [2]);
        });
    });
}
