// SPDX-License-Identifier: Apache-2.0
//! Each shape of call at sizes that reach each protocol, with every element checked.

use anyhow::Result;
use quoit::{Algorithm, Communicator, Group, Op};

use super::values::{compare, moved, sums, terms};

/// The elements of a whole buffer: for flagged lines of 16 bytes and of 128, for one tile, and for a pipeline.
const COUNTS: [usize; 4] = [3, 4_096, 50_001, 1 << 20];
/// In a larger job no reduction is in rank order, and an all-to-all would connect all pairs.
const FEW_RANKS: usize = 64;

/// All but `auto` that a job of so many `ranks` allows.
pub(super) fn algorithms(ranks: usize) -> impl Iterator<Item = Algorithm> {
    use Algorithm::*;
    let in_rank_order = [OneShot, TwoShot, Direct, Staged].into_iter().filter(move |_| ranks <= FEW_RANKS);
    in_rank_order.chain([Ring, RingLl, Hierarchical])
}

pub(super) fn verify(comm: &Communicator) -> Result<()> {
    COUNTS.into_iter().try_for_each(|count| verify_parts_of(comm, count.div_ceil(comm.size())))
}

/// `part` is the elements of a buffer that are for one rank.
fn verify_parts_of(comm: &Communicator, part: usize) -> Result<()> {
    let (rank, size, count) = (comm.rank(), comm.size(), part * comm.size());
    let (own_part, root) = (rank * part..(rank + 1) * part, size - 1);
    let own_terms = Vec::from_iter(terms(rank, 0..count));
    let (to_add, to_move) = (comm.buffer_from(&own_terms)?, comm.buffer_from(&Vec::from_iter(moved(rank, 0..count)))?);
    let mut output = comm.buffer::<f32>(count)?;

    comm.all_reduce(&to_add, &mut output, Op::Sum)?;
    compare("an all-reduce", rank, &output.to_vec()?, sums(size, 0..count))?;
    comm.all_gather(to_move.slice(..part)?, &mut output)?;
    compare("an all-gather", rank, &output.to_vec()?, (0..size).flat_map(|peer| moved(peer, 0..part)))?;
    comm.reduce_scatter(&to_add, output.slice_mut(..part)?, Op::Sum)?;
    compare("a reduce-scatter", rank, &output.slice(..part)?.to_vec()?, sums(size, own_part.clone()))?;
    comm.broadcast(&to_move, &mut output, root)?;
    compare("a broadcast", rank, &output.to_vec()?, moved(root, 0..count))?;
    if size <= FEW_RANKS {
        comm.all_to_all(&to_move, &mut output)?;
        compare("an all-to-all", rank, &output.to_vec()?, (0..size).flat_map(|peer| moved(peer, own_part.clone())))?;
    }

    let (next, previous, mut group) = ((rank + 1) % size, (rank + size - 1) % size, Group::new());
    group.on(comm).send(&to_move, next)?;
    group.on(comm).recv(&mut output, previous)?;
    group.end()?;
    compare("a receive", rank, &output.to_vec()?, moved(previous, 0..count))?;

    // Between processes, only windows are addressed directly.
    let mut window = comm.window::<f32>(count)?;
    window.copy_from(&own_terms)?;
    comm.all_reduce_in_place(&mut window, Op::Sum)?;
    compare("an all-reduce on a window", rank, &window.to_vec()?, sums(size, 0..count))
}
