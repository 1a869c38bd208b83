// SPDX-License-Identifier: Apache-2.0
//! Every type and operator gives the bits that are promised.

use quoit::{F8E4M3, F8E5M2, Op, Scalar, f16};

use quoit_tests::call::{OPERATORS, Operator};
use quoit_tests::number::{Number, TYPES};
use quoit_tests::script::{Script, ungrouped};
use quoit_tests::step::every_call_on;
use quoit_tests::values::edges;
use quoit_tests::*;

#[test]
fn every_type_and_operator_on_every_schedule() {
    anywhere(|| {
        for algorithm in SCHEDULES {
            let comms = job(3, &config().algorithm(algorithm));
            for data_type in share_of(TYPES) {
                Script::of_cases(&comms, algorithm, &every_call_on(data_type, 300)).run(&comms, ungrouped);
            }
        }
    });
}

/// What an all-reduce of `inputs` gives on each rank.
fn all_reduce<T: Number>(comms: &Job, inputs: &[Vec<T>], op: impl Fn(usize) -> Op) -> Held<Vec<T>> {
    let mut buffers = comms.map(|comm| comm.buffer_from(&inputs[comm.rank()]).unwrap());
    for (comm, values) in comms.iter().zip(buffers.iter_mut()) {
        comm.all_reduce_in_place(values, op(comm.rank())).unwrap();
    }
    buffers.map(|buffer| buffer.to_vec().unwrap())
}

fn check_every_pair<T: Number>(comms: &Job) {
    let values = if size_of::<T>() == 1 { (0..256).map(T::with_bits).collect() } else { edges::<T>() };
    let inputs = [values.iter().flat_map(|&value| vec![value; values.len()]).collect(), values.repeat(values.len())];
    let scalars = [T::near(3.0), T::near(-1.1)];
    for operator in OPERATORS.into_iter().filter(|&operator| operator != Operator::PreMulSumOnDevice) {
        let results = all_reduce(comms, &inputs, |rank| operator.op(Some(Scalar::new(scalars[rank]))));
        let expected = reference::reduce(operator, &inputs, &scalars);
        for (index, &got) in results.iter().flat_map(|result| result.iter().enumerate()) {
            let [first, second, got, expected] =
                [inputs[0][index], inputs[1][index], got, expected[index]].map(T::bits_but_for_payload);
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
    anywhere(|| {
        let comms = job(2, &config().rank_order(true));
        share_of(TYPES).into_iter().for_each(|data_type| with_type!(data_type, check_every_pair(&comms)));
    });
}

/// These hold the reference to the promise as well as the library.
#[test]
fn worked_examples() {
    #[track_caller]
    fn assert_gives<T: Number>(comms: &Job, operator: Operator, values: [f64; 3], expected: T) {
        let inputs = values.map(|value| vec![T::near(value)]);
        for result in all_reduce(comms, &inputs, |_| operator.op(None)).iter() {
            assert_eq!(result[0].bits(), expected.bits());
        }
        assert_eq!(reference::reduce(operator, &inputs, &[])[0].bits(), expected.bits());
    }

    sampled(|| {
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
