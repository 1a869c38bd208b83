// SPDX-License-Identifier: Apache-2.0
//! Plans on one host, and the helpers of all the planner's tests.

mod across_hosts;

use quoit_kernels::Kernel;
use quoit_kernels::abi::{Collective, INBOX_BYTES, Layout, Schedule};

use super::choices::{COLLECTIVES, Choices};
use super::ll128::Ll128;
use super::types::WARP;
use super::*;
use crate::Algorithm;
use crate::Config;
use crate::base::call::Extent;
use crate::base::topology::Link;
use crate::base::topology::Topology;
use crate::base::topology::tests::{bridged_pairs, machines, no_peer_access, on_a_switch, two_sockets};
use crate::base::tuning::Knobs;
use crate::base::tuning::{Links, Tuning};
use crate::device::Capacity;

const KIB: u64 = 1 << 10;

fn planner_with(ranks: usize, link: Link, config: Config) -> Planner {
    let topology = Topology::new(&[(0..ranks).collect()], |_, _| Some(link), |_| 0);
    Planner::agree(
        &topology,
        &config.resolve([]).unwrap(),
        true,
        Capacity { all: 132, each: 132 / ranks, ..Capacity::ANY },
    )
    .unwrap()
}

fn planner(ranks: usize, link: Link) -> Planner {
    planner_with(ranks, link, Config::default())
}

/// A call in place, on an aligned buffer that peers can address.
fn call_of(shape: Shape) -> CollectiveCall {
    let buffer = Extent { address: 1 << 20, bytes: shape.bytes };
    CollectiveCall {
        shape,
        is_float_sum: true,
        input: buffer,
        output: buffer,
        may_lend: Lending::Addresses,
        has_aligned_parts: true,
        largest_part: None,
        needs_own_launch: false,
    }
}

impl Planner {
    fn plan(&self, shape: Shape) -> Plan {
        select::shared(self, shape)
    }

    fn select(&self, task: Task) -> Plan {
        select(task, self, Local { ranks: self.ranks as usize, multicasts: false, windows: &|| Windows::None })
    }

    fn select_messages(&self, count: usize, largest: u64) -> Plan {
        let group = MessageGroup {
            count,
            largest,
            shares_an_end: false,
            has_receives: true,
            remote: RemoteTraffic::default(),
            has_upstream: false,
        };
        self.select(Task::Messages(group))
    }
}

fn all_reduce(bytes: u64) -> Shape {
    Shape { collective: Collective::AllReduce, bytes }
}

#[test]
fn the_schedule_follows_the_size_and_the_link() {
    let schedules = |planner: Planner| [KIB, 256 * KIB, 16 << 20].map(|bytes| planner.plan(all_reduce(bytes)).schedule);
    use Schedule::*;
    assert_eq!(schedules(planner(8, Link::Nvlink)), [OneShot, TwoShot, Direct]);
    assert_eq!(schedules(Planner { direct: false, ..planner(8, Link::Nvlink) }), [OneShot, TwoShot, Staged]);
    assert_eq!(schedules(planner(8, Link::Pcie)), [OneShot, Direct, Direct]);
    let gathering = planner(8, Link::Pcie).plan(Shape { collective: Collective::AllGather, bytes: 16 << 20 });
    assert_eq!(gathering.schedule, RingSimple);
    assert_eq!(schedules(planner_with(8, Link::Pcie, Config::default().rank_order(true))), [OneShot, Direct, Direct]);
}

#[test]
fn through_host_memory_calls_keep_rank_order_and_take_few_blocks() {
    use Schedule::*;
    for ranks in [2, 4, 8] {
        let planner = planner(ranks, Link::ThroughHost);
        assert_eq!([KIB, 1 << 20].map(|bytes| planner.plan(all_reduce(bytes)).schedule), [OneShot, Staged]);
        for (collective, shift) in COLLECTIVES.iter().flat_map(|&it| (0..30).map(move |shift| (it, shift))) {
            let plan = planner.plan(Shape { collective, bytes: 1 << shift });
            let most_blocks = if plan.schedule == Staged { 4 } else { 8 };
            assert!(matches!(plan.schedule, OneShot | TwoShot | Staged) && plan.blocks <= most_blocks, "{plan:?}");
            assert!(plan.kernel.runs_through_host(), "{plan:?}");
        }
        // The root writes it once, for all.
        let broadcast = planner.plan(Shape { collective: Collective::Broadcast, bytes: 16 << 20 }).flow;
        assert!(broadcast.has_one_phase() && broadcast.piece == 16 << 20, "{broadcast:?}");
    }
}

