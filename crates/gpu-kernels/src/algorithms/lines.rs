// SPDX-License-Identifier: Apache-2.0
//! One-shot and two-shot LL: sources send their pieces to the owners as flagged lines. The second
//! shot, if there are destinations other than the owners, sends the results on in the same way.

use super::Pieces;
use crate::abi::RankSet;
use crate::arch::Strided;
use crate::call::Block;
use crate::channel::{rank_after, BlockLines, Phase};
use crate::reduce::Span;
use crate::sync::Aborted;

#[inline(always)]
pub(super) unsafe fn run(block: &Block) -> Result<(), Aborted> {
    let (launch, pieces) = (block.launch, Pieces::of(block.launch));
    block.post_header();
    let (mut lines, mut at) = (BlockLines::new(block), u64::from(block.index()) * launch.tile);
    loop {
        lines.send(Phase::First, |owner| pieces.given(owner, at));
        let rank = launch.rank;
        if launch.flow.concatenates {
            block.verify()?;
        } else {
            let own = Span { bytes: pieces.tile_bytes(rank, at), ..pieces.given(rank, at) };
            let (result, sources) = (pieces.result(rank, at), launch.flow.sources);
            let others = if launch.flow.destinations == RankSet::Own { 0 } else { launch.ranks };
            let source = |index| pieces.member(sources, index, rank);
            lines.reduce(own, pieces.size_of(sources), source, |index, word| {
                for peer in Strided::new(1, 1, others).map(|hops| rank_after(rank, hops, others)) {
                    lines.to(Phase::Second, peer).put_if(pieces.gets(peer, rank), index, word);
                }
                result.word(index).write(word);
            })?;
        }
        if launch.flow.concatenates || launch.flow.destinations != RankSet::Own {
            let (phase, own) = if launch.flow.concatenates {
                (Phase::First, pieces.given(rank, at))
            } else {
                (Phase::Second, Span::EMPTY)
            };
            let tile_from =
                |peer| if launch.flow.concatenates { pieces.placed(peer, at) } else { pieces.result(peer, at) };
            lines.receive(phase, own, tile_from)?;
        }
        at += u64::from(block.thread.blocks()) * launch.tile;
        if at >= launch.flow.piece {
            return Ok(());
        }
        lines.next_round()?;
    }
}
