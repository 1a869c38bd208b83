// SPDX-License-Identifier: Apache-2.0
//! Carries out the tasks of some contexts, and lands those of their peers.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::Receiver;
use quoit_kernels::abi::ProxyRequest;

use super::link::{Link, Shared, out_of_bounds};
use super::mailbox::ControlMessage;
use super::mailboxes::Mailboxes;
use super::outbox::peer_of;
use super::registration::Registrations;
use super::task::{Rules, Task};
use crate::Result;
use crate::base::departures::{Departures, Subscription};
use crate::device::{Copier, Memory};
use crate::memory::{Permit, Registry};
use crate::proxy::context::{Context, ContextId, Reply, RequestId};
use crate::proxy::engine::{Contexts, Delivery, Engine};
use crate::proxy::peers::Peers;
use crate::trace::{Activity, Recorder};

/// How often it looks for windows that have been dropped.
const SWEEP_PERIOD: Duration = Duration::from_millis(10);

/// What the host's other threads ask of a proxy.
pub(crate) enum Command {
    /// Serve a device communicator's contexts, which are in `memory`. Tell the subscriber of each rank that has left,
    /// once all that it sent has landed.
    Adopt {
        key: u32,
        rules: Arc<Rules>,
        memory: Arc<dyn Memory>,
        subscriber: Subscription,
        reply: Reply,
    },
    /// That device communicator has been dropped.
    Orphan {
        key: u32,
    },
    /// Do this after all that the context's kernels have asked for.
    Submit {
        context: ContextId,
        task: Task,
        reply: Reply,
    },
    Flush {
        context: ContextId,
        reply: Reply,
    },
}

/// When it is dropped, copies end, and then the transport, before any memory goes.
pub(crate) struct WindowDelivery {
    copier: Box<dyn Copier>,
    /// None on one host.
    peers: Option<Peers>,
    registrations: Registrations,
    permits: Vec<Permit>,
    links: BTreeMap<usize, Link>,
    mailboxes: Mailboxes,
    registry: Arc<Registry>,
    commands: Receiver<Command>,
    /// Ranks that have left and will send no more, whose last messages are to be read before subscribers hear of it.
    drained: Vec<usize>,
    subscribers: Departures,
    swept_at: Instant,
}

impl Engine<WindowDelivery> {
    /// It gets its contexts by commands.
    pub(crate) fn for_channels(delivery: WindowDelivery, recorder: Arc<Recorder>) -> Self {
        let job = Arc::clone(&delivery.registry.job);
        Engine::new(&job, recorder, delivery, Contexts::new())
    }

    /// Lets go of windows' pages. The rank is suspended, and its first step after a resume takes the new ones.
    pub(crate) fn withdraw_windows(&mut self) {
        let delivery = &mut self.delivery;
        delivery.copier.keep_only(&|_| false);
        if let Some(peers) = &mut delivery.peers {
            delivery.registrations.withdraw(&mut *peers.transport);
        }
    }
}

impl Delivery for WindowDelivery {
    type Rules = Arc<Rules>;

    const IS_BUILT_IN: bool = false;

    fn peers(&mut self) -> Option<&mut Peers> {
        self.peers.as_mut()
    }

    fn take_commands(&mut self, contexts: &mut Contexts<Arc<Rules>>) -> Result<bool, String> {
        let mut has_taken = false;
        while let Ok(command) = self.commands.try_recv() {
            self.run_command(command, contexts)?;
            has_taken = true;
        }
        Ok(has_taken)
    }

    fn start(&mut self, rules: &Arc<Rules>, id: RequestId, request: &ProxyRequest) -> Result<(), String> {
        let task = rules.check(id.context, request)?;
        self.link(task.peer).push(id, task);
        Ok(())
    }

    fn advance(&mut self, contexts: &mut Contexts<Arc<Rules>>) -> Result<bool> {
        // While the rank is suspended, all puts wait.
        let registry = Arc::clone(&self.registry);
        let Some(_unparked) = registry.unparked() else { return Ok(false) };
        let mut ended = Vec::new();
        let mut has_worked = false;
        if let Some(peers) = &mut self.peers {
            self.registrations.restore(&mut *peers.transport)?;
            let note_sent = |id| {
                if let Some(link) = self.links.get_mut(&peer_of(id)) {
                    link.outbox.note_sent(id, &mut ended);
                }
            };
            has_worked = peers.progress(note_sent, |peer| self.drained.push(peer));
        }
        self.sweep();
        has_worked |= self.step_links(contexts, &mut ended)?;
        for peer in self.drained.drain(..) {
            self.registrations.close_all(peer);
            self.subscribers.publish(peer);
        }
        for (id, _task) in ended {
            if let Some(context) = contexts.get_mut(&id.context) {
                context.end(id.number);
            }
        }
        Ok(has_worked)
    }

    fn is_listening(&self) -> bool {
        self.registry.unparked().is_some()
    }

    fn note_departure(&mut self, peer: usize) {
        self.link(peer).has_left = true;
        match &mut self.peers {
            Some(peers) if self.mailboxes.ends(peer).theirs.is_none() => peers.note_departure(peer),
            _ => self.drained.push(peer),
        }
    }

