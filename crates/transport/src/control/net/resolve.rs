// SPDX-License-Identifier: Apache-2.0
//! Looking up host names. The system's resolver cannot be interrupted, so it gets threads of its own.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use crate::control::wire::MAX_ADDRESSES;
use crate::control::{Error, Result};

/// A name may appear only once its host is up, so a failed look-up is repeated.
const RETRY: Duration = Duration::from_millis(250);

/// The latest answer for a host, if there has been one.
type Answer = Mutex<Option<std::result::Result<Vec<IpAddr>, String>>>;

pub(crate) struct Resolver {
    answers: Vec<(String, Arc<Answer>)>,
}

impl Resolver {
    pub(crate) fn start(hosts: &[String]) -> Result<Resolver> {
        let mut answers = Vec::new();
        for host in hosts {
            let known = Resolver::literal(host);
            let answer = Arc::new(Mutex::new(known.clone().map(Ok)));
            if known.is_none() {
                let (host, answer) = (host.trim().to_owned(), Arc::downgrade(&answer));
                let thread = thread::Builder::new().name("quoit-resolve".into());
                thread.spawn(move || look_up(&host, &answer)).map_err(Error::cannot("start a thread"))?;
            }
            answers.push((host.clone(), answer));
        }
        Ok(Resolver { answers })
    }

    /// The addresses of a host that needs no look-up.
    pub(crate) fn literal(host: &str) -> Option<Vec<IpAddr>> {
        if host.trim().eq_ignore_ascii_case("localhost") {
            return Some(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
        }
        host.trim().trim_matches(['[', ']']).parse().ok().map(|address: IpAddr| vec![address.to_canonical()])
    }

    /// For each host: its addresses, why it has none, or nothing yet.
    fn answers(&self) -> impl Iterator<Item = (&String, Option<std::result::Result<Vec<IpAddr>, String>>)> {
        self.answers.iter().map(|(host, answer)| (host, crate::lock(answer).clone()))
    }

    /// The addresses found so far.
    pub(crate) fn addresses(&self) -> Vec<IpAddr> {
        self.answers().filter_map(|(_, answer)| answer?.ok()).flatten().collect()
    }

    /// Whether some host has had no answer at all.
    pub(crate) fn is_busy(&self) -> bool {
        self.answers().any(|(_, answer)| answer.is_none())
    }

    pub(crate) fn problems(&self) -> impl Iterator<Item = String> {
        self.answers().filter_map(|(host, answer)| match answer {
            Some(Ok(_)) => None,
            Some(Err(problem)) => Some(format!("{host}: {problem}")),
            None => Some(format!("{host}: no answer to the look-up")),
        })
    }
}

fn look_up(host: &str, answer: &Weak<Answer>) {
    while answer.strong_count() > 0 {
        let found = (host, 0).to_socket_addrs().map(|found| found.map(|it| it.ip()).take(MAX_ADDRESSES).collect());
        let done = found.is_ok();
        if let Some(answer) = answer.upgrade() {
            *crate::lock(&answer) = Some(found.map_err(|error| error.to_string()));
        }
        if done {
            return;
        }
        thread::sleep(RETRY);
    }
}