/// For 2, 4 and 8 ranks: the largest count, in KiB and a power of two, that goes in one shot, and that goes in one or two.
#[test]
fn ranks_on_one_gpu_get_the_schedules_that_measured_best() {
    let limits = |collective| {
        [2, 4, 8].map(|ranks| {
            let planner = planner(ranks, Link::SameGpu);
            let schedule = |kib: &u64| planner.plan(Shape { collective, ..all_reduce(kib * KIB) }).schedule;
            let largest =
                |wanted: &[Schedule]| (0..20).map(|shift| 1 << shift).rfind(|kib| wanted.contains(&schedule(kib)));
            [largest(&[Schedule::OneShot]), largest(&[Schedule::OneShot, Schedule::TwoShot])].map(Option::unwrap)
        })
    };
    let expected = [
        (Collective::AllReduce, [[512, 1024], [128, 1024], [64, 512]]),
        (Collective::AllGather, [[512, 512], [256, 256], [128, 128]]),
        (Collective::ReduceScatter, [[512, 512], [256, 256], [128, 128]]),
        (Collective::Broadcast, [[512, 1024], [128, 1024], [32, 1024]]),
        (Collective::Reduce, [[512, 1024], [128, 1024], [32, 1024]]),
        (Collective::Gather, [[512, 512], [256, 256], [128, 128]]),
        (Collective::Scatter, [[512, 512], [256, 256], [128, 128]]),
        (Collective::AllToAll, [[512, 512], [256, 256], [128, 128]]),
    ];
    assert_eq!(COLLECTIVES.map(|collective| (collective, limits(collective))), expected);
}

#[test]
fn a_reduce_scatter_that_outgrows_ll128_is_staged_while_it_is_small() {
    let planner = planner_with(4, Link::SameGpu, Config::default().max_blocks(8));
    let schedule = |bytes| planner.plan(Shape { collective: Collective::ReduceScatter, ..all_reduce(bytes) }).schedule;
    assert_eq!([256 * KIB, 512 * KIB].map(schedule), [Schedule::Staged, Schedule::Direct]);
}

#[test]
fn an_uneven_all_to_all_takes_the_small_kernel_while_a_few_ranks_have_short_parts() {
    let shape = Shape { collective: Collective::AllToAllV, bytes: 0 };
    let plan = |ranks, largest| {
        let call = CollectiveCall { largest_part: Some(largest), ..call_of(shape) };
        Some(planner(ranks, Link::Nvlink).select(Task::Collectives(&[call])))
            .filter(|plan| plan.kernel == Kernel::SmallAllToAllV)
    };
    let grids = [(8, 0), (8, 256), (8, 4 * KIB), (8, 64 * KIB), (8, 256 * KIB), (9, 256)]
        .map(|(ranks, largest)| plan(ranks, largest).map(|plan| (plan.blocks, plan.threads)));
    assert_eq!(grids, [Some((1, 288)), Some((1, 288)), Some((4, 544)), Some((16, 544)), None, None]);
}

#[test]
fn a_middling_message_is_spread_over_the_blocks() {
    let grids = |ranks, knobs: &str| {
        let planner = planner_with(ranks, Link::Nvlink, Config::default().max_blocks(16).knobs(knobs));
        [KIB, 32 * KIB, 128 * KIB, 257 * KIB].map(|bytes| {
            let plan = planner.select_messages(2, bytes);
            (plan.kernel == Kernel::SmallMessages, plan.blocks)
        })
    };
    assert_eq!(grids(2, ""), [(true, 1), (true, 4), (true, 16), (false, 16)]);
    assert_eq!(grids(8, "message_lines_bytes=128K"), grids(2, ""));
    assert_eq!(grids(2, "message_lines_bytes=1K"), [(true, 1), (false, 4), (false, 16), (false, 16)]);
}