    fn take_activity(&mut self) -> Activity {
        Activity::Channels
    }
}

impl WindowDelivery {
    pub(crate) fn new(
        copier: Box<dyn Copier>,
        peers: Option<Peers>,
        mailboxes: Mailboxes,
        registry: Arc<Registry>,
        commands: Receiver<Command>,
    ) -> WindowDelivery {
        WindowDelivery {
            copier,
            peers,
            registrations: Registrations::new(registry.backend.gpu().is_some()),
            permits: Vec::new(),
            links: BTreeMap::new(),
            mailboxes,
            registry,
            commands,
            drained: Vec::new(),
            subscribers: Departures::default(),
            swept_at: Instant::now(),
        }
    }

    fn link(&mut self, peer: usize) -> &mut Link {
        self.links.entry(peer).or_insert_with(|| Link::new(self.mailboxes.ends(peer)))
    }

    fn take_all_requests(&mut self, context: &mut Context<Arc<Rules>>) -> Result<(), String> {
        context.take(true, |rules, id, request| self.start(rules, id, request)).map(drop)
    }

    fn run_command(&mut self, command: Command, contexts: &mut Contexts<Arc<Rules>>) -> Result<(), String> {
        match command {
            Command::Adopt { key, rules, memory, subscriber, reply } => {
                for index in 0..rules.contexts.count {
                    // SAFETY: the context keeps the memory, and its rules check each index.
                    let queue = unsafe { rules.contexts.queue(index) };
                    let context = Context::new((key, index), queue, Arc::clone(&rules), Arc::clone(&memory));
                    contexts.insert((key, index), context);
                }
                self.subscribers.subscribe(&subscriber);
                // The caller may have given up.
                let _ = reply.send(());
            }
            Command::Orphan { key } => {
                for (_, context) in contexts.range_mut((key, 0)..=(key, u32::MAX)) {
                    context.is_orphaned = true;
                    self.take_all_requests(context)?;
                }
            }
            Command::Submit { context, task, reply } => {
                let Some(context) = contexts.get_mut(&context) else { return Ok(()) };
                self.take_all_requests(context)?;
                self.link(task.peer).push(context.open_host_request(), task);
                context.reply(false, reply);
            }
            Command::Flush { context, reply } => {
                let Some(context) = contexts.get_mut(&context) else { return Ok(()) };
                self.take_all_requests(context)?;
                context.reply(true, reply);
            }
        }
        Ok(())
    }

    fn sweep(&mut self) {
        if self.swept_at.elapsed() < SWEEP_PERIOD {
            return;
        }
        self.swept_at = Instant::now();
        self.copier.keep_only(&|window| self.registry.live_window(window).is_some());
        if let Some(peers) = &mut self.peers {
            for (peer, message) in self.registrations.sweep(&self.registry, &mut *peers.transport) {
                self.link(peer).messages.push_back(message);
            }
        }
    }

    /// Has every link do a step.
    fn step_links(&mut self, contexts: &Contexts<Arc<Rules>>, ended: &mut Vec<(RequestId, Task)>) -> Result<bool> {
        for peer in self.mailboxes.writers() {
            self.links.entry(peer).or_insert_with(|| Link::new(self.mailboxes.ends(peer)));
        }
        let mut shared = Shared {
            copier: &mut *self.copier,
            transport: self.peers.as_mut().map(|peers| &mut *peers.transport as _),
            registrations: &mut self.registrations,
            registry: &self.registry,
            permits: &mut self.permits,
            signals: Vec::new(),
        };
        let mut has_worked = false;
        for link in self.links.values_mut() {
            has_worked |= link.begin(&mut shared)?;
        }
        if !has_worked {
            return Ok(false);
        }
        shared.copier.finish()?;
        shared.permits.clear();
        for (peer, signal) in mem::take(&mut shared.signals) {
            land_signal(peer, signal, contexts, &mut shared)?;
        }
        for link in self.links.values_mut() {
            link.finish(&mut shared, ended);
        }
        Ok(true)
    }
}

/// Nobody waits for a signal of a device communicator, or in a window, that has been dropped.
fn land_signal(
    peer: usize,
    signal: ControlMessage,
    contexts: &Contexts<Arc<Rules>>,
    shared: &mut Shared,
) -> Result<()> {
    match signal {
        ControlMessage::Signal { context, index, amount } => {
            let Some(context) = contexts.get(&context) else { return Ok(()) };
            if index >= context.rules.signals() {
                return Err(out_of_bounds(peer));
            }
            context.add_to_signal(index, amount);
            Ok(())
        }
        ControlMessage::SignalAt { window, offset, amount } => {
            let Some(window) = shared.registry.live_window(window) else { return Ok(()) };
            if !offset.is_multiple_of(8) || offset.saturating_add(8) > window.bytes as u64 {
                return Err(out_of_bounds(peer));
            }
            let Some(_permit) = Permit::new(&window, window.index) else { return Ok(()) };
            // SAFETY: the word is in the window, and its sender was promised that it is a signal.
            unsafe { shared.copier.add(window.key, window.address() + offset, amount) }
        }
        _ => Ok(()),
    }
}
