// SPDX-License-Identifier: Apache-2.0
//! Looking up host names. The system's resolver reads the environment, so it runs only while a caller waits for it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::base::{Abort, Deadline, Error, Result, Thread};
use crate::wire::MAX_ADDRESSES;

/// A name may appear only once its host is up, so a failed look-up is repeated.
const RETRY: Duration = Duration::from_millis(250);

/// A host's addresses, or why it has none.
type Answer = std::result::Result<Vec<IpAddr>, String>;

/// The answer for a host, got ahead of a start-up that no caller will wait for.
#[derive(Clone, Debug)]
pub struct Lookup {
    host: String,
    answer: Answer,
}

impl Lookup {
    /// Asks once, on this thread.
    pub fn of(host: &str) -> Lookup {
        Lookup { host: host.into(), answer: Resolver::literal(host).map_or_else(|| ask(host), Ok) }
    }
}

struct Host {
    name: String,
    /// The latest, if there has been one.
    answer: Option<Answer>,
    /// Whether it is not to be asked for again.
    is_final: bool,
}

pub(crate) struct Resolver {
    hosts: Vec<Host>,
    asked_at: Option<Instant>,
}

impl Resolver {
    pub(crate) fn new(names: &[String], ahead: Option<&Lookup>) -> Resolver {
        let host = |name: &String| {
            let got_ahead = || ahead.filter(|lookup| lookup.host == *name).map(|lookup| lookup.answer.clone());
            let answer = Resolver::literal(name).map(Ok).or_else(got_ahead);
            Host { name: name.clone(), is_final: answer.is_some(), answer }
        };
        Resolver { hosts: names.iter().map(host).collect(), asked_at: None }
    }

    /// The addresses of a host that needs no look-up.
    pub(crate) fn literal(host: &str) -> Option<Vec<IpAddr>> {
        if host.trim().eq_ignore_ascii_case("localhost") {
            return Some(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
        }
        host.trim().trim_matches(['[', ']']).parse().ok().map(|address: IpAddr| vec![address.to_canonical()])
    }

    /// Looks the names up, and does so again now and then while no host has an address. The system's resolver cannot be
    /// interrupted, so it gets threads of its own, which only an abort or the deadline leaves behind.
    pub(crate) fn refresh(&mut self, abort: &Abort, deadline: Deadline) -> Result<()> {
        let is_over = || abort.is_raised() || deadline.has_passed();
        if is_over() || self.asked_at.is_some_and(|time| time.elapsed() < RETRY || !self.addresses().is_empty()) {
            return Ok(());
        }
        let (sender, answers) = mpsc::channel();
        for (index, host) in self.hosts.iter().enumerate().filter(|(_, host)| !host.is_final) {
            let name = host.name.clone();
            let sender = sender.clone();
            // It cannot be sent if it has been left behind.
            let look_up = move || _ = sender.send((index, ask(&name)));
            Thread::named("quoit-resolve").spawn(look_up).map_err(Error::cannot("start a thread"))?;
        }
        drop(sender);
        while !is_over() {
            match answers.recv_timeout(deadline.poll_interval()) {
                Ok((index, answer)) => self.hosts[index].answer = Some(answer),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        self.asked_at = Some(Instant::now());
        Ok(())
    }

    /// The addresses found so far.
    pub(crate) fn addresses(&self) -> Vec<IpAddr> {
        self.hosts.iter().filter_map(|host| host.answer.clone()?.ok()).flatten().collect()
    }

    /// Whether no address has been found, and none will be.
    pub(crate) fn is_hopeless(&self) -> bool {
        self.hosts.iter().all(|host| host.is_final) && self.addresses().is_empty()
    }

    pub(crate) fn problems(&self) -> impl Iterator<Item = String> {
        self.hosts.iter().filter_map(|Host { name, answer, .. }| match answer {
            Some(Ok(_)) => None,
            Some(Err(problem)) => Some(format!("{name}: {problem}")),
            None => Some(format!("{name}: no answer to the look-up")),
        })
    }
}

fn ask(host: &str) -> Answer {
    let found = (host.trim(), 0).to_socket_addrs().map_err(|error| error.to_string())?;
    Ok(found.map(|address| address.ip()).take(MAX_ADDRESSES).collect())
}
