// SPDX-License-Identifier: Apache-2.0
//! What a replay has in place of data, and the rules that it must keep.

use std::ops::Range;

use quoit_kernels::abi::Collective::*;
use quoit_kernels::abi::{Hold, HostTree, Operands, Step};

use super::holds::most_holds;
use super::recipe::Recipe;

/// What can be wrong with a call's programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    /// Some hosts wait for tiles or credits that will never come.
    CircularWait,
    /// A tile that nobody takes would be the next call's first.
    LeftInFifo,
    /// A step finds another tile than its own, or none: in a hold, on a link or in the staging area.
    WrongTile,
    /// It adds what are not the two halves of a node of the tree, the lower first.
    WrongOrder,
    /// It would scale an average by another number of inputs than there are.
    WrongTerms,
    NoSuchHold,
    /// It writes to the output before all headers have matched.
    EarlyOutput,
    /// An output gets a result that lacks some inputs, or none, or more than one.
    WrongOutput,
    /// A host has heard a header that is not its own. That is as it should be, if the calls differ.
    Mismatch,
}

/// A tile's contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Symbol {
    tile: u32,
    /// The hosts whose inputs are in it: a node of the tree, or the root's host. An all-gather has none.
    hosts: (u32, u32),
    parts: (u32, u32),
}

#[derive(Clone, Default)]
struct Memory {
    holds: Vec<Option<Symbol>>,
    /// What was last staged for the gateway, and by it, with the round of each.
    input: Option<(Symbol, u32)>,
    output: Option<(Symbol, u32)>,
    results: Vec<Symbol>,
}

/// What each host holds and has been given.
pub(super) struct Ledger<'a> {
    sizes: &'a [usize],
    tree: HostTree,
    hosts: Vec<Memory>,
}

/// The first host in the upper half of `node`, if that is a node of the tree. This is the order that the manual gives, worked
/// out without the kernels' `HostTree`: the first hosts pair up, until a power of two are left, and then so do all.
fn middle(hosts: u32, (first, end): (u32, u32)) -> Option<u32> {
    let pairs = hosts - hosts.next_power_of_two() / 2;
    let start_of = |unit: u32| unit + unit.min(pairs);
    let unit_at = |host: u32| if host < 2 * pairs { host / 2 } else { host - pairs };
    let (low, units) = (unit_at(first), unit_at(end) - unit_at(first));
    let is_node = (start_of(low), start_of(low + units)) == (first, end) && units.is_power_of_two() && low % units == 0;
    is_node.then(|| if units == 1 { first + 1 } else { start_of(low + units / 2) })
}

fn parts_of(step: &Step) -> (u32, u32) {
    (step.first_part.into(), u32::from(step.first_part) + u32::from(step.parts))
}

