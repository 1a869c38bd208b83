// SPDX-License-Identifier: Apache-2.0
//! Every type and operator gives the bits that are promised.

use quoit::{Algorithm, F8E4M3, F8E5M2, Op, Scalar, bf16, f16};
use rand::RngExt;

use quoit_tests::call::{Call, Collective, OPERATORS, Operator};
use quoit_tests::number::{Number, TYPES};
use quoit_tests::script::{Script, ungrouped};
use quoit_tests::step::{Case, every_call_on};
use quoit_tests::values::{edges, random_for};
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

/// Among a power of two of ranks an average needs no division. The counts reach each kernel for short calls.
#[test]
fn every_type_and_operator_in_every_kernel() {
    limited(|| {
        let (few, many) = if ON_GPU { (64, 20_000) } else { (2, 16) };
        for (algorithm, count) in [(Algorithm::OneShot, few), (Algorithm::TwoShot, many), (Algorithm::Staged, many)] {
            let comms = job(4, &crowded(algorithm).max_blocks(if ON_GPU { 16 } else { 1 }).testing_cpu_threads(2));
            for data_type in TYPES {
                let call = |operator| Call { collective: Collective::AllReduce, data_type, operator, count, root: 0 };
                let cases = OPERATORS.map(|operator| Case::aligned(call(operator)));
                Script::of_cases(&comms, algorithm, &cases).run(&comms, ungrouped);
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
        for algorithm in [Algorithm::Auto, Algorithm::Staged] {
            let comms = job(2, &config().rank_order(true).algorithm(algorithm));
            share_of(TYPES).into_iter().for_each(|data_type| with_type!(data_type, check_every_pair(&comms)));
        }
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
        assert_gives(comms, Average, [f32::MAX.into(); 3], f32::MAX);
        assert_gives(comms, Average, [f64::MIN, f64::MIN, f64::MAX], f64::MIN / 3.0);
        assert_gives(comms, Average, [3e38, 3e38, f64::NEG_INFINITY], bf16::NEG_INFINITY);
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

/// In `f16`, 2048 + 1 is 2048, and so each order of these inputs has a sum of its own.
#[test]
fn worked_examples_across_hosts() {
    limited(|| {
        let cases: [(&str, &[f32], f32); 4] = [
            // (2048 + 1 + 1) + 2: a host rounds once.
            ("aaab", &[2048.0, 1.0, 1.0, 2.0], 2052.0),
            // (2048 + 1) + 1
            ("abc", &[2048.0, 1.0, 1.0], 2048.0),
            // (2048 + 1) + (1 + 1)
            ("abcd", &[2048.0, 1.0, 1.0, 1.0], 2050.0),
            // ((1 + 1) + 2048) + (1 + 1)
            ("abcde", &[1.0, 1.0, 2048.0, 1.0, 1.0], 2052.0),
        ];
        for (hosts, values, expected) in cases {
            let comms = posing(hosts, |_| config());
            let (inputs, expected) =
                (Vec::from_iter(values.iter().map(|&it| vec![f16::from_f32(it)])), [f16::from_f32(expected)]);
            all_reduce(&comms, &inputs, |_| Op::Sum).iter().for_each(|sum| assert_eq!(*sum, expected, "{hosts}"));
            let call = Call::new(Collective::AllReduce, 1);
            assert_eq!(
                reference::outputs_in(&comms.order(Algorithm::Auto), &call, &inputs, &[])[0],
                expected,
                "{hosts}"
            );
        }
    });
}

/// Averages values at and near `largest`, whose sums no element can hold, by each of the three reductions.
fn check_large_averages<T: Number>(comms: &Job, part: usize, largest: f64, as_f64: fn(T) -> f64) {
    let ranks = comms.size();
    let input_of = |rank: usize| {
        let mut random = random_for(rank, 4);
        let fraction = |index: usize| match index % 5 {
            0 => 1.0,
            1 => -1.0,
            2 => [1.0, -1.0][2 * rank / ranks],
            3 => random.random_range(0.5..1.0),
            _ => random.random_range(-1.0..1.0),
        };
        (0..ranks * part).map(fraction).map(|fraction| T::near(fraction * largest)).collect::<Vec<_>>()
    };
    let inputs: Vec<_> = (0..ranks).map(input_of).collect();
    // Each rank's share of the way may round by half a unit in the last place, and so may the division.
    let tolerance = largest / 2f64.powi(T::FRACTION_BITS.unwrap() as i32 + 2) * (ranks + 1) as f64;
    let outputs = comms.map(|comm| {
        let input = comm.buffer_from(&inputs[comm.rank()]).unwrap();
        let [mut everywhere, mut at_root, mut own] = [ranks, ranks, 1].map(|parts| comm.buffer(parts * part).unwrap());
        comm.all_reduce(&input, &mut everywhere, Op::Average).unwrap();
        comm.reduce(&input, &mut at_root, Op::Average, 1).unwrap();
        comm.reduce_scatter(&input, &mut own, Op::Average).unwrap();
        [Some((0, everywhere)), (comm.rank() == 1).then_some((0, at_root)), Some((comm.rank() * part, own))]
    });
    for (first, output) in outputs.iter().flatten().flatten() {
        for (index, got) in (*first..).zip(output.to_vec().unwrap().into_iter().map(as_f64)) {
            let exact: f64 = inputs.iter().map(|input| as_f64(input[index]) / largest).sum::<f64>() / ranks as f64;
            let error = (got - exact * largest).abs();
            assert!(error <= tolerance, "element {index} of {}: {got}, not {}", T::DATA_TYPE, exact * largest);
        }
    }
}

fn check_large_averages_of_every_float(comms: &Job, part: usize) {
    check_large_averages(comms, part, f16::MAX.into(), f16::to_f64);
    check_large_averages(comms, part, bf16::MAX.into(), bf16::to_f64);
    check_large_averages::<f32>(comms, part, f32::MAX.into(), f64::from);
    check_large_averages::<f64>(comms, part, f64::MAX, f64::from);
    check_large_averages::<F8E4M3>(comms, part, 448.0, |value| value.widen().into());
    check_large_averages::<F8E5M2>(comms, part, 57344.0, |value| value.widen().into());
}

#[test]
fn an_average_of_finite_values_is_finite_on_every_schedule() {
    anywhere(|| {
        for algorithm in share_of(SCHEDULES.into_iter().chain([Algorithm::Auto])) {
            for ranks in [2, 5] {
                check_large_averages_of_every_float(&job(ranks, &config().algorithm(algorithm)), 40);
            }
            check_large_averages_of_every_float(&job(4, &crowded(algorithm)), if ON_GPU { 8000 } else { 16 });
        }
    });
}

#[test]
fn an_average_of_finite_values_is_finite_on_hosts_of_every_shape() {
    limited(|| {
        for algorithm in [Algorithm::Auto, Algorithm::Ring, Algorithm::Hierarchical] {
            for hosts in ["aabb", "abbb", "abcd", "aaabcc"] {
                let comms = posing(hosts, |_| config().algorithm(algorithm));
                check_large_averages_of_every_float(&comms, 40);
                if comms.size() == 4 {
                    let values = vec![f16::from_f32(40000.0); 100];
                    let averages = all_reduce(&comms, &vec![values.clone(); 4], |_| Op::Average);
                    averages.iter().for_each(|average| assert_eq!(*average, values, "{algorithm:?} on {hosts}"));
                }
            }
        }
    });
}

#[test]
fn a_row_has_the_same_bits_in_any_batch() {
    limited(|| {
        const ROW: usize = 1000;
        for (algorithm, is_asked) in
            [(Algorithm::Auto, false), (Algorithm::Auto, true), (Algorithm::Hierarchical, true)]
        {
            for hosts in ["aaaa", "aabb", "abcd", "aaabcc"] {
                let comms = posing(hosts, |_| config().algorithm(algorithm).batch_invariant(is_asked));
                let row_of = |rank| {
                    let mut random = random_for(rank, 5);
                    (0..ROW).map(|_| bf16::from_f32(random.random_range(-4.0..4.0))).collect::<Vec<_>>()
                };
                let sum = |rows: usize| {
                    let inputs: Vec<_> = (0..comms.size()).map(|rank| row_of(rank).repeat(rows)).collect();
                    all_reduce(&comms, &inputs, |_| Op::Sum)
                };
                let alone = sum(1).iter().next().unwrap().clone();
                for rows in [3, 130] {
                    assert!(
                        sum(rows).iter().all(|sums| *sums == alone.repeat(rows)),
                        "{rows} rows, {algorithm:?} on {hosts}"
                    );
                }
            }
        }
    });
}
