// SPDX-License-Identifier: Apache-2.0
//! What users' kernels can do within a host.

use quoit::Requirements;
use quoit_test_kernels::host::{BY_GET, BY_PACKETS, BY_POINTER, BY_PUT, NONE, REGION};
use quoit_test_kernels::{BLOCK, Kernel, THREAD, WARP, pattern};
use quoit_tests::call::Operator;
use quoit_tests::kernel::{Rig, run_on_all};
use quoit_tests::number::{Number, TYPES};
use quoit_tests::values::{any_scalar, any_values, random_for};
use quoit_tests::*;

/// On a GPU the last warp is not a whole one.
const THREADS: u32 = if ON_GPU { 83 } else { 3 };
/// Each kind of crew, and its block's size.
const CREWS: [(u64, u32); 4] = [(THREAD, 2), (WARP, THREADS), (WARP, if ON_GPU { 64 } else { 1 }), (BLOCK, THREADS)];
const BLOCKS: u32 = 2;

/// The semaphores wrap within a few rounds.
fn rigs(ranks: usize) -> (Job, Held<Rig>) {
    let comms = job(ranks, &config().testing_counters_start(5u64.wrapping_neg()));
    let requirements = Requirements::default().barriers(BLOCKS).channels(2 * BLOCKS).stamps(BLOCKS);
    let rigs = Rig::for_each(&comms, &requirements, (u64::from(BLOCKS) * REGION) as usize);
    (comms, rigs)
}

/// Each round waits for a turn where processes share a GPU.
fn rounds(wanted: u64) -> u64 {
    if takes_turns() { wanted.div_ceil(100) + 1 } else { wanted }
}

fn check_teams(comms: &Job) {
    let (size, rigs) = (comms.size(), Rig::for_each(comms, &Requirements::default(), 4096));
    run_on_all(comms, &rigs, Kernel::Teams, (1, 1), &[size as u64 + 1]);
    let mut hosts = gather(rigs.iter().map(|rig| format!("{:?}", rig.local_peers(size))));
    hosts.sort();
    hosts.dedup();
    let members = |host: &String| host.split(['[', ']', ',', ' ']).filter_map(|rank| rank.parse().ok()).collect();
    let hosts: Vec<Vec<usize>> = hosts.iter().map(members).collect();
    for rig in rigs.iter() {
        let place = |team: &[usize], rank| team.iter().position(|&member| member == rank).map_or(NONE, |at| at as u64);
        let host = rig.local_peers(size);
        let rail = hosts.iter().filter_map(|other| other.get(place(&host, rig.rank) as usize).copied()).collect();
        let mut expected = Vec::new();
        for team in [(0..size).collect(), host, rail] {
            expected.extend([team.len() as u64, place(&team, rig.rank)]);
            expected.extend((0..=size).map(|member| team.get(member).map_or(NONE, |&rank| rank as u64)));
            expected.extend((0..=size).map(|rank| place(&team, rank)));
        }
        assert_eq!(rig.notes(expected.len()), expected);
    }
}

#[test]
fn teams_know_their_members() {
    anywhere(|| check_teams(&job(4, &config())));
}

#[test]
fn hosts_may_be_unequal_and_interleaved() {
    limited(|| check_teams(&posing("abacba", |_| config())));
}

#[test]
fn a_crew_sums_its_threads() {
    anywhere(|| {
        let (comms, rigs) = rigs(1);
        for (kind, threads) in CREWS.into_iter().chain([(BLOCK, 1), (BLOCK, if ON_GPU { 256 } else { 5 })]) {
            run_on_all(&comms, &rigs, Kernel::Sum, (1, threads), &[kind]);
            let size = match kind {
                WARP if ON_GPU => u64::from((threads - 1) % 32 + 1),
                BLOCK => threads.into(),
                _ => 1,
            };
            let expected = [size, size * (size + 1) / 2, size * (size + 1)].repeat(size as usize);
            rigs.iter().for_each(|rig| assert_eq!(rig.notes(expected.len()), expected));
        }
    });
}

