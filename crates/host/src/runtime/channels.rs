// SPDX-License-Identifier: Apache-2.0
//! Sets up the proxies behind users' channels, and passes the host's requests to them.
//!
//! All of a rank's shared contexts have the same proxy, and the exclusive contexts of a device communicator have one to
//! themselves. These proxies call the driver, so none runs on the thread of the built-in calls.

use std::sync::{Arc, Mutex};

use crossbeam::channel::{self, Receiver, Sender};
use quoit_kernels::abi::{ProxyContexts, ProxyRequest};
use quoit_transport::event_loop::EventLoop;

use super::proxy::Proxy;
use crate::base::departures::Subscription;
use crate::base::threads::CHANNEL_THREAD;
use crate::device::Memory;
use crate::memory::{Registry, Tally};
use crate::proxy::channels::{Command, Mailboxes, Rules, WindowDelivery};
use crate::proxy::{Engine, TransportFactory};
use crate::trace::Recorder;
use crate::{Device, Error, Result, lock};

const STEP: &str = "start a proxy";
const MAX_EXCLUSIVE: usize = 32;

/// What a proxy needs of its rank.
#[derive(Clone, Copy)]
pub(crate) struct Owner<'a> {
    pub(crate) registry: &'a Arc<Registry>,
    pub(crate) recorder: &'a Arc<Recorder>,
    pub(crate) device: Device,
    /// None on one host.
    pub(crate) transports: Option<&'a TransportFactory>,
}

/// One rank's. They last as long as its communicator, so all ranks have the same ones, and no rank's connections end
/// while another still uses them.
#[derive(Default)]
pub(crate) struct ChannelProxies(Mutex<Vec<Arc<ChannelProxy>>>);

struct ChannelProxy {
    proxy: Arc<Proxy<WindowDelivery>>,
    commands: Sender<Command>,
    is_exclusive: bool,
}

impl ChannelProxies {
    pub(crate) fn close(&self) {
        for channel_proxy in &*lock(&self.0) {
            channel_proxy.proxy.close();
        }
    }

    /// For a rank that has been marked as suspended. Once this returns, no NIC touches its windows.
    pub(crate) fn withdraw(&self) {
        for channel_proxy in &*lock(&self.0) {
            channel_proxy.proxy.with_engine(Engine::withdraw_windows);
        }
    }

    /// Collective. Returns one that all ranks can spare, or else a new one.
    fn find_or_start(&self, owner: Owner, is_exclusive: bool) -> Result<Arc<ChannelProxy>> {
        let mut proxies = lock(&self.0);
        let suits = |proxy: &Arc<ChannelProxy>| {
            is_exclusive == proxy.is_exclusive && (!is_exclusive || Arc::strong_count(proxy) == 1)
        };
        let spare = owner.registry.job.agree(STEP, Ok(proxies.iter().map(suits).collect::<Vec<_>>()))?;
        if let Some(index) = (0..proxies.len()).find(|&index| spare.iter().all(|own| own.get(index) == Some(&true))) {
            return Ok(Arc::clone(&proxies[index]));
        }
        if is_exclusive && proxies.iter().filter(|proxy| proxy.is_exclusive).count() == MAX_EXCLUSIVE {
            let limit = format_args!("{MAX_EXCLUSIVE} device communicators may have exclusive contexts at a time");
            return Err(Error::invalid(limit));
        }
        // Transport 0 is that of the built-in calls.
        let proxy = Arc::new(ChannelProxy::start(owner, 1 + proxies.len() as u8, is_exclusive)?);
        proxies.push(Arc::clone(&proxy));
        Ok(proxy)
    }
}

