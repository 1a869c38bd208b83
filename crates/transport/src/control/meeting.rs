// SPDX-License-Identifier: Apache-2.0
//! Where the desk is, and how a rank finds it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use super::abort::Deadline;
use super::net::{Call, Listeners, Lookup, Resolver};
use super::protocol::Desk;
use super::reception::Reception;
use super::rival::Rival;
use super::wire::{DESK, Keyring, Provenance, Purpose};
use super::{Abort, Credentials, Error, Id, Result, Secret};

/// Where ports that follow from a job's name lie: below those that Linux hands out by itself, and below
/// Kubernetes' node ports.
const PORTS: std::ops::Range<u16> = 20_000..29_000;
const PORT_CHOICES: usize = 8;
/// How long a job that has no name of its own waits for ranks of another that was started with it.
const PAUSE: Duration = Duration::from_millis(500);

/// Where ranks check in.
#[derive(Clone, Debug)]
pub enum Meeting {
    /// With the process that made the id.
    Id(Id),
    /// With rank 0, which may come last.
    At {
        /// Names or addresses, all of rank 0's machine.
        hosts: Vec<String>,
        /// With none, rank 0 takes the first free one of a few that follow from the job's name.
        port: Option<u16>,
        /// What tells the job from others that come there.
        credentials: Box<Credentials>,
    },
}

/// A meeting, as one rank sees it.
pub(super) struct Venue {
    pub(super) keyring: Keyring,
    pub(super) provenance: Provenance,
    /// Whether no other job has its name.
    is_unique: bool,
    /// Whether the desk is on loopback, so that all ranks are on this host.
    pub(super) one_host: bool,
    pub(super) hosts_desk: bool,
    /// Whether the desk is rank 0's, and so may not be open yet.
    pub(super) at_rank_zero: bool,
    ports: Vec<u16>,
    resolver: Resolver,
    dialed: Vec<IpAddr>,
}

impl Venue {
    pub(super) fn new(meeting: &Meeting, rank: usize, lookup: Option<&Lookup>) -> Result<Venue> {
        let (keyring, hosts, ports, hosts_desk) = match meeting {
            Meeting::Id(id) => {
                let id = id.contents()?;
                let hosts = id.desk.addresses.iter().map(IpAddr::to_string).collect();
                (Secret(id.secret).into(), hosts, vec![id.desk.port], id.made_here())
            }
            Meeting::At { hosts, .. } if hosts.is_empty() || hosts.iter().any(|host| host.trim().is_empty()) => {
                return Err(Error::Invalid("rank 0's address is empty".into()));
            }
            Meeting::At { port: Some(0), .. } => return Err(Error::Invalid("rank 0's port cannot be 0".into())),
            Meeting::At { hosts, port, credentials } => {
                let ports = port.map_or_else(|| ports_for(&credentials.job), |port| vec![port]);
                (credentials.keyring(), hosts.clone(), ports, rank == 0)
            }
        };
        let (provenance, is_unique) = match meeting {
            Meeting::Id(_) => (Provenance::default(), true),
            Meeting::At { credentials, .. } => (credentials.provenance(), credentials.is_unique),
        };
        // Only as written: a machine's own name often resolves to loopback there and nowhere else.
        let is_loopback = |host: &String| Resolver::literal(host).is_some_and(|it| it.iter().all(IpAddr::is_loopback));
        Ok(Venue {
            keyring,
            provenance,
            is_unique,
            one_host: hosts.iter().all(is_loopback),
            hosts_desk,
            at_rank_zero: matches!(meeting, Meeting::At { .. }),
            ports,
            resolver: Resolver::new(&hosts, lookup),
            dialed: Vec::new(),
        })
    }

    /// Opens rank 0's desk. `chosen` has the addresses of the interfaces that the user asked for.
    pub(super) fn open_desk(&mut self, chosen: Option<&[IpAddr]>, abort: &Abort, end: Deadline) -> Result<Reception> {
        if chosen.is_some() {
            self.resolver.refresh(abort, end)?;
        }
        let named = self.resolver.addresses();
        let only = match chosen {
            _ if self.one_host => Some(named),
            // The name does not show by which address other hosts will come.
            Some(chosen) if named.iter().all(IpAddr::is_loopback) && !chosen.iter().all(IpAddr::is_loopback) => None,
            Some(chosen) => Some([chosen, &named].concat()),
            None => None,
        };
        let listen = |port| only.as_ref().map_or_else(|| Listeners::everywhere(port), |only| Listeners::at(only, port));
        let addresses = only.clone().unwrap_or_else(|| vec![Ipv4Addr::LOCALHOST.into()]);
        let rival = Rival { addresses: &addresses, keyring: self.keyring, provenance: self.provenance, abort, end };
        let listeners = rival.take_port(&self.ports, listen)?;
        self.ports = vec![listeners.card.port];
        self.resolver = Resolver::new(&[listeners.card.addresses[0].to_string()], None);
        let pause = if self.is_unique { Duration::ZERO } else { PAUSE.min(end.timeout / 4) };
        Reception::open(listeners, self.keyring, Desk::at_address(pause))
    }

    /// Finds the desk's addresses, if that is still to be done.
    pub(super) fn look_up(&mut self, abort: &Abort, end: Deadline) -> Result<()> {
        if self.resolver.is_hopeless() {
            return Err(Error::Failed(format!(
                "cannot look up {}",
                Vec::from_iter(self.resolver.problems()).join("; ")
            )));
        }
        self.resolver.refresh(abort, end)
    }

    /// Makes `next_call` begin again.
    pub(super) fn redial(&mut self) {
        self.dialed.clear();
    }

    /// A call to those of the desk's addresses that have been found since the last.
    pub(super) fn next_call(&mut self) -> Option<Call> {
        let known = self.dialed.len();
        for address in self.resolver.addresses() {
            if !self.dialed.contains(&address) {
                self.dialed.push(address);
            }
        }
        let new = &self.dialed[known..];
        let at = |&port| new.iter().map(move |&address| SocketAddr::new(address, port));
        let candidates = self.ports.iter().flat_map(at).collect();
        (!new.is_empty()).then_some(Call {
            peer: DESK,
            purpose: Purpose::Control,
            candidates,
            persistent: self.at_rank_zero,
        })
    }

    pub(super) fn resolver(&self) -> &Resolver {
        &self.resolver
    }
}

/// Not from the secret, or a rank with the wrong one would find nobody to tell it so.
fn ports_for(job: &[u8]) -> Vec<u16> {
    let tag = Secret::derive(&[job]).tag(&[b"ports"]);
    let port = |pair: &[u8]| PORTS.start + u16::from_le_bytes([pair[0], pair[1]]) % (PORTS.end - PORTS.start);
    tag.chunks(2).take(PORT_CHOICES).map(port).collect()
}
