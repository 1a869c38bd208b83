// SPDX-License-Identifier: Apache-2.0
//! Safe calls on cudarc's slices are in order with cudarc's own work, on whatever streams.

use std::sync::Arc;

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaStream};
use quoit::{Communicator, Config, Device, Error, Group, Op, Slice, SliceMut};
use quoit_tests::*;

const COUNT: usize = 100_000;

fn on_real_driver(test: fn()) {
    assert!(!has_stand_in(), "cudarc goes round the stand-in, so add `--skip cudarc_slices`");
    anywhere(test)
}

/// Making a context's first stream waits for the whole GPU, so tests make theirs before any call.
fn streams<const N: usize>(comm: &Communicator, tracks_events: bool) -> [Arc<CudaStream>; N] {
    let context = CudaContext::new(comm.device().cuda_ordinal().unwrap()).unwrap();
    if !tracks_events {
        // SAFETY: cudarc's own work on each slice is all on the stream that made it.
        unsafe { context.disable_event_tracking() };
    }
    [(); N].map(|()| context.new_stream().unwrap())
}

#[test]
fn slices_and_views_go_to_calls_and_groups_on_their_own_stream() {
    on_real_driver(|| {
        let comms = job(2, &config());
        let streams = comms.map(|comm| streams::<1>(comm, true));
        let inputs = comms.map(|comm| streams[comm.rank()][0].clone_htod(&ramp(comm.rank(), COUNT)).unwrap());
        let mut outputs = streams.map(|[stream]| stream.alloc_zeros::<f32>(COUNT + 3).unwrap());
        for comm in &comms {
            let (input, output, peer) = (&inputs[comm.rank()], &mut outputs[comm.rank()], 1 - comm.rank());
            comm.all_reduce(input, output.slice_mut(..COUNT), Op::Sum).unwrap();
            let (mut tail, mut group) = (output.slice_mut(COUNT..), Group::new());
            group.on(comm).send(input.slice(..3), peer).and_then(|()| group.on(comm).recv(&mut tail, peer)).unwrap();
            group.end().unwrap();
        }
        for rank in comms.ranks() {
            assert!(
                streams[rank][0].clone_dtoh(&outputs[rank]).unwrap()
                    == [ramp_sum(2, COUNT), ramp(1 - rank, 3)].concat()
            );
        }
        comms.synchronize();
    });
}

/// Rank 0's call waits for rank 1 on another stream, while its input is freed and made anew and its output is copied.
#[test]
fn a_call_on_another_stream_comes_before_a_drop_and_a_copy_with_or_without_event_tracking() {
    on_real_driver(|| {
        for tracks_events in [true, false] {
            let comms = job(2, &config());
            let streams = comms.map(|comm| streams::<2>(comm, tracks_events));
            let mut slices = comms.map(|comm| {
                let [own, _] = &streams[comm.rank()];
                let slices = [ramp(comm.rank(), COUNT), vec![0.0; COUNT], vec![0.0; COUNT]];
                Some(slices.map(|values| own.clone_htod(&values).unwrap()))
            });
            let copies = comms.in_turn(|comm| {
                let ([own, other], [input, mut output, mut copy]) =
                    (&streams[comm.rank()], slices[comm.rank()].take().unwrap());
                let lent = (Slice::on_stream(input.as_view(), other), SliceMut::on_stream(output.as_view_mut(), other));
                comm.all_reduce(lent.0, lent.1, Op::Sum).unwrap();
                drop(input);
                let reused = own.alloc_zeros::<f32>(COUNT).unwrap();
                own.memcpy_dtod(&output, &mut copy).unwrap();
                settle();
                (copy, reused)
            });
            comms.synchronize();
            for rank in comms.ranks() {
                assert!(streams[rank][0].clone_dtoh(&copies[rank].0).unwrap() == ramp_sum(2, COUNT), "{tracks_events}");
            }
        }
    });
}

#[test]
fn what_could_not_be_ordered_is_refused() {
    on_real_driver(|| {
        let comm = alone(&config());
        // Without events, which a capture could not wait for.
        let [one, other] = streams(&comm, false);
        let (input, mut output) = (one.alloc_zeros::<f32>(4).unwrap(), other.alloc_zeros::<f32>(4).unwrap());
        assert_refused(comm.broadcast(&input, &mut output, 0), "on different streams");
        assert_refused(comm.broadcast(&comm.buffer(4).unwrap(), &mut output, 0), "cannot take both");
        assert_refused(comm.broadcast(&input, &mut comm.buffer(4).unwrap(), 0), "cannot take both");

        other.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
        let captured = comm.broadcast_in_place(&mut output, 0);
        other.end_capture(CUgraphInstantiate_flags(0)).unwrap();
        assert_refused(captured, "a graph could outlive");

        let on_cpu = Communicator::local(&[Device::cpu()], &Config::default()).unwrap().remove(0);
        assert_refused(on_cpu.broadcast_in_place(&mut output, 0), "where this rank does not run");
        comm.broadcast_in_place(&mut output, 0).and_then(|()| comm.synchronize()).unwrap();
    });
}

#[test]
fn a_failed_call_holds_the_slices_stream_until_the_abort() {
    on_real_driver(|| {
        let comms = job(2, &config());
        let mut slices = comms.map(|comm| streams::<1>(comm, true)[0].alloc_zeros::<f32>(10 + comm.rank()).unwrap());
        comms.iter().zip(slices.iter_mut()).for_each(|(comm, slice)| comm.all_reduce_in_place(slice, Op::Sum).unwrap());
        for comm in &comms {
            assert!(matches!(comm.completion().wait(), Err(Error::Mismatch { .. })));
            assert!(!slices[comm.rank()].stream().record_event(None).unwrap().is_complete());
        }
        together();
        comms.iter().for_each(Communicator::abort);
        slices.iter().for_each(|slice| slice.stream().synchronize().unwrap());
    });
}
