// SPDX-License-Identifier: Apache-2.0
//! Multicast. The CPU device's switch adds from the last rank to the first, so the bits show which way a sum went.
//! On GPUs that have no switch these tests cover the fallback.

use quoit::{Algorithm, Communicator, Config, Error, Op, Requirements, ShareableMemory, Window, WindowOrdering};
use quoit::{bf16, f16};
use quoit_test_kernels::Kernel;
use quoit_tests::call::Operator;
use quoit_tests::kernel::{Rig, run_on_all};
use quoit_tests::number::Number;
use quoit_tests::values::{any_values, exact_values, random_for};
use quoit_tests::*;

use crate::windows::ramps;

/// Too many bytes to travel as lines.
const BYTES: usize = if ON_GPU { 1 << 20 } else { 6000 };
const COUNT: usize = BYTES / 4;

fn switched() -> Config {
    crowded(Algorithm::Auto).multicast(true).interface("lo")
}

/// Threads that pose as the processes of one host.
fn apart(config: &Config) -> Job {
    posing("aaaa", |_| config.clone().testing_own_process())
}

fn windows<T: Number>(comms: &Job) -> Held<Window<T>> {
    at_once(comms, |comm| (comm.rank(), comm.window(BYTES / size_of::<T>() + 64).unwrap())).into_iter().collect()
}

/// Nobody knows a real switch's order, so there it must not matter.
fn terms<T: Number>(ranks: usize, count: usize, operator: Operator) -> Vec<Vec<T>> {
    let of_rank = |rank| match ON_GPU {
        true => exact_values(&mut random_for(rank, 7), count, operator, (rank, ranks)),
        false => any_values(&mut random_for(rank, 7), count),
    };
    (0..ranks).map(of_rank).collect()
}

fn reduced<T: Number>(operator: Operator, terms: &[Vec<T>], by_switch: bool) -> Vec<T> {
    let mut terms = terms.to_vec();
    if by_switch {
        terms.reverse();
    }
    reference::reduce(operator, &terms, &[])
}

fn bits<T: Number>(values: &[T]) -> Vec<u64> {
    values.iter().map(|value| value.bits_but_for_payload()).collect()
}

/// Reduces an odd count from each rank's first offset to its second, which is in place if there are no `outputs`.
fn assert_reduces<T: Number>(
    comms: &Job,
    (inputs, mut outputs): (&mut Held<Window<T>>, Option<&mut Held<Window<T>>>),
    offsets: impl Fn(usize) -> (usize, usize),
    operator: Operator,
    by_switch: bool,
) {
    let (count, guard, pack) = (BYTES / size_of::<T>() + 5, T::near(7.0), 16 / size_of::<T>());
    let (terms, mut expected) = (terms::<T>(comms.size(), count, operator), Vec::new());
    for (comm, rank) in comms.iter().zip(comms.ranks()) {
        let ((from, to), mut values) = (offsets(rank), vec![guard; inputs[rank].len()]);
        outputs.iter_mut().for_each(|outputs| outputs[rank].copy_from(&values).unwrap());
        values[from..][..count].copy_from_slice(&terms[rank]);
        inputs[rank].copy_from(&values).unwrap();
        let (op, range) = (operator.op(None), |start| start..start + count);
        let issued = match &mut outputs {
            Some(outputs) => comm.all_reduce(
                inputs[rank].slice(range(from)).unwrap(),
                outputs[rank].slice_mut(range(to)).unwrap(),
                op,
            ),
            None => comm.all_reduce_in_place(inputs[rank].slice_mut(range(to)).unwrap(), op),
        };
        issued.unwrap();
        // Only whole packs go through the switch.
        let (mut result, body) =
            (reduced(operator, &terms, false), to.next_multiple_of(pack) - to..(to + count) / pack * pack - to);
        result[body.clone()].copy_from_slice(&reduced(operator, &terms, by_switch)[body]);
        values.fill(guard);
        values[range(to)].copy_from_slice(&result);
        expected.push(values);
    }
    for (output, expected) in outputs.unwrap_or(inputs).iter().zip(expected) {
        assert!(bits(&output.to_vec().unwrap()) == bits(&expected), "{} {operator:?} {:?}", T::DATA_TYPE, offsets(1));
    }
}

fn assert_sums_in_place(comms: &Job, windows: &mut Held<Window<f32>>, by_switch: bool) {
    assert_reduces(comms, (windows, None), |_| (0, 0), Operator::Sum, by_switch);
}