#[test]
fn up_to_eight_ranks_of_a_host_have_a_full_inbox_for_each_other() {
    for (ranks, algorithm) in (1..=8).flat_map(|ranks| [Algorithm::Auto, Algorithm::Ring].map(|it| (ranks, it))) {
        let config = Config::default().algorithm(algorithm);
        let one_host =
            [Link::Nvlink, Link::Pcie, Link::ThroughHost].map(|link| planner_with(ranks, link, config.clone()));
        let many_hosts =
            [2, 256].map(|hosts| planner_for(&machines(&vec![ranks; hosts], 8, on_a_switch), config.clone()));
        for planner in one_host.into_iter().chain(many_hosts.map(Result::unwrap)) {
            assert_eq!(planner.layout.inbox(0).len() as u64, INBOX_BYTES, "{:?}", planner.layout);
            assert!(planner.hosts.is_none_or(|hosts| hosts.region.inbox().count() as u64 > INBOX_BYTES * 3 / 2));
        }
    }
}

#[test]
fn any_limit_on_lines_leaves_the_scratch_no_larger() {
    for ranks in [1, 2, 3, 8, 64] {
        let usual = planner(ranks, Link::Nvlink).layout;
        for bytes in [0, 1, 100, 4096, 128 << 10, 1 << 20] {
            let layout = usual.with_short_messages(ranks as u32, bytes);
            let [.., queues] = layout.payload();
            assert_eq!(queues.len(), 2 * ranks * (u32::from(layout.blocks) * layout.pairs.slot) as usize);
            assert_eq!(queues.end + 2 * ranks * layout.pair_lines.slot as usize, layout.bytes as usize);
            assert!(layout.bytes <= usual.bytes && layout.largest_tile() >= 64, "{layout:?}");
        }
    }
}

#[test]
fn the_root_of_a_large_broadcast_or_reduce_owns_no_slice() {
    for (ranks, collective) in
        [3, 4, 8].into_iter().flat_map(|ranks| [Collective::Broadcast, Collective::Reduce].map(|c| (ranks, c)))
    {
        let flow = planner(ranks, Link::Nvlink).plan(Shape { collective, bytes: (16 << 20) + 4 }).flow;
        assert!(flow.spares_root && flow.piece * (ranks as u64 - 1) >= flow.bytes, "{flow:?}");
    }
}

/// That is what NVLink carries while a fence and a flag take their 7 µs.
#[test]
fn a_step_of_a_staged_all_reduce_sends_over_two_and_a_half_megabytes() {
    for ranks in [2, 4, 8] {
        let plan =
            planner_for(&machines(&[ranks], 1, on_a_switch), Config::default()).unwrap().plan(all_reduce(1 << 30));
        assert!(2 * (ranks as u64 - 1) * u64::from(plan.blocks) * plan.tile > 2_500_000, "{plan:?}");
    }
}

#[test]
fn a_general_kernel_that_waits_with_all_its_blocks_takes_an_eighth_of_the_gpu() {
    for algorithm in [Algorithm::Direct, Algorithm::Ring, Algorithm::RingLl] {
        let planner = planner_with(2, Link::Nvlink, Config::default().algorithm(algorithm));
        assert_eq!([(2 << 20) - 4, 2 << 20].map(|bytes| planner.plan(all_reduce(bytes)).blocks), [16, 24]);
    }
}

#[test]
fn a_long_staged_call_is_pipelined_and_a_short_one_is_not() {
    for ranks in [2, 4, 8] {
        let planner = Planner { algorithm: Algorithm::Staged, ..planner(ranks, Link::Nvlink) };
        assert_eq!([KIB << 10, 256 << 20].map(|bytes| planner.plan(all_reduce(bytes)).flow.lag), [1, 2]);
    }
}

