// SPDX-License-Identifier: Apache-2.0
//! Where a rank that spans hosts gets its transports.

use std::cell::OnceCell;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use quoit_transport::control::{self, Interface, Mesh};
use quoit_transport::data::StreamMux;
use quoit_transport::tcp::{self, Tcp};
#[cfg(feature = "ib")]
use quoit_transport::verbs::Verbs;

use super::peers::{POLL_INTERVAL, Peers};
use super::rdma::Options;
use crate::base::config::Settings;
use crate::base::job::Job;
use crate::base::set_up::Takers;
use crate::base::topology::{Nic, Position};
use crate::device::Backend;
#[cfg(feature = "ib")]
use crate::device::Readers;
use crate::transport::{Key, Opener, Segment, Site, Transport};
use crate::{Error, Result};

/// The key of a proxy's own memory. Those of windows are smaller.
pub(super) const PROXY_KEY: Key = 1 << 32;

pub(crate) enum TransportFactory {
    Tcp(Arc<StreamMux>, tcp::Options),
    #[cfg(feature = "ib")]
    Verbs {
        streams: Arc<StreamMux>,
        options: Options,
        backend: Arc<dyn Backend>,
    },
    Custom(Opener),
}

/// What the ranks have agreed to send data by, unless the caller has a transport.
pub(crate) enum NetworkChoice {
    /// The address at which each rank prefers to receive.
    Tcp(Vec<Option<IpAddr>>),
    Rdma(Options),
}

impl TransportFactory {
    #[cfg_attr(not(feature = "ib"), allow(unused_variables))]
    pub(crate) fn new(
        mesh: &Mesh,
        network_choice: NetworkChoice,
        backend: &Arc<dyn Backend>,
        settings: &Settings,
    ) -> Result<TransportFactory> {
        match (settings.transport.clone(), network_choice) {
            (Some(opener), _) => Ok(TransportFactory::Custom(opener)),
            (None, NetworkChoice::Tcp(addresses)) => {
                Ok(TransportFactory::Tcp(StreamMux::new(mesh, addresses), tcp_options(settings)))
            }
            #[cfg(feature = "ib")]
            (None, NetworkChoice::Rdma(options)) => Ok(TransportFactory::Verbs {
                streams: StreamMux::new(mesh, Vec::new()),
                options,
                backend: Arc::clone(backend),
            }),
        }
    }

    /// Whether it can send host memory that is in no segment, which the trait does not ask of others.
    pub(crate) fn sends_any_memory(&self) -> bool {
        matches!(self, TransportFactory::Tcp(..))
    }

    /// Opens the transport of a `channel` that is not in use, and gives it `memory`. All ranks call this, and it returns
    /// once all are ready, or fails on all.
    pub(crate) fn open(&self, channel: u8, memory: Segment, job: &Job, timeout: Duration) -> Result<Peers> {
        Ok(self.begin(channel, job, timeout).finish(memory, &[])?.0)
    }

    /// The first half of that, for a caller whose memory depends on the transport.
    pub(super) fn begin<'a>(&self, channel: u8, job: &'a Job, timeout: Duration) -> Opening<'a> {
        let rounds = Rounds { job, timeout, failure: OnceCell::new() };
        let site = Site { rank: job.rank, size: job.size, all_gather: &|bytes| rounds.next(Ok(bytes)) };
        Opening {
            transport: self.open_alone(channel, &site, &job.settings),
            rounds,
            channel,
            idle_interval: self.idle_interval(),
        }
    }

    /// How often its transports need `progress` while they have nothing to send.
    fn idle_interval(&self) -> Option<Duration> {
        match self {
            TransportFactory::Tcp(..) => None,
            // They try failed paths again by the clock.
            #[cfg(feature = "ib")]
            TransportFactory::Verbs { .. } => Some(Duration::from_millis(100)),
            TransportFactory::Custom(_) => Some(POLL_INTERVAL),
        }
    }

    #[cfg_attr(not(feature = "ib"), allow(unused_variables))]
    fn open_alone(&self, channel: u8, site: &Site, settings: &Settings) -> io::Result<Box<dyn Transport>> {
        match self {
            TransportFactory::Tcp(streams, options) => Ok(Box::new(Tcp::new(streams.channel(channel)?, *options))),
            #[cfg(feature = "ib")]
            TransportFactory::Verbs { streams, options, backend } => {
                // The built-in calls, on channel 0, have their FIFOs in GPU memory, which no other GPU reads.
                let gpu = match channel {
                    0 if settings.tuned.knobs.network_gpu_fifos == 0 => None,
                    0 => Arc::clone(backend).gpu_direct(Readers::Owner),
                    _ => Arc::clone(backend).gpu_direct(Readers::All),
                };
                Ok(Box::new(Verbs::open(streams.channel(channel)?, options, gpu)?))
            }
            TransportFactory::Custom(Opener(open)) => open(site),
        }
    }
}