/// Passes `bytes` bytes round each host, and checks that no other byte of the destination was written.
fn check_ring(comms: &Job, rigs: &mut Held<Rig>, (kind, threads): (u64, u32), way: u64, rounds: u64, shape: [u64; 3]) {
    let [bytes, from, to] = shape;
    rigs.iter_mut().for_each(|rig| rig.write(1, 0, &[0u8; REGION as usize]));
    together();
    run_on_all(comms, rigs, Kernel::Ring, (BLOCKS, threads), &[kind, way, rounds, bytes, from, to]);
    for rig in rigs.iter() {
        let local_peers = rig.windows[0].handle().host_size();
        let previous = (rig.windows[0].handle().host_rank() + local_peers - 1) % local_peers;
        let mut expected = vec![0; to as usize];
        expected.extend((0..bytes as u32).map(|index| pattern(previous, rounds as u32 - 1, index)));
        expected.resize(REGION as usize, 0);
        assert_eq!(rig.notes(BLOCKS as usize), [rounds; BLOCKS as usize], "crew {kind}, way {way}, {shape:?}");
        assert!(rig.read::<u8>(1, 0, REGION as usize) == expected, "crew {kind}, way {way}, {shape:?}");
    }
}

#[test]
fn every_crew_moves_any_bytes_in_every_way() {
    anywhere(|| {
        let (comms, mut rigs) = rigs(3);
        let shapes = [[0, 0, 0], [1, 5, 9], [16, 0, 0], [1000, 4, 8], [9003, 3, 19], [777, 1, 2]];
        // On the CPU a warp is a thread.
        let crews = CREWS.into_iter().filter(|&(kind, _)| ON_GPU || kind != WARP);
        for (crew, shape) in share_of(crews.flat_map(|crew| shapes.map(|shape| (crew, shape)))) {
            for way in [BY_PUT, BY_GET, BY_POINTER, BY_PACKETS] {
                check_ring(&comms, &mut rigs, crew, way, 2, shape);
            }
        }
    });
}

#[test]
fn data_always_precedes_its_signal() {
    anywhere(|| {
        let (comms, mut rigs) = rigs(4);
        let (threads, rounds, bytes) = if ON_GPU { (256, rounds(5000), REGION / 2) } else { (1, 100, 4096) };
        for way in [BY_PUT, BY_GET, BY_POINTER, BY_PACKETS] {
            check_ring(&comms, &mut rigs, (BLOCK, threads), way, rounds, [bytes, 0, 0]);
        }
    });
}

#[test]
fn a_barrier_shows_every_mates_copy() {
    anywhere(|| {
        let ((comms, rigs), rounds) = (rigs(4), rounds(if ON_GPU { 200 } else { 10 }));
        for (kind, threads) in CREWS {
            run_on_all(&comms, &rigs, Kernel::Barrier, (BLOCKS, threads), &[kind, rounds, 1004]);
            rigs.iter().for_each(|rig| assert_eq!(rig.notes(2), [rounds * rig.local_peers(4).len() as u64; 2]));
        }
    });
}

#[test]
fn threads_swap_packets_with_all_mates_across_launches() {
    anywhere(|| {
        let ((comms, rigs), rounds) = (rigs(3), rounds(if ON_GPU { 1001 } else { 21 }));
        for _ in 0..3 {
            run_on_all(&comms, &rigs, Kernel::Packets, (1, THREADS), &[rounds]);
            rigs.iter().for_each(|rig| assert_eq!(rig.notes(THREADS as usize), [rounds; THREADS as usize]));
        }
    });
}

