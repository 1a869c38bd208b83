// SPDX-License-Identifier: Apache-2.0
//! Plain TCP streams between two ranks: what simple code gets from the network for `sendrecv`.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;
use std::{slice, thread};

use anyhow::{Context, Result, bail, ensure};

use crate::perf::call::Call;
use crate::perf::collective::Collective;
use crate::perf::job::{Job, machine_name};
use crate::perf::library::Library;
use crate::perf::local_ranks::LocalRanks;
use crate::perf::series::Series;
use crate::variable::variable;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ADVICE: &str = "between hosts, --against socket needs rank 0's address in QUOIT_ADDRESS";

/// One rank's ends. Each direction has a connection, as two would contend for one socket's lock.
pub(super) struct Socket {
    outgoing: TcpStream,
    incoming: TcpStream,
}

pub(super) fn check(job: &Job, series: &[Series]) -> Result<()> {
    let only_sendrecv = series.iter().all(|series| series.collective == Collective::SendRecv);
    ensure!(only_sendrecv && job.ranks == 2, "--against socket times only sendrecv, between two ranks");
    Ok(())
}

/// The sockets of this process's ranks.
pub(super) fn connect(local: &LocalRanks) -> Result<Vec<Socket>> {
    let given = variable("QUOIT_ADDRESS").filter(|_| local.job.process.is_some());
    ensure!(given.is_some() || local.gather(vec![machine_name()])?.windows(2).all(|pair| pair[0] == pair[1]), ADVICE);
    let host = given.as_deref().map_or("127.0.0.1", without_port);
    let ends = local.job.here().zip(connection(local, host)?).zip(connection(local, host)?);
    let sockets = ends.map(|((rank, forth), back)| match rank {
        0 => Socket { outgoing: forth, incoming: back },
        _ => Socket { outgoing: back, incoming: forth },
    });
    Ok(sockets.collect())
}

/// The ends of one connection that are in this process. Rank 0 listens on `host`, and rank 1 calls.
fn connection(local: &LocalRanks, host: &str) -> Result<Vec<TcpStream>> {
    let (mut listener, mut dialled) = (None, None);
    let address = local.broadcast(0, || {
        let bound = TcpListener::bind((host, 0)).with_context(|| format!("cannot listen on {host}"))?;
        Ok(listener.insert(bound).local_addr()?)
    })?;
    let caller = local.broadcast(1, || {
        let stream = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT);
        Ok(dialled.insert(stream.with_context(|| format!("cannot connect to {address}; {ADVICE}"))?).local_addr()?)
    })?;
    let accepted = listener.map(|listener| accept(&listener, caller)).transpose()?;
    let ends: Vec<_> = accepted.into_iter().chain(dialled).collect();
    ends.iter().try_for_each(|end| end.set_nodelay(true).and_then(|()| end.set_nonblocking(true)))?;
    Ok(ends)
}

fn without_port(address: &str) -> &str {
    let bare = address.trim_matches(['[', ']']);
    match address.rsplit_once(':') {
        Some((host, _)) if bare.parse::<IpAddr>().is_err() => host.trim_matches(['[', ']']),
        _ => bare,
    }
}

/// The caller has connected already, perhaps behind strangers.
fn accept(listener: &TcpListener, caller: SocketAddr) -> io::Result<TcpStream> {
    loop {
        let (stream, from) = listener.accept()?;
        if from.port() == caller.port() {
            return Ok(stream);
        }
    }
}

impl Socket {
    /// Writes and reads in turn, straight from and to the buffers, and never sleeps.
    fn exchange(&self, mut unsent: &[u8], mut unfilled: &mut [u8]) -> Result<()> {
        let (mut outgoing, mut incoming) = (&self.outgoing, &self.incoming);
        while !unsent.is_empty() || !unfilled.is_empty() {
            let sent = if unsent.is_empty() { 0 } else { moved(outgoing.write(unsent))? };
            let received = if unfilled.is_empty() { 0 } else { moved(incoming.read(unfilled))? };
            (unsent, unfilled) = (&unsent[sent..], &mut unfilled[received..]);
            if sent + received == 0 {
                thread::yield_now();
            }
        }
        Ok(())
    }
}

fn moved(outcome: io::Result<usize>) -> Result<usize> {
    match outcome {
        Ok(0) => bail!("the other rank closed the socket"),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        outcome => Ok(outcome?),
    }
}

impl Library for Socket {
    unsafe fn enqueue(&self, call: &Call) -> Result<()> {
        let bytes = call.count * call.element.size();
        // SAFETY: the caller lends both buffers, which are host memory and apart, as nothing is sent in place.
        let (input, output) = unsafe {
            (
                slice::from_raw_parts(call.input as *const u8, bytes),
                slice::from_raw_parts_mut(call.output as *mut u8, bytes),
            )
        };
        self.exchange(input, output)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_loses_its_port() {
        for (address, host) in
            [("head", "head"), ("head:4000", "head"), ("::1", "::1"), ("[::1]", "::1"), ("[::1]:4000", "::1")]
        {
            assert_eq!(without_port(address), host);
        }
    }
}
