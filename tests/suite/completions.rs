// SPDX-License-Identifier: Apache-2.0
//! One call can be polled, waited for and awaited, whatever comes after it.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use quoit::{Completion, Error, Group};
use quoit_tests::executor::{block_on, waker};
use quoit_tests::*;

const MOMENT: Duration = Duration::from_millis(5);

#[test]
fn a_completion_ends_with_its_call_and_a_timeout_harms_nothing() {
    anywhere(|| {
        let comms = job(2, &config());
        assert!(comms.iter().all(|comm| comm.completion().try_wait() == Some(Ok(()))));
        let mut buffers =
            comms.map(|comm| [1, 2].map(|value| comm.buffer_from(&[value * comm.rank() as u32]).unwrap()));
        let arrivals = comms.on(0, |comm| {
            let arrivals =
                buffers[0].each_mut().map(|buffer| comm.recv(buffer, 1).map(|()| comm.completion()).unwrap());
            assert_eq!((arrivals[0].try_wait(), arrivals[0].wait_timeout(MOMENT)), (None, None));
            arrivals
        });
        for index in 0..2 {
            comms.on(1, |comm| comm.send(&buffers[1][index], 0).and_then(|()| comm.completion().wait()).unwrap());
            if let Some(arrivals) = &arrivals {
                assert_eq!(arrivals[index].wait_timeout(Duration::MAX), Some(Ok(())));
                assert_eq!(buffers[0][index].to_vec().unwrap(), [1 + index as u32]);
                assert_eq!(Completion::from_iter(arrivals.clone()).try_wait(), (index == 1).then_some(Ok(())));
            }
        }
    });
}

#[test]
fn a_later_failure_does_not_count_even_once_the_communicator_has_gone() {
    anywhere(|| {
        let comms = job(2, &config());
        let sum = |count: fn(usize) -> usize| {
            comms.map(|comm| sum_ramp(comm, count(comm.rank())).map(|_| comm.completion()).unwrap())
        };
        let good = sum(|_| 10);
        comms.synchronize();
        together();
        let bad = sum(|rank| 10 + rank);
        let errors = errors(&comms);
        drop(comms);
        for ((good, bad), error) in good.iter().zip(bad.iter()).zip(errors) {
            assert!(matches!(error, Error::Mismatch { .. }) && error.call() == Some(2), "{error:?}");
            assert_eq!((good.wait(), bad.wait()), (Ok(()), Err(error.clone())));
            assert_eq!((block_on(good.clone()), block_on(bad.clone())), (Ok(()), Err(error.clone())));
            assert_eq!(Completion::from_iter([bad.clone(), good.clone()]).try_wait(), Some(Err(error)));
        }
    });
}

/// Ways to wait that never block for long, which must all end as one long wait does.
const WAYS: [fn(Completion) -> quoit::Result<()>; 3] = [
    block_on,
    |completion| std::iter::repeat_with(|| completion.wait_timeout(MOMENT)).flatten().next().unwrap(),
    |completion| {
        eventually(|| completion.try_wait().is_some());
        completion.wait()
    },
];

/// On a GPU the call holds its stream, and so has not ended.
#[test]
fn every_way_to_wait_gives_the_error_of_a_call_on_the_callers_stream() {
    anywhere(|| {
        for wait in WAYS {
            let comms = job(2, &config().timeout(Duration::from_millis(200)));
            let callers = Caller::for_each(&comms, 10);
            comms.on(0, |comm| {
                callers[0].sum(comm).unwrap();
                let error = wait(comm.completion()).unwrap_err();
                assert!(matches!(error, Error::Timeout { .. }) && error.ranks() == [1], "{error:?}");
                comm.abort();
                callers[0].stream.finish(comm);
            });
        }
    });
}

/// No kernel of such a rank waits, so only its caller's waiting starts a deadline.
#[test]
fn every_way_to_wait_ends_for_a_call_that_is_behind_other_work() {
    anywhere(|| {
        let blocker = job(2, &config().timeout(Duration::MAX).max_blocks(1));
        blocker.on(0, |blocker| {
            let mut values = blocker.buffer::<u8>(1).unwrap();
            let comms = WAYS.map(|_| alone(&config().timeout(Duration::from_millis(100)).max_blocks(1)));
            blocker.recv(&mut values, 1).unwrap();
            let behind = comms.each_ref().map(|comm| {
                comm.broadcast(&values, &mut comm.buffer(1).unwrap(), 0).unwrap();
                comm.completion()
            });
            for outcome in at_once(WAYS.into_iter().zip(behind), |(wait, completion)| wait(completion)) {
                assert!(matches!(outcome, Err(Error::Timeout { .. })), "{outcome:?}");
            }
            blocker.abort();
        });
    });
}

#[test]
fn a_future_is_woken_once_and_by_its_latest_waker() {
    anywhere(|| {
        let comms = job(2, &config());
        let pending = comms.on(0, |comm| {
            comm.recv(&mut comm.buffer::<u8>(1).unwrap(), 1).unwrap();
            let [mut kept, mut dropped] = [(); 2].map(|()| comm.completion().into_future());
            let [(stale, stale_wakes), (latest, wakes)] = [(); 2].map(|()| waker());
            assert!(Pin::new(&mut dropped).poll(&mut Context::from_waker(&stale)).is_pending());
            for waker in [&stale, &latest] {
                assert!(Pin::new(&mut kept).poll(&mut Context::from_waker(waker)).is_pending());
            }
            settle();
            assert!(wakes.try_recv().is_err());
            (kept, stale_wakes, wakes)
        });
        comms.on(1, |comm| comm.send(&comm.buffer::<u8>(1).unwrap(), 0).unwrap());
        if let Some((mut future, stale_wakes, wakes)) = pending {
            // Each count ends when quoit has let go of the waker.
            assert_eq!((stale_wakes.iter().count(), wakes.iter().count()), (0, 1));
            assert_eq!(Pin::new(&mut future).poll(&mut Context::from_waker(&waker().0)), Poll::Ready(Ok(())));
        }
        comms.synchronize();
    });
}

#[test]
fn a_groups_completion_waits_for_all_its_communicators() {
    anywhere(|| {
        let jobs = [(); 2].map(|()| job(2, &config().max_blocks(1)));
        let completion = jobs[0].on(0, |_| {
            let mut group = Group::new();
            jobs.iter().for_each(|comms| group.on(&comms[0]).barrier().unwrap());
            group.end_with_completion().unwrap()
        });
        for comms in &jobs {
            assert_eq!(completion.as_ref().and_then(|completion| completion.wait_timeout(MOMENT)), None);
            comms.on(1, |comm| comm.barrier().and_then(|()| comm.synchronize()).unwrap());
        }
        assert_eq!(completion.map_or(Ok(()), block_on), Ok(()));
    });
}
