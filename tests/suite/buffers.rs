// SPDX-License-Identifier: Apache-2.0
//! Buffers order the work on them, outlive it, and never give up a failed result.

use quoit::{Communicator, Error, Op};

use quoit_tests::*;

#[test]
fn a_buffer_starts_as_zeroes_and_is_copied_by_range() {
    anywhere(|| {
        job(1, &config()).on(0, |comm| {
            drop(comm.buffer_from(&[9.0f32; 5]).unwrap());
            let mut buffer = comm.buffer::<f32>(5).unwrap();
            buffer.slice_mut(1..=2).unwrap().copy_from(&[1.0, 2.0]).unwrap();
            assert_eq!(buffer.to_vec().unwrap(), [0.0, 1.0, 2.0, 0.0, 0.0]);
            assert_eq!(buffer.slice(2..).unwrap().to_vec().unwrap(), [2.0, 0.0, 0.0]);
            assert_eq!(comm.buffer::<f32>(0).unwrap().to_vec().unwrap(), []);
        });
    });
}

#[test]
fn a_dropped_buffer_lasts_until_its_call_has_ended() {
    anywhere(|| {
        for algorithm in share_of(SCHEDULES) {
            let comms = job(2, &config().algorithm(algorithm));
            let _in_its_place = comms.on(0, |comm| {
                drop(sum_ramp(comm, 200_000).unwrap());
                comm.buffer_from(&vec![-1.0f32; 200_000]).unwrap()
            });
            comms.on(1, |comm| assert_eq!(sum_ramp(comm, 200_000).unwrap().to_vec().unwrap(), ramp_sum(2, 200_000)));
        }
    });
}

#[test]
fn another_communicator_waits_for_a_buffer() {
    anywhere(|| {
        let (first, second) = (job(2, &config()), job(2, &config()));
        let buffers = first.in_turn(|first| {
            let mut values = sum_ramp(first, 3000).unwrap();
            second[first.rank()].all_reduce_in_place(&mut values, Op::Sum).unwrap();
            settle();
            values
        });
        let doubled: Vec<_> = ramp_sum(2, 3000).iter().map(|sum| sum * 2.0).collect();
        assert!(buffers.iter().all(|buffer| buffer.to_vec().unwrap() == doubled));
    });
}

#[test]
fn a_writer_waits_for_another_communicators_reader() {
    anywhere(|| {
        let (readers, writer) = (job(2, &config().algorithm(quoit::Algorithm::Direct)), alone(&config()));
        let buffers = readers.on(0, |reader| {
            let (mut shared, mut sum) = (writer.buffer_from(&ramp(0, 3000)).unwrap(), writer.buffer(3000).unwrap());
            reader.all_reduce(&shared, &mut sum, Op::Sum).unwrap();
            writer.all_reduce(&writer.buffer(3000).unwrap(), &mut shared, Op::Sum).unwrap();
            (shared, sum)
        });
        settle();
        let _other = readers.on(1, |reader| sum_ramp(reader, 3000).unwrap());
        if let Some((shared, sum)) = buffers {
            assert_eq!(sum.to_vec().unwrap(), ramp_sum(2, 3000));
            assert_eq!(shared.to_vec().unwrap(), [0.0; 3000]);
        }
        readers.synchronize();
    });
}

#[test]
fn a_failed_result_fails_the_calls_that_consume_it() {
    anywhere(|| {
        let (first, second) = (job(2, &config()), job(2, &config()));
        let values = first.on(0, |comm| {
            let mut values = sum_ramp(comm, 100).unwrap();
            second[0].all_reduce_in_place(&mut values, Op::Sum).unwrap();
            values
        });
        let innocent = second.on(1, |comm| sum_ramp(comm, 100).unwrap());
        first.on(0, Communicator::abort);
        if let Some(innocent) = innocent {
            let error = innocent.to_vec().unwrap_err();
            assert!(matches!(error, Error::FailedInput { rank: 0, call: 1, .. }), "{error}");
        }
        assert!(values.is_none_or(|values| values.to_vec().is_err()));
    });
}

#[test]
fn a_failed_result_is_forgotten_only_when_all_of_it_is_replaced() {
    anywhere(|| {
        let (failed, fresh) = (job(2, &config()), alone(&config()));
        let results = failed.on(0, |comm| [(); 2].map(|()| sum_ramp(comm, 4).unwrap()));
        drop(failed);
        let Some([mut by_host, mut by_call]) = results else { return };
        let ones = fresh.buffer_from(&[1.0; 4]).unwrap();

        by_host.slice_mut(..3).unwrap().copy_from(&[1.0; 3]).unwrap();
        fresh.all_reduce(ones.slice(..3).unwrap(), by_call.slice_mut(..3).unwrap(), Op::Sum).unwrap();
        assert!(by_host.to_vec().is_err() && by_call.to_vec().is_err());

        by_host.copy_from(&[1.0; 4]).unwrap();
        fresh.all_reduce(&ones, &mut by_call, Op::Sum).unwrap();
        assert_eq!([by_host.to_vec().unwrap(), by_call.to_vec().unwrap()], [[1.0; 4]; 2]);
    });
}
