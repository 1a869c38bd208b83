// SPDX-License-Identifier: Apache-2.0
//! What stands behind users' proxy channels.
//!
//! A *carrier* is a thread with a copy engine's stream, mailboxes and, across hosts, a transport. All shared contexts
//! have the same one, and the exclusive contexts of a device communicator have one to themselves. None has any part in
//! the built-in calls.
//!
//! | a put | goes |
//! |---|---|
//! | within a host | by copy engine, into the peer's part of the window |
//! | between windows that the transport has registered | by the transport, likewise |
//! | otherwise, or if it is small or of packets | through the mailboxes, with a copy at each end |
//!
//! A signal is always a message in the receiver's mailbox, behind the puts. The receiver's own carrier adds to the word,
//! once its copies are over. So a signal has one writer, and needs no atomics of a NIC or of PCIe.

mod context;
mod delivery;
mod link;
mod mailbox;
mod mailboxes;
mod outbox;
mod registration;
mod task;

use std::sync::{Arc, Mutex};

use context::{Context, Reply};
use crossbeam::channel::{self, Receiver, Sender};
use delivery::{Command, WindowDelivery};
use mailboxes::Mailboxes;
pub(crate) use mailboxes::Owner;
use quoit_kernels::abi::{ProxyContexts, ProxyRequest};
use task::Rules;

use super::Proxy;
use crate::base::departures::Subscription;
use crate::device::Memory;
use crate::memory::Tally;
use crate::{Error, Result, lock};

const STEP: &str = "start a proxy";
const MAX_EXCLUSIVE: usize = 32;

/// One rank's carriers. They last as long as its communicator, so all ranks have the same ones, and no rank's
/// connections end while another still uses them.
#[derive(Default)]
pub(crate) struct ChannelProxies(Mutex<Vec<Arc<Service>>>);

struct Service {
    proxy: Arc<Proxy<WindowDelivery>>,
    commands: Sender<Command>,
    is_exclusive: bool,
}

impl Drop for Service {
    fn drop(&mut self) {
        self.proxy.close();
    }
}

impl ChannelProxies {
    pub(crate) fn close(&self) {
        lock(&self.0).iter().for_each(|service| service.proxy.close());
    }

    /// For a rank that has been marked as suspended. Once this returns, no NIC touches its windows.
    pub(crate) fn withdraw(&self) {
        lock(&self.0).iter().for_each(|service| lock(&service.proxy.engine).withdraw());
    }

    /// Collective. Returns one that all ranks can spare, or else a new one.
    fn engage(&self, owner: Owner, is_exclusive: bool) -> Result<Arc<Service>> {
        let mut services = lock(&self.0);
        let suits = |service: &Arc<Service>| {
            is_exclusive == service.is_exclusive && (!is_exclusive || Arc::strong_count(service) == 1)
        };
        let spare = owner.registry.job.agree(STEP, Ok(services.iter().map(suits).collect::<Vec<_>>()))?;
        if let Some(index) = (0..services.len()).find(|&index| spare.iter().all(|own| own.get(index) == Some(&true))) {
            return Ok(Arc::clone(&services[index]));
        } else if is_exclusive && services.iter().filter(|service| service.is_exclusive).count() == MAX_EXCLUSIVE {
            let limit = format_args!("{MAX_EXCLUSIVE} device communicators may have exclusive contexts at a time");
            return Err(Error::invalid(limit));
        }
        // Lane 0 is that of the built-in calls.
        let parts = Mailboxes::set_up(owner, 1 + services.len() as u8)?;
        let (commands, receiver) = channel::unbounded();
        let carrier = Arc::clone(&owner.registry.backend)
            .copier()
            .map(|copier| WindowDelivery::new(parts, copier, owner, receiver));
        let service = carrier.and_then(Proxy::start).map(|proxy| Arc::new(Service { proxy, commands, is_exclusive }));
        owner.registry.job.agree(STEP, service.as_ref().map(drop).map_err(Error::clone))?;
        service.inspect(|service| services.push(Arc::clone(service)))
    }
}

/// A device communicator's proxy contexts. When it is dropped, their last requests are still carried out.
pub(crate) struct Channels {
    service: Arc<Service>,
    key: u32,
    rules: Arc<Rules>,
    _memory: Arc<dyn Memory>,
    _tally: Arc<Tally>,
}

impl Channels {
    /// Collective. `contexts` lacks only its host memory, `key` names the device communicator on all ranks, and `rail`
    /// has the ranks of this one's. The follower yields each rank that has left, once all that it sent has landed.
    pub(crate) fn open(
        channel_proxies: &ChannelProxies,
        owner: Owner,
        (key, contexts): (u32, ProxyContexts),
        rail: &[u32],
        is_exclusive: bool,
    ) -> Result<(Channels, Subscription)> {
        let service = carriers.engage(owner, is_exclusive)?;
        let bytes = (u64::from(contexts.count) * contexts.host_stride) as usize;
        let opened = owner.registry.backend.host_mapped(bytes).and_then(|memory| {
            let rules = Arc::new(Rules {
                rank: owner.registry.job.rank,
                size: owner.registry.job.size,
                contexts: ProxyContexts { on_host: memory.address(), ..contexts },
                rail: (contexts.rail_only != 0).then(|| rail.iter().map(|&rank| rank as usize).collect()),
                registry: Arc::clone(owner.registry),
            });
            let context = |index| ((key, index), Context::new((key, index), Arc::clone(&rules), Arc::clone(&memory)));
            let (contexts, departures) = ((0..contexts.count).map(context).collect(), Subscription::default());
            let channels = Channels { service, key, rules, _memory: memory, _tally: owner.registry.count(bytes, true) };
            let adopted = channels.command(|reply| Command::Adopt(contexts, departures.clone(), reply));
            let late = |error| Error::system(format_args!("the proxy does not answer: {error}"));
            adopted.recv_timeout(owner.registry.job.settings.timeout).map_err(late).map(|()| (channels, departures))
        });
        owner.registry.job.agree(STEP, opened.as_ref().map(drop).map_err(Error::clone))?;
        opened
    }

    pub(crate) fn contexts(&self) -> ProxyContexts {
        self.rules.contexts
    }

    pub(crate) fn check_peer(&self, peer: usize) -> Result<()> {
        self.rules.check_peer(peer).map_err(Error::invalid)
    }

    /// Says that a kernel is about to run.
    pub(crate) fn expect_work(&self) {
        self.service.proxy.expect_work();
    }

    /// Queues a request of the host's. The reply comes once no more than a queue's worth is open.
    pub(crate) fn submit(&self, context: u32, request: &ProxyRequest) -> Result<Receiver<()>> {
        let task = self.rules.check((self.key, context), request).map_err(Error::invalid)?;
        Ok(self.command(|reply| Command::Submit(task, reply)))
    }

    /// The reply comes once all the context's requests so remote have ended.
    pub(crate) fn flush(&self, context: u32) -> Receiver<()> {
        self.command(|reply| Command::Flush((self.key, context), reply))
    }

    /// No reply comes if the carrier stops.
    fn command(&self, command: impl FnOnce(Reply) -> Command) -> Receiver<()> {
        let (reply, receiver) = channel::bounded(1);
        let _ = self.service.commands.send(command(reply));
        self.expect_work();
        receiver
    }
}

impl Drop for Channels {
    fn drop(&mut self) {
        self.command(|_| Command::Orphan(self.key));
    }
}
