// SPDX-License-Identifier: Apache-2.0
//! Sends and receives: matched in order for each pair, and never left waiting for good.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use quoit::{Algorithm, Buffer, Communicator, DataType, Error, Group};

use quoit_tests::number::TYPES;
use quoit_tests::script::{Script, grouped, ungrouped};
use quoit_tests::*;

#[test]
fn messages_of_one_size_arrive_in_the_order_sent() {
    sampled(|| {
        let comms = job(3, &crowded(Algorithm::Auto));
        let mut script = Script::new(&comms, Algorithm::Auto, 1);
        for (from, to) in [(0, 1), (0, 1), (2, 1), (1, 0), (0, 2), (0, 1)].repeat(10) {
            script.add_message(&comms, (from, to), DataType::U32, 100);
        }
        script.run(&comms, ungrouped);
    });
}

#[test]
fn any_size_type_and_alignment_keeps_every_bit() {
    anywhere(|| {
        let configs = [config(), config().direct(false), crowded(Algorithm::Auto).testing_unreachable_rank(1)];
        for config in share_of(configs) {
            let comms = job(2, &config);
            let mut script = Script::new(&comms, Algorithm::Auto, 2);
            let bytes = (0..18).flat_map(|shift| [(1 << shift) - 1, 1 << shift, (1 << shift) + 1]);
            let small = bytes.map(|count| (DataType::U8, count)).chain(TYPES.map(|data_type| (data_type, 777)));
            let large = [(DataType::U64, 700_001), (DataType::I8, 1_000_003)];
            for (index, (data_type, count)) in small.chain(large).enumerate() {
                script.add_message(&comms, (index % 2, 1 - index % 2), data_type, count);
            }
            script.run(&comms, ungrouped);
        }
    });
}

/// A grid's size follows its largest message, and only so many of its blocks share lines.
#[test]
fn grids_of_any_sizes_may_follow_each_other_and_meet() {
    anywhere(|| {
        let cases = [(3, ""), (18, ""), (3, "message_lines_bytes=1K"), (3, "message_lines_bytes=1M")];
        for (blocks, knobs) in share_of(cases) {
            let comms = job(3, &crowded(Algorithm::Auto).max_blocks(blocks).testing_cpu_threads(2).knobs(knobs));
            for (seed, count) in (0..).zip([1, 40, 20, 9000, 3, 131_075, 262_144, 262_145, 20]) {
                let mut script = Script::new(&comms, Algorithm::Auto, seed);
                // Rank 0 has a lone short message beside a long one, or several; rank 1 takes each by itself.
                script.add_message(&comms, (2, 0), DataType::U8, [0, 300_000, 30][seed as usize % 3]);
                script.add_message(&comms, (0, 1), DataType::U8, count);
                for _ in 0..1 + seed % 2 * 2 {
                    script.add_message(&comms, (1, 0), DataType::U8, count);
                }
                script.run(&comms, |rank| rank == 0);
            }
        }
    });
}

#[test]
fn a_rank_sends_to_itself() {
    anywhere(|| {
        for ranks in [1, 3] {
            let comms = job(ranks, &crowded(Algorithm::Auto));
            let mut script = Script::new(&comms, Algorithm::Auto, 3);
            for count in [0, 1, 1, 300_001, 17] {
                script.add_message(&comms, (ranks - 1, ranks - 1), DataType::F16, count);
            }
            script.shuffle();
            script.run(&comms, grouped);
        }
    });
}

#[test]
fn counters_wrap_around_between_messages_and_within_them() {
    anywhere(|| {
        for short_of_wrap in share_of([5u64, 6, 7, 12]) {
            let config = crowded(Algorithm::Auto).scratch(1 << 20).direct(short_of_wrap % 2 == 0);
            let comms = job(2, &config.testing_counters_start(short_of_wrap.wrapping_neg()));
            for is_grouped in [ungrouped, grouped] {
                let mut script = Script::new(&comms, Algorithm::Auto, short_of_wrap);
                for count in [1, 0, 2, 3, 300, 100_000, 5000, 4] {
                    script.add_message(&comms, (0, 1), DataType::U64, count);
                    script.add_message(&comms, (1, 0), DataType::U8, count);
                }
                script.run(&comms, is_grouped);
            }
        }
    });
}

