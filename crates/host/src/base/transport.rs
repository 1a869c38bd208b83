// SPDX-License-Identifier: Apache-2.0
//! What carries bytes between hosts, for those who bring their own.
//!
//! A [`Transport`] writes to [`Segment`]s of its peers' memory, which it knows by [`Key`]. It knows nothing of
//! collectives, channels or topology. TCP and InfiniBand are built in, and [`Config::transport`](crate::Config::transport) installs
//! another. Ranks still meet, and watch each other, over TCP.
//!
//! A communicator that spans hosts opens one transport for its own calls, and more for its proxy channels, so that
//! neither waits behind the other. All ranks open each of them together.

use std::fmt;
use std::io;
use std::sync::Arc;

pub use quoit_transport::{Event, Key, Payload, Put, Segment, Signal, Transport};

type AllGather<'a> = dyn Fn(&[u8]) -> crate::Result<Vec<Vec<u8>>> + 'a;

/// A rank's view of the job, while all ranks open a transport.
pub struct Site<'a> {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) all_gather: &'a AllGather<'a>,
}

impl Site<'_> {
    /// This rank.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Returns every rank's `bytes`, of which there may be 32 KiB, in rank order. It fails if any rank has failed to
    /// open its transport.
    pub fn all_gather(&self, bytes: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        if bytes.len() > 32 << 10 {
            return Err(io::Error::other(format!("{} bytes is more than 32 KiB", bytes.len())));
        }
        (self.all_gather)(bytes).map_err(io::Error::other)
    }
}

impl fmt::Debug for Site<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Site(rank {} of {})", self.rank, self.size)
    }
}

type Open = dyn Fn(&Site) -> io::Result<Box<dyn Transport>> + Send + Sync;

/// Opens a user's transports.
#[derive(Clone)]
pub(crate) struct Opener(pub(crate) Arc<Open>);

impl fmt::Debug for Opener {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("..")
    }
}
