// SPDX-License-Identifier: Apache-2.0
//! Every type and operator gives the bits that are promised.

use quoit::{Communicator, F8E4M3, F8E5M2, Op, Scalar, f16};

use crate::support::call::{COLLECTIVES, Call, OPERATORS, Operator, REDUCTIONS};
use crate::support::number::{Number, TYPES, with_type};
use crate::support::script::{Script, ungrouped};
use crate::support::step::Case;
use crate::support::values::edges;
use crate::support::*;

/// Each reduction with each operator, and each collective that only moves data.
fn every_call_on(data_type: quoit::DataType, count: usize) -> Vec<Case> {
    let reductions = REDUCTIONS.into_iter().flat_map(|collective| OPERATORS.map(|operator| (collective, operator)));
    let moves = COLLECTIVES.into_iter().filter(|collective| !collective.reduces()).map(|moves| (moves, Operator::Sum));
    let case = |(index, (collective, operator))| {
        let call = Call { collective, data_type, operator, count: count + index, root: index % 3 };
        if index % 2 == 0 { Case::aligned(call) } else { Case::ragged(call) }
    };
    reductions.chain(moves).enumerate().map(case).collect()
}

#[test]
fn every_type_and_operator_on_every_schedule() {
    limited(|| {
        for algorithm in SCHEDULES {
            let comms = job(3, &config().algorithm(algorithm));
            for data_type in TYPES {
                Script::of_cases(&comms, algorithm, &every_call_on(data_type, 300)).run(&comms, ungrouped);
            }
        }
    });
}

/// Rings get inputs whose results depend on the order too, since no reference is asked.
#[cfg(feature = "cuda")]
#[test]
fn the_cpu_and_the_gpu_give_the_same_bits() {
    use quoit::{Algorithm, Device};
    limited(|| {
        for algorithm in SCHEDULES {
            let job_on = |device| Communicator::local(&[device; 3], &config().algorithm(algorithm)).unwrap();
            let jobs = [Device::cpu(), Device::cuda(0)].map(job_on);
            for data_type in TYPES {
                let mut cases = every_call_on(data_type, 1500);
                // In this build a mapping is on a GPU, where the CPU device cannot read a scalar.
                cases.retain(|case| case.call.operator != Operator::PreMulSumOnDevice);
                let [cpu, gpu] = jobs.each_ref().map(|comms| {
                    let mut script = Script::of_cases(comms, Algorithm::Auto, &cases);
                    script.issue(comms, ungrouped);
                    comms.iter().for_each(|comm| comm.synchronize().unwrap());
                    script.steps
                });
                for (rank, (cpu, gpu)) in cpu.iter().zip(&gpu).enumerate() {
                    for ((cpu, gpu), case) in cpu.iter().zip(gpu).zip(&cases) {
                        assert!(cpu.contents() == gpu.contents(), "{algorithm}, rank {rank}: {case:?}");
                    }
                }
            }
        }
    });
}

/// What an all-reduce of `inputs` gives on rank 0.
fn all_reduce<T: Number>(comms: &[Communicator], inputs: &[Vec<T>], op: impl Fn(usize) -> Op) -> Vec<T> {
    let mut buffers: Vec<_> = comms.iter().map(|comm| comm.buffer_from(&inputs[comm.rank()]).unwrap()).collect();
    for (comm, values) in comms.iter().zip(&mut buffers) {
        comm.all_reduce_in_place(values, op(comm.rank())).unwrap();
    }
    buffers[0].to_vec().unwrap()
}

fn check_every_pair<T: Number>(comms: &[Communicator]) {
    let values = if size_of::<T>() == 1 { (0..256).map(T::with_bits).collect() } else { edges::<T>() };
    let inputs = [values.iter().flat_map(|&value| vec![value; values.len()]).collect(), values.repeat(values.len())];
    let scalars = [T::near(3.0), T::near(-1.1)];
    for operator in OPERATORS.into_iter().filter(|&operator| operator != Operator::PreMulSumOnDevice) {
        let got = all_reduce(comms, &inputs, |rank| operator.op(Some(Scalar::new(scalars[rank]))));
        for (index, expected) in reference::reduce(operator, &inputs, &scalars).into_iter().enumerate() {
            let [first, second, got, expected] =
                [inputs[0][index], inputs[1][index], got[index], expected].map(T::bits_but_for_payload);
            assert!(
                got == expected,
                "{operator:?} of {} {first:#x}, {second:#x}: {got:#x}, not {expected:#x}",
                T::DATA_TYPE
            );
        }
    }
}

#[test]
fn every_pair_of_edge_values_and_of_bytes() {
    limited(|| {
        let comms = job(2, &config());
        TYPES.into_iter().for_each(|data_type| with_type!(data_type, check_every_pair(&comms)));
    });
}

/// These hold the reference to the promise as well as the library.
#[test]
fn worked_examples() {
    #[track_caller]
    fn assert_gives<T: Number>(comms: &[Communicator], operator: Operator, values: [f64; 3], expected: T) {
        let inputs = values.map(|value| vec![T::near(value)]);
        assert_eq!(all_reduce(comms, &inputs, |_| operator.op(None))[0].bits(), expected.bits());
        assert_eq!(reference::reduce(operator, &inputs, &[])[0].bits(), expected.bits());
    }

    limited(|| {
        use Operator::*;
        let comms = &job(3, &config().rank_order(true));
        assert_gives(comms, Sum, [2048.0, 1.0, 1.0], f16::from_f32(2050.0));
        assert_gives(comms, Average, [65504.0; 3], f16::MAX);
        assert_gives(comms, Sum, [1e8, 1.0, -1e8], 0f32);
        assert_gives(comms, Sum, [-0.0; 3], -0f32);
        assert_gives(comms, Min, [0.0, -0.0, 0.0], -0f64);
        assert_gives(comms, Max, [-0.0, 0.0, -0.0], 0f64);
        assert_gives(comms, Sum, [16.0, 1.0, 0.0], F8E4M3::from_bits(0x58));
        assert_gives(comms, Sum, [16.0, 1.0, 2.0], F8E4M3::from_bits(0x5a));
        assert_gives(comms, Sum, [-448.0; 3], F8E4M3::from_bits(0xfe));
        assert_gives(comms, Product, [57344.0; 3], F8E5M2::from_bits(0x7b));
        assert_gives(comms, Sum, [1.0, f64::INFINITY, 1.0], F8E5M2::from_bits(0x7c));
        assert_gives(comms, Average, [-4.0, -3.0, -1.0], -2i32);
        assert_gives(comms, Average, [100.0, 100.0, 0.0], -18i8);
        assert_gives(comms, Average, [200.0; 3], 29u8);
    });
}
