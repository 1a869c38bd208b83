// SPDX-License-Identifier: Apache-2.0
//! The caller's own CUDA contexts and allocations.

use std::process::Command;
use std::ptr::null_mut;
use std::time::Duration;

use quoit::{Communicator, DataType, Device, Error, Op, RawStream};
use quoit_cuda_sys::codes::{LAUNCH_FAILED, NOT_READY};
use quoit_tests::gpu::enter;
use quoit_tests::*;

fn current_context() -> usize {
    let mut context = null_mut();
    cuda!(cuCtxGetCurrent(&raw mut context));
    context as usize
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
            for current in [null_mut(), own, primary, context] {
                cuda!(cuCtxSetCurrent(current));
                assert!(call(count + 1).unwrap_err().to_string().contains("past the end of the allocation"));
            }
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

/// A trap ends the context, so this runs itself again in a process of its own.
#[test]
fn a_stream_that_nobody_releases_traps_and_says_why() {
    limited(|| {
        if std::env::var_os("QUOIT_HOLD_TIMEOUT").is_some() {
            let comms = job(2, &config().timeout(Duration::from_millis(20)));
            let caller = Caller::new(&comms[0], 10);
            caller.sum(&comms[0]).unwrap();
            eventually(|| caller.stream.query() != NOT_READY);
            assert_eq!(caller.stream.query(), LAUNCH_FAILED);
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