fn assert_type<T: Number>(comms: &Job) {
    let (mut inputs, mut outputs) = (windows::<T>(comms), windows::<T>(comms));
    assert!(ON_GPU || inputs.iter().all(|window| window.handle().has_multicast()));
    for start in [0, 1, 3] {
        assert_reduces(comms, (&mut inputs, None), |_| (start, start), Operator::Sum, true);
        assert_reduces(comms, (&mut inputs, Some(&mut outputs)), |_| (start + 8, start + 24), Operator::Sum, true);
    }
}

#[test]
fn the_switch_sums_any_range_of_three_types() {
    limited(|| {
        let sums = terms::<f32>(4, COUNT, Operator::Sum);
        assert!(ON_GPU || bits(&reduced(Operator::Sum, &sums, true)) != bits(&reduced(Operator::Sum, &sums, false)));
        for comms in [job(5, &switched()), apart(&switched().testing_cpu_threads(1))] {
            assert_type::<f32>(&comms);
            assert_type::<f16>(&comms);
            assert_type::<bf16>(&comms);
            assert!(comms.iter().all(|comm| comm.last_completed_call() == 18 && !comm.testing_has_staged().unwrap()));
        }
    });
}

#[test]
fn it_works_in_any_layout() {
    sampled(|| {
        let comms = job(4, &with_transport(&crowded(Algorithm::Auto).multicast(true)));
        let mut windows = ramps(&comms, COUNT);
        at_once(comms.iter().zip(windows.iter_mut()), |(comm, window)| {
            comm.suspend().and_then(|()| comm.resume()).unwrap();
            comm.all_reduce_in_place(&mut *window, Op::Sum).unwrap();
            assert!(window.to_vec().unwrap() == ramp_sum(4, COUNT));
        });
        assert!(all_alike(&windows.map(|window| window.handle().has_multicast())));
    });
}

#[test]
fn other_types_operators_and_places_keep_rank_order() {
    limited(|| {
        let comms = job(4, &switched());
        let (mut inputs, mut outputs) = (windows::<f32>(&comms), windows::<f32>(&comms));
        for operator in [Operator::Average, Operator::Product, Operator::Max] {
            assert_reduces(&comms, (&mut inputs, None), |_| (0, 0), operator, false);
        }
        assert_reduces(&comms, (&mut windows::<f64>(&comms), None), |_| (0, 0), Operator::Sum, false);
        assert_reduces(&comms, (&mut windows::<u8>(&comms), None), |_| (0, 0), Operator::Sum, false);
        // In the last, rank 1 alone runs the bulk kernel.
        let places: [fn(usize) -> (usize, usize); 4] =
            [|_| (0, 1), |rank| (4 * rank, 0), |rank| (0, rank / 3 * 4), |rank| (usize::from(rank == 1), 0)];
        for offsets in places {
            assert_reduces(&comms, (&mut inputs, Some(&mut outputs)), offsets, Operator::Sum, false);
        }

        let (mut ramps, mut buffer) = (ramps(&comms, COUNT), comms[3].buffer_from(&ramp(3, COUNT)).unwrap());
        (0..3).for_each(|rank| comms[rank].all_reduce_in_place(&mut ramps[rank], Op::Sum).unwrap());
        comms[3].all_reduce_in_place(&mut buffer, Op::Sum).unwrap();
        assert!([buffer.to_vec(), ramps[0].to_vec()].iter().all(|sum| *sum == Ok(ramp_sum(4, COUNT))));
        assert_sums_in_place(&comms, &mut inputs, true);
    });
}

#[test]
fn it_is_off_on_all_ranks_unless_it_is_asked_for_and_proved() {
    limited(|| {
        let faulty = (!ON_GPU).then(|| switched().testing_faulty_switch(2));
        let off = [config(), switched().rank_order(true), switched().algorithm(Algorithm::Direct)];
        for comms in off.iter().chain(&faulty).map(|config| job(4, config)) {
            let mut windows = windows(&comms);
            assert!(windows.iter().all(|window| !window.handle().has_multicast()));
            assert_sums_in_place(&comms, &mut windows, false);
        }
        let with_a_loner = posing("aab", |_| switched());
        assert!(windows::<f32>(&with_a_loner).iter().all(|window| !window.handle().has_multicast()));
        let few = job(3, &switched());
        assert_sums_in_place(&few, &mut windows(&few), false);
    });
}

