// SPDX-License-Identifier: Apache-2.0
//! What only the ranks of `Communicator::local` can do.

use quoit::{Communicator, Device, Error, Op};
use quoit_tests::*;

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
fn ranks_on_one_device_may_share_an_input_but_not_an_output() {
    limited(|| {
        let comms = Communicator::local(&[devices(1)[0]; 2], &config()).unwrap();
        let input = comms[0].buffer_from(&[1.5f32; 10]).unwrap();
        let [mut first, mut second] = [(); 2].map(|()| comms[0].buffer(10).unwrap());
        comms[0].all_reduce(&input, &mut first, Op::Sum).unwrap();
        let refused = comms[1].all_reduce(&input, &mut first, Op::Sum);
        assert!(matches!(refused, Err(Error::InvalidArgument { .. })), "{refused:?}");
        comms[1].all_reduce(&input, &mut second, Op::Sum).unwrap();
        assert_eq!([first.to_vec().unwrap(), second.to_vec().unwrap()], [[3.0; 10]; 2]);
    });
}

/// Rings get inputs whose results depend on the order too, since no reference is asked.
#[cfg(feature = "cuda")]
#[test]
fn the_cpu_and_the_gpu_give_the_same_bits() {
    use quoit::Algorithm;
    use quoit_tests::call::Operator;
    use quoit_tests::number::TYPES;
    use quoit_tests::script::{Script, ungrouped};
    use quoit_tests::step::every_call_on;

    limited(|| {
        for algorithm in SCHEDULES {
            let job_on = |device| Job::local(&[device; 3], &config().algorithm(algorithm));
            let jobs = [Device::cpu(), Device::cuda(0)].map(job_on);
            for data_type in TYPES {
                let mut cases = every_call_on(data_type, 1500);
                // In this build a mapping is on a GPU, where the CPU device cannot read a scalar.
                cases.retain(|case| case.call.operator != Operator::PreMulSumOnDevice);
                let [cpu, gpu] = jobs.each_ref().map(|comms| {
                    let mut script = Script::of_cases(comms, Algorithm::Auto, &cases);
                    script.issue(comms, ungrouped);
                    comms.synchronize();
                    script.steps
                });
                for (rank, (cpu, gpu)) in cpu.iter().zip(gpu.iter()).enumerate() {
                    for ((cpu, gpu), case) in cpu.iter().zip(gpu).zip(&cases) {
                        assert!(cpu.contents() == gpu.contents(), "{algorithm}, rank {rank}: {case:?}");
                    }
                }
            }
        }
    });
}