#[test]
fn large_calls_and_messages_of_many_blocks_wait_for_their_peers_in_one_warp() {
    let planner = planner(2, Link::Nvlink);
    let awaits =
        |planner: Planner, bytes| planner.select(Task::Collectives(&[call_of(all_reduce(bytes))])).awaits_peers;
    assert_eq!([KIB, KIB << 10, 2 << 20, 1 << 30].map(|bytes| awaits(planner, bytes)), [false, false, true, true]);
    assert!(!awaits(Planner { chains_launches: false, ..planner }, 1 << 30));
    for bytes in (0..32).map(|shift| 1 << shift) {
        let plan = planner.select_messages(1, bytes);
        assert_eq!(plan.awaits_peers, plan.blocks > 4, "{plan:?}");
    }
}

#[test]
fn no_plan_takes_more_than_an_eighth_of_a_gpu_with_58_multiprocessors() {
    for (ranks, link) in [(2, Link::Pcie), (2, Link::SameGpu), (4, Link::Nvlink), (8, Link::Pcie)] {
        let topology = Topology::new(&[(0..ranks).collect()], |_, _| Some(link), |_| 0);
        let settings = Config::default().resolve([]).unwrap();
        let planner =
            Planner::agree(&topology, &settings, true, Capacity { all: 58, each: 58, ..Capacity::ANY }).unwrap();
        for &collective in COLLECTIVES.iter().chain(&[Collective::AllToAllV, Collective::Messages]) {
            let blocks = (0..32).map(|shift| planner.plan(Shape { collective, bytes: 1 << shift }).blocks);
            assert_eq!(blocks.max(), Some(7), "{collective:?}");
        }
    }
}

#[test]
fn sharing_a_gpu_earns_no_shortcut() {
    for algorithm in [Algorithm::OneShot, Algorithm::TwoShot, Algorithm::Direct, Algorithm::Staged] {
        let planners = [Link::SameGpu, Link::Nvlink].map(|link| Planner { algorithm, ..planner(4, link) });
        for shift in 0..32 {
            assert_eq!(planners[0].plan(all_reduce(1 << shift)), planners[1].plan(all_reduce(1 << shift)));
        }
    }
}

#[test]
fn a_tuning_file_moves_the_thresholds() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "quoit_tuning = 1\n[nvlink]\nflagged_gbs = 0.1\n").unwrap();
    let planners =
        [Config::default(), Config::default().tuning(file.path())].map(|it| planner_with(4, Link::Nvlink, it));
    assert_eq!(planners.map(|planner| planner.plan(all_reduce(KIB)).schedule), [Schedule::OneShot, Schedule::Direct]);
}

fn assert_plans_are_sound(knobs: Knobs, sizes: &[u64]) {
    use Algorithm::*;
    for ranks in [1, 2, 3, 8, 9, 64] {
        let mut usual = Planner { knobs, ..planner(ranks, Link::Nvlink) };
        usual.model.ll128 = usual.ll128();
        let choices = Choices::new(usual.model, &Tuning { knobs, links: Links::default() });
        for algorithm in [Auto, OneShot, TwoShot, Direct, Staged, Ring, RingLl] {
            let planner = Planner { algorithm, choices, ..usual };
            let collectives = COLLECTIVES.iter().chain(&[Collective::AllGatherV, Collective::ReduceScatterV]);
            for (collective, &bytes) in collectives.flat_map(|&c| sizes.iter().map(move |bytes| (c, bytes))) {
                assert_plan_is_sound(&planner, Shape { collective, bytes });
            }
        }
    }
}

