// SPDX-License-Identifier: Apache-2.0
//! Bad arguments are refused with a reason, and harm nothing.

use quoit::{Communicator, DataType, Error, Group, Op, Result, Routing, Scalar};

use quoit_tests::call::Collective::*;
use quoit_tests::call::{COLLECTIVES, Call};
use quoit_tests::*;

#[track_caller]
fn assert_invalid(outcome: Result<()>) {
    assert!(matches!(outcome, Err(Error::InvalidArgument { .. })), "{outcome:?}");
}

/// Lets one rank make mistakes. A refused call that had been queued all the same would not match the next.
fn assert_harmless(ranks: usize, rank: usize, mistakes: impl FnOnce(&Communicator)) {
    let comms = job(ranks, &config());
    comms.on(rank, mistakes);
    assert_sums(&comms, 3);
}

#[test]
fn buffers_need_sensible_sizes() {
    anywhere(|| {
        assert_harmless(1, 0, |comm| {
            assert_refused(comm.buffer::<f32>(usize::MAX), "too large");
            assert!(matches!(comm.buffer::<f32>(1 << 58), Err(Error::OutOfMemory { .. })));
            let (input, mut output) = (comm.buffer::<f32>(4).unwrap(), comm.buffer(5).unwrap());
            assert_refused(input.slice(2..5), "2..5 is not a range of 4 elements");
            assert_refused(input.slice(..=usize::MAX), "not a range");
            assert_refused(output.copy_from(&[1.0]), "1 values cannot replace 5 elements");
            assert_refused(comm.all_reduce(&input, &mut output, Op::Sum), "the input has 4 elements, and the output 5");
        })
    });
}

#[test]
fn raw_calls_need_sensible_addresses() {
    anywhere(|| {
        assert_harmless(1, 0, |comm| {
            let caller = Caller::new(comm, 100);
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
                assert_refused(caller.sum_on(comm, quoit::RawStream::PER_THREAD), "only the null stream");
            }
            call(0, 0, 0).unwrap();
            caller.sum(comm).unwrap();
            comm.synchronize().unwrap();
            assert_eq!(caller.output.to_vec(), ramp(0, 100));
        })
    });
}

#[test]
fn lengths_must_suit_the_collective() {
    anywhere(|| {
        assert_harmless(2, 0, |comm| {
            let (input, mut output) = (comm.buffer::<f32>(9).unwrap(), comm.buffer(9).unwrap());
            for collective in COLLECTIVES.into_iter().filter(|collective| !matches!(collective, AllToAllV | Barrier)) {
                let call = Call::new(collective, 4);
                let (reads, writes) = call.lengths(0, 2);
                for (reads, writes) in [(reads + 1, writes), (reads, writes + 1), (reads, writes - 2), (0, writes)] {
                    let buffers = (Some(input.slice(..reads).unwrap()), output.slice_mut(..writes).unwrap());
                    assert_invalid(call.issue(comm, buffers, Op::Sum));
                }
                if collective.has_parts() {
                    let uneven = (!collective.works_in_place()).then(|| (&input).into());
                    assert_invalid(call.issue(comm, (uneven, (&mut output).into()), Op::Sum));
                }
            }
            assert!(output.slice_mut(..4).unwrap().split_at(5).is_err());
        })
    });
}

#[test]
fn roots_and_peers_must_be_ranks() {
    anywhere(|| {
        assert_harmless(2, 0, |comm| {
            let (caller, mut values) = (Caller::new(comm, 8), comm.buffer::<f32>(8).unwrap());
            // The second is rank 0 if it is cut to 32 bits.
            for stranger in [2, 1 << 32, usize::MAX] {
                for collective in COLLECTIVES.into_iter().filter(|collective| collective.has_a_root()) {
                    let call = Call { root: stranger, ..Call::new(collective, 4) };
                    assert_invalid(call.issue(comm, (None, (&mut values).into()), Op::Sum));
                    assert_invalid(call.issue_raw(comm, &caller));
                }
                assert_invalid(comm.send(&values, stranger));
                assert_invalid(comm.recv(&mut values, stranger));
                let mut group = Group::new();
                assert_invalid(group.on(comm).send(&values, stranger).and_then(|()| group.end()));
            }
        })
    });
}

