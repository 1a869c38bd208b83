// SPDX-License-Identifier: Apache-2.0
//! Plans for jobs that span hosts.

use quoit_kernels::abi::Stripes;

use super::*;

#[test]
fn a_large_ring_has_a_block_for_each_of_eight_nics() {
    let planner =
        planner_for(&machines(&[8; 4], 8, on_a_switch), Config::default().algorithm(Algorithm::Ring)).unwrap();
    let plan = planner.plan(Shape { collective: Collective::Broadcast, ..all_reduce(64 << 20) });
    assert_eq!((plan.schedule, plan.blocks, planner.hosts.unwrap().rings), (Schedule::RingSimple, 8, 8));
}

#[test]
fn rank_order_is_kept_across_hosts_or_refused() {
    let config = Config::default().rank_order(true);
    let planner = planner_for(&machines(&[8; 8], 8, on_a_switch), config.clone()).unwrap();
    assert_eq!(planner.plan(all_reduce(64 << 20)).schedule, Schedule::InOrder);
    let error = planner_for(&machines(&[8; 9], 8, on_a_switch), config).unwrap_err();
    assert_eq!(error.to_string(), "invalid QUOIT_RANK_ORDER: at most 64 ranks can reduce in rank order, not 72");
}

#[test]
fn batch_invariance_costs_nothing_across_hosts() {
    for hosts in [8, 9] {
        let planners = [false, true].map(|it| {
            planner_for(&machines(&vec![8; hosts], 8, on_a_switch), Config::default().batch_invariant(it)).unwrap()
        });
        for bytes in [2, 4096, 64 << 20] {
            assert_eq!(planners[0].plan(all_reduce(bytes)), planners[1].plan(all_reduce(bytes)));
        }
    }
}

#[test]
fn a_rank_holds_no_more_memory_in_a_larger_job() {
    use quoit_kernels::abi::NetworkState;
    for hosts in [2, 16, 2048] {
        let topology = machines(&vec![8; hosts], 8, on_a_switch);
        let planner = planner_for(&topology, Config::default()).unwrap();
        let region = planner.hosts.unwrap().region;
        let directory = topology.directory(0, &topology.rings(planner.hosts.unwrap().rings as usize));
        let tables = (8 * directory.len().div_ceil(2) + 8 * programs(&vec![8; hosts], 0).len()) as u64;
        let scratch =
            u64::from(planner.layout.bytes) + NetworkState::counters(region.pairs(), region.blocks).end + tables;
        assert!(
            scratch <= Layout::most_bytes(32 << 20).into() && Layout::most_bytes(32 << 20) <= 32 << 20,
            "{hosts}: {scratch}"
        );
        assert!(region.bytes() <= 32 << 20, "{hosts}: {}", region.bytes());
    }
}

#[test]
fn tiles_do_not_shrink_as_the_job_grows() {
    for gpu_ranks in [1, 8] {
        let tiles = |ranks: usize| {
            let topology = machines(&vec![gpu_ranks; ranks / gpu_ranks], 8, on_a_switch);
            let planner = planner_for(&topology, Config::default()).unwrap();
            let ring = Planner { algorithm: Algorithm::Ring, ..planner };
            let rails = Planner { algorithm: Algorithm::Hierarchical, ..planner };
            let large = all_reduce(1 << 40);
            [planner.hosts.unwrap().region.pool_tile.into(), ring.plan(large).tile, rails.plan(large).tile]
        };
        let smallest_job = tiles(16);
        assert!(smallest_job.iter().all(|&tile| tile >= 56 << 10), "{smallest_job:?}");
        for ranks in [64, 256, 1024, 4096, 16384] {
            assert_eq!(tiles(ranks), smallest_job, "{ranks} ranks");
        }
    }
}

fn planner_across(sizes: &[usize], knobs: &str) -> Planner {
    let settings = Config::default().knobs(knobs).resolve([]).unwrap();
    Planner::agree(&machines(sizes, 8, on_a_switch), &settings, true, Capacity::ANY).unwrap()
}