fn assert_plan_is_sound(planner: &Planner, shape: Shape) {
    let (plan, layout, bytes) = (planner.plan(shape), planner.layout, shape.bytes);
    let blocks = u64::from(plan.blocks);
    assert!((1..=planner.most_blocks(plan.kernel)).contains(&blocks), "{plan:?}");
    assert!((1..=plan.kernel.max_threads()).contains(&plan.threads) && plan.threads % WARP == 0, "{plan:?}");
    let is_uneven_ll128 = [Kernel::UnevenLl128x2, Kernel::UnevenLl128x4, Kernel::UnevenLl128x8].contains(&plan.kernel);
    let reads_a_list = is_uneven_ll128 || [Kernel::LowLatency, Kernel::Bulk, Kernel::Ring].contains(&plan.kernel);
    assert!(if shape.collective.has_counts() { reads_a_list } else { !is_uneven_ll128 }, "{plan:?}");
    if is_uneven_ll128 || Some(plan.kernel) == Ll128::kernel_for(planner.ranks) {
        let (tiles, shots) = (plan.flow.piece.div_ceil(960), if plan.schedule == Schedule::TwoShot { 2 } else { 1 });
        assert!(
            tiles <= blocks * u64::from(plan.threads / WARP) && tiles * shots * KIB <= layout.ll128.slot.into(),
            "{plan:?}"
        );
        return;
    }
    if ![Kernel::LowLatency, Kernel::Bulk, Kernel::Ring].contains(&plan.kernel) {
        assert!(bytes <= planner.model.ll_bytes && bytes <= blocks * u64::from(plan.threads) * 8, "{plan:?}");
        return;
    }
    assert!(plan.flow.piece * u64::from(planner.ranks) >= bytes && plan.tile > 0 && plan.tile % 16 == 0, "{plan:?}");
    let (needed, slot) = match plan.schedule {
        Schedule::OneShot => (2 * blocks * plan.tile, layout.lines.slot),
        Schedule::TwoShot => (4 * blocks * plan.tile, layout.lines.slot),
        Schedule::Direct | Schedule::Staged => {
            (plan.tile * if plan.flow.has_one_phase() { 1 } else { 2 }, 2 * layout.staging.slot)
        }
        Schedule::RingSimple => (plan.tile, layout.ring.slot),
        Schedule::RingLl => (2 * plan.tile, layout.ring_lines.slot),
        _ => panic!("{plan:?}"),
    };
    assert!(needed <= slot.into(), "{plan:?}");
}

#[test]
fn every_plan_fits_its_scratch_and_covers_its_call() {
    let sizes: Vec<_> = (0..50).flat_map(|shift| [(1 << shift) - 1, 1 << shift, 3 << shift]).collect();
    assert_plans_are_sound(Knobs::default(), &sizes);
}

#[test]
fn no_knob_can_make_a_plan_unsound() {
    for knob in crate::base::tuning::KNOBS {
        let (least, most) = (*knob.range.start(), *knob.range.end());
        for value in [least, (least + 101).min(most), most] {
            let mut knobs = Knobs::default();
            (knob.set)(&mut knobs, value);
            assert_plans_are_sound(knobs, &[0, 1, 1000, 40_000, 1 << 20, 3 << 20, 1 << 45]);
        }
    }
}

#[test]
fn knobs_reach_the_plan() {
    let config = Config::default().knobs("one_shot_bytes=0, two_shot_bytes=0, blocks=3, threads=100, tile_bytes=1000");
    let plan = planner_for(&machines(&[4], 1, on_a_switch), config).unwrap().plan(all_reduce(128 * KIB));
    assert_eq!((plan.schedule, plan.blocks, plan.threads, plan.tile), (Schedule::Direct, 3, 96, 992));
}

fn planner_for(topology: &Topology, config: Config) -> crate::Result<Planner> {
    Planner::agree(topology, &config.resolve([]).unwrap(), true, Capacity::ANY)
}

#[test]
fn each_described_machine_gets_its_schedules() {
    use Schedule::*;
    let cases = [
        (machines(&[8], 1, on_a_switch), [OneShot, Direct]),
        (machines(&[4], 1, bridged_pairs), [OneShot, Direct]),
        (machines(&[8], 1, two_sockets), [Doubling, Hierarchical]),
        (machines(&[4], 1, no_peer_access), [Doubling, Hierarchical]),
        (machines(&[8, 8], 8, on_a_switch), [Doubling, Hierarchical]),
        (machines(&[8; 4], 8, on_a_switch), [Doubling, Hierarchical]),
        (machines(&[8, 8, 2], 8, on_a_switch), [Doubling, Hierarchical]),
    ];
    for (topology, expected) in cases {
        let planner = planner_for(&topology, Config::default()).unwrap();
        assert_eq!([KIB, 64 << 20].map(|bytes| planner.plan(all_reduce(bytes)).schedule), expected, "{topology:?}");
    }
}