#[test]
fn a_mismatch_or_an_abort_fails_it_before_any_store() {
    limited(|| {
        for aborts in [false, true] {
            let comms = apart(&switched());
            let mut windows = ramps(&comms, COUNT);
            let mut outputs = ramps(&comms, COUNT);
            (0..3).for_each(|rank| comms[rank].all_reduce(&windows[rank], &mut outputs[rank], Op::Sum).unwrap());
            match aborts {
                true => comms[3].abort(),
                false => comms[3].all_reduce_in_place(windows[3].slice_mut(4..).unwrap(), Op::Sum).unwrap(),
            }
            for error in errors(&comms[..3]) {
                match aborts {
                    true => assert!(matches!(error, Error::Aborted { rank: 3, .. }), "{error}"),
                    false => {
                        assert_refused(Err::<(), _>(error), &format!("call 1: rank 3 gave all_reduce({} x", COUNT - 4))
                    }
                }
            }
            assert!(outputs[3].to_vec().unwrap() == ramp(3, COUNT));
        }
    });
}

#[test]
fn windows_are_bound_again_after_a_suspension() {
    limited(|| {
        let config = switched().testing_failing_resumes(1, 1);
        for comms in [job(4, &config), apart(&config)] {
            let memory = comms.map(|comm| ShareableMemory::new(comm.device(), 2 * BYTES).unwrap());
            let register = |comm: &Communicator| {
                let address = memory[comm.rank()].address();
                // SAFETY: the memory outlives the windows, and nothing else uses it.
                (comm.rank(), unsafe { comm.register_window(address, COUNT + 64, WindowOrdering::Relaxed) }.unwrap())
            };
            let mut registered: Held<_> = at_once(&comms, register).into_iter().collect();
            let (mut half_dropped, mut whole) = (windows::<f32>(&comms), windows(&comms));
            drop(half_dropped.take(0));
            at_once(&comms, |comm| {
                comm.suspend().unwrap();
                assert!(comm.resume().is_err());
                comm.resume().unwrap();
            });
            assert_sums_in_place(&comms, &mut whole, true);
            assert_sums_in_place(&comms, &mut registered, true);
        }
    });
}

#[test]
fn a_child_has_a_switch_of_its_own() {
    limited(|| {
        let comms = job(5, &switched());
        at_once(&comms[..4], |comm| {
            let child = comm.shrink(&[4]).unwrap();
            let has_multicast = child.window::<u8>(1).unwrap().handle().has_multicast();
            assert!(ON_GPU || has_multicast);
            assert!(sum_ramp(&child, COUNT).unwrap().to_vec().unwrap() == ramp_sum(4, COUNT));
        });
    });
}

const PACKS: usize = 7;
const GRID: (u32, u32) = (1, if ON_GPU { 70 } else { 3 });

fn rigs(comms: &Job) -> Held<Rig> {
    Rig::for_each(comms, &Requirements::default().barriers(1), 4096)
}

fn assert_channel<T: Number>(comms: &Job, rigs: &mut Held<Rig>, code: u64, by_switch: bool) {
    let count = 3 * PACKS * 16 / size_of::<T>();
    let terms = terms::<T>(comms.size(), count, Operator::Sum);
    rigs.iter_mut().for_each(|rig| rig.write(0, 32, &terms[rig.rank]));
    run_on_all(comms, rigs, Kernel::Multicast, GRID, &[code, PACKS as u64, 32]);
    for rig in rigs.iter() {
        let terms: Vec<_> = rig.local_peers(comms.size()).iter().map(|&local_peer| terms[local_peer].clone()).collect();
        assert_eq!(bits(&rig.read::<T>(1, 32, count)), bits(&reduced(Operator::Sum, &terms, by_switch)));
    }
}

#[test]
fn a_users_channel_goes_through_each_hosts_switch_or_does_without() {
    limited(|| {
        for (comms, by_switch) in [(posing("ababab", |_| switched()), true), (job(3, &config()), false)] {
            let mut rigs = rigs(&comms);
            assert_channel::<f32>(&comms, &mut rigs, 0, by_switch);
            assert_channel::<bf16>(&comms, &mut rigs, 1, by_switch);
            assert_channel::<i32>(&comms, &mut rigs, 2, false);
        }
    });
}

#[test]
fn a_users_channel_refuses_a_bad_offset() {
    limited(|| {
        for (start, reason) in [(8, "not a multiple of 16"), (4096 - 16, "past the end of a window, to byte 4112")] {
            let comms = job(2, &switched());
            for outcome in
                at_once(rigs(&comms).iter(), |rig| rig.run(&comms[rig.rank], Kernel::Multicast, GRID, &[0, 1, start]))
            {
                assert_refused(outcome, reason);
            }
        }
    });
}