impl ChannelProxy {
    /// Collective. If the job spans hosts, it opens the transport with this number.
    fn start(owner: Owner, transport: u8, is_exclusive: bool) -> Result<ChannelProxy> {
        let (registry, job) = (owner.registry, &owner.registry.job);
        let mailboxes = Mailboxes::set_up(registry, STEP, owner.transports.is_some())?;
        // SAFETY: the transport is dropped first, here and in the engine.
        let segment = unsafe { mailboxes.remote_segment() };
        let open = |transports: &TransportFactory| transports.open(transport, segment, job, job.settings.timeout);
        let peers = owner.transports.map(open).transpose()?;
        let (commands, receiver) = channel::unbounded();
        let own_thread = EventLoop::new("quoit-channels");
        // A GPU's proxy waits for its copies, and a copy may wait for a kernel that needs another communicator's proxy.
        let thread = if is_exclusive || owner.device.is_cuda() { &own_thread } else { &CHANNEL_THREAD };
        let proxy = match Arc::clone(&registry.backend).copier() {
            Ok(copier) => {
                let delivery = WindowDelivery::new(copier, peers, mailboxes, Arc::clone(registry), receiver);
                Proxy::start(
                    Engine::for_channels(delivery, Arc::clone(owner.recorder)),
                    thread,
                    registry.backend.numa_node(),
                )
            }
            Err(error) => Err(error),
        };
        Ok(ChannelProxy { proxy: job.agree_on_success(STEP, proxy)?, commands, is_exclusive })
    }
}

/// A device communicator's proxy contexts. When it is dropped, their last requests are still carried out.
pub(crate) struct Channels {
    proxy: Arc<ChannelProxy>,
    key: u32,
    rules: Arc<Rules>,
    _memory: Arc<dyn Memory>,
    _tally: Arc<Tally>,
}

impl Channels {
    /// Collective. `contexts` lacks only its host memory, `key` names the device communicator on all ranks, and `rail`
    /// has the ranks of this one's. The subscription yields each rank that has left, once all that it sent has landed.
    pub(crate) fn open(
        proxies: &ChannelProxies,
        owner: Owner,
        (key, contexts): (u32, ProxyContexts),
        rail: &[u32],
        is_exclusive: bool,
    ) -> Result<(Channels, Subscription)> {
        let (registry, job) = (owner.registry, &owner.registry.job);
        let proxy = proxies.find_or_start(owner, is_exclusive)?;
        let bytes = (u64::from(contexts.count) * contexts.host_stride) as usize;
        let opened = registry.backend.host_mapped(bytes).and_then(|memory| {
            let rules = Arc::new(Rules {
                rank: job.rank,
                size: job.size,
                contexts: ProxyContexts { on_host: memory.address(), ..contexts },
                rail: (contexts.rail_only != 0).then(|| rail.iter().map(|&rank| rank as usize).collect()),
                registry: Arc::clone(registry),
            });
            let tally = registry.count(bytes, true);
            let channels =
                Channels { proxy, key, rules: Arc::clone(&rules), _memory: Arc::clone(&memory), _tally: tally };
            let departures = Subscription::default();
            let subscriber = departures.clone();
            let adopted = channels.command(|reply| Command::Adopt { key, rules, memory, subscriber, reply });
            let late = |error| Error::system(format_args!("the proxy does not answer: {error}"));
            adopted.recv_timeout(job.settings.timeout).map_err(late)?;
            Ok((channels, departures))
        });
        job.agree_on_success(STEP, opened)
    }

    pub(crate) fn contexts(&self) -> ProxyContexts {
        self.rules.contexts
    }

    pub(crate) fn check_peer(&self, peer: usize) -> Result<()> {
        self.rules.check_peer(peer).map_err(Error::invalid)
    }

    /// Says that a kernel is about to run.
    pub(crate) fn expect_work(&self) {
        self.proxy.proxy.expect_work();
    }

    /// Queues a request of the host's. The reply comes once no more than a queue's worth is open.
    pub(crate) fn submit(&self, context: u32, request: &ProxyRequest) -> Result<Receiver<()>> {
        let context = (self.key, context);
        let task = self.rules.check(context, request).map_err(Error::invalid)?;
        Ok(self.command(|reply| Command::Submit { context, task, reply }))
    }

    /// The reply comes once all the context's requests so far have ended.
    pub(crate) fn flush(&self, context: u32) -> Receiver<()> {
        self.command(|reply| Command::Flush { context: (self.key, context), reply })
    }

    /// No reply comes if the proxy stops.
    fn command(&self, command: impl FnOnce(Sender<()>) -> Command) -> Receiver<()> {
        let (reply, receiver) = channel::bounded(1);
        let _ = self.proxy.commands.send(command(reply));
        self.expect_work();
        receiver
    }
}

impl Drop for Channels {
    fn drop(&mut self) {
        self.command(|_| Command::Orphan { key: self.key });
    }
}
