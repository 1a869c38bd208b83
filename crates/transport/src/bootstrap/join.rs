// SPDX-License-Identifier: Apache-2.0
//! The start-up, on the caller's thread.

use std::iter;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::sync::Unparker;

use super::client::Client;
use super::job_check::secrets_differ;
use super::rendezvous::{Rendezvous, RootLocator};
use crate::base::{Abort, Deadline, Error, Interrupt, MAX_RANKS, Process, Result, descriptors};
use crate::socket::{
    Action, Endpoint, HeartbeatTimeout, InterfaceFilter, Listen, Lookup, Medium, addresses_to_offer, interfaces,
};
use crate::wire::{CheckIn, ROOT, Refusal};

const MIN_HEARTBEAT: Duration = Duration::from_millis(16);
/// How long a rank looks on for its own root once one for its job has turned out to have another secret.
const SECOND_LOOK: Duration = Duration::from_secs(3);

/// How long the root gets to say who is missing.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// What a rank brings to a start-up.
#[derive(Clone, Debug)]
pub struct Joining {
    /// Where to check in.
    pub rendezvous: Rendezvous,
    /// This rank.
    pub rank: usize,
    /// How many ranks there are.
    pub size: usize,
    /// How to meet, and how to behave afterwards.
    pub options: MeshOptions,
}

/// The settings of a start-up, and of the mesh that it makes.
#[derive(Clone, Debug)]
pub struct MeshOptions {
    /// Names and values of the settings that all ranks must share.
    pub terms: Vec<(String, String)>,
    /// Where to listen.
    pub interfaces: InterfaceFilter,
    /// How long to wait for the others. It may be `Duration::MAX`.
    pub timeout: Duration,
    /// How long a rank may be silent before it is lost, or `Duration::MAX`. All ranks must have the same.
    pub heartbeat: Duration,
    /// Whether a rank that is silent for longer is only [paused](crate::control::News::Paused), while its host answers.
    pub allows_pauses: bool,
    /// Ends the start-up, and later the mesh's waits.
    pub abort: Abort,
    /// A name that is not to be looked up again.
    pub lookup: Option<Lookup>,
    /// Ends the start-up of a mesh that is made from another.
    pub interrupt: Interrupt,
    /// For a start-up that takes long.
    pub stall_warning: Option<StallWarning>,
}

/// Says once whom a start-up is waiting for.
#[derive(Clone, Copy, Debug)]
pub struct StallWarning {
    /// How long it must have waited.
    pub after: Duration,
    /// Takes this rank, and the error that the start-up would give if it timed out now. It must not block.
    pub say: fn(usize, Error),
}

/// A rank that has linked up.
pub(crate) struct Joined {
    pub(crate) client: Client,
    pub(crate) endpoint: Endpoint,
}

impl MeshOptions {
    pub(crate) fn check(&self) -> Result<()> {
        if self.heartbeat < MIN_HEARTBEAT {
            let heartbeat = self.heartbeat;
            return Err(Error::Invalid(format!(
                "the heartbeat timeout is at least {MIN_HEARTBEAT:?}, not {heartbeat:?}"
            )));
        }
        CheckIn::admits(&self.all_terms())
    }

    fn all_terms(&self) -> Vec<(String, String)> {
        let heartbeat = if self.heartbeat == Duration::MAX { "off".into() } else { format!("{:?}", self.heartbeat) };
        self.terms.iter().cloned().chain([("the heartbeat timeout".into(), heartbeat)]).collect()
    }
}

impl Joining {
    /// Checks in only to say why this rank will not join, so that the others stop waiting for it.
    pub fn decline(&self, reason: &str) -> Result<()> {
        let locator = self.locator()?;
        // A root that is this rank's own closes when it quits, and must first have been found by all.
        let has_own_root = locator.at_rank_zero && self.rank == 0;
        let quit = |client: &mut Client, _: &Arc<Unparker>| {
            let will_be_heard = if has_own_root { client.is_welcomed() } else { !client.seeks_root() };
            if will_be_heard {
                client.quit(Error::Gone { rank: self.rank, reason: reason.into() }, Instant::now());
            }
            Ok(())
        };
        self.run(locator, false, Deadline::after(self.options.timeout), quit).map(drop)
    }

    pub(crate) fn locator(&self) -> Result<RootLocator> {
        self.check()?;
        descriptors::raise_limit();
        RootLocator::new(&self.rendezvous, self.rank, self.options.lookup.as_ref())
    }