/// The exchanges in which ranks open their transports.
struct Rounds<'a> {
    job: &'a Job,
    timeout: Duration,
    failure: OnceCell<Error>,
}

impl Rounds<'_> {
    /// A rank that has failed says so in its next round, whatever the others have come to, and that is the last.
    fn next(&self, own: Result<&[u8], String>) -> Result<Vec<Vec<u8>>> {
        match self.failure.get() {
            None => gather(self.job, self.timeout, own).map_err(|error| self.failure.get_or_init(|| error).clone()),
            Some(error) => Err(error.clone()),
        }
    }
}

/// A transport that this rank has opened, or failed to, and that no peer may use yet.
pub(super) struct Opening<'a> {
    transport: io::Result<Box<dyn Transport>>,
    rounds: Rounds<'a>,
    channel: u8,
    idle_interval: Option<Duration>,
}

impl Opening<'_> {
    pub(super) fn transport(&mut self) -> Option<&mut (dyn Transport + 'static)> {
        self.transport.as_deref_mut().ok()
    }

    /// Gives it `memory`. It returns once all ranks are ready, with the `note` of each, or fails on all.
    pub(super) fn finish(self, memory: Segment, note: &[u8]) -> Result<(Peers, Vec<Vec<u8>>)> {
        let Opening { transport, rounds, channel, idle_interval } = self;
        let opened = transport.and_then(|mut transport| transport.register(PROXY_KEY, memory).map(|()| transport));
        let notes = rounds.next(opened.as_ref().map(|_| note).map_err(ToString::to_string))?;
        tracing::debug!(rank = rounds.job.rank, channel, "opened a transport");
        Ok((Peers::new(opened.map_err(Error::unavailable)?, rounds.job, idle_interval), notes))
    }
}

/// The interface on which the rank at `position` is to receive by TCP, and its place among those that carry data.
pub(crate) fn tcp_interface(position: &Position, settings: &Settings) -> Result<Option<(usize, Interface)>> {
    let mut all = control::interfaces(&settings.interfaces()?).map_err(Error::system)?;
    all.retain(|interface| interface.preferred);
    let nics = Vec::from_iter(all.iter().map(|it| Nic { path: it.device.as_deref(), mbps: it.mbps() }));
    let nearest = position.share(&nics).map(|share| share.order[0]);
    Ok(nearest.map(|nic| (nic, all.swap_remove(nic))))
}

fn tcp_options(settings: &Settings) -> tcp::Options {
    // The proxy waits for its helpers, so they are a loss unless there are cores to spare.
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let stripes = if settings.tcp_connections > 1 { settings.tcp_connections } else { 0 };
    tcp::Options { stripes, helpers: (cores / 4).min(3) }
}

fn gather(job: &Job, timeout: Duration, own: Result<&[u8], String>) -> Result<Vec<Vec<u8>>> {
    let read = |(rank, part): (usize, Result<_, String>)| {
        part.map_err(|reason| Error::system(format_args!("rank {rank} cannot open its transport: {reason}")))
    };
    job.begin("open a transport", Takers::Healthy, timeout)
        .exchange(Ok(own.map(<[u8]>::to_vec)))?
        .into_iter()
        .enumerate()
        .map(read)
        .collect()
}