fn check_reductions<T: Number>(comms: &Job, rigs: &mut Held<Rig>, code: usize) {
    use Operator::*;
    const EACH: usize = if ON_GPU { 301 } else { 53 };
    let (size, element) = (comms.size(), size_of::<T>());
    for (number, operator) in [Sum, Product, Min, Max, Average, PreMulSum].into_iter().enumerate() {
        // An even case is aligned alike at both ends, and moves whole packs.
        for case in (2 * (code + number)..).take(if ON_GPU || operator == Sum { 2 } else { 1 }) {
            let (kind, threads) = CREWS[case / 2 % CREWS.len()];
            let (from, to) = (element, element * (1 + case % 2));
            let inputs = |rank| any_values::<T>(&mut random_for(rank, case as u64), size * EACH);
            let factor = |rank| any_scalar::<T>(&mut random_for(rank, !case as u64));
            for rig in rigs.iter_mut() {
                rig.write(0, from, &inputs(rig.rank));
                rig.write(1, 0, &vec![T::with_bits(1); size * EACH + 3]);
                rig.write(2, 0, &[factor(rig.rank)]);
            }
            let numbers = [code, number, EACH, element, from, to].map(|number| number as u64);
            run_on_all(comms, rigs, Kernel::Reduce, (1, threads), &[&[kind][..], &numbers].concat());
            for rig in rigs.iter() {
                let local_peers = rig.local_peers(size);
                let (inputs, factors): (Vec<_>, Vec<_>) =
                    local_peers.iter().map(|&local_peer| (inputs(local_peer), factor(local_peer))).unzip();
                let results = &reference::reduce(operator, &inputs, &factors)[..local_peers.len() * EACH];
                let expected = [&[T::with_bits(1)], results, &[T::with_bits(1)]].concat();
                let got = rig.read::<T>(1, to - element, expected.len());
                let differs = |(got, expected): (&T, T)| got.bits_but_for_payload() != expected.bits_but_for_payload();
                assert_eq!(got.iter().zip(expected).position(differs), None, "{operator:?} of {}", T::DATA_TYPE);
            }
        }
    }
}

#[test]
fn every_type_and_operator_reduces_over_the_host() {
    anywhere(|| {
        for (ranks, types) in [(5, &TYPES[..]), (2, &TYPES[6..9])] {
            let (comms, mut rigs) = rigs(ranks);
            for data_type in share_of(types.iter().copied()) {
                let code = TYPES.iter().position(|&known| known == data_type).unwrap();
                with_type!(data_type, check_reductions(&comms, &mut rigs, code));
            }
        }
    });
}

#[test]
fn a_sum_goes_to_one_place_and_is_scaled_in_place() {
    anywhere(|| {
        let ((comms, mut rigs), count) = (rigs(3), 4099);
        for rig in rigs.iter_mut() {
            rig.write(0, 0, &ramp(rig.rank, count));
            rig.write(2, 0, &[0.5f32]);
        }
        for threads in [1, THREADS] {
            run_on_all(&comms, &rigs, Kernel::ReduceToOne, (1, threads), &[count as u64]);
            for rig in rigs.iter() {
                let ramps: Vec<_> = rig.local_peers(3).into_iter().map(|local_peer| ramp(local_peer, count)).collect();
                let halves = (0..count).map(|index| ramps.iter().map(|ramp| ramp[index]).sum::<f32>() / 2.0);
                assert!(rig.read::<f32>(1, 0, count + 1).into_iter().eq(halves.chain([0.0])));
            }
        }
    });
}

#[test]
fn requirements_that_differ_or_are_too_large_are_refused_on_all_ranks() {
    anywhere(|| {
        at_once(&job(2, &config()), |comm| {
            let barriers = |count| comm.device_communicator(&Requirements::default().barriers(count));
            assert_refused(barriers(comm.rank() as u32), "rank 1 gave Requirements { barriers: 1");
            assert_refused(barriers(comm.rank() as u32 * 70_000), "70000 barriers is more than 65536");
            let reason = if ON_GPU { "not the CPU" } else { "a grid of 0 x 1 is not" };
            assert_refused(barriers(1).unwrap().run(0, 1, |_| {}), reason);
        });
    });
}

#[cfg(feature = "cuda")]
#[test]
fn replayed_graphs_keep_their_counts() {
    anywhere(|| {
        let (comms, rigs) = rigs(3);
        let capture = |rig: &Rig| {
            rig.stream().capture(|| {
                rig.queue(Kernel::Barrier, (BLOCKS, THREADS), &[BLOCK, 1, 1004]);
                rig.queue(Kernel::Ring, (BLOCKS, THREADS), &[WARP, BY_PUT, 1, 100, 0, 8192]);
                rig.queue(Kernel::Packets, (1, THREADS), &[3]);
            })
        };
        let graphs = rigs.map(capture);
        together();
        for _ in 0..rounds(20) {
            rigs.iter().zip(graphs.iter()).for_each(|(rig, graph)| graph.replay(rig.stream()));
        }
        for rig in rigs.iter() {
            rig.stream().synchronize();
            assert_eq!(rig.notes(THREADS as usize), [3; THREADS as usize]);
        }
        comms.synchronize();
    });
}
