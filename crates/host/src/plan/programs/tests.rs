// SPDX-License-Identifier: Apache-2.0
//! Proves programs by replaying them, and shows that the proof fails for broken ones.

use quoit_kernels::abi::Collective::{self, *};
use quoit_kernels::abi::{Guard, HostTree, Key, Operands, Step};

use super::steps::Writer;
use super::symbols::Flaw;
use super::*;
use crate::plan::flows::has_pieces;

/// Makes a replay's time the number of hops on its longest path.
struct Hops;

impl Costs for Hops {
    fn hop(&self) -> f64 {
        1.0
    }

    fn work(&self, _: &Step, _: Operands, _: u32) -> Work {
        Work::default()
    }
}

/// Hosts of several sizes.
fn sizes_of(hosts: u32) -> Vec<usize> {
    (0..hosts as usize).map(|host| 8 - host * host % 5).collect()
}

/// Enough for every place to have a tile while the pipeline is full, after which rounds repeat.
fn tiles_for(recipe: Recipe, tree: HostTree) -> u32 {
    let (places, depth) = (1 << recipe.tree_levels, 4 * tree.levels() + 4);
    recipe
        .most_tiles(tree)
        .unwrap_or(places + if has_pieces(recipe.collective) { depth.next_multiple_of(places) } else { depth })
}

/// Every program of a job, with so many of its roots, evenly spread.
fn prove(hosts: u32, roots: u32) {
    let (sizes, tree) = (sizes_of(hosts), HostTree::new(hosts));
    for recipe in Recipe::all(tree) {
        let mut calls = Call::on_every_host(&sizes, recipe, tiles_for(recipe, tree));
        let roots = if matches!(recipe.collective, Broadcast | Reduce) { roots.min(hosts) } else { 1 };
        for root in (1..=roots).map(|share| share * hosts / roots - 1) {
            let first_place = if has_pieces(recipe.collective) { 0 } else { root % 8 };
            calls.iter_mut().for_each(|call| (call.root, call.first_place) = (root, first_place));
            assert_eq!(replay(&sizes, &calls, &Hops).err(), None, "{hosts} hosts, root {root}: {recipe:?}");
        }
    }
}

#[test]
fn every_program_is_right_on_up_to_33_hosts_with_every_root() {
    (2..=33).for_each(|hosts| prove(hosts, hosts));
}

#[test]
fn every_program_is_right_on_some_larger_jobs_of_up_to_4096_gpus() {
    [100, 257, 512].into_iter().for_each(|hosts| prove(hosts, 2));
}

#[test]
#[ignore = "takes minutes"]
fn every_program_is_right_on_every_number_of_hosts_up_to_512() {
    (34..=512).for_each(|hosts| prove(hosts, 3));
}

#[test]
fn a_call_with_few_tiles_or_none_is_right_too() {
    for hosts in 2..=12 {
        let (sizes, tree) = (sizes_of(hosts), HostTree::new(hosts));
        for recipe in Recipe::all(tree) {
            for tiles in 0..if recipe.most_tiles(tree).is_some() { 1 } else { 12 } {
                let outcome = replay(&sizes, &Call::on_every_host(&sizes, recipe, tiles), &Hops);
                assert_eq!(outcome.err(), None, "{hosts} hosts, {tiles} tiles: {recipe:?}");
            }
        }
    }
}

#[test]
fn a_small_call_takes_one_hop_for_each_doubling_of_the_hosts() {
    for (hosts, hops) in [(2, 1.0), (3, 2.0), (5, 3.0), (8, 3.0), (32, 5.0), (33, 6.0), (512, 9.0), (4096, 12.0)] {
        let sizes = vec![1; hosts];
        for collective in [AllReduce, AllGather, ReduceScatter, Broadcast, Reduce] {
            let calls = Call::on_every_host(&sizes, Recipe::doubling(collective), 1);
            assert_eq!(replay(&sizes, &calls, &Hops), Ok(hops), "{collective:?} on {hosts} hosts");
        }
    }
}