#[test]
fn ends_that_differ_both_fail_and_say_how() {
    anywhere(|| {
        let (f32, u32) = (DataType::F32, DataType::U32);
        let cases = [
            (10, 12, f32),
            (12, 10, f32),
            (0, 1, f32),
            (1, 0, f32),
            (10, 10, u32),
            (1 << 20, 3, f32),
            (3, 1 << 20, f32),
            (10_000, 10_001, f32),
        ];
        for (sent, received, data_type) in share_of(cases) {
            let comms = job(2, &config().on_fault(quoit::OnFault::Continue));
            let callers = Caller::for_each(&comms, sent.max(received));
            for (comm, Caller { input, output, stream, .. }) in comms.iter().zip(callers.iter()) {
                // SAFETY: each mapping is long enough, and outlives the calls.
                unsafe {
                    match comm.rank() {
                        0 => comm.send_raw(input.address(), sent, f32, 1, stream.raw()).unwrap(),
                        _ => comm.recv_raw(output.address(), received, data_type, 0, stream.raw()).unwrap(),
                    }
                }
            }
            // A send that can be buffered may end before the receive has failed.
            if sent < 1 << 20 {
                comms.iter().for_each(|comm| eventually(|| comm.check().is_err()));
            }
            for error in errors(&comms) {
                assert!(matches!(error, Error::Mismatch { .. }), "{error}");
                for side in [format!("0 gave send({sent} x f32)"), format!("1 gave recv({received} x {data_type})")] {
                    assert!(error.to_string().contains(&format!("rank {side}")), "{error}");
                }
            }
            assert!(callers.iter().all(|caller| caller.holds(&[])));
        }
    });
}

#[test]
fn ends_that_differ_fail_on_one_rank_too() {
    anywhere(|| {
        job(1, &config()).on(0, |comm| {
            let (input, mut output) = (comm.buffer::<f32>(10).unwrap(), comm.buffer::<f32>(12).unwrap());
            let mut group = Group::new();
            group.on(comm).send(&input, 0).unwrap();
            group.on(comm).recv(&mut output, 0).unwrap();
            // Both ends are known to the host, so either it or the kernel may be the one to notice.
            let error = group.end().and_then(|()| comm.synchronize()).unwrap_err();
            assert!(matches!(error, Error::Mismatch { .. } | Error::InvalidArgument { .. }), "{error}");
        });
    });
}

/// Gives `test` each way for rank 0 to wait for rank 1: receiving nothing, little or much, sending much, or sending more
/// messages than are buffered.
fn for_each_wait(test: impl Fn(&dyn Fn(&Communicator) -> Buffer<f32>)) {
    for (count, sends) in share_of([(0, 0), (10, 0), (1 << 20, 0), (0, 17), (10, 17), (1 << 20, 1)]) {
        test(&|comm| {
            let mut values = comm.buffer(count).unwrap();
            (0..sends).for_each(|_| comm.send(&values, 1).unwrap());
            if sends == 0 {
                comm.recv(&mut values, 1).unwrap();
            }
            values
        });
    }
}

#[test]
fn an_abort_at_either_end_ends_the_wait() {
    anywhere(|| {
        for aborted in 0..2 {
            for_each_wait(|wait| {
                let comms = job(2, &crowded(Algorithm::Auto));
                let _values = comms.on(0, |comm| [wait(comm), wait(comm)]);
                settle();
                comms.on(aborted, Communicator::abort);
                for error in errors(&comms[..1]) {
                    assert!(matches!(error, Error::Aborted { rank, .. } if rank == aborted), "{error}");
                }
            });
        }
    });
}

