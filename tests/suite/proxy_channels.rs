// SPDX-License-Identifier: Apache-2.0
//! Proxy channels as kernels use them. Of four ranks, neighbours share a host or do not, and ranks two apart never do,
//! in every layout that has several hosts.

use quoit::Requirements;
use quoit_test_kernels::proxy::*;
use quoit_test_kernels::{BLOCK, Kernel, THREAD, WARP};
use quoit_tests::kernel::{Grid, Rig, run_on_all};
use quoit_tests::*;

const GRID: Grid = (2, if ON_GPU { 70 } else { 2 });

fn requirements() -> Requirements {
    Requirements::default().proxy_contexts(2).signals(4).counters(2).proxy_barriers(2).stamps(2)
}

fn rigs(comms: &Job, requirements: &Requirements) -> Held<Rig> {
    Rig::for_each(comms, requirements, 2 * REGION as usize)
}

/// `numbers` are those of `proxy::ring`.
#[track_caller]
fn assert_passes(comms: &Job, rigs: &[Rig], grid: Grid, numbers: [u64; 7]) {
    run_on_all(comms, rigs, Kernel::ProxyRing, grid, &numbers);
    for rig in rigs {
        assert_eq!(rig.notes(grid.0 as usize), vec![numbers[2]; grid.0 as usize], "rank {}: {numbers:?}", rig.rank);
    }
    together();
}

#[test]
fn every_way_of_putting_works_for_every_crew() {
    sampled(|| {
        let comms = job(4, &config().scratch(1 << 20));
        let rigs = rigs(&comms, &requirements().queue_depth(4));
        let ways = [THEN_SIGNAL, WITH_SIGNAL, SIGNAL_IN_WINDOW, AS_VALUES, DEFERRED, PREPAID, AS_PACKETS];
        for (index, way) in (0..).zip(ways) {
            let large = match way {
                AS_VALUES => 203,
                DEFERRED | PREPAID => 9000,
                AS_PACKETS => 40_001,
                _ => 200_001,
            };
            // Prepaid requests need their queue to themselves.
            let contexts = if way == PREPAID { 2 } else { 1 + index % 2 };
            for (kind, bytes, shift, hops) in
                share_of([(THREAD, 13, 1, 2), (WARP, 2048, 0, 0), (BLOCK, large, 3, 1), (BLOCK, 160, 8, 3)])
            {
                assert_passes(&comms, &rigs, GRID, [kind, way, 2, bytes, shift, hops, contexts]);
            }
        }
    });
}

#[test]
fn data_always_precedes_its_signal() {
    sampled(|| {
        let rounds = if takes_turns() { 10 } else { 150 };
        // The tests' own transport refuses the target window of one of these.
        let comms = job(2, &config());
        for (way, bytes) in [(WITH_SIGNAL, 65_536), (THEN_SIGNAL, 4096), (SIGNAL_IN_WINDOW, 20_000)] {
            let rigs = rigs(&comms, &requirements().exclusive_contexts(way == THEN_SIGNAL));
            assert_passes(&comms, &rigs, (1, if ON_GPU { 256 } else { 1 }), [BLOCK, way, rounds, bytes, 0, 1, 1]);
        }
    });
}

#[test]
fn many_threads_share_a_shallow_queue_and_no_signal_is_lost_or_doubled() {
    sampled(|| {
        let comms = job(3, &config());
        for depth in share_of([1, 5]) {
            let (rigs, rounds) = (rigs(&comms, &requirements().queue_depth(depth)), if ON_GPU { 1 } else { 10 });
            let total = u64::from(GRID.0 * GRID.1) * rounds * 3;
            run_on_all(&comms, &rigs, Kernel::ProxyFlood, GRID, &[rounds, total]);
            assert!(rigs.iter().all(|rig| rig.notes(2) == [total; 2]));
        }
    });
}

