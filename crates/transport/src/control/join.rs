// SPDX-License-Identifier: Apache-2.0
//! The start-up, on the caller's thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::Waker;

use super::abort::Deadline;
use super::interface::addresses_to_offer;
use super::meeting::Venue;
use super::net::{Call, Listeners, Switchboard};
use super::protocol::{Guest, secrets_differ};
use super::wire::{CheckIn, DESK, Process, Purpose, Rebuff};
use super::{Abort, Error, InterfaceFilter, Lookup, MAX_RANKS, Meeting, Result, Secret, interfaces};

const MIN_HEARTBEAT: Duration = Duration::from_millis(16);
/// How long a rank looks on for its own desk once one for its job has turned out to have another secret.
const SECOND_LOOK: Duration = Duration::from_secs(3);

/// What a rank brings to a start-up.
#[derive(Clone, Debug)]
pub struct Joining {
    /// Where to check in.
    pub meeting: Meeting,
    /// This rank.
    pub rank: usize,
    /// How many ranks there are.
    pub size: usize,
    /// How to meet, and how to behave afterwards.
    pub manner: Manner,
}

/// The settings of a start-up, and of the mesh that it makes.
#[derive(Clone, Debug)]
pub struct Manner {
    /// Names and values of the settings that all ranks must share.
    pub terms: Vec<(String, String)>,
    /// Where to listen.
    pub interfaces: InterfaceFilter,
    /// How long to wait for the others. It may be `Duration::MAX`.
    pub timeout: Duration,
    /// How long a rank may be silent before it is lost, or `Duration::MAX`. All ranks must have the same.
    pub heartbeat: Duration,
    /// Ends the start-up, and later the mesh's waits.
    pub abort: Abort,
    /// A name that is not to be looked up again.
    pub lookup: Option<Lookup>,
}

/// A rank that has linked up.
pub(super) struct Joined {
    pub(super) guest: Guest,
    pub(super) board: Switchboard,
    pub(super) secret: Secret,
}

impl Manner {
    pub(super) fn check(&self) -> Result<()> {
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
    pub(super) fn venue(&self) -> Result<Venue> {
        self.check()?;
        Venue::new(&self.meeting, self.rank, self.manner.lookup.as_ref())
    }

    /// Returns once all ranks have linked up. `watch` runs at every turn, and can have another by the
    /// waker. It may make the guest quit, or end the start-up at once with an error.
    pub(super) fn run(
        &self,
        mut venue: Venue,
        deadline: Deadline,
        mut watch: impl FnMut(&mut Guest, &Arc<Waker>) -> Result<()>,
    ) -> Result<Joined> {
        let automatic = self.manner.interfaces.is_automatic();
        let offered = addresses_to_offer(&interfaces(&self.manner.interfaces)?, venue.one_host);
        // Before this rank's own listener, which might otherwise be given the desk's port.
        let _desk = (venue.at_rank_zero && self.rank == 0)
            .then(|| venue.open_desk((!automatic).then_some(&offered), &self.manner.abort, deadline))
            .transpose()?;
        let (listeners, card) = Listeners::offering(offered, automatic)?;
        let mut board = Switchboard::new(listeners, venue.keyring, self.rank, self.size)?;
        let (terms, hosts_desk) = (self.manner.all_terms(), venue.hosts_desk);
        let check_in =
            CheckIn { size: self.size, terms, card, hosts_desk, remote: false, provenance: venue.provenance };
        let (mut guest, mut locked_out) = (Guest::new(self.rank, check_in), None);
        guest.process = Process::this();
        loop {
            if guest.seeks_desk() {
                venue.look_up(&self.manner.abort, deadline)?;
            }
            let now = Instant::now();
            while let Some(event) = board.poll_event() {
                guest.handle(event, now);
            }
            let is_locked_out = guest.seeks_desk() && board.rebuff() == Some(Rebuff::OtherSecret);
            locked_out = is_locked_out.then(|| locked_out.unwrap_or(now));
            if self.manner.abort.is_raised() {
                guest.quit(Error::Aborted, now);
            } else if locked_out.is_some_and(|since| now >= since + SECOND_LOOK || deadline.has_passed()) {
                guest.quit(Error::Failed(secrets_differ(self.rank)), now);
            } else if deadline.has_passed() {
                guest.quit(self.unanswered(&guest, &board, &venue), now);
            }
            let watched = watch(&mut guest, &board.waker);
            act(&mut guest, &mut board, &mut venue);
            match guest.outcome(now) {
                Some(Ok(())) => return Ok(Joined { secret: board.secret(), guest, board }),
                Some(Err(_)) if self.manner.abort.is_raised() => return Err(Error::Aborted),
                Some(Err(error)) => return Err(error),
                None if self.manner.abort.is_raised() => {}
                None => watched?,
            }
            board.turn(Some(now + deadline.nap().max(Duration::from_millis(1))))?;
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
        self.manner.check()
    }

    /// The error at the deadline if the desk does not say who is missing.
    fn unanswered(&self, guest: &Guest, board: &Switchboard, venue: &Venue) -> Error {
        let detail = if guest.seeks_desk() {
            let tried: Vec<_> = venue.resolver().problems().chain(board.dial_reports()).collect();
            format!("cannot check in ({})", tried.join("; "))
        } else {
            "the process that takes check-ins does not answer".into()
        };
        let host = guest.host().or(venue.at_rank_zero.then_some(0));
        Error::TimedOut { timeout: self.manner.timeout, missing: host.into_iter().collect(), detail }
    }
}

fn act(guest: &mut Guest, board: &mut Switchboard, venue: &mut Venue) {
    if let Some(has_one_id) = guest.has_one_id.take() {
        board.settle_secret(has_one_id);
    }
    while let Some(action) = guest.poll_action() {
        board.perform(action, |peer| {
            if peer == DESK {
                venue.redial();
                return None;
            }
            let candidates = guest.card(peer).map(|card| card.candidates(None)).unwrap_or_default();
            Some(Call { peer, purpose: Purpose::Control, candidates, persistent: false })
        });
    }
    if !guest.seeks_desk() {
        board.stop_dialing_desk();
    } else if let Some(call) = venue.next_call() {
        board.dial(call);
    }
}
