// SPDX-License-Identifier: Apache-2.0
//! Which windows the transport knows, and which peers write to them directly.
//!
//! A window is registered when a remote put first needs it. A sender asks once for each peer and window, and says when it
//! has dropped the window. The receiver keeps its part registered until all have, so a late put finds memory there.
//! A receiver that is taking its memory back answers again, with a no, and each sender then says the same.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use super::mailbox::ControlMessage;
use crate::memory::{Permit, Region, Registry};
use crate::transport::{Segment, Transport};
use crate::{Error, Result, WindowOrdering};

/// How a put gets to a remote rank.
pub(super) enum Route {
    /// That is not yet known. The message, if any, asks.
    Unknown(Option<ControlMessage>),
    Direct,
    Staged,
}

struct Registration {
    window: Arc<Region>,
    is_registered: bool,
    /// Held by each transfer that may yet go directly from or to it.
    lease: Arc<()>,
    /// Whether the part of each peer that has been asked is open to this rank, once it has answered.
    answers: BTreeMap<usize, Option<bool>>,
    /// The peers that this rank's part is open to.
    writers: BTreeSet<usize>,
    /// Held while there are any.
    permit: Option<Permit>,
    /// Whether they have been told to stop.
    is_recalled: bool,
}

impl Registration {
    fn remove_writer(&mut self, peer: usize) {
        self.writers.remove(&peer);
        self.permit.take_if(|_| self.writers.is_empty());
    }
}

pub(super) struct Registrations {
    windows: BTreeMap<u32, Registration>,
    is_on_gpu: bool,
    /// Whether the transport has been made to let go of those that are registered.
    is_withdrawn: bool,
}

impl Registrations {
    pub(super) fn new(is_on_gpu: bool) -> Registrations {
        Registrations { windows: BTreeMap::new(), is_on_gpu, is_withdrawn: false }
    }

    fn find_or_register(&mut self, window: &Arc<Region>, transport: &mut dyn Transport) -> &mut Registration {
        self.windows.entry(window.key).or_insert_with(|| {
            let outcome = register(window, self.is_on_gpu, transport);
            if let Err(reason) = &outcome {
                tracing::debug!(window.key, %reason, "a window's puts are staged");
            }
            Registration {
                window: Arc::clone(window),
                is_registered: outcome.is_ok(),
                lease: Arc::new(()),
                answers: BTreeMap::new(),
                writers: BTreeSet::new(),
                permit: None,
                is_recalled: false,
            }
        })
    }

    /// The route holds for as long as the `leases` that this fills in.
    pub(super) fn route(
        &mut self,
        peer: usize,
        [source, target]: [&Arc<Region>; 2],
        leases: &mut Option<[Arc<()>; 2]>,
        transport: &mut dyn Transport,
    ) -> Route {
        leases.get_or_insert_with(|| {
            [source, target].map(|window| Arc::clone(&self.find_or_register(window, transport).lease))
        });
        if !self.find_or_register(source, transport).is_registered {
            return Route::Staged;
        }
        let mut question = None;
        let answer = self.find_or_register(target, transport).answers.entry(peer).or_insert_with(|| {
            question = Some(ControlMessage::Ask { window: target.key });
            None
        });
        answer.map_or(Route::Unknown(question), |is_open| if is_open { Route::Direct } else { Route::Staged })
    }

    /// Opens this rank's part to `peer`, if the transport can.
    pub(super) fn open(&mut self, window: &Arc<Region>, peer: usize, transport: &mut dyn Transport) -> bool {
        let Some(permit) = Permit::new(window, window.index) else { return false };
        let registration = self.find_or_register(window, transport);
        if registration.is_registered {
            registration.writers.insert(peer);
            registration.permit = Some(permit);
        }
        registration.is_registered
    }

    /// Returns the reply, if the answer takes back an earlier one.
    pub(super) fn note_answer(&mut self, window: u32, peer: usize, is_open: bool) -> Option<ControlMessage> {
        let earlier = self.windows.get_mut(&window)?.answers.insert(peer, Some(is_open));
        (earlier == Some(Some(true)) && !is_open).then_some(ControlMessage::Close { window })
    }

    pub(super) fn close(&mut self, window: u32, peer: usize) {
        self.windows.entry(window).and_modify(|registration| registration.remove_writer(peer));
    }

    /// For a peer that has left, and of whose puts no more will land.
    pub(super) fn close_all(&mut self, peer: usize) {
        self.windows.values_mut().for_each(|registration| registration.remove_writer(peer));
    }

    /// For a suspension. A NIC would keep the windows' pages, and go on writing to those.
    pub(super) fn withdraw(&mut self, transport: &mut dyn Transport) {
        if !std::mem::replace(&mut self.is_withdrawn, true) {
            self.registered().for_each(|window| transport.deregister(window.key.into()));
        }
    }

    /// Undoes that. Peers have been promised these windows, so it is too late to stage their puts.
    pub(super) fn restore(&mut self, transport: &mut dyn Transport) -> Result<()> {
        if !std::mem::take(&mut self.is_withdrawn) {
            return Ok(());
        }
        let restored = self.registered().try_for_each(|window| register(window, self.is_on_gpu, transport));
        restored.map_err(|error| Error::system(format_args!("a window is out of the network's reach: {error}")))
    }

    fn registered(&self) -> impl Iterator<Item = &Arc<Region>> {
        self.windows.values().filter(|registration| registration.is_registered).map(|registration| &registration.window)
    }

    /// Lets go of windows that have been dropped, and returns what to tell which peers.
    pub(super) fn sweep(&mut self, registry: &Registry, transport: &mut dyn Transport) -> Vec<(usize, ControlMessage)> {
        let mut messages = Vec::new();
        self.windows.retain(|&window, registration| {
            if !registration.is_recalled && registration.permit.as_ref().is_some_and(|permit| !permit.is_renewable()) {
                registration.is_recalled = true;
                messages.extend(
                    registration.writers.iter().map(|&peer| (peer, ControlMessage::Answer { window, is_open: false })),
                );
            }
            if Arc::strong_count(&registration.lease) > 1 || registry.window(window).is_some() {
                return true;
            }
            let asked = std::mem::take(&mut registration.answers).into_keys();
            messages.extend(asked.map(|peer| (peer, ControlMessage::Close { window })));
            if registration.writers.is_empty() && registration.is_registered {
                transport.deregister(window.into());
            }
            !registration.writers.is_empty()
        });
        messages
    }
}

fn register(window: &Region, is_on_gpu: bool, transport: &mut dyn Transport) -> io::Result<()> {
    // SAFETY: its registration keeps the memory, and whoever puts answers for other accesses to it.
    let segment = unsafe { Segment::new(window.address(), window.bytes as u64) };
    transport.register(window.key.into(), segment.of_kind(is_on_gpu, window.ordering == WindowOrdering::Strict))
}
