// SPDX-License-Identifier: Apache-2.0
//! A rank's or a root's handle on the process's reactor. Any thread may use it, and nothing here waits for a peer.

use std::collections::{BTreeSet, VecDeque};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{io, mem};

use crossbeam::sync::Parker;

use super::acceptor::Acceptor;
use super::connection::Connection;
use super::dial::{Dial, DialRequest};
use super::event::{Action, Event};
use super::heartbeat::{FailureDetector, HeartbeatTimeout};
use super::listeners::Listeners;
use super::reactor::{Audience, Carrier, EndpointId, EndpointState, Listener, Owner, Reactor};
use super::streams::StreamQueue;
use crate::base::event_loop::{Context, MONITOR_THREAD, Next, Waker};
use crate::base::fork::PerProcess;
use crate::base::{Error, Result, Secret, lock, random};
use crate::wire::{Contact, Keyring, ListenAddress, Purpose, ROOT, Refusal, StreamId};

/// There is one for as long as there are endpoints. A forked child starts with none, and never touches its parent's.
static REACTOR: PerProcess<Mutex<Option<Reactor>>> = PerProcess::new();

/// Where an endpoint can be dialed.
pub(crate) enum Listen {
    Nowhere,
    /// On sockets that are a root's alone.
    Root(Listeners),
    /// With all ranks of this process that offer `addresses`. If `anywhere`, on the host's other addresses too.
    Shared {
        addresses: Vec<IpAddr>,
        anywhere: bool,
    },
}

/// How a rank's links to other ranks are carried.
#[derive(Clone, Copy)]
pub(crate) enum Medium {
    /// All are in this process, so none can fall silent to another.
    Memory,
    Sockets {
        heartbeat: Option<HeartbeatTimeout>,
    },
}

impl Medium {
    pub(crate) fn heartbeat(self) -> Option<HeartbeatTimeout> {
        match self {
            Medium::Memory => None,
            Medium::Sockets { heartbeat } => heartbeat,
        }
    }
}

/// Dropping it closes its links, and the sockets that no other endpoint needs.
pub(crate) struct Endpoint {
    id: EndpointId,
    pub(crate) contact: Contact,
    pub(crate) medium: Medium,
    pub(crate) streams: Arc<StreamQueue>,
}

impl Endpoint {
    /// For `rank` of `size`.
    pub(crate) fn open(rank: usize, size: usize, keyring: Keyring, listen: Listen, medium: Medium) -> Result<Endpoint> {
        let mut slot = lock(&REACTOR);
        let reactor = match &mut *slot {
            Some(reactor) => reactor,
            None => slot.insert(start_reactor().map_err(Error::cannot("watch sockets"))?),
        };
        // If no endpoint comes of this, the task may have to end.
        reactor.task.wake();
        let id = loop {
            let id = u32::from_le_bytes(random().map_err(Error::cannot("name an endpoint"))?);
            if id as usize != ROOT && !reactor.endpoints.contains_key(&id) {
                break id;
            }
        };
        let listener = use_listener(reactor, id, listen)?;
        let address = match listener {
            Some(name) => reactor.listeners[&name].address.clone(),
            None => ListenAddress { port: 0, addresses: vec![Ipv4Addr::LOCALHOST.into()] },
        };
        let heartbeat = medium.heartbeat();
        if let Some(timeout) = heartbeat {
            let new = || FailureDetector::new(timeout, reactor.epoch, Instant::now());
            reactor.detectors.entry(timeout).or_insert_with(new);
        }
        let streams = Arc::<StreamQueue>::default();
        let state = EndpointState {
            rank,
            size,
            keyring,
            heartbeat,
            links_in_memory: matches!(medium, Medium::Memory),
            listener,
            links: BTreeSet::new(),
            streams: Arc::clone(&streams),
            events: VecDeque::new(),
            wants_ticks: false,
            owner: Owner::Task(Waker::default()),
        };
        reactor.endpoints.insert(id, state);
        let contact = Contact { listen: address, listener: listener.unwrap_or(0), endpoint: id };
        Ok(Endpoint { id, contact, medium, streams })
    }

    /// For an owner that is a thread: it is unparked when events come.
    pub(crate) fn parker(&self) -> Parker {
        let parker = Parker::new();
        let unparker = parker.unparker().clone();
        self.with_state(|state| state.owner = Owner::Thread(unparker));
        parker
    }

