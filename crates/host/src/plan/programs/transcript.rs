// SPDX-License-Identifier: Apache-2.0
//! Writes out what every block of one rail does in a call, so that a simulator that knows nothing of programs can time it.
//!
//! It follows the kernel's loop, and takes only the costs from the forecast. So the two are a check on each other.

use quoit_kernels::abi::{HostTree, Key, Program, Step, link_slots};
use serde::Serialize;

use super::replay::{Call, Costs, Work};
use crate::plan::flows::has_pieces;

/// A call, as waits, work and messages. Times are in microseconds.
#[derive(Serialize)]
pub struct Transcript {
    /// When the blocks start.
    start: f64,
    /// The latency of every message.
    hop: f64,
    /// By host, and then by block.
    actions: Vec<Vec<Vec<Action>>>,
}

#[derive(Serialize)]
enum Action {
    /// Takes the next message from one of the block's queues.
    Await(Queue),
    Work(f64),
    /// To the same block of another host, with no wait. `nic` and `uplink` are how long it takes a whole link.
    Send {
        host: u32,
        queue: Queue,
        nic: f64,
        uplink: f64,
    },
}

/// Each has the number of its link.
#[derive(Clone, Copy, Serialize)]
enum Queue {
    Mailbox(u32),
    Fifo(u32),
    Credits(u32),
}

impl Transcript {
    pub(in crate::plan) fn new(start: f64, calls: &[Call], blocks: u32, costs: &dyn Costs) -> Transcript {
        let tree = HostTree::new(calls.len() as u32);
        let of_block = |host, call, index| {
            let sent = vec![0; tree.links() as usize];
            Block { tree, host, index, blocks, call, costs, sent, told: 0, actions: Vec::new() }.run()
        };
        let of_host = |(host, call)| (0..blocks).map(|index| of_block(host, call, index)).collect();
        Transcript { start, hop: costs.hop(), actions: (0..).zip(calls).map(of_host).collect() }
    }
}

struct Block<'a> {
    tree: HostTree,
    host: u32,
    index: u32,
    blocks: u32,
    call: &'a Call,
    costs: &'a dyn Costs,
    /// How many tiles it has sent on each link, and how many levels' headers.
    sent: Vec<u32>,
    told: u32,
    actions: Vec<Action>,
}

impl Block<'_> {
    fn run(mut self) -> Vec<Action> {
        let (call, levels) = (self.call, self.tree.levels());
        for round in 0..u32::from(call.steps[0].lag) + call.tiles.max(1) {
            let level = round.wrapping_sub(Program::FIRST_HEADER_ROUND);
            if level.wrapping_sub(1) < levels {
                let (peer, link) = self.link(level - 1, 0);
                self.actions.extend((peer != self.host).then_some(Action::Await(Queue::Mailbox(link))));
            }
            for step in &call.steps {
                if let Some(tile) = round.checked_sub(step.lag.into()).filter(|&tile| tile < call.tiles) {
                    self.take_step(step, tile);
                }
            }
            if (self.told..levels).contains(&level) {
                self.tell(level, &Work::default());
            }
        }
        self.actions
    }

    fn take_step(&mut self, step: &Step, tile: u32) {
        let Call { recipe, root, .. } = *self.call;
        let first_place = if has_pieces(recipe.collective) { 0 } else { self.index };
        let key = Key::new(first_place + tile, self.tree.place_of(root));
        let operands = step.operands(key);
        if !(operands.are_whole() || step.stages && operands.own) {
            return;
        }
        let by_fifo =
            |is_used: bool, level: u8| (is_used && !recipe.is_doubling).then(|| self.link(level.into(), key.side()));
        let (from, to) = (by_fifo(operands.receives, step.from_level), by_fifo(operands.sends, step.to_level));
        if let Some((_, link)) = to {
            self.sent[link as usize] += 1;
            let needs_credit = self.sent[link as usize] > link_slots(link);
            self.actions.extend(needs_credit.then_some(Action::Await(Queue::Credits(link))));
        }
        self.actions.extend(from.map(|(_, link)| Action::Await(Queue::Fifo(link))));
        let work = self.costs.work(step, operands, tile);
        self.actions.push(Action::Work(work.block));
        match to {
            Some((peer, link)) => self.send(peer, Queue::Fifo(link), &work),
            None if operands.sends => self.tell(step.to_level.into(), &work),
            None => {}
        }
        if let Some((peer, link)) = from {
            self.send(peer, Queue::Credits(link), &Work::default());
        }
    }

    /// The peer, and the link's number.
    fn link(&self, level: u32, wanted_side: u32) -> (u32, u32) {
        let side = self.tree.side_of(self.host, wanted_side);
        (self.tree.peer(self.host, level, side), self.tree.link(level, side))
    }

    fn tell(&mut self, level: u32, work: &Work) {
        let (tree, host) = (self.tree, self.host);
        for side in (0..2).filter(|&side| tree.tells(host, level, side)) {
            self.send(tree.peer(host, level, side), Queue::Mailbox(tree.link(level, side)), work);
        }
        self.told = level + 1;
    }

    /// `work` has the times on one block's share of each link.
    fn send(&mut self, host: u32, queue: Queue, work: &Work) {
        let [nic, uplink] = [work.nic, work.uplink].map(|time| time / f64::from(self.blocks));
        self.actions.push(Action::Send { host, queue, nic, uplink });
    }
}