#[test]
fn a_message_to_oneself_needs_both_ends_in_one_group() {
    anywhere(|| {
        assert_harmless(2, 1, |comm| {
            let (input, mut output) = (comm.buffer::<u8>(4).unwrap(), comm.buffer(4).unwrap());
            assert_invalid(comm.send(&input, 1));
            assert_invalid(comm.recv::<u8>(&mut output, 1));
            let mut group = Group::new();
            (0..2).for_each(|_| group.on(comm).send(&input, 1).unwrap());
            group.on(comm).recv::<u8>(&mut output, 1).unwrap();
            assert_invalid(group.end());
        })
    });
}

#[test]
fn the_only_overlaps_allowed_are_the_in_place_forms() {
    anywhere(|| {
        let comms = job(2, &config());
        let callers = Caller::for_each(&comms, 16);
        for collective in COLLECTIVES.into_iter().filter(|&collective| collective != Barrier) {
            let call = Call { root: 1, ..Call::new(collective, 4) };
            let issue = |rank: usize, (from, to): (usize, usize)| {
                let [input, output] = [from, to].map(|index| callers[rank].input.address() + 4 * index as u64);
                // SAFETY: both ranges are within the mapping, which outlives the call.
                unsafe { call.issue_at(&comms[rank], input, output, &callers[rank]) }
            };
            let in_place = |rank: usize| match collective {
                AllGather | AllGatherV | Gather => Some((call.part(rank).start, 0)),
                ReduceScatter | ReduceScatterV | Scatter => Some((0, call.part(rank).start)),
                _ => collective.works_in_place().then_some((0, 0)),
            };
            let (reads, writes) = call.lengths(1, 2);
            let overlaps = (0..writes).map(|from| (from, 0)).chain((0..reads).map(|to| (0, to)));
            let as_in_mpi = matches!(collective, ReduceScatter | ReduceScatterV).then_some((0, 0));
            let refused = overlaps.filter(|&starts| ![in_place(1), as_in_mpi].contains(&Some(starts)));
            comms.on(1, |_| refused.for_each(|starts| assert_invalid(issue(1, starts))));

            // Where there is no such form, buffers may at least touch.
            comms.ranks().for_each(|rank| issue(rank, in_place(rank).unwrap_or((0, 8))).unwrap());
            comms.synchronize();
        }
    });
}

#[test]
fn a_scalar_must_have_the_calls_type() {
    anywhere(|| {
        assert_harmless(2, 0, |comm| {
            let (mut values, scalar) = (comm.buffer::<f32>(4).unwrap(), Mapping::new(comm, &[2i32]));
            // SAFETY: the mapping holds an `i32`, and outlives every use.
            let on_device = unsafe { Scalar::on_device(scalar.address(), DataType::I32) };
            for op in [Scalar::new(2f64), Scalar::new(2u32), on_device].map(Op::PreMulSum) {
                assert_invalid(comm.all_reduce_in_place(&mut values, op));
                assert_invalid(comm.reduce_scatter_in_place(&mut values, op));
                assert_invalid(comm.reduce_in_place(&mut values, op, 1));
            }
        })
    });
}

#[test]
fn routing_from_the_host_must_fit_the_buffers() {
    anywhere(|| {
        assert_harmless(2, 0, |comm| {
            let (input, mut output) = (comm.buffer::<f32>(8).unwrap(), comm.buffer(8).unwrap());
            let (halves, short_table) = ([0..4, 4..8], comm.buffer::<u64>(7).unwrap());
            let routings = [
                Routing::new(&[0..4, 5..9], &halves),
                Routing::new(&halves, &[0..4, 5..9]),
                Routing::new(&halves, &[0..4, usize::MAX - 4..usize::MAX]),
                Routing::new(&halves, &[0..4, 3..7]),
                Routing::new(&halves[..1], &halves[..1]),
                Routing::new(&[0..4, 4..8, 0..0], &halves),
                Routing::on_device(&short_table),
            ];
            routings.iter().for_each(|routing| assert_invalid(comm.all_to_all_v(&input, &mut output, routing)));
        })
    });
}

#[cfg(feature = "cuda")]
#[test]
fn a_buffer_must_be_on_the_ranks_device() {
    anywhere(|| {
        assert_harmless(1, 0, |comm| {
            let cpu = Communicator::local(&[quoit::Device::cpu()], &config()).unwrap().remove(0);
            let outcome = comm.all_reduce_in_place(&mut cpu.buffer::<f32>(1).unwrap(), Op::Sum);
            assert_refused(outcome, "not on this rank's device, cuda:0");
        })
    });
}