    /// Returns once all ranks have linked up. They do so `in_memory` if all are known to be in this process.
    ///
    /// `watch` runs at every turn, and can have another by the unparker. It may make the client quit, or end the
    /// start-up at once with an error.
    pub(crate) fn run(
        &self,
        mut locator: RootLocator,
        in_memory: bool,
        deadline: Deadline,
        mut watch: impl FnMut(&mut Client, &Arc<Unparker>) -> Result<()>,
    ) -> Result<Joined> {
        let automatic = self.options.interfaces.is_automatic();
        let offered = addresses_to_offer(&interfaces(&self.options.interfaces)?, locator.one_host);
        // Before this rank's own listener, which might otherwise be given the root's port.
        let _root = (locator.at_rank_zero && self.rank == 0)
            .then(|| locator.open_root((!automatic).then_some(&offered), &self.options.abort, deadline))
            .transpose()?;
        let heartbeat = HeartbeatTimeout::new(self.options.heartbeat);
        let medium = if in_memory { Medium::Memory } else { Medium::Sockets { heartbeat } };
        let listen = Listen::Shared { addresses: offered, anywhere: automatic };
        let endpoint = Endpoint::open(self.rank, self.size, locator.keyring, listen, medium)?;
        let parker = endpoint.parker();
        let unparker = Arc::new(parker.unparker().clone());
        let check_in = CheckIn {
            size: self.size,
            terms: self.options.all_terms(),
            contact: endpoint.contact.clone(),
            hosts_root: locator.hosts_root,
            remote_root: None,
            provenance: locator.provenance,
        };
        let mut client = Client::new(self.rank, check_in);
        let mut locked_out = None;
        let mut stall_warning = self.options.stall_warning;
        client.process = Process::this();
        loop {
            if client.seeks_root() {
                locator.look_up(&self.options.abort, deadline)?;
            }
            let now = Instant::now();
            for event in endpoint.take_events() {
                client.handle(event, now);
            }
            let is_locked_out = client.seeks_root() && endpoint.refusal() == Some(Refusal::OtherSecret);
            locked_out = is_locked_out.then(|| locked_out.unwrap_or(now));
            if self.options.abort.is_raised() {
                client.quit(Error::Aborted, now);
            } else if locked_out.is_some_and(|since| now >= since + SECOND_LOOK || deadline.has_passed()) {
                client.quit(Error::Failed(secrets_differ(self.rank)), now);
            } else if deadline.has_passed() {
                client.quit(self.unanswered(self.options.timeout, &client, &endpoint, &locator), now);
            }
            if let Some(StallWarning { after, say }) =
                stall_warning.filter(|warning| deadline.elapsed() >= warning.after)
            {
                let is_unanswered = deadline.elapsed() >= after + ANSWER_TIMEOUT;
                let answer = client.ask_who_is_missing(after);
                if let Some(error) =
                    answer.or_else(|| is_unanswered.then(|| self.unanswered(after, &client, &endpoint, &locator)))
                {
                    stall_warning = None;
                    say(self.rank, error);
                }
            }
            let watched = watch(&mut client, &unparker);
            act(&mut client, &endpoint, &mut locator);
            match client.outcome(now) {
                Some(Ok(())) => return Ok(Joined { client, endpoint }),
                Some(Err(_)) if self.options.abort.is_raised() => return Err(Error::Aborted),
                Some(Err(error)) => return Err(error),
                None if self.options.abort.is_raised() => {}
                None => watched?,
            }
            parker.park_timeout(deadline.poll_interval().max(Duration::from_millis(1)));
        }
    }

    fn check(&self) -> Result<()> {
        let Joining { rank, size, .. } = *self;
        if !(1..=MAX_RANKS).contains(&size) {
            return Err(Error::Invalid(format!("a job has 1 to {MAX_RANKS} ranks, not {size}")));
        }
        if rank >= size {
            return Err(Error::Invalid(format!("rank {rank} is out of range for {size} ranks")));
        }
        self.options.check()
    }

    /// The error at the deadline if the root does not say who is missing.
    fn unanswered(&self, timeout: Duration, client: &Client, endpoint: &Endpoint, locator: &RootLocator) -> Error {
        let detail = if client.seeks_root() {
            let tried: Vec<_> = locator.resolver().problems().chain(endpoint.dial_reports()).collect();
            format!("cannot check in ({})", tried.join("; "))
        } else {
            "the process that takes check-ins does not answer".into()
        };
        let host = client.host().or(locator.at_rank_zero.then_some(0));
        Error::TimedOut { timeout, missing: host.into_iter().collect(), detail }
    }
}

fn act(client: &mut Client, endpoint: &Endpoint, locator: &mut RootLocator) {
    if let Some(has_one_id) = client.has_one_id.take() {
        endpoint.settle_secret(has_one_id);
    }
    let actions = Vec::from_iter(iter::from_fn(|| client.poll_action()));
    if actions.contains(&Action::Dial(ROOT)) {
        locator.redial();
    }
    endpoint.perform(actions, |peer| if peer == ROOT { None } else { client.contact(peer) });
    if !client.seeks_root() {
        endpoint.stop_dialing_root();
    } else if let Some(request) = locator.next_dial() {
        endpoint.dial(request);
    }
}
