// SPDX-License-Identifier: Apache-2.0
//! A receive with no timeout outlasts every deadline, and still ends when its message cannot come.

use std::thread;
use std::time::Duration;

use quoit::{Communicator, Completion, DataType, Error, Group};
use quoit_tests::executor::block_on;
use quoit_tests::*;

const TIMEOUT: Duration = Duration::from_secs(1);
/// On a GPU, a receive of this many floats waits for its peer in one warp.
const LARGE: usize = 300_000;

fn hasty_job(size: usize) -> Job {
    job(size, &config().timeout(TIMEOUT).max_blocks(2))
}

fn await_request(comm: &Communicator, peer: usize) -> Completion {
    comm.recv_without_timeout(&mut comm.buffer::<u8>(1).unwrap(), peer).unwrap();
    comm.completion()
}

#[test]
fn typed_raw_and_grouped_receives_outlast_the_deadline_and_the_next_call_has_one_again() {
    sampled(|| {
        let comms = hasty_job(4);
        let (callers, mut buffers) = (Caller::for_each(&comms, 10), comms.map(|comm| comm.buffer(LARGE).unwrap()));
        let raw_arguments = callers.map(|caller| (caller.output.address(), caller.stream.raw()));
        let counts = [0, LARGE, 10, 7];
        let requests = comms.map(|comm| comm.buffer_from(&ramp(0, LARGE)).unwrap());
        together();
        at_once(
            comms.iter().zip(buffers.iter_mut()).zip(&raw_arguments[0..]),
            |((comm, buffer), &(output, stream))| {
                let request = &requests[comm.rank()];
                match comm.rank() {
                    0 => {
                        // A caller who waits has a deadline too, which comes 2 s after a kernel's.
                        thread::sleep(TIMEOUT + Duration::from_millis(2500));
                        (1..4).try_for_each(|peer| comm.send(request.slice(..counts[peer])?, peer)).unwrap();
                        comm.recv(buffer.slice_mut(..1).unwrap(), 3)
                    }
                    1 => comm.recv_without_timeout(buffer, 0),
                    // SAFETY: the mapping is kept until the call has ended.
                    2 => unsafe { comm.recv_without_timeout_raw(output, counts[2], DataType::F32, 0, stream) },
                    _ => {
                        let mut group = Group::new();
                        group.on(comm).send(request.slice(..1).unwrap(), 0).unwrap();
                        group.on(comm).recv_without_timeout(buffer.slice_mut(..counts[3]).unwrap(), 0).unwrap();
                        group.end()
                    }
                }
                .unwrap();
                assert_eq!(comm.completion().wait(), Ok(()));
            },
        );
        for rank in comms.ranks() {
            let received = if rank == 2 { callers[2].output.to_vec() } else { buffers[rank].to_vec().unwrap() };
            assert!(received.starts_with(&ramp(0, counts[rank].max(1))), "rank {rank}");
            assert_eq!(comms[rank].flight_record().replayed(), 0);
        }
        comms.on(1, |comm| {
            let outcome = comm.recv(&mut buffers[1], 0).and_then(|()| comm.synchronize());
            assert!(matches!(outcome, Err(Error::Timeout { .. })), "{outcome:?}");
        });
    });
}

#[test]
fn it_ends_when_its_peer_leaves_or_either_is_aborted() {
    sampled(|| {
        for aborted in [None, Some(0), Some(1)] {
            let mut comms = job(2, &config());
            let request = comms.on(1, |comm| await_request(comm, 0));
            settle();
            match aborted {
                Some(rank) => _ = comms.on(rank, Communicator::abort),
                None => comms.dismiss(0),
            }
            match (request.map(block_on), aborted) {
                (None, _) | (Some(Err(Error::PeerLost { rank: 0, .. })), None) => {}
                (Some(Err(Error::Aborted { rank, .. })), _) if Some(rank) == aborted => {}
                other => panic!("{other:?}"),
            }
        }
    });
}

#[test]
fn two_that_wait_for_each_other_are_a_deadlock() {
    sampled(|| {
        let comms = job(2, &config());
        for request in comms.map(|comm| await_request(comm, 1 - comm.rank())).iter() {
            assert!(matches!(request.wait(), Err(Error::Deadlock { .. })));
        }
    });
}

/// Rank 1 waits for a rank that has no part in the fault.
#[test]
fn a_peer_that_waits_for_the_worker_keeps_its_deadline_and_the_worker_hears_of_that() {
    sampled(|| {
        let comms = hasty_job(3);
        let request = comms.on(1, |comm| await_request(comm, 2));
        let reply =
            comms.on(0, |comm| comm.recv(&mut comm.buffer::<u8>(1).unwrap(), 1).map(|()| comm.completion()).unwrap());
        for error in [reply, request].into_iter().flatten().map(|completion| completion.wait().unwrap_err()) {
            assert!(matches!(error, Error::Timeout { .. }) && error.ranks() == [1], "{error:?}");
            assert!(error.to_string().contains("recv(1 x u8) from rank 2 with no timeout"), "{error}");
        }
    });
}

#[cfg(feature = "cuda")]
#[test]
fn a_graph_replays_it_with_no_deadline() {
    anywhere(|| {
        let comms = hasty_job(2);
        let callers = Caller::for_each(&comms, 10);
        let graph = comms.on(1, |comm| {
            let Caller { output, stream, .. } = &callers[1];
            // SAFETY: the mapping outlives the graph.
            let receive =
                || unsafe { comm.recv_without_timeout_raw(output.address(), 10, DataType::F32, 0, stream.raw()) };
            let graph = stream.capture(|| receive().unwrap());
            assert_eq!(comm.completion().try_wait(), Some(Ok(())));
            graph
        });
        for round in 0..2 {
            graph.iter().for_each(|graph| graph.replay(&callers[1].stream));
            thread::sleep(TIMEOUT + TIMEOUT / 2);
            comms.on(0, |comm| comm.send(&comm.buffer_from(&ramp(round, 10)).unwrap(), 1).unwrap());
            comms.on(1, |comm| {
                comm.check().unwrap();
                callers[1].stream.synchronize();
                assert!(callers[1].holds(&ramp(round, 10)));
            });
        }
        comms.synchronize();
    });
}
