// SPDX-License-Identifier: Apache-2.0
//! Runs all hosts' programs as the kernel does, for one block of one rail, with symbols for data and a clock of its own.
//!
//! Nothing that a host does depends on when a tile comes, so one order of events stands for all: if this one ends with the
//! right results, every one does.

use std::collections::VecDeque;

use quoit_kernels::abi::{HostTree, Key, Operands, Program, Step, link_slots};

use super::recipe::Recipe;
use super::steps::Writer;
use super::symbols::{Flaw, Ledger, Symbol};

/// One host's view of a call.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) recipe: Recipe,
    pub(crate) steps: Vec<Step>,
    /// The root's host.
    pub(crate) root: u32,
    pub(crate) tiles: u32,
    /// The place of the first tile.
    pub(crate) first_place: u32,
}

impl Call {
    /// With the first host for a root.
    pub(crate) fn on_every_host(sizes: &[usize], recipe: Recipe, tiles: u32) -> Vec<Call> {
        let call =
            |host| Call { recipe, steps: Writer::new(sizes, host).steps(recipe), root: 0, tiles, first_place: 0 };
        (0..sizes.len()).map(call).collect()
    }
}

/// What takes time, in microseconds.
pub(crate) trait Costs {
    /// From one gateway's kernel to another's.
    fn hop(&self) -> f64;
    fn work(&self, step: &Step, operands: Operands, tile: u32) -> Work;
}

#[derive(Default)]
pub(crate) struct Work {
    /// How long the block is busy, with any barrier that the step asks for.
    pub(crate) block: f64,
    /// How long its tile takes the block's share of the NIC, and that of the PCIe link which the GPU and the NIC share.
    pub(crate) nic: f64,
    pub(crate) uplink: f64,
}

#[derive(Clone, Copy)]
struct Message {
    sender: u32,
    arrival: f64,
    tile: Option<Symbol>,
}

/// The receiver's end of a link.
#[derive(Clone, Default)]
struct Link {
    mailbox: Option<Message>,
    fifo: VecDeque<Message>,
    /// When each credit that the sender has yet to use reaches it.
    credits: VecDeque<f64>,
}

#[derive(Default)]
struct Host {
    round: u32,
    /// The next step of the round, once its header is heard.
    next: Option<usize>,
    has_ended: bool,
    now: f64,
    nic_free: f64,
    uplink_free: f64,
}

struct Replay<'a> {
    tree: HostTree,
    calls: &'a [Call],
    costs: &'a dyn Costs,
    hosts: Vec<Host>,
    links: Vec<Link>,
    ledger: Ledger<'a>,
}

/// When the last host ends, or what is wrong with the `calls` of hosts that have these `sizes`.
pub(crate) fn replay(sizes: &[usize], calls: &[Call], costs: &dyn Costs) -> Result<f64, Flaw> {
    let tree = HostTree::new(sizes.len() as u32);
    let link = |link| Link { credits: vec![0.0; link_slots(link) as usize].into(), ..Link::default() };
    let links = calls.iter().flat_map(|_| (0..tree.links()).map(link)).collect();
    let hosts = calls.iter().map(|_| Host::default()).collect();
    let mut replay = Replay { tree, calls, costs, hosts, links, ledger: Ledger::new(sizes) };
    while replay.hosts.iter().any(|host| !host.has_ended) {
        let mut has_moved = false;
        for host in 0..sizes.len() as u32 {
            while !replay.hosts[host as usize].has_ended && replay.advance(host)? {
                has_moved = true;
            }
        }
        if !has_moved {
            return Err(Flaw::CircularWait);
        }
    }
    if replay.links.iter().any(|link| !link.fifo.is_empty()) {
        return Err(Flaw::LeftInFifo);
    }
    for (host, call) in (0..).zip(calls) {
        replay.ledger.close(host, call.recipe, call.root, call.tiles)?;
    }
    Ok(replay.hosts.iter().map(|host| host.now).fold(0.0, f64::max))
}

