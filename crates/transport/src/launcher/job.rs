// SPDX-License-Identifier: Apache-2.0
//! A job, as its launcher describes it.

use std::fmt;
use std::net::IpAddr;
use std::os::fd::RawFd;
use std::sync::{Once, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use super::variables::Place;
use super::{ancestors, pmi, pmix};
use crate::base::Thread;
use crate::wire::Origin;

/// The program that started this process as one rank of a job.
#[derive(Clone)]
pub struct Launcher {
    pub(super) name: &'static str,
    pub(super) place: Place,
    /// What sets the job apart from others of this launcher. It leaves out the size, so that ranks
    /// that disagree about that meet, and are told.
    pub(super) job: Vec<String>,
    pub(super) distinction: Distinction,
    /// A random number that only the job's own processes are given.
    pub(super) key: Option<String>,
    pub(super) first_host: FirstHost,
}

/// How well a job is set apart from others.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Distinction {
    Unique,
    /// Another job may have the same variables.
    Partial,
    /// Only the process that started its ranks tells.
    Starter,
}

impl Distinction {
    pub(super) fn of(job: &[String]) -> Distinction {
        if job.iter().all(String::is_empty) { Distinction::Partial } else { Distinction::Unique }
    }
}

/// Where to learn which machine has rank 0.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum FirstHost {
    Named(String),
    Unknown { reason: &'static str },
    Pmi { socket: RawFd },
    Pmix(pmix::Client),
}

impl FirstHost {
    pub(super) fn here() -> FirstHost {
        FirstHost::Named("127.0.0.1".into())
    }
}

impl Launcher {
    /// What to call it in a message.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// This process's rank, which is below the size.
    pub fn rank(&self) -> usize {
        self.place.rank
    }

    /// How many ranks the job has.
    pub fn size(&self) -> usize {
        self.place.size
    }

    /// This process's number among those on its machine, or its rank if the launcher does not say.
    pub fn local_rank(&self) -> usize {
        self.place.local_rank
    }

    /// What all ranks of this attempt at this job share. Other users can work it out.
    pub fn identity(&self) -> Vec<u8> {
        // No variable can hold a NUL.
        format!("{}\0{}", self.name, self.job.join("\0")).into_bytes()
    }

    /// Whether no other job or attempt has that identity.
    pub fn is_unique(&self) -> bool {
        self.distinction == Distinction::Unique
    }

    /// What started this rank, as far as that can be told.
    pub fn origin(&self) -> Option<Origin> {
        match self.distinction {
            Distinction::Starter => Origin::process(ancestors::setter_of("RANK")?),
            _ => Some(Origin::launcher(&self.identity())),
        }
    }

    /// A random number that all ranks have and no other user can learn, if the launcher gives one.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// Names or addresses of rank 0's machine. `own` is this machine's addresses, best first.
    ///
    /// It may have to ask the launcher, and then every rank must call it.
    pub fn first_host(
        &self,
        own: &[IpAddr],
        timeout: Duration,
        aborted: &dyn Fn() -> bool,
    ) -> Result<Vec<String>, String> {
        let rank = self.rank();
        let own = own.to_vec();
        let hosts = match self.first_host.clone() {
            FirstHost::Named(host) => Ok(vec![host]),
            FirstHost::Unknown { reason } => Err(reason.into()),
            FirstHost::Pmi { socket } => ask_once(move || pmi::first_host(socket, rank, &own), timeout, aborted),
            FirstHost::Pmix(client) => ask_once(move || client.first_host(), timeout, aborted),
        };
        hosts.map_err(|reason| {
            format!("cannot learn rank 0's host from {}: {reason}; set QUOIT_ADDRESS to that host", self.name)
        })
    }
}

impl fmt::Debug for Launcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Launcher").field("name", &self.name).field("place", &self.place).finish_non_exhaustive()
    }
}

type Answer = Result<Vec<String>, String>;

/// A talk with a launcher can be neither broken off nor repeated. So a process has one, on a thread,
/// and a caller that gave up waiting may come back for the answer.
pub(super) fn ask_once(
    ask: impl FnOnce() -> Answer + Send + 'static,
    timeout: Duration,
    aborted: &dyn Fn() -> bool,
) -> Answer {
    static ASKED: Once = Once::new();
    static ANSWER: OnceLock<Answer> = OnceLock::new();

    ASKED.call_once(|| {
        if let Err(error) = Thread::named("quoit-launcher").spawn(|| ANSWER.set(ask())) {
            ANSWER.get_or_init(|| Err(format!("cannot start a thread: {error}")));
        }
    });
    let start = Instant::now();
    loop {
        match ANSWER.get() {
            Some(answer) => return answer.clone(),
            None if aborted() => return Err("the start-up was aborted".into()),
            None if start.elapsed() >= timeout => {
                return Err(format!("no answer in {timeout:?}, as happens when a rank never arrives"));
            }
            None => thread::sleep(Duration::from_millis(2)),
        }
    }
}
