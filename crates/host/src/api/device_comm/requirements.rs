// SPDX-License-Identifier: Apache-2.0
//! What users' kernels need of a device communicator.

use quoit_kernels::abi::ProxyContexts;

use crate::{Error, Result};

/// What [`Communicator::device_communicator`](crate::Communicator::device_communicator) is to provide. The default
/// is none of anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Requirements {
    pub(super) barriers: u32,
    pub(super) channels: u32,
    pub(super) stamps: u32,
    proxy_contexts: u32,
    signals: u32,
    counters: u32,
    proxy_barriers: u32,
    queue_depth: Option<u32>,
    pub(super) exclusive: bool,
    rail_only: bool,
}

impl Requirements {
    /// The most barriers, memory channels or stamp counters.
    pub const MAX_COUNT: u32 = 1 << 16;

    /// How many barriers there are: one for each crew that may be in one at the same time.
    pub fn barriers(self, barriers: u32) -> Requirements {
        Requirements { barriers, ..self }
    }

    /// How many memory channels there are to each rank of the host.
    pub fn channels(self, channels: u32) -> Requirements {
        Requirements { channels, ..self }
    }

    /// How many counters there are that give packets their stamps.
    pub fn stamps(self, stamps: u32) -> Requirements {
        Requirements { stamps, ..self }
    }

    /// How many proxy contexts there are, up to 1,024. The settings below are for each. All together may take 1 GiB
    /// of pinned memory: 8 bytes for a signal or a counter, and 128 for a request.
    pub fn proxy_contexts(self, proxy_contexts: u32) -> Requirements {
        Requirements { proxy_contexts, ..self }
    }

    /// How many signals a proxy context has.
    pub fn signals(self, signals: u32) -> Requirements {
        Requirements { signals, ..self }
    }

    /// How many counters a proxy context has.
    pub fn counters(self, counters: u32) -> Requirements {
        Requirements { counters, ..self }
    }

    /// How many barriers a proxy context has. Each takes a signal for every rank, beyond those asked for.
    pub fn proxy_barriers(self, proxy_barriers: u32) -> Requirements {
        Requirements { proxy_barriers, ..self }
    }

    /// How many requests a proxy context's queue holds, from 1 to 65,536, rounded up to a power of two. The default
    /// is 256.
    pub fn queue_depth(self, depth: u32) -> Requirements {
        Requirements { queue_depth: Some(depth), ..self }
    }

    /// Whether the proxy contexts have a thread, a copy stream and connections to themselves. If not, they share those
    /// with the communicator's other shared contexts. Up to 32 device communicators at a time may ask for this.
    pub fn exclusive_contexts(self, exclusive: bool) -> Requirements {
        Requirements { exclusive, ..self }
    }

    /// Whether proxy channels reach only the ranks of the host and of the rail, for fabrics with no path between rails.
    pub fn rail_only(self, rail_only: bool) -> Requirements {
        Requirements { rail_only, ..self }
    }

    /// They are not yet anywhere.
    pub(super) fn proxies(&self, ranks: usize) -> ProxyContexts {
        let Requirements { proxy_contexts: count, signals, counters, proxy_barriers: barriers, .. } = *self;
        let (depth, rail_only) = (self.queue_depth.unwrap_or(256).next_power_of_two(), self.rail_only.into());
        ProxyContexts { count, depth, signals, counters, barriers, rail_only, ..Default::default() }
            .packed(ranks as u32)
    }

    fn check_proxies(&self, ranks: usize) -> Result<()> {
        let count = self.proxy_contexts;
        if let Some(depth) = self.queue_depth.filter(|depth| !(1..=1 << 16).contains(depth)) {
            return Err(Error::invalid(format_args!("a queue depth of {depth} is not from 1 to 65536")));
        } else if count > 1024 {
            return Err(Error::invalid(format_args!("{count} proxy contexts is more than 1024")));
        } else if count == 0 && self.signals | self.counters | self.proxy_barriers != 0 {
            return Err(Error::invalid("signals, counters and proxy barriers need a proxy context"));
        }
        match u64::from(count) * self.proxies(ranks).host_stride {
            ..=0x4000_0000 => Ok(()),
            bytes => {
                Err(Error::invalid(format_args!("the proxy contexts need {bytes} bytes, which is more than 1 GiB")))
            }
        }
    }

    pub(super) fn check(&self, ranks: usize) -> Result<()> {
        self.check_proxies(ranks)?;
        let counts = [(self.barriers, "barriers"), (self.channels, "memory channels"), (self.stamps, "stamp counters")];
        match counts.into_iter().find(|&(count, _)| count > Requirements::MAX_COUNT) {
            Some((count, name)) => Err(Error::invalid(format_args!("{count} {name} is more than {}", Self::MAX_COUNT))),
            None => Ok(()),
        }
    }
}
