// SPDX-License-Identifier: Apache-2.0
//! The caller's own streams.

use std::time::Duration;

use quoit::{Error, RawStream};
use quoit_cuda_sys::codes::NOT_READY;

use quoit_tests::gpu::enter;
use quoit_tests::*;

#[test]
fn the_null_and_per_thread_streams_work() {
    anywhere(|| {
        for special in [RawStream::NULL, RawStream::PER_THREAD] {
            let comms = job(2, &config());
            let callers = Caller::for_each(&comms, 500_000);
            comms.on(0, |comm| callers[0].sum_on(comm, special).unwrap());
            comms.on(1, |comm| callers[1].sum(comm).unwrap());
            comms.on(0, |_| {
                enter(0);
                cuda!(cuStreamSynchronize(special.handle().cast()));
                assert_eq!(callers[0].output.to_vec(), ramp_sum(2, 500_000));
            });
            comms.synchronize();
        }
    });
}

#[test]
fn eager_calls_on_different_streams_run_in_the_order_made() {
    anywhere(|| {
        let comms = job(2, &config());
        let callers = [1 << 20, 10, 3000].map(|count| Caller::for_each(&comms, count));
        let owned = comms.in_turn(|comm| {
            callers.iter().for_each(|callers| callers[comm.rank()].sum(comm).unwrap());
            let owned = sum_ramp(comm, 5).unwrap();
            settle();
            owned
        });
        comms.synchronize();
        assert!(
            callers
                .iter()
                .flat_map(|callers| callers.iter())
                .all(|caller| caller.output.to_vec() == ramp_sum(2, caller.count))
        );
        owned.iter().for_each(|sum| assert_eq!(sum.to_vec().unwrap(), ramp_sum(2, 5)));
    });
}

#[test]
fn a_failed_call_holds_its_stream_until_the_abort() {
    anywhere(|| {
        for algorithm in share_of(SCHEDULES) {
            job(2, &config().algorithm(algorithm).timeout(Duration::from_millis(20))).on(0, |comm| {
                let caller = Caller::new(comm, 100_000);
                // The failure of a buffer's call holds nothing, so it falls to the call behind it.
                let _result = (algorithm == quoit::Algorithm::Direct).then(|| sum_ramp(comm, 5));
                caller.sum(comm).unwrap();
                assert!(matches!(comm.synchronize(), Err(Error::Timeout { call: 1, .. })));
                settle();
                assert_eq!(caller.stream.query(), NOT_READY);
                comm.abort();
                caller.stream.synchronize();
            });
        }
    });
}

#[test]
fn a_wait_behind_the_callers_own_work_ends_at_the_deadline() {
    anywhere(|| {
        let (stuck, comm) =
            (job(2, &config().timeout(Duration::MAX)), alone(&config().timeout(Duration::from_millis(20))));
        let caller = Caller::new(&comm, 10);
        stuck.on(0, |stuck| {
            caller.sum(stuck).unwrap();
            caller.sum(&comm).unwrap();
            assert!(matches!(comm.synchronize(), Err(Error::Timeout { call: 1, .. })));
        });
        drop((comm, stuck));
        caller.stream.synchronize();
    });
}
