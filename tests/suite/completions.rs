// SPDX-License-Identifier: Apache-2.0
//! One call can be polled and waited for, whatever comes after it.

use std::time::Duration;

use quoit::{Completion, Error};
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
            assert_eq!(Completion::from_iter([bad.clone(), good.clone()]).try_wait(), Some(Err(error)));
        }
    });
}

/// On a GPU the call holds its stream, and so has not ended.
#[test]
fn polling_gives_the_error_of_a_call_on_the_callers_stream() {
    anywhere(|| {
        let comms = job(2, &config().timeout(Duration::from_millis(300)));
        let callers = Caller::for_each(&comms, 10);
        comms.on(0, |comm| {
            callers[0].sum(comm).unwrap();
            let completion = comm.completion();
            eventually(|| completion.try_wait().is_some());
            let error = completion.wait().unwrap_err();
            assert!(matches!(error, Error::Timeout { .. }) && error.ranks() == [1], "{error:?}");
            comm.abort();
        });
        drop(comms);
    });
}
