// SPDX-License-Identifier: Apache-2.0
//! The proxy's work for users' channels: it carries out the tasks of some contexts, and lands those of their peers.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::Receiver;

use super::context::{Context, Reply};
use super::link::{Link, Shared, out_of_bounds};
use super::mailbox::{ContextId, ControlMessage};
use super::mailboxes::{Mailboxes, Owner};
use super::outbox::peer_of;
use super::registration::Registrations;
use super::task::Task;
use crate::base::departures::{Departures, Subscription};
use crate::base::job::Faults;
use crate::device::Copier;
use crate::memory::Permit;
use crate::memory::Registry;
use crate::proxy::{Duty, Peers};
use crate::trace::{Activity, Recorder};
use crate::{Error, Result};

const SWEEP_PERIOD: Duration = Duration::from_millis(10);

/// What the host's other threads ask of a carrier.
pub(super) enum Command {
    /// Serve these contexts, and name each rank that has left once all that it sent has landed.
    Adopt(Vec<(ContextId, Context)>, Subscription, Reply),
    /// The device communicator with this key has been dropped.
    Orphan(u32),
    /// Do this after all that the context's kernels have asked for.
    Submit(Task, Reply),
    Flush(ContextId, Reply),
}

/// None once it has stopped.
pub(super) struct WindowDelivery(Option<Running>);

/// Copies end, and then the transport, before any memory goes.
struct Running {
    copier: Box<dyn Copier>,
    /// None on one host.
    peers: Option<Peers>,
    registrations: Registrations,
    permits: Vec<Permit>,
    links: BTreeMap<usize, Link>,
    contexts: BTreeMap<ContextId, Context>,
    mailboxes: Mailboxes,
    registry: Arc<Registry>,
    faults: Arc<dyn Faults>,
    recorder: Arc<Recorder>,
    commands: Receiver<Command>,
    departures: Subscription,
    /// Ranks that have left and will send no more, whose last messages are to be read before the followers hear of it.
    silent: Vec<usize>,
    followers: Departures,
    swept_at: Instant,
}

impl WindowDelivery {
    pub(super) fn new(
        (peers, mailboxes): (Option<Peers>, Mailboxes),
        copier: Box<dyn Copier>,
        owner: Owner,
        commands: Receiver<Command>,
    ) -> WindowDelivery {
        let (permits, links, contexts, silent, followers) = Default::default();
        WindowDelivery(Some(Running {
            copier,
            peers,
            registrations: Registrations::new(owner.registry.backend.gpu().is_some()),
            permits,
            links,
            contexts,
            mailboxes,
            registry: Arc::clone(owner.registry),
            faults: Arc::clone(&owner.registry.job.faults),
            recorder: Arc::clone(owner.recorder),
            commands,
            departures: owner.registry.job.faults.subscribe_to_departures(),
            silent,
            followers,
            swept_at: Instant::now(),
        }))
    }

    /// Lets go of windows' pages. The rank is suspended, and its first step after a resume takes the new ones.
    pub(super) fn withdraw(&mut self) {
        let Some(running) = &mut self.0 else { return };
        running.copier.keep_only(&|_| false);
        running.peers.iter_mut().for_each(|peers| running.registrations.withdraw(&mut *peers.transport));
    }
}

impl Duty for WindowDelivery {
    const THREAD: &str = "quoit-channels";

    fn step(&mut self) -> bool {
        let Some(running) = &mut self.0 else { return false };
        let began = running.recorder.stopwatch();
        match running.heed_departures().then(|| running.step()) {
            Some(Ok(has_worked)) => {
                if let Some(began) = began.filter(|_| has_worked) {
                    running.recorder.note(began, Activity::Channels);
                }
                return has_worked;
            }
            Some(Err(error)) => {
                tracing::error!(rank = running.mailboxes.rank, %error, "a proxy channel failed");
                match error {
                    Error::Network { .. } => running.faults.blame_network(error),
                    _ => running.faults.stop(error),
                }
            }
            None => {}
        }
        self.disconnect();
        false
    }

    fn readiness(&self) -> io::Result<Option<OwnedFd>> {
        self.0.as_ref().and_then(|running| running.peers.as_ref()).map_or(Ok(None), Peers::readiness)
    }

    fn is_listening(&self) -> bool {
        self.0.as_ref().is_some_and(|running| running.registry.unparked().is_some())
    }

    fn disconnect(&mut self) {
        self.0 = None;
    }
}

impl Running {
    fn link(&mut self, peer: usize) -> &mut Link {
        self.links.entry(peer).or_insert_with(|| Link::new(self.mailboxes.ends(peer)))
    }

