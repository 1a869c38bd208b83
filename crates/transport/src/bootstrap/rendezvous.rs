// SPDX-License-Identifier: Apache-2.0
//! Where the root is, and how a rank finds it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use super::credentials::Credentials;
use super::id::Id;
use super::rival::Rival;
use super::root::Root;
use super::root_task::RootTask;
use crate::base::{Abort, Deadline, Error, Result, Secret};
use crate::socket::{DialRequest, Listeners, Lookup, Resolver};
use crate::wire::{Keyring, Provenance};

/// Where ports that follow from a job's name lie: below those that Linux hands out by itself, and below
/// Kubernetes' node ports.
const PORTS: std::ops::Range<u16> = 20_000..29_000;
const PORT_CHOICES: usize = 8;
/// How long a job that has no name of its own waits for ranks of another that was started with it.
const PAUSE: Duration = Duration::from_millis(500);

/// Where ranks check in.
#[derive(Clone, Debug)]
pub enum Rendezvous {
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

/// A rendezvous, as one rank sees it.
pub(crate) struct RootLocator {
    pub(super) keyring: Keyring,
    pub(super) provenance: Provenance,
    /// Whether no other job has its name.
    is_unique: bool,
    /// Whether the root is on loopback, so that all ranks are on this host.
    pub(super) one_host: bool,
    pub(crate) hosts_root: bool,
    /// Whether the root is rank 0's, and so may not be open yet.
    pub(super) at_rank_zero: bool,
    ports: Vec<u16>,
    resolver: Resolver,
    dialed: Vec<IpAddr>,
}

impl RootLocator {
    pub(super) fn new(rendezvous: &Rendezvous, rank: usize, lookup: Option<&Lookup>) -> Result<RootLocator> {
        let (keyring, hosts, ports, hosts_root) = match rendezvous {
            Rendezvous::Id(id) => {
                let id = id.contents()?;
                let hosts = id.root.addresses.iter().map(IpAddr::to_string).collect();
                (Secret(id.secret).into(), hosts, vec![id.root.port], id.made_here())
            }
            Rendezvous::At { hosts, .. } if hosts.is_empty() || hosts.iter().any(|host| host.trim().is_empty()) => {
                return Err(Error::Invalid("rank 0's address is empty".into()));
            }
            Rendezvous::At { port: Some(0), .. } => return Err(Error::Invalid("rank 0's port cannot be 0".into())),
            Rendezvous::At { hosts, port, credentials } => {
                let ports = port.map_or_else(|| ports_for(&credentials.job), |port| vec![port]);
                (credentials.keyring(), hosts.clone(), ports, rank == 0)
            }
        };
        let (provenance, is_unique) = match rendezvous {
            Rendezvous::Id(_) => (Provenance::default(), true),
            Rendezvous::At { credentials, .. } => (credentials.provenance(), credentials.is_unique),
        };
        // Only as written: a machine's own name often resolves to loopback there and nowhere else.
        let is_loopback = |host: &String| Resolver::literal(host).is_some_and(|it| it.iter().all(IpAddr::is_loopback));
        Ok(RootLocator {
            keyring,
            provenance,
            is_unique,
            one_host: hosts.iter().all(is_loopback),
            hosts_root,
            at_rank_zero: matches!(rendezvous, Rendezvous::At { .. }),
            ports,
            resolver: Resolver::new(&hosts, lookup),
            dialed: Vec::new(),
        })
    }

    /// Opens rank 0's root. `chosen` has the addresses of the interfaces that the user asked for.
    pub(super) fn open_root(&mut self, chosen: Option<&[IpAddr]>, abort: &Abort, end: Deadline) -> Result<RootTask> {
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
        self.ports = vec![listeners.address.port];
        self.resolver = Resolver::new(&[listeners.address.addresses[0].to_string()], None);
        let pause = if self.is_unique { Duration::ZERO } else { PAUSE.min(end.timeout / 4) };
        RootTask::open(listeners, self.keyring, Root::at_address(pause))
    }

    /// Finds the root's addresses, if that is still to be done.
    pub(super) fn look_up(&mut self, abort: &Abort, end: Deadline) -> Result<()> {
        if self.resolver.is_hopeless() {
            return Err(Error::Failed(format!(
                "cannot look up {}",
                Vec::from_iter(self.resolver.problems()).join("; ")
            )));
        }
        self.resolver.refresh(abort, end)
    }

    /// Makes `next_dial` begin again.
    pub(super) fn redial(&mut self) {
        self.dialed.clear();
    }

    /// A dial of those of the root's addresses that have been found since the last.
    pub(super) fn next_dial(&mut self) -> Option<DialRequest> {
        let known = self.dialed.len();
        for address in self.resolver.addresses() {
            if !self.dialed.contains(&address) {
                self.dialed.push(address);
            }
        }
        let new = &self.dialed[known..];
        let at = |&port| new.iter().map(move |&address| SocketAddr::new(address, port));
        let candidates = self.ports.iter().flat_map(at).collect();
        (!new.is_empty()).then(|| DialRequest::root(candidates, self.at_rank_zero))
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
