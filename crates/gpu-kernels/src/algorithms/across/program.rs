// SPDX-License-Identifier: Apache-2.0
//! Follows a [`Program`]. Every schedule that `auto` picks across hosts is one, so there is no more to them than this.

use super::tiles::Tiles;
use super::within_host::WithinHost;
use crate::abi::{Key, Operands, Program, Step};
use crate::arch::{self, Strided};
use crate::call::{Barrier, Block};
use crate::channel::{PeerBuffers, Phase, Rail};
use crate::reduce::{reduce_copy, Places, RedOp, RingStep, Workers};
use crate::sync::Aborted;

/// Copies the launch's program to shared memory, where the block can read it after its next barrier. Each wait for a flag
/// empties the cache, so steps in device memory would be fetched again in every round.
#[inline(always)]
pub(super) unsafe fn load(block: &Block) -> Program {
    let programs = block.launch.network.table.programs();
    let program = Program::at(programs, block.launch.program);
    for index in block.share_of(u32::from(program.steps) * Step::WORDS) {
        block.thread.set_row_word(index, arch::load(programs + u64::from(program.first_word + index) * 8, 8));
    }
    program
}

/// The call is verified within this host, and the program is loaded.
#[inline(always)]
pub(super) unsafe fn run<'a>(block: &'a Block<'a>, program: Program, is_hybrid: bool) -> Result<(), Aborted> {
    let (launch, tiles) = (block.launch, Tiles::new(block, program.tree_levels));
    let (mut host, mut rail) = (WithinHost { block, tiles, barrier: Barrier::new(block), is_hybrid }, Rail::new(block));
    let step_at = |index: u32| Step::in_words(|word| block.thread.row_word(index * Step::WORDS + word));
    let (is_gateway, levels) = (launch.rank < launch.network.rails, u64::from(launch.network.table.tree().levels()));
    let last_header_round = u64::from(Program::FIRST_HEADER_ROUND) + levels;
    let last_lag = u64::from(step_at(0).lag);

    // The steps before `begun` have yet to see a tile.
    let (mut round, mut begun) = (0u64, u32::from(program.steps));
    while round <= last_lag || tiles.exists(round - last_lag) {
        let level = round.wrapping_sub(Program::FIRST_HEADER_ROUND.into());
        if is_gateway && level.wrapping_sub(1) < levels {
            rail.hear(level as u32 - 1)?;
        }
        while begun > 0 && u64::from(step_at(begun - 1).lag) <= round {
            begun -= 1;
        }
        // A rank that is no gateway learns at a barrier that all headers have matched.
        let mut needs_barrier = round == last_header_round && launch.ranks > launch.network.rails && !is_hybrid;
        for step in Strided::new(begun, 1, program.steps.into()).map(step_at) {
            let tile = round - u64::from(step.lag);
            if !tiles.exists(tile) {
                break;
            }
            let (key, phase) = (tiles.key(tile), if step.writes_output { Phase::Second } else { Phase::First });
            let operands = step.operands(key);
            if step.stages && operands.own {
                host.stage(phase, &step, tile)?;
                needs_barrier |= step.reads_input && host.is_staged(phase);
            } else if operands.are_whole() {
                if is_gateway {
                    take_step(&host, &mut rail, &step, (tile, key), operands)?;
                }
                needs_barrier |= step.writes_output && operands.keeps && host.is_staged(phase);
            }
        }
        if is_gateway && level < levels {
            rail.tell(level as u32)?;
        }
        if needs_barrier {
            host.meet(if round == 0 { Phase::First } else { Phase::Second })?;
        }
        round += 1;
    }
    if is_hybrid {
        host.barrier.sync()?;
        PeerBuffers::granted(block).confirm()?;
    }
    Ok(())
}

#[inline(always)]
unsafe fn take_step(
    host: &WithinHost,
    rail: &mut Rail,
    step: &Step,
    (tile, key): (u64, Key),
    operands: Operands,
) -> Result<(), Aborted> {
    let (block, launch, tiles) = (host.block, host.block.launch, host.tiles);
    let (reads_input, writes_output) = (operands.own && step.reads_input, operands.keeps && step.writes_output);
    let only_holds = !(operands.receives | operands.sends | reads_input | writes_output);
    let all_bytes = tiles.bytes(step, tile);
    if all_bytes == 0 || only_holds && step.from_hold == step.to_hold {
        return Ok(());
    }
    rail.wait(step, key, operands, all_bytes)?;

    let is_packed = host.is_packed(if step.reads_input { Phase::First } else { Phase::Second }, step);
    let (first, cells) = tiles.cells_of(step);
    let by_cells = (reads_input | writes_output) && !is_packed;
    for index in Strided::below(if by_cells { cells } else { 1 }) {
        let cell = tiles.cell(tile, launch.rank, first + index);
        let bytes = if by_cells { cell.bytes } else { all_bytes };
        if bytes == 0 {
            continue;
        }
        // What travels begins with the step's first cell, and what stays with the tile's.
        let (on_link, offset) = (u64::from(index) * launch.tile, u64::from(first + index) * launch.tile);
        let owns = if reads_input { host.count(Phase::First) } else { operands.own.into() };
        let received_at = if step.receives_first { 0 } else { owns };
        let source = |source| match reads_input {
            true => host.place(Phase::First, source, cell, offset, is_packed),
            false if operands.receives && source == received_at => rail.incoming(step, key) + on_link,
            false => host.hold(step.from_hold) + offset,
        };
        let keeps = if writes_output { host.count(Phase::Second) } else { operands.keeps.into() };
        let destination = |destination| match writes_output {
            _ if destination == keeps => rail.outgoing() + on_link,
            true => host.place(Phase::Second, destination, cell, offset, is_packed),
            false => host.hold(step.to_hold) + offset,
        };
        let sources = Places(owns + u32::from(operands.receives), source);
        let destinations = Places(keeps + u32::from(operands.sends), destination);
        reduce_copy(block, Workers::Block, red_op(block, step, reads_input, owns), bytes, sources, destinations)?;
    }
    if host.is_hybrid && reads_input {
        PeerBuffers::granted(block).confirm_reads()?;
    }
    rail.advance(step, key, operands, all_bytes)
}

#[inline(always)]
fn red_op(block: &Block, step: &Step, reads_input: bool, inputs: u32) -> RedOp {
    let (launch, own, received) = (block.launch, u32::from(step.own_terms), u32::from(step.received_terms));
    if reads_input {
        return RedOp::at_ring_step(launch, RingStep { earlier: 0, inputs, first_rank: 0, finishes: false });
    }
    let (first, second) = if step.receives_first { (received, own) } else { (own, received) };
    RedOp::of_partials(launch, first, second, own + received == launch.network.table.ranks)
}
