// SPDX-License-Identifier: Apache-2.0
//! Buffers order the work on them, outlive it, and never give up a failed result.

use quoit::{Error, Op};

use crate::support::*;

#[test]
fn a_buffer_starts_as_zeroes_and_is_copied_by_range() {
    limited(|| {
        let comm = job(1, &config()).remove(0);
        drop(comm.buffer_from(&[9.0f32; 5]).unwrap());
        let mut buffer = comm.buffer::<f32>(5).unwrap();
        buffer.slice_mut(1..=2).unwrap().copy_from(&[1.0, 2.0]).unwrap();
        assert_eq!(buffer.to_vec().unwrap(), [0.0, 1.0, 2.0, 0.0, 0.0]);
        assert_eq!(buffer.slice(2..).unwrap().to_vec().unwrap(), [2.0, 0.0, 0.0]);
        assert_eq!(comm.buffer::<f32>(0).unwrap().to_vec().unwrap(), []);
    });
}

#[test]
fn a_dropped_buffer_lasts_until_its_call_has_ended() {
    limited(|| {
        for algorithm in SCHEDULES {
            let comms = job(2, &config().algorithm(algorithm));
            drop(sum_ramp(&comms[0], 200_000).unwrap());
            let _in_its_place = comms[0].buffer_from(&vec![-1.0f32; 200_000]).unwrap();
            assert_eq!(sum_ramp(&comms[1], 200_000).unwrap().to_vec().unwrap(), ramp_sum(2, 200_000));
        }
    });
}

#[test]
fn another_communicator_waits_for_a_buffer() {
    limited(|| {
        let (first, second) = (job(2, &config()), job(2, &config()));
        let mut buffers = Vec::new();
        for (first, second) in first.iter().zip(&second) {
            let mut values = sum_ramp(first, 3000).unwrap();
            second.all_reduce_in_place(&mut values, Op::Sum).unwrap();
            buffers.push(values);
            settle();
        }
        let doubled: Vec<_> = ramp_sum(2, 3000).iter().map(|sum| sum * 2.0).collect();
        assert!(buffers.iter().all(|buffer| buffer.to_vec().unwrap() == doubled));
    });
}

#[test]
fn a_writer_waits_for_another_communicators_reader() {
    limited(|| {
        let (readers, writer) = (job(2, &config().algorithm(quoit::Algorithm::Direct)), job(1, &config()).remove(0));
        let (mut shared, mut sum) = (writer.buffer_from(&ramp(0, 3000)).unwrap(), writer.buffer(3000).unwrap());
        readers[0].all_reduce(&shared, &mut sum, Op::Sum).unwrap();
        writer.all_reduce(&writer.buffer(3000).unwrap(), &mut shared, Op::Sum).unwrap();
        settle();
        let _other = sum_ramp(&readers[1], 3000).unwrap();
        assert_eq!(sum.to_vec().unwrap(), ramp_sum(2, 3000));
        assert_eq!(shared.to_vec().unwrap(), [0.0; 3000]);
    });
}

#[test]
fn a_failed_result_fails_the_calls_that_consume_it() {
    limited(|| {
        let (first, second) = (job(2, &config()), job(2, &config()));
        let mut values = sum_ramp(&first[0], 100).unwrap();
        second[0].all_reduce_in_place(&mut values, Op::Sum).unwrap();
        let innocent = sum_ramp(&second[1], 100).unwrap();
        first[0].abort();
        let error = innocent.to_vec().unwrap_err();
        assert!(matches!(error, Error::FailedInput { rank: 0, call: 1, .. }), "{error}");
        assert!(values.to_vec().is_err());
    });
}

#[test]
fn a_failed_result_is_forgotten_only_when_all_of_it_is_replaced() {
    limited(|| {
        let (failed, fresh) = (job(2, &config()), job(1, &config()).remove(0));
        let [mut by_host, mut by_call] = [(); 2].map(|()| sum_ramp(&failed[0], 4).unwrap());
        drop(failed);
        let ones = fresh.buffer_from(&[1.0; 4]).unwrap();

        by_host.slice_mut(..3).unwrap().copy_from(&[1.0; 3]).unwrap();
        fresh.all_reduce(ones.slice(..3).unwrap(), by_call.slice_mut(..3).unwrap(), Op::Sum).unwrap();
        assert!(by_host.to_vec().is_err() && by_call.to_vec().is_err());

        by_host.copy_from(&[1.0; 4]).unwrap();
        fresh.all_reduce(&ones, &mut by_call, Op::Sum).unwrap();
        assert_eq!([by_host.to_vec().unwrap(), by_call.to_vec().unwrap()], [[1.0; 4]; 2]);
    });
}

#[test]
fn ranks_on_one_device_may_share_an_input_but_not_an_output() {
    limited(|| {
        let comms = quoit::Communicator::local(&[devices(1)[0]; 2], &config()).unwrap();
        let input = comms[0].buffer_from(&[1.5f32; 10]).unwrap();
        let [mut first, mut second] = [(); 2].map(|()| comms[0].buffer(10).unwrap());
        comms[0].all_reduce(&input, &mut first, Op::Sum).unwrap();
        let refused = comms[1].all_reduce(&input, &mut first, Op::Sum);
        assert!(matches!(refused, Err(Error::InvalidArgument { .. })), "{refused:?}");
        comms[1].all_reduce(&input, &mut second, Op::Sum).unwrap();
        assert_eq!([first.to_vec().unwrap(), second.to_vec().unwrap()], [[3.0; 10]; 2]);
    });
}