    /// Tells whether this rank is still there.
    fn heed_departures(&mut self) -> bool {
        while let Some(peer) = self.departures.pop() {
            if peer == self.mailboxes.rank {
                return false;
            }
            self.link(peer).has_left = true;
            match &mut self.peers {
                Some(peers) if self.mailboxes.ends(peer).theirs.is_none() => peers.note_departure(peer),
                _ => self.silent.push(peer),
            }
        }
        true
    }

    fn step(&mut self) -> Result<bool> {
        let mut has_worked = self.take_tasks().map_err(|reason| {
            let (rank, reason) = (self.mailboxes.rank, format!("made a bad request: {reason}"));
            self.faults.blame_kernel(reason.clone());
            Error::Kernel { rank, reason }
        })?;
        // While the rank is suspended, all puts wait.
        let (registry, mut ended) = (Arc::clone(&self.registry), Vec::new());
        let Some(_unparked) = registry.unparked() else { return Ok(has_worked) };
        if let Some(peers) = &mut self.peers {
            self.registrations.restore(&mut *peers.transport)?;
            let note_sent =
                |id| _ = self.links.entry(peer_of(id)).and_modify(|link| link.outbox.note_sent(id, &mut ended));
            has_worked |= peers.progress(note_sent, |peer| self.silent.push(peer));
            // After a fault, ranks close connections without leaving.
            peers.breakage().filter(|_| !self.faults.has_fault()).map_or(Ok(()), Err)?;
        }
        self.sweep();
        has_worked |= self.exchange(&mut ended)?;
        for peer in self.silent.drain(..) {
            self.registrations.close_all(peer);
            self.followers.publish(peer);
        }
        for task in ended {
            self.contexts.entry(task.context).and_modify(|context| context.end(&task));
        }
        Ok(has_worked)
    }

    fn take_tasks(&mut self) -> Result<bool, String> {
        let (mut tasks, mut has_obeyed) = (Vec::new(), false);
        while let Ok(command) = self.commands.try_recv() {
            self.obey(command, &mut tasks)?;
            has_obeyed = true;
        }
        self.contexts.retain(|_, context| !context.is_spent());
        self.contexts.values_mut().try_for_each(|context| context.take(false, &mut tasks))?;
        let has_worked = has_obeyed || !tasks.is_empty();
        tasks.into_iter().for_each(|task| self.link(task.peer).push(task));
        Ok(has_worked)
    }

    fn obey(&mut self, command: Command, tasks: &mut Vec<Task>) -> Result<(), String> {
        let (id, task, reply) = match command {
            Command::Adopt(contexts, follower, reply) => {
                self.contexts.extend(contexts);
                self.followers.subscribe(&follower);
                // The caller may have given up.
                let _ = reply.send(());
                return Ok(());
            }
            Command::Orphan(key) => {
                return self.contexts.range_mut((key, 0)..=(key, u32::MAX)).try_for_each(|(_, context)| {
                    context.is_orphaned = true;
                    context.take(true, tasks)
                });
            }
            Command::Submit(task, reply) => (task.context, Some(task), reply),
            Command::Flush(id, reply) => (id, None, reply),
        };
        let Some(context) = self.contexts.get_mut(&id) else { return Ok(()) };
        context.take(true, tasks)?;
        let flushes = task.is_none();
        tasks.extend(task.map(|task| context.admit(task, false)));
        context.reply(flushes, reply);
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
    fn exchange(&mut self, ended: &mut Vec<Task>) -> Result<bool> {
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
        if !self.links.values_mut().try_fold(false, |any, link| link.begin(&mut shared).map(|did| any | did))? {
            return Ok(false);
        }
        shared.copier.finish()?;
        shared.permits.clear();
        for (peer, message) in std::mem::take(&mut shared.signals) {
            match message {
                // Nobody waits for a signal of a device communicator, or in a window, that has been dropped.
                ControlMessage::Signal { context, index, amount } => {
                    let Some(context) = self.contexts.get(&context) else { continue };
                    context.signal(index, amount).ok_or_else(|| out_of_bounds(peer))?;
                }
                ControlMessage::SignalAt { window, offset, amount } => {
                    let Some(window) = self.registry.live_window(window) else { continue };
                    if !offset.is_multiple_of(8) || offset.saturating_add(8) > window.bytes as u64 {
                        return Err(out_of_bounds(peer));
                    }
                    let Some(_permit) = Permit::new(&window, window.index) else { continue };
                    // SAFETY: the word is in the window, and its sender was promised that it is a signal.
                    unsafe { shared.copier.add(window.key, window.address() + offset, amount) }?;
                }
                _ => {}
            }
        }
        self.links.values_mut().for_each(|link| link.finish(&mut shared, ended));
        Ok(true)
    }
}