/// The least possible is 2 (h - 1) / h for an all-reduce, and half that for the others.
#[test]
fn a_large_call_sends_no_more_than_the_least_possible_for_the_next_power_of_two() {
    for hosts in 2..=33u32 {
        let (sizes, tree, places) = (sizes_of(hosts), HostTree::new(hosts), hosts.next_power_of_two());
        for (collective, passes) in [(AllReduce, 2), (AllGather, 1), (ReduceScatter, 1)] {
            for call in Call::on_every_host(&sizes, Recipe::pipeline(collective, tree, 0), places) {
                let keys = || (0..places).map(|tile| Key::new(tile, 0));
                let count = |guard: fn(&Step) -> Guard| {
                    call.steps.iter().flat_map(|step| keys().filter(move |&key| guard(step).admits(key))).count() as u32
                };
                let most = count(|step| step.sends).max(count(|step| step.receives));
                assert!(most <= passes * (places - 1), "{collective:?} on {hosts} hosts: {most} tiles");
            }
        }
    }
}

#[test]
fn a_host_that_follows_another_program_is_found_out_and_nothing_hangs() {
    for hosts in 2..=9 {
        let (sizes, tree) = (sizes_of(hosts), HostTree::new(hosts));
        let all = Vec::from_iter(
            Recipe::all(tree).map(|recipe| Call::on_every_host(&sizes, recipe, tiles_for(recipe, tree))),
        );
        for (usual, odd) in all.iter().flat_map(|usual| all.iter().map(move |odd| (usual, odd))) {
            for host in (0..sizes.len()).filter(|_| usual[0].recipe != odd[0].recipe) {
                let mut calls = usual.clone();
                calls[host] = odd[host].clone();
                let context = (hosts, host, usual[0].recipe, odd[0].recipe);
                assert_eq!(replay(&sizes, &calls, &Hops), Err(Flaw::Mismatch), "{context:?}");
            }
        }
    }
}

#[test]
fn the_proof_fails_for_broken_programs() {
    type Damage = fn(&mut Step);
    let (sizes, tree) = (sizes_of(6), HostTree::new(6));
    // Each is done to every host's step of that lag.
    let cases: [(Collective, u8, Damage, Flaw); 10] = [
        (AllReduce, 5, |step| step.receives_first ^= true, Flaw::WrongOrder),
        (AllReduce, 5, |step| step.received_terms += 1, Flaw::WrongTerms),
        (ReduceScatter, 1, |step| step.sends = Guard::NEVER, Flaw::CircularWait),
        (AllReduce, 3, |step| step.to_hold = 12, Flaw::NoSuchHold),
        (AllReduce, 3, |step| step.to_hold = 0, Flaw::NoSuchHold),
        (AllReduce, 3, |step| step.to_hold = 11, Flaw::WrongTile),
        (AllReduce, 0, |step| step.own = Guard::tile(1, 0), Flaw::WrongTile),
        (AllReduce, 3, |step| step.writes_output = true, Flaw::EarlyOutput),
        (ReduceScatter, 7, |step| step.own = Guard::NEVER, Flaw::WrongOutput),
        // The tiles that it leaves fill their FIFO.
        (ReduceScatter, 7, |step| step.receives = Guard::NEVER, Flaw::CircularWait),
    ];
    for (index, (collective, lag, damage, flaw)) in cases.into_iter().enumerate() {
        let mut calls = Call::on_every_host(&sizes, Recipe::pipeline(collective, tree, 0), 24);
        assert!(replay(&sizes, &calls, &Hops).is_ok());
        calls.iter_mut().flat_map(|call| &mut call.steps).filter(|step| step.lag == lag).for_each(damage);
        assert_eq!(replay(&sizes, &calls, &Hops), Err(flaw), "case {index}");
    }
    let mut calls = Call::on_every_host(&sizes, Recipe::pipeline(ReduceScatter, tree, 0), 8);
    calls[0].steps[1].receives = Guard::NEVER;
    assert_eq!(replay(&sizes, &calls, &Hops), Err(Flaw::LeftInFifo));
}

#[test]
fn programs_have_holds_enough_in_jobs_of_any_size_and_the_last_hosts_are_the_longest() {
    for hosts in (7..=14).flat_map(|levels| [(1 << levels) * 3 / 4, 1 << levels]) {
        let (sizes, tree) = (vec![1; hosts], HostTree::new(hosts as u32));
        // Only the low six bits of a host's place matter.
        for host in (0..64).chain(hosts - 64..hosts) {
            let writer = Writer::new(&sizes, host);
            for step in Recipe::all(tree).flat_map(|recipe| writer.steps(recipe)) {
                assert!(u32::from(step.to_hold) < most_holds(tree), "host {host} of {hosts}: {step:?}");
                assert_eq!(Step::in_words(|index| step.words()[index as usize]), step);
            }
        }
        assert!(programs(&sizes, 0).len() <= programs(&sizes, hosts - 1).len());
    }
}
