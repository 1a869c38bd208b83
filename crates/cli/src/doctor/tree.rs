// SPDX-License-Identifier: Apache-2.0
//! Reports go up a binomial tree to rank 0, and are merged on the way. The exit status comes back down. Its edges join
//! ranks a power of two apart, which have a connection from the start-up.

use anyhow::{Context, Result};
use quoit::Communicator;

use super::findings::{Check, Report};
use super::session::Session;

/// Each piece waits for the last to be taken, so no frame is large. A report then gets past a port whose MTU is too low.
const PIECE_BYTES: usize = 1024;

fn parent(rank: usize) -> usize {
    rank & (rank - 1)
}

/// With the end of the ranks below each.
fn children(rank: usize, size: usize) -> impl Iterator<Item = (usize, usize)> {
    let steps = (0..rank.trailing_zeros()).map(|bit| 1 << bit).take_while(move |step| rank + step < size);
    steps.map(move |step| (rank + step, size.min(rank + 2 * step)))
}

/// Takes in the reports of the ranks below this one, and hands all on.
pub(super) fn gather(session: &Session, comm: &Communicator) -> Result<()> {
    for (child, end) in children(comm.rank(), comm.size()) {
        match receive(comm, child) {
            Ok(report) => session.report().absorb(report),
            Err(error) => {
                let finding = Check::Job.error(format_args!("no findings came: {error:#}")).about(child..end);
                session.report().findings.push(finding.advise("see what those ranks have printed"));
            }
        }
    }
    if comm.rank() > 0 {
        let bytes = serde_json::to_vec(&*session.report())?;
        for piece in bytes.chunks(PIECE_BYTES) {
            comm.bootstrap().send(piece, parent(comm.rank()))?;
            comm.bootstrap().recv(parent(comm.rank()))?;
        }
        comm.bootstrap().send(&[], parent(comm.rank()))?;
    }
    Ok(())
}

fn receive(comm: &Communicator, child: usize) -> Result<Report> {
    let mut bytes = Vec::new();
    loop {
        match comm.bootstrap().recv(child)? {
            end if end.is_empty() => return Ok(serde_json::from_slice(&bytes)?),
            piece => bytes.extend(piece),
        }
        comm.bootstrap().send(&[], child)?;
    }
}

pub(super) fn await_status(comm: &Communicator) -> Result<u8> {
    comm.bootstrap().recv(parent(comm.rank()))?.pop().context("the status is missing")
}

pub(super) fn pass_status(comm: &Communicator, status: u8) {
    // A child that has gone has been reported.
    children(comm.rank(), comm.size()).for_each(|(child, _)| _ = comm.bootstrap().send(&[status], child));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rank_is_below_exactly_one_parent() {
        fn visit(rank: usize, size: usize, order: &mut Vec<usize>) {
            order.push(rank);
            for (child, end) in children(rank, size) {
                visit(child, size, order);
                assert_eq!((parent(child), order.len()), (rank, end));
            }
        }
        for size in [1, 2, 3, 8, 13, 16_384] {
            let mut order = Vec::new();
            visit(0, size, &mut order);
            assert!(order.into_iter().eq(0..size));
        }
    }
}