#[test]
fn the_deadline_names_the_peer_and_no_bystander() {
    anywhere(|| {
        for_each_wait(|wait| {
            let comms = job(3, &config().timeout(Duration::from_millis(30)));
            let _values = comms.on(0, wait);
            for error in errors(&comms[..1]) {
                assert!(matches!(&error, Error::Timeout { missing, .. } if *missing == [1]), "{error}");
            }
        });
    });
}

#[test]
fn a_dropped_peer_is_named() {
    anywhere(|| {
        for_each_wait(|wait| {
            let mut comms = job(2, &config());
            let _values = comms.on(0, wait);
            comms.dismiss(1);
            for error in errors(&comms[..1]) {
                assert!(matches!(error, Error::PeerLost { rank: 1, .. }), "{error}");
            }
        });
    });
}

#[test]
fn a_dropped_bystander_spoils_nothing() {
    anywhere(|| {
        let mut comms = job(3, &config());
        let mut script = Script::new(&comms, Algorithm::Auto, 4);
        script.add_message(&comms, (0, 1), DataType::F32, 5000);
        comms.dismiss(2);
        script.issue(&comms[..1], ungrouped);
        // Only a long wait looks for ranks that have gone.
        settle();
        script.issue(&comms[1..], ungrouped);
        script.check(&comms);
    });
}

#[test]
fn either_end_may_leave_once_its_own_call_has_ended() {
    anywhere(|| {
        for (round, count) in share_of([0, 10, 5000, 300_000].repeat(4).into_iter().enumerate()) {
            let (leaver, aborts) = (round / 4 % 2, round >= 8);
            let mut comms = job(2, &crowded(Algorithm::Auto).direct(!aborts));
            let mut script = Script::new(&comms, Algorithm::Auto, 5);
            script.add_message(&comms, (0, 1), DataType::U32, count);
            script.issue(&comms, ungrouped);
            if let Some(leaver) = comms.take(leaver) {
                leaver.synchronize().unwrap();
                if aborts {
                    leaver.abort();
                }
            }
            script.check(&comms);
        }
    });
}

#[test]
fn a_host_step_takes_its_turn_and_the_calls_after_it_go_on() {
    anywhere(|| {
        let (comms, taken) = (job(2, &config()), Arc::new(AtomicUsize::new(0)));
        let callers = Caller::for_each(&comms, 10);
        for (comm, caller) in comms.iter().zip(callers.iter()) {
            let taken = taken.clone();
            let step = move || {
                taken.fetch_add(1, Relaxed);
                Ok(())
            };
            // SAFETY: the stream outlives the calls.
            unsafe { comm.host_step_raw(step, caller.stream.raw()) }.unwrap();
            caller.sum(comm).unwrap();
        }
        comms.synchronize();
        assert_eq!(taken.load(Relaxed), comms.len());
        assert!(callers.iter().all(|caller| caller.holds(&ramp_sum(2, 10))));
    });
}

#[test]
fn a_host_step_that_panics_or_passes_on_an_error_of_quoits_fails_its_rank() {
    anywhere(|| {
        let not_a_device = "abacus".parse::<quoit::Device>().unwrap_err();
        for own in [Some(not_a_device), None] {
            let comms = job(1, &config().on_fault(quoit::OnFault::Continue));
            let expected = own.as_ref().map_or("a host step of rank 0 failed: it panicked".into(), ToString::to_string);
            for (comm, caller) in comms.iter().zip(Caller::for_each(&comms, 1).iter()) {
                let own = own.clone();
                // SAFETY: the stream outlives the step.
                let queued =
                    unsafe { comm.host_step_raw(move || Err(own.clone().unwrap().into()), caller.stream.raw()) };
                assert_eq!(queued.and(comm.synchronize()).unwrap_err().to_string(), expected);
            }
        }
    });
}
