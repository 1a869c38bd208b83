// SPDX-License-Identifier: Apache-2.0
//! The caller's own contexts, streams and allocations.

use std::process::Command;
use std::ptr::null_mut;
use std::time::Duration;

use cust::sys::CUresult;
use quoit::{Communicator, DataType, Device, Error, Op, RawStream};

use crate::support::gpu::{cuda, enter};
use crate::support::*;

fn current_context() -> usize {
    let mut context = null_mut();
    cuda!(cuCtxGetCurrent(&raw mut context));
    context as usize
}

#[test]
fn the_null_and_per_thread_streams_work() {
    limited(|| {
        for special in [RawStream::NULL, RawStream::PER_THREAD] {
            let comms = job(2, &config());
            let callers = Caller::for_each(&comms, 500_000);
            callers[0].sum_on(&comms[0], special).unwrap();
            callers[1].sum(&comms[1]).unwrap();
            enter(0);
            cuda!(cuStreamSynchronize(special.handle().cast()));
            assert_eq!(callers[0].output.to_vec(), ramp_sum(2, 500_000));
            comms[1].synchronize().unwrap();
        }
    });
}

#[test]
fn eager_calls_on_different_streams_run_in_the_order_made() {
    limited(|| {
        let comms = job(2, &config());
        let callers = [1 << 20, 10, 3000].map(|count| Caller::for_each(&comms, count));
        let mut owned = Vec::new();
        for comm in &comms {
            callers.iter().for_each(|callers| callers[comm.rank()].sum(comm).unwrap());
            owned.push(sum_ramp(comm, 5).unwrap());
            settle();
        }
        comms.iter().for_each(|comm| comm.synchronize().unwrap());
        assert!(callers.iter().flatten().all(|caller| caller.output.to_vec() == ramp_sum(2, caller.count)));
        assert_eq!(owned[0].to_vec().unwrap(), ramp_sum(2, 5));
    });
}

#[test]
fn the_current_context_is_left_as_it_was() {
    limited(|| {
        let mut own = null_mut();
        for make_own in [false, true] {
            if make_own {
                cuda!(cuCtxCreate_v2(&raw mut own, 0, 0));
            }
            let comms = job(2, &config());
            let results = [0, 1].map(|rank| sum_ramp(&comms[rank], 9).unwrap());
            assert_eq!(results[0].to_vec().unwrap(), ramp_sum(2, 9));
            drop((comms, results));
            assert_eq!(current_context(), own as usize);
        }
        cuda!(cuCtxDestroy_v2(own));
    });
}

#[test]
fn a_callers_context_is_adopted_with_its_allocations() {
    limited(|| {
        let (mut own, primary) = (null_mut(), enter(0).1);
        cuda!(cuCtxCreate_v2(&raw mut own, 0, 0));
        for context in [own, primary] {
            cuda!(cuCtxSetCurrent(context));
            // SAFETY: neither context is ever destroyed.
            let device = unsafe { Device::from_cuda_context(context.cast()) };
            let comms = Communicator::local(&[device; 2], &config()).unwrap();
            let (count, mut address, mut values) = (600_000, 0, ramp(0, 600_000));
            cuda!(cuMemAlloc_v2(&raw mut address, count * 4));
            cuda!(cuMemcpyHtoD_v2(address, values.as_ptr().cast(), count * 4));
            // SAFETY: the allocation holds `count` elements, and a larger call is refused.
            let call = |count| unsafe {
                comms[0].all_reduce_raw(address, address, count, DataType::F32, Op::Sum, RawStream::NULL)
            };
            assert!(call(count + 1).unwrap_err().to_string().contains("past the end of the allocation"));
            call(count).unwrap();
            let _other = sum_ramp(&comms[1], count).unwrap();
            cuda!(cuMemcpyDtoH_v2(values.as_mut_ptr().cast(), address, count * 4));
            assert_eq!(values, ramp_sum(2, count));
            cuda!(cuMemFree_v2(address));
        }
        // SAFETY: as above.
        let apart = [Device::cuda(0), unsafe { Device::from_cuda_context(own.cast()) }];
        assert!(Communicator::local(&apart, &config()).unwrap_err().to_string().contains("must share a context"));
    });
}

#[test]
fn a_failed_call_holds_its_stream_until_the_abort() {
    limited(|| {
        for algorithm in SCHEDULES {
            let comms = job(2, &config().algorithm(algorithm).timeout(Duration::from_millis(20)));
            let caller = Caller::new(&comms[0], 100_000);
            // The failure of a buffer's call holds nothing, so it falls to the call behind it.
            let _result = (algorithm == quoit::Algorithm::Direct).then(|| sum_ramp(&comms[0], 5));
            caller.sum(&comms[0]).unwrap();
            assert!(matches!(comms[0].synchronize(), Err(Error::Timeout { call: 1, .. })));
            settle();
            assert_eq!(caller.stream.query(), CUresult::CUDA_ERROR_NOT_READY);
            comms[0].abort();
            caller.stream.synchronize();
        }
    });
}

#[test]
fn a_wait_behind_the_callers_own_work_ends_at_the_deadline() {
    limited(|| {
        let (stuck, comm) =
            (job(2, &config().timeout(Duration::MAX)), job(1, &config().timeout(Duration::from_millis(20))).remove(0));
        let caller = Caller::new(&comm, 10);
        caller.sum(&stuck[0]).unwrap();
        caller.sum(&comm).unwrap();
        assert!(matches!(comm.synchronize(), Err(Error::Timeout { call: 1, .. })));
        drop((comm, stuck));
        caller.stream.synchronize();
    });
}

/// A trap ends the context, so this runs itself again in a process of its own.
#[test]
fn a_stream_that_nobody_releases_traps_and_says_why() {
    limited(|| {
        if std::env::var_os("QUOIT_HOLD_TIMEOUT").is_some() {
            let comms = job(2, &config().timeout(Duration::from_millis(20)));
            let caller = Caller::new(&comms[0], 10);
            caller.sum(&comms[0]).unwrap();
            eventually(|| caller.stream.query() != CUresult::CUDA_ERROR_NOT_READY);
            assert_eq!(caller.stream.query(), CUresult::CUDA_ERROR_LAUNCH_FAILED);
            assert!(matches!(comms[0].synchronize(), Err(Error::Timeout { .. })));
            return std::mem::forget(caller);
        }
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child.arg("nobody_releases").env("QUOIT_HOLD_TIMEOUT", "100 ms").output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{}{stderr}", String::from_utf8_lossy(&output.stdout));
        assert!(stderr.contains("quoit: rank 0: call 1: timed out after 20ms while waiting for rank 1"), "{stderr}");
    });
}