/// Calls of 1 KiB, each on a buffer of its own.
fn group_of(collectives: &[Collective]) -> Vec<CollectiveCall> {
    let call = |(place, &collective)| {
        let buffer = Extent { address: place * KIB, bytes: KIB };
        CollectiveCall { input: buffer, output: buffer, ..call_of(Shape { collective, bytes: KIB }) }
    };
    (1..).zip(collectives).map(call).collect()
}

#[test]
fn a_group_is_cut_into_chains_and_fused_groups() {
    use Collective::*;
    let calls = group_of(&[Broadcast, AllReduce, Gather, AllReduce, AllReduce, AllReduce, Reduce, AllGatherV]);
    let planner = planner(4, Link::Nvlink);
    let launches = [0, 3, 6, 7].map(|first| planner.select(Task::Collectives(&calls[first..])));
    let expected = [(Kernel::LowLatency, 3), (Kernel::FusedGroup, 3), (Kernel::Small4, 1), (Kernel::UnevenLl128x4, 1)];
    assert_eq!(launches.map(|plan| (plan.kernel, plan.calls)), expected);
}

#[test]
fn a_large_call_lends_what_it_can_and_takes_the_kernel_that_suits_that() {
    use Kernel::*;
    let planner = planner(4, Link::Nvlink);
    let selected = |may_lend, address, windows, multicasts| {
        let mut call = CollectiveCall { may_lend, ..call_of(all_reduce(16 << 20)) };
        call.input.address = address;
        let plan = select(Task::Collectives(&[call]), &planner, Local { ranks: 4, multicasts, windows: &|| windows });
        (plan.kernel, plan.lending)
    };
    assert_eq!(selected(Lending::Addresses, 16, Windows::Plain, false), (Bulk, Lending::Addresses));
    assert_eq!(selected(Lending::Addresses, 16, Windows::Multicast, true), (MulticastAllReduce, Lending::Windows));
    assert_eq!(selected(Lending::Windows, 16, Windows::Plain, true), (Bulk, Lending::Windows));
    assert_eq!(selected(Lending::Windows, 16, Windows::None, false), (StagedAligned, Lending::None));
    assert_eq!(selected(Lending::None, 16, Windows::Multicast, true), (StagedAligned, Lending::None));
    assert_eq!(selected(Lending::None, 4, Windows::None, false), (Bulk, Lending::None));
}

#[test]
fn tracing_changes_no_plan() {
    let folder = tempfile::tempdir().unwrap();
    let fused = group_of(&[Collective::AllReduce; 5]);
    let mut kernels = Vec::new();
    for sizes in [&[2][..], &[4], &[8], &[16], &[8, 8]] {
        let plans = |config| {
            let planner = planner_for(&machines(sizes, 1, on_a_switch), config).unwrap();
            let mut plans = vec![planner.select(Task::Collectives(&fused))];
            for bytes in (0..30).map(|shift| 1 << shift) {
                plans.push(planner.select_messages(2, bytes));
                for &collective in COLLECTIVES.iter().chain(&[Collective::AllGatherV, Collective::AllToAllV]) {
                    let largest_part = (collective == Collective::AllToAllV).then_some(bytes);
                    let call = CollectiveCall {
                        may_lend: Lending::None,
                        largest_part,
                        ..call_of(Shape { collective, bytes })
                    };
                    plans.push(planner.select(Task::Collectives(&[call])));
                }
            }
            (planner.layout, plans)
        };
        let traced = plans(Config::default().trace(folder.path().join("trace.json")));
        assert_eq!(traced, plans(Config::default()));
        kernels.extend(traced.1.iter().map(|plan| if plan.awaits_peers { Kernel::AwaitPeers } else { plan.kernel }));
    }
    use Kernel::*;
    for kernel in
        [SmallAllReduce2, Small8, Ll128x4, FusedGroup, StagedAligned, SmallMessages, SmallAllToAllV, AwaitPeers]
    {
        assert!(kernels.contains(&kernel), "{kernel:?}");
    }
}
