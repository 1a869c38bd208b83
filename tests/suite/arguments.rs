// SPDX-License-Identifier: Apache-2.0
//! Bad arguments are refused with a reason, and harm nothing.

use quoit::{Communicator, DataType, Device, Error, Op, Result};

use crate::support::*;

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, reason: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(reason), "{message}");
}

#[test]
fn a_communicator_needs_sensible_devices() {
    limited(|| {
        let local = |devices: &[Device]| Communicator::local(devices, &config());
        assert_refused(local(&[]), "0 ranks is not from 1 to 64");
        assert_refused(local(&devices(65)), "65 ranks is not from 1 to 64");
        assert_refused(local(&[Device::cpu(), Device::cuda(0)]), "all on the CPU or all on GPUs");
        assert_refused(
            local(&[Device::cuda(999)]),
            if ON_GPU { "no cuda:999" } else { "without quoit's `cuda` feature" },
        );
        assert_refused(
            Communicator::local(&devices(2), &config().scratch(1000)),
            "QUOIT_SCRATCH: 1000 bytes is too little",
        );
        if ON_GPU {
            assert_refused(local(&[Device::cuda(0); 33]), "33 ranks cannot share cuda:0");
        }
    });
}

#[test]
fn buffers_need_sensible_sizes() {
    limited(|| {
        let comm = job(1, &config()).remove(0);
        assert_refused(comm.buffer::<f32>(usize::MAX), "too large");
        assert!(matches!(comm.buffer::<f32>(1 << 58), Err(Error::OutOfMemory { .. })));
        let (input, mut output) = (comm.buffer::<f32>(4).unwrap(), comm.buffer(5).unwrap());
        assert_refused(input.slice(2..5), "2..5 is not a range of 4 elements");
        assert_refused(input.slice(..=usize::MAX), "not a range");
        assert_refused(output.copy_from(&[1.0]), "1 values cannot replace 5 elements");
        assert_refused(comm.all_reduce(&input, &mut output, Op::Sum), "the input has 4 elements, and the output 5");
        assert_eq!(sum_ramp(&comm, 3).unwrap().to_vec().unwrap(), ramp(0, 3));
    });
}

#[test]
fn raw_calls_need_sensible_addresses() {
    limited(|| {
        let comm = job(1, &config()).remove(0);
        let caller = Caller::new(&comm, 100);
        let (input, output) = (caller.input.address(), caller.output.address());
        // SAFETY: every call is refused or empty.
        let call = |input, output, count| unsafe {
            comm.all_reduce_raw(input, output, count, DataType::F32, Op::Sum, caller.stream.raw())
        };
        assert_refused(call(0, output, 1), "the input is null");
        assert_refused(call(input, output + 2, 1), "not aligned for f32");
        assert_refused(call(input, input + 4, 2), "overlap");
        assert_refused(call(input, output, usize::MAX), "cannot fit");
        if ON_GPU {
            assert_refused(call([0f32; 4].as_ptr() as u64, output, 4), "not memory that CUDA knows");
        } else {
            assert_refused(caller.sum_on(&comm, quoit::RawStream::PER_THREAD), "only the null stream");
        }
        call(0, 0, 0).unwrap();
        caller.sum(&comm).unwrap();
        comm.synchronize().unwrap();
        assert_eq!(caller.output.to_vec(), ramp(0, 100));
    });
}

#[cfg(feature = "cuda")]
#[test]
fn a_buffer_must_be_on_the_ranks_device() {
    limited(|| {
        let cpu = Communicator::local(&[Device::cpu()], &config()).unwrap().remove(0);
        let outcome = job(1, &config())[0].all_reduce_in_place(&mut cpu.buffer::<f32>(1).unwrap(), Op::Sum);
        assert_refused(outcome, "not on this rank's device, cuda:0");
    });
}
