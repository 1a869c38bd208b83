// SPDX-License-Identifier: Apache-2.0
//! Times one rail in each direction, with sends and receives whose data is checked. The receiver asks for each transfer,
//! so that its clock alone is needed.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use quoit::{Buffer, Communicator, Error};

use crate::doctor::findings::Link;
use crate::doctor::output;

/// In elements of four bytes.
const SMALLEST: usize = 16 << 10;
const LARGEST: usize = 4 << 20;
/// Transfers grow until one takes so long, so that a slow link takes no longer to test than a fast one.
const LONG_ENOUGH: Duration = Duration::from_millis(50);
/// After so long a measurement is not repeated.
const BUDGET: Duration = Duration::from_millis(400);
/// Each transfer starts further into the source, so that stale data cannot pass for it. There are fewer than this.
const MOST_TRANSFERS: usize = 64;

/// What this rank finds of the rail between `ends`, if it is one of them. After `limit` it revokes the communicator.
pub(super) fn run(comm: &Communicator, ends: [usize; 2], limit: Duration) -> Vec<Link> {
    if !ends.contains(&comm.rank()) {
        return Vec::new();
    }
    let transport = comm.network_stats().transport().map(|kind| output::transport(kind).into());
    let began = Instant::now();
    let mut links = Vec::new();
    thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        // Without this thread, the communicator's own deadline still ends each wait.
        _ = thread::Builder::new().spawn_scoped(scope, move || {
            if ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                comm.revoke();
            }
        });
        for [from, to] in [ends, [ends[1], ends[0]]] {
            let link = Link { from, to, transport: transport.clone(), ..Link::default() };
            let outcome =
                if comm.rank() == to { measure(comm, link.clone()).map(Some) } else { serve(comm, to).map(|()| None) };
            match outcome {
                Ok(measured) => links.extend(measured),
                Err(error) => {
                    comm.revoke();
                    let error = match error.downcast_ref() {
                        Some(Error::Revoked { .. }) if began.elapsed() >= limit => {
                            format!("the transfers did not end within {limit:?}")
                        }
                        // The other end has given up, and reports why.
                        Some(Error::Revoked { .. }) => break,
                        _ => format!("{error:#}"),
                    };
                    links.push(Link { error: Some(error), ..link });
                    break;
                }
            }
        }
    });
    links
}

fn pattern(sender: usize, start: usize, len: usize) -> impl Iterator<Item = u32> {
    (start..start + len).map(move |index| (index as u32).wrapping_mul(0x9e37_79b1) ^ sender as u32)
}

/// A request is a start and a length, and an empty one is the last.
fn serve(comm: &Communicator, receiver: usize) -> Result<()> {
    let source = comm.buffer_from(&Vec::from_iter(pattern(comm.rank(), 0, LARGEST + MOST_TRANSFERS)))?;
    let mut request = comm.buffer::<u64>(2)?;
    loop {
        comm.recv(&mut request, receiver)?;
        match request.to_vec()?[..] {
            [start, len] if len > 0 => comm.send(source.slice(start as usize..(start + len) as usize)?, receiver)?,
            _ => return Ok(()),
        }
    }
}

fn measure(comm: &Communicator, link: Link) -> Result<Link> {
    let mut receiver =
        Receiver { comm, sender: link.from, request: comm.buffer(2)?, sink: comm.buffer(LARGEST)?, transfers: 0 };
    // This one waits for the sender to be ready, and makes the connections.
    receiver.fetch(1)?;
    let round_trip = receiver.best_of(20, 1)?;
    let mut len = SMALLEST;
    // A hiccup must not pass for a long transfer.
    while len < LARGEST && (receiver.fetch(len)? < LONG_ENOUGH || receiver.fetch(len)? < LONG_ENOUGH) {
        len *= 4;
    }
    let gbps = 32.0 * len as f64 / receiver.best_of(5, len)?.as_secs_f64() / 1e9;
    receiver.request.copy_from(&[0, 0])?;
    comm.send(&receiver.request, link.from)?;
    comm.synchronize()?;
    Ok(Link { gbps: Some(gbps), round_trip_us: Some(round_trip.as_secs_f64() * 1e6), ..link })
}

struct Receiver<'a> {
    comm: &'a Communicator,
    sender: usize,
    request: Buffer<u64>,
    sink: Buffer<u32>,
    transfers: usize,
}

impl Receiver<'_> {
    fn fetch(&mut self, len: usize) -> Result<Duration> {
        self.transfers += 1;
        self.request.copy_from(&[self.transfers as u64, len as u64])?;
        let began = Instant::now();
        self.comm.send(&self.request, self.sender)?;
        self.comm.recv(self.sink.slice_mut(..len)?, self.sender)?;
        self.comm.synchronize()?;
        let time = began.elapsed();
        let is_right = self.sink.slice(..len)?.to_vec()?.into_iter().eq(pattern(self.sender, self.transfers, len));
        ensure!(is_right, "a transfer of {} bytes arrived with wrong data", 4 * len);
        Ok(time)
    }

    fn best_of(&mut self, tries: usize, len: usize) -> Result<Duration> {
        let began = Instant::now();
        let mut best = Duration::MAX;
        for _ in (0..tries).take_while(|&done| done == 0 || began.elapsed() < BUDGET) {
            best = best.min(self.fetch(len)?);
        }
        Ok(best)
    }
}
