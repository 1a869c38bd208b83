// SPDX-License-Identifier: Apache-2.0
//! How rank 0 gets a port for its root, where other jobs may be starting too.
//!
//! It calls at each port that is taken. A root that has its secret hears that it has a rival, and fails both jobs if
//! their ranks could be mixed up. Any other root will close once its job has started.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::thread;
use std::time::{Duration, Instant};

use crate::base::{Abort, Deadline, Error, Result};
use crate::socket::{Action, DialRequest, Endpoint, Event, Listen, Listeners, Medium};
use crate::wire::{Frame, Keyring, Provenance};

/// How long a port may be held by something that does not answer as a root would.
const TIMEOUT: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(20);

pub(super) struct Rival<'a> {
    /// Where a root on this host can be reached.
    pub(super) addresses: &'a [IpAddr],
    pub(super) keyring: Keyring,
    pub(super) provenance: Provenance,
    pub(super) abort: &'a Abort,
    pub(super) end: Deadline,
}

impl Rival<'_> {
    /// Listens on the first of `ports` that is free, once one is.
    pub(super) fn take_port(&self, ports: &[u16], listen: impl Fn(u16) -> io::Result<Listeners>) -> Result<Listeners> {
        let what = format!("take check-ins on port {}", Vec::from_iter(ports.iter().map(u16::to_string)).join(" or "));
        let mut has_hope = true;
        loop {
            let mut has_root = false;
            for &port in ports {
                match listen(port) {
                    Err(error) if error.kind() == ErrorKind::AddrInUse && has_hope => has_root |= self.call_at(port)?,
                    Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                    outcome => return outcome.map_err(Error::cannot(what)),
                }
            }
            // Only after a further round, as the root may have closed just before the call.
            if !has_hope {
                return Err(Error::cannot(what)(io::Error::from(ErrorKind::AddrInUse)));
            }
            has_hope = has_root;
            thread::sleep(RETRY);
        }
    }

    /// Returns whether a root has the port. One that has this rank's secret is waited for.
    fn call_at(&self, port: u16) -> Result<bool> {
        let endpoint = Endpoint::open(0, 0, self.keyring, Listen::Nowhere, Medium::Sockets { heartbeat: None })?;
        let parker = endpoint.parker();
        let candidates = self.addresses.iter().map(|&address| SocketAddr::new(address, port)).collect();
        endpoint.dial(DialRequest::root(candidates, true));
        let began = Instant::now();
        let mut is_linked = false;
        while is_linked || began.elapsed() < TIMEOUT {
            if self.abort.is_raised() {
                return Err(Error::Aborted);
            } else if self.end.has_passed() {
                let detail = format!("port {port} is in use, perhaps by another job that has yet to start");
                return Err(Error::TimedOut { timeout: self.end.timeout, missing: Vec::new(), detail });
            }
            parker.park_timeout(self.end.poll_interval());
            for event in endpoint.take_events() {
                match event {
                    Event::Linked { link, .. } => {
                        is_linked = true;
                        endpoint.perform([Action::Send(link, Frame::Rival(self.provenance))], |_| None);
                    }
                    Event::Frame { frame: Frame::Finished(Err(error)), .. } => return Err(*error),
                    _ => return Ok(true),
                }
            }
            if endpoint.refusal().is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