#[test]
fn a_barrier_of_any_team_follows_the_puts_before_it() {
    sampled(|| {
        // Hosts differ in size.
        let (comms, rounds) = (job(5, &config()), 4);
        for rail_only in [false, true] {
            let rigs = rigs(&comms, &requirements().rail_only(rail_only));
            let places =
                gather(rigs.iter().map(|rig| rig.local_peers(5).binary_search(&rig.rank).unwrap().to_string()));
            let widest = if rail_only { RAIL } else { WORLD };
            for (kind, putting, meeting) in share_of([(BLOCK, widest, WORLD), (WARP, HOST, HOST), (THREAD, RAIL, RAIL)])
            {
                run_on_all(&comms, &rigs, Kernel::ProxyBarrier, GRID, &[kind, rounds, putting, meeting]);
                for rig in rigs.iter() {
                    let on_rail = places.iter().filter(|index| **index == places[rig.rank]).count();
                    let members = [5, rig.local_peers(5).len(), on_rail][putting as usize];
                    assert_eq!(rig.notes(2), [rounds * members as u64; 2]);
                }
                together();
            }
        }
    });
}

#[test]
fn the_host_and_a_kernel_share_a_channel_whose_counts_start_at_zero_and_go_beyond_16_bits() {
    sampled(|| {
        let (comms, index, bytes) = (job(2, &config()), 65_536 + 7, ramp(0, 5000));
        // The second may get the memory that the first gave back.
        for _ in 0..2 {
            let mut rigs = rigs(&comms, &requirements().signals(70_000).counters(70_000));
            rigs.iter_mut().for_each(|rig| rig.write(0, 0, &bytes));
            at_once(rigs.iter(), |rig| {
                if rig.rank == 1 {
                    rig.run(&comms[1], Kernel::ProxyEcho, (1, 1), &[0, index.into(), 3, 20_000]).unwrap();
                    return assert_eq!(rig.notes(4), [3, 1, 0, 0]);
                }
                let channel = rig.device_comm.host_channel(0, 1).unwrap();
                // SAFETY: the source is not written again, and the kernel reads the target only after the signal.
                unsafe { channel.put((&rig.windows[0], 0), (&rig.windows[1], 0), 20_000) }.unwrap();
                assert_eq!(channel.signal(index, 3).and_then(|()| channel.wait(index, 1)), Ok(1));
                assert!(rig.read::<f32>(2, 0, 5000) == bytes);
            });
        }
    });
}

#[test]
fn collectives_run_beside_a_channel() {
    anywhere(|| {
        let comms = job(2, &config());
        let (rigs, rounds) = (rigs(&comms, &requirements()), if takes_turns() { 3 } else { 20 });
        at_once([true, false], |puts| {
            if puts {
                return run_on_all(
                    &comms,
                    &rigs,
                    Kernel::ProxyRing,
                    GRID,
                    &[BLOCK, WITH_SIGNAL, rounds, 100_000, 0, 1, 2],
                );
            }
            (0..3).for_each(|_| assert_sums(&comms, 100_000));
        });
        assert!(rigs.iter().all(|rig| rig.notes(2) == [rounds; 2]));
    });
}

/// The proxy's copies must pass all that is queued behind the kernel that waits for them.
#[cfg(feature = "cuda")]
#[test]
fn a_replayed_graph_puts_with_copies_and_kernels_queued_behind_it() {
    anywhere(|| {
        let comms = job(2, &config());
        let (rigs, numbers) = (rigs(&comms, &requirements()), [BLOCK, SIGNAL_IN_WINDOW, 2, 100_000, 0, 1, 2]);
        let graphs = rigs.map(|rig| rig.stream().capture(|| rig.queue(Kernel::ProxyRing, GRID, &numbers)));
        together();
        for rig in rigs.iter() {
            let (stream, notes) = (rig.stream(), rig.windows[3].address());
            for replay in 1..=2 {
                graphs[rig.rank].replay(stream);
                cuda!(cuMemcpyDtoDAsync_v2(notes + 16 * replay, notes, 16, stream.0));
            }
        }
        for rig in rigs.iter() {
            rig.stream().synchronize();
            assert_eq!((comms[rig.rank].check(), rig.notes(6)), (Ok(()), vec![2; 6]));
        }
    });
}