    pub(crate) fn take_events(&self) -> VecDeque<Event> {
        self.with_state(|state| mem::take(&mut state.events))
    }

    /// For an owner that is a task: it is woken from now on when events come, and when less is unsent.
    pub(crate) fn take_events_for(&self, task: &Context) -> VecDeque<Event> {
        self.with_state(|state| {
            state.owner = Owner::Task(task.waker());
            mem::take(&mut state.events)
        })
    }

    /// Asks for every [`Event::Tick`], or only for those at which a link is in doubt.
    pub(crate) fn want_ticks(&self, wants_ticks: bool) {
        self.with_state(|state| state.wants_ticks = wants_ticks);
    }

    /// Keeps only the job's secret.
    pub(crate) fn settle_secret(&self, has_one_id: bool) {
        self.with_state(|state| {
            let Keyring { own_id, secret, .. } = state.keyring;
            state.keyring = own_id.filter(|_| has_one_id).unwrap_or(secret).into();
        });
    }

    pub(crate) fn secret(&self) -> Secret {
        self.with_state(|state| state.keyring.secret)
    }

    pub(crate) fn dial(&self, request: DialRequest) {
        with_reactor(|reactor| {
            reactor.dial(self.id, request);
            reactor.flush();
        });
    }

    pub(crate) fn stop_dialing_root(&self) {
        with_reactor(|reactor| reactor.dials.retain(|_, (id, dial)| *id != self.id || dial.request.peer != ROOT));
    }

    /// Why a listener of quoit's has refused a dial that is under way, with every secret that this end has.
    pub(crate) fn refusal(&self) -> Option<Refusal> {
        self.map_dials(Dial::refusal).into_iter().max().flatten()
    }

    /// What has come of the dials under way.
    pub(crate) fn dial_reports(&self) -> Vec<String> {
        self.map_dials(Dial::report)
    }

    /// What has come of the dial for a stream, if that is still under way.
    pub(crate) fn stream_dial_report(&self, id: StreamId, peer: usize) -> Option<String> {
        let is_it = |dial: &Dial| (dial.request.purpose, dial.request.peer) == (Purpose::Stream(id), peer);
        self.map_dials(|dial| is_it(dial).then(|| dial.report())).into_iter().flatten().next()
    }

    /// The ids and peers of the streams that wait their turn to be dialed.
    pub(crate) fn queued_streams(&self) -> BTreeSet<(StreamId, usize)> {
        let own = |(endpoint, request): &(EndpointId, DialRequest)| match request.purpose {
            Purpose::Stream(id) if *endpoint == self.id => Some((id, request.peer)),
            _ => None,
        };
        with_reactor(|reactor| reactor.queued_streams.iter().filter_map(own).collect())
    }

    /// Carries out `actions`. A dial of a rank of which `contact` knows nothing is left out.
    pub(crate) fn perform(
        &self,
        actions: impl IntoIterator<Item = Action>,
        contact: impl Fn(usize) -> Option<Contact>,
    ) {
        with_reactor(|reactor| {
            for action in actions {
                match action {
                    Action::Dial(peer) => {
                        if let Some(contact) = contact(peer) {
                            reactor.dial(self.id, DialRequest::rank(peer, &contact, Purpose::Control, None));
                        }
                    }
                    Action::Send(link, frame) => reactor.send_frame(link, frame),
                    Action::Close(link) => {
                        if let Some(connection) = reactor.close_link(link) {
                            connection.reset();
                        }
                    }
                    Action::Retire(link) => {
                        reactor.flush();
                        if let Some((connection, number)) = reactor.connection_of(link) {
                            connection.retire(number);
                        }
                    }
                }
            }
            reactor.flush();
        });
    }

    /// Roughly how many of its bytes the kernel has not yet taken.
    pub(crate) fn unsent(&self) -> usize {
        self.map_connections(Connection::unsent).into_iter().sum()
    }

    /// Whether all that it has sent is on its peers' hosts.
    pub(crate) fn has_delivered(&self) -> bool {
        self.map_connections(Connection::has_delivered).into_iter().all(|has_delivered| has_delivered)
    }

    /// Has all that has come by now among the events, without waiting for the reactor's task.
    pub(crate) fn read_sockets(&self) {
        with_reactor(|reactor| {
            reactor.turn();
            reactor.task.wake();
        });
    }