impl<'a> Ledger<'a> {
    pub(super) fn new(sizes: &'a [usize]) -> Ledger<'a> {
        let tree = HostTree::new(sizes.len() as u32);
        let memory = Memory { holds: vec![None; most_holds(tree) as usize], ..Memory::default() };
        Ledger { sizes, tree, hosts: vec![memory; sizes.len()] }
    }

    /// A step that copies between the ranks' buffers and the gateways. A tile lies there for exactly one round.
    pub(super) fn stage(&mut self, host: u32, step: &Step, tile: u32, round: u32) -> Result<(), Flaw> {
        let (memory, parts) = (&mut self.hosts[host as usize], parts_of(step));
        if step.reads_input {
            memory.input = Some((Symbol { tile, hosts: (host, host + 1), parts }, round));
            return Ok(());
        }
        let staged = memory.output.take().filter(|&(it, then)| (it.tile, it.parts, then + 1) == (tile, parts, round));
        memory.results.push(staged.ok_or(Flaw::WrongTile)?.0);
        Ok(())
    }

    /// Any other. Returns its result.
    pub(super) fn take_step(
        &mut self,
        host: u32,
        (recipe, root): (Recipe, u32),
        step: &Step,
        operands: Operands,
        (tile, round): (u32, u32),
        received: Option<Symbol>,
    ) -> Result<Symbol, Flaw> {
        let holds = if recipe.is_doubling { Hold::TO_HOST } else { most_holds(self.tree) as u8 };
        let spoils_packed = operands.keeps && !step.writes_output && step.to_hold == Hold::PACKED;
        if step.from_hold.max(step.to_hold) >= holds || spoils_packed {
            return Err(Flaw::NoSuchHold);
        }
        let parts = parts_of(step);
        let own = operands
            .own
            .then(|| self.own(host, (recipe, root), step, (tile, round)).ok_or(Flaw::WrongTile))
            .transpose()?;
        if received.is_some_and(|it| (it.tile, it.parts) != (tile, parts)) {
            return Err(Flaw::WrongTile);
        }
        let result = match (own, received) {
            (Some(own), Some(received)) => self.add(step, own, received)?,
            _ => own.or(received).ok_or(Flaw::WrongTile)?,
        };
        let memory = &mut self.hosts[host as usize];
        if operands.keeps && step.writes_output {
            memory.output = Some((result, round));
        } else if operands.keeps {
            let hold = &mut memory.holds[step.to_hold as usize];
            let adjoins = |old: &Symbol| {
                (old.tile, old.hosts) == (tile, result.hosts) && old.parts.0 <= parts.1 && parts.0 <= old.parts.1
            };
            let old = hold.filter(adjoins).unwrap_or(result).parts;
            *hold = Some(Symbol { parts: (old.0.min(parts.0), old.1.max(parts.1)), ..result });
        }
        Ok(result)
    }

    fn own(&self, host: u32, (recipe, root): (Recipe, u32), step: &Step, (tile, round): (u32, u32)) -> Option<Symbol> {
        let (memory, parts) = (&self.hosts[host as usize], parts_of(step));
        if !step.reads_input {
            let covers = |it: &Symbol| it.tile == tile && it.parts.0 <= parts.0 && parts.1 <= it.parts.1;
            return memory.holds[step.from_hold as usize].filter(covers).map(|it| Symbol { parts, ..it });
        }
        let (input, _) = memory.input.filter(|&(it, then)| (it.tile, it.parts, then + 1) == (tile, parts, round))?;
        match recipe.collective {
            AllGather => {
                let is_own = self.places(recipe, input).all(|place| self.tree.host_at(place) == host);
                is_own.then_some(Symbol { hosts: (0, 0), ..input })
            }
            Broadcast => (host == root).then_some(input),
            _ => Some(input),
        }
    }

    /// The places whose pieces are in `symbol`.
    fn places(&self, recipe: Recipe, symbol: Symbol) -> impl Iterator<Item = u32> + use<> {
        let low_bits = symbol.tile % (1 << recipe.tree_levels);
        (symbol.parts.0..symbol.parts.1).map(move |part| low_bits | part << recipe.tree_levels)
    }

    fn add(&self, step: &Step, own: Symbol, received: Symbol) -> Result<Symbol, Flaw> {
        let (first, second) = if step.receives_first { (received, own) } else { (own, received) };
        let hosts = (first.hosts.0, second.hosts.1);
        if first.hosts.1 != second.hosts.0 || middle(self.sizes.len() as u32, hosts) != Some(first.hosts.1) {
            return Err(Flaw::WrongOrder);
        }
        let terms = |Symbol { hosts: (first, end), .. }| self.sizes[first as usize..end as usize].iter().sum::<usize>();
        if [own, received].map(terms) != [step.own_terms, step.received_terms].map(usize::from) {
            return Err(Flaw::WrongTerms);
        }
        Ok(Symbol { hosts, ..own })
    }

    /// Checks that `host` has been given each result that its ranks need, once, and no other.
    pub(super) fn close(&self, host: u32, recipe: Recipe, root: u32, tiles: u32) -> Result<(), Flaw> {
        let (all, place) = ((0, self.sizes.len() as u32), self.tree.place_of(host));
        let symbol = |tile, hosts, parts: Range<u32>| Symbol { tile, hosts, parts: (parts.start, parts.end) };
        let (own_part, all_parts) = (place >> recipe.tree_levels, 0..recipe.parts(self.tree));
        let expected = (0..tiles).filter_map(|tile| match recipe.collective {
            AllGather => Some(symbol(tile, (0, 0), all_parts.clone())),
            Broadcast => Some(symbol(tile, (root, root + 1), 0..1)),
            Reduce if host != root => None,
            ReduceScatter => {
                // A host that is alone also gets the tiles of its other side, which hold nothing for anyone.
                let own = symbol(tile, all, own_part..own_part + 1);
                self.places(recipe, own).all(|place| self.tree.host_at(place) == host).then_some(own)
            }
            _ => Some(symbol(tile, all, 0..1)),
        });
        if expected.eq(self.hosts[host as usize].results.iter().copied()) { Ok(()) } else { Err(Flaw::WrongOutput) }
    }
}