impl Replay<'_> {
    /// The index of the end that `host` has of a link.
    fn end(&self, host: u32, level: u32, side: u32) -> usize {
        (host * self.tree.links() + self.tree.link(level, side)) as usize
    }

    /// Takes `host` one action further, unless it must wait.
    fn advance(&mut self, host: u32) -> Result<bool, Flaw> {
        let (call, Host { round, next, .. }) = (&self.calls[host as usize], &self.hosts[host as usize]);
        let (round, levels) = (*round, self.tree.levels());
        let level = round.wrapping_sub(Program::FIRST_HEADER_ROUND);
        let Some(next) = *next else {
            let has_heard = level.wrapping_sub(1) >= levels || self.hear(host, level - 1)?;
            self.hosts[host as usize].next = has_heard.then_some(0);
            return Ok(has_heard);
        };
        for (index, step) in call.steps.iter().enumerate().skip(next) {
            let Some(tile) = round.checked_sub(step.lag.into()).filter(|&tile| tile < call.tiles) else { continue };
            if !self.take_step(host, step, tile)? {
                self.hosts[host as usize].next = Some(index);
                return Ok(false);
            }
            // A step that is done counts as a move, even if the next must wait.
            if index + 1 < call.steps.len() && step.operands(self.key(host, tile)).are_whole() {
                self.hosts[host as usize].next = Some(index + 1);
                return Ok(true);
            }
        }
        if level < levels {
            self.tell(host, level, None, self.hosts[host as usize].now);
        }
        let state = &mut self.hosts[host as usize];
        (state.round, state.next) = (round + 1, None);
        state.has_ended = state.round >= u32::from(call.steps[0].lag) + call.tiles.max(1);
        Ok(true)
    }

    fn key(&self, host: u32, tile: u32) -> Key {
        let call = &self.calls[host as usize];
        Key::new(call.first_place + tile, self.tree.place_of(call.root))
    }

    fn hear(&mut self, host: u32, level: u32) -> Result<bool, Flaw> {
        let side = self.tree.side_of(host, 0);
        let peer = self.tree.peer(host, level, side);
        if peer == host {
            return Ok(true);
        }
        let Some(message) = self.links[self.end(host, level, side)].mailbox else { return Ok(false) };
        let header = |host: u32| (self.calls[host as usize].recipe, self.calls[host as usize].tiles);
        if header(message.sender) != header(host) {
            return Err(Flaw::Mismatch);
        }
        let now = &mut self.hosts[host as usize].now;
        *now = now.max(message.arrival);
        Ok(true)
    }

    /// Fills the mailboxes of those who hear `host` at `level`, unless it has done so.
    fn tell(&mut self, host: u32, level: u32, tile: Option<Symbol>, sent: f64) {
        for side in (0..2).filter(|&side| self.tree.tells(host, level, side)) {
            let end = self.end(self.tree.peer(host, level, side), level, side);
            self.links[end].mailbox.get_or_insert(Message { sender: host, arrival: sent + self.costs.hop(), tile });
        }
    }

    /// Tells whether it could.
    fn take_step(&mut self, host: u32, step: &Step, tile: u32) -> Result<bool, Flaw> {
        let (call, key) = (&self.calls[host as usize], self.key(host, tile));
        let (operands, round) = (step.operands(key), self.hosts[host as usize].round);
        if step.stages && operands.own {
            self.ledger.stage(host, step, tile, round)?;
            self.hosts[host as usize].now += self.costs.work(step, operands, tile).block;
        }
        if !operands.are_whole() {
            return Ok(true);
        }
        let has_fifos = !call.recipe.is_doubling;
        let side = self.tree.side_of(host, key.side());
        let (from_level, to_level) = (step.from_level.into(), step.to_level.into());
        let from_side = if has_fifos { side } else { self.tree.side_of(host, 0) };
        let from = operands.receives.then(|| self.end(host, from_level, from_side));
        let to = (operands.sends && has_fifos).then(|| self.end(self.tree.peer(host, to_level, side), to_level, side));
        let is_empty = |end: usize| has_fifos && self.links[end].fifo.is_empty();
        if from.is_some_and(is_empty) || to.is_some_and(|end| self.links[end].credits.is_empty()) {
            return Ok(false);
        }
        let message =
            from.and_then(|end| if has_fifos { self.links[end].fifo.pop_front() } else { self.links[end].mailbox });
        let expected_sender = self.tree.peer(host, from_level, from_side);
        let received = message.filter(|it| it.sender == expected_sender).and_then(|it| it.tile);
        let rides_alone = !has_fifos && operands.sends && to_level + Program::FIRST_HEADER_ROUND != round;
        if received.is_some() != operands.receives || rides_alone {
            return Err(Flaw::WrongTile);
        }
        if step.writes_output && operands.keeps && round < Program::FIRST_HEADER_ROUND + self.tree.levels() {
            return Err(Flaw::EarlyOutput);
        }
        let result = self.ledger.take_step(host, (call.recipe, call.root), step, operands, (tile, round), received)?;

        let credit = to.and_then(|end| self.links[end].credits.pop_front());
        let (work, state) = (self.costs.work(step, operands, tile), &mut self.hosts[host as usize]);
        let began = state.now.max(credit.unwrap_or(0.0)).max(message.map_or(0.0, |it| it.arrival));
        let crossings = u8::from(operands.receives) + u8::from(operands.sends);
        state.uplink_free = state.uplink_free.max(began) + work.uplink * f64::from(crossings);
        state.now = began + work.block;
        let now = state.now;
        if operands.sends {
            state.nic_free = (state.nic_free.max(now) + work.nic).max(state.uplink_free);
            let sent = state.nic_free;
            let message = Message { sender: host, arrival: sent + self.costs.hop(), tile: Some(result) };
            match to {
                Some(end) => self.links[end].fifo.push_back(message),
                None => self.tell(host, to_level, message.tile, sent),
            }
        }
        if let Some(end) = from.filter(|_| has_fifos) {
            self.links[end].credits.push_back(now + self.costs.hop());
        }
        Ok(true)
    }
}