#[test]
fn every_tile_fits_its_slots_and_a_program_has_no_more_than_it_may() {
    use Collective::*;
    let jobs = [vec![1; 2], vec![8; 5], vec![1, 31, 2], vec![3, 8, 8], vec![8; 512], vec![1; 3000]];
    let knobs = ["", "network_tile_bytes=128", "tile_bytes=16", "blocks=3", "network_blocks=24,network_block_bytes=16"];
    for (sizes, knobs) in jobs.iter().flat_map(|sizes| knobs.map(|knobs| (sizes, knobs))) {
        let planner = planner_across(sizes, knobs);
        let (hosts, layout) = (planner.hosts.unwrap(), planner.layout);
        for collective in [AllReduce, AllGather, ReduceScatterV, Broadcast, Reduce] {
            for bytes in (0..40).flat_map(|shift| [(1 << shift) - 1, 1 << shift, 5 << shift]) {
                let shape = Shape { collective, bytes };
                for schedule in [planner.choices.get(shape), Schedule::Hierarchical] {
                    let (plan, recipe) = across::with_program(&planner, hosts, shape, schedule);
                    let tile = plan.tile * u64::from(plan.parts * hosts.cells_in_part(collective));
                    let slot = if recipe.is_doubling { hosts.region.mailbox_tile() } else { hosts.region.tile };
                    let fits = tile <= slot.min(layout.staging.slot).min(layout.ring.slot).into();
                    let is_one_turn = u64::from(plan.blocks) * plan.tile >= hosts.share(shape);
                    let covers =
                        is_one_turn || recipe.most_tiles(quoit_kernels::abi::HostTree::new(hosts.count)).is_none();
                    let is_sound = plan.tile > 0 && plan.tile % 16 == 0 && plan.blocks <= hosts.region.blocks;
                    assert!(fits && covers && is_sound, "{} hosts, {knobs:?}, {shape:?}: {plan:?}", sizes.len());
                }
            }
        }
    }
}

/// A communicator has no time to replay its programs, so it chooses by a formula.
#[test]
fn the_schedule_that_is_chosen_is_nearly_the_best_by_the_forecast() {
    use Collective::*;
    for sizes in [vec![1; 4], vec![8; 2], vec![8; 32]] {
        let planner = planner_across(&sizes, "");
        for collective in [AllReduce, AllGather, ReduceScatter, Broadcast, Reduce] {
            for shape in (4..21).map(|shift| Shape { collective, bytes: 1 << shift }) {
                let time = |schedule| forecast(&planner, &Links::default(), schedule, shape).unwrap();
                let best = planner.model.candidates(shape).map(time).fold(f64::INFINITY, f64::min);
                assert!(time(planner.choices.get(shape)) <= 1.25 * best, "{} hosts: {shape:?}", sizes.len());
            }
        }
    }
}

#[test]
fn a_call_goes_in_lines_while_its_whole_tile_is_small() {
    let planner = planner_across(&[8; 4], "");
    let lines_tile = |collective, bytes| planner.plan(Shape { collective, bytes }).lines_tile;
    assert_eq!([0, KIB, 15 * KIB, 17 * KIB].map(|bytes| lines_tile(Collective::AllReduce, bytes)), [16, 128, 1920, 0]);
    assert_eq!([16, 400, 600].map(|bytes| lines_tile(Collective::AllGather, bytes)), [64, 1600, 0]);
    assert_eq!(planner_across(&[8; 4], "network_lines_bytes=0").plan(all_reduce(KIB)).lines_tile, 0);
}

#[test]
fn peers_with_long_messages_divide_the_stripes() {
    let planner = planner_across(&[8; 128], "");
    let stripes = |long_ends, largest| {
        let general = messages::general(&planner, Shape { collective: Collective::Messages, bytes: 0 });
        let traffic = RemoteTraffic { ends: 2 * u32::max(long_ends, 1), long_ends, largest, bytes: largest };
        let Plan { stripes: Stripes { most, wanted }, blocks, .. } = messages::with_remote(&planner, general, traffic);
        (most, wanted, blocks)
    };
    assert_eq!([stripes(0, KIB), stripes(0, 1 << 20)], [(1, 8, 1), (1, 8, 2)]);
    assert_eq!([1, 3, 100].map(|peers| stripes(peers, 64 << 20)), [(8, 8, 8), (8, 2, 8), (8, 1, 8)]);

    let all_to_all = |sizes: &[usize]| {
        planner_across(sizes, "").plan(Shape { collective: Collective::AllToAll, bytes: 64 << 20 }).stripes.most
    };
    assert_eq!([all_to_all(&[1; 2]), all_to_all(&[2; 2]), all_to_all(&[8; 2])], [8, 4, 1]);
}