    fn with_state<T>(&self, act: impl FnOnce(&mut EndpointState) -> T) -> T {
        with_reactor(|reactor| act(reactor.endpoints.get_mut(&self.id).expect("an endpoint has its state")))
    }

    fn map_dials<T>(&self, look: impl Fn(&Dial) -> T) -> Vec<T> {
        with_reactor(|reactor| {
            reactor.dials.values().filter(|it| it.0 == self.id).map(|(_, dial)| look(dial)).collect()
        })
    }

    /// Looks at the connection of each link that has one, and at the link's number there.
    fn map_connections<T>(&self, look: impl Fn(&Connection, u64) -> T) -> Vec<T> {
        with_reactor(|reactor| {
            let found = reactor.endpoints[&self.id].links.iter().filter_map(|link| match reactor.links[link].1 {
                Carrier::Connection { token, number } => Some(look(&reactor.connections[&token], number)),
                Carrier::Memory { .. } => None,
            });
            found.collect()
        })
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        with_reactor(|reactor| {
            let Some(state) = reactor.endpoints.remove(&self.id) else { return };
            reactor.dials.retain(|_, (endpoint, _)| *endpoint != self.id);
            reactor.queued_streams.retain(|(endpoint, _)| *endpoint != self.id);
            reactor.waiting.retain(|dial| dial.endpoint != self.id);
            reactor.opening.retain(|_, dial| dial.endpoint != self.id);
            for link in state.links {
                // An orderly close, so that what the kernel has taken still goes out.
                drop(reactor.close_link(link));
            }
            if let Some(name) = state.listener
                && let Some(listener) = reactor.listeners.get_mut(&name)
            {
                listener.users -= 1;
                if listener.users == 0 {
                    reactor.listeners.remove(&name);
                }
            }
            reactor.flush();
            reactor.task.wake();
        });
    }
}

fn with_reactor<T>(act: impl FnOnce(&mut Reactor) -> T) -> T {
    act(lock(&REACTOR).as_mut().expect("the reactor lasts while there is an endpoint"))
}

/// Makes a reactor and its task, which first runs once the caller has stored the reactor.
fn start_reactor() -> io::Result<Reactor> {
    let mut reactor = Reactor::new()?;
    let mut is_watched = false;
    reactor.task = MONITOR_THREAD.spawn(move |context: &Context| {
        let mut slot = lock(&REACTOR);
        let Some(reactor) = &mut *slot else { return Next::Done };
        if reactor.endpoints.is_empty() {
            context.unwatch(reactor.sockets.poll.registry().as_fd());
            *slot = None;
            return Next::Done;
        }
        // That fails only while the kernel is short of memory, and until it works the sockets are polled.
        is_watched = is_watched || context.watch(reactor.sockets.poll.registry().as_fd()).is_ok();
        reactor.turn();
        if !is_watched || !reactor.unfinished.is_empty() {
            return Next::Soon;
        }
        reactor.poll_timeout().map_or(Next::WhenWoken, Next::At)
    })?;
    Ok(reactor)
}

/// Finds or makes the listener that `endpoint` is to have, and returns its name.
fn use_listener(reactor: &mut Reactor, endpoint: EndpointId, listen: Listen) -> Result<Option<u64>> {
    let (listeners, address, audience) = match listen {
        Listen::Nowhere => return Ok(None),
        Listen::Root(listeners) => {
            let address = listeners.address.clone();
            (listeners, address, Audience::Root(endpoint))
        }
        Listen::Shared { addresses, anywhere } => {
            // Loopback alone is listened on in the same way whoever chose it.
            let anywhere = anywhere && !addresses.iter().all(IpAddr::is_loopback);
            let audience = Audience::Ranks { addresses: addresses.iter().copied().collect(), anywhere };
            if let Some((&name, listener)) = reactor.listeners.iter_mut().find(|(_, it)| it.audience == audience) {
                listener.users += 1;
                return Ok(Some(name));
            }
            let (listeners, address) = Listeners::offering(addresses, anywhere)?;
            (listeners, address, audience)
        }
    };
    let name = u64::from_le_bytes(random().map_err(Error::cannot("name a listener"))?);
    let acceptor = Acceptor::new(listeners, &mut reactor.sockets).map_err(Error::cannot("watch sockets"))?;
    reactor.listeners.insert(name, Listener { acceptor, address, audience, users: 1 });
    Ok(Some(name))
}
