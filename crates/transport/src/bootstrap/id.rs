// SPDX-License-Identifier: Apache-2.0
//! The 128 bytes that tell ranks where to meet.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::root::Root;
use super::root_task::RootTask;
use crate::base::{Error, Result, Secret, descriptors};
use crate::socket::{InterfaceFilter, Listeners, addresses_to_offer, interfaces};
use crate::wire::ListenAddress;

pub(crate) const MAGIC: [u8; 5] = *b"quoit";
/// Apart from the wire version, so that ranks of different versions still meet and can say so.
const LAYOUT: u8 = 1;
/// For the monitor's thread, a listener, and a first caller.
const DESCRIPTORS: usize = 6;

/// Where one job's ranks check in, and their secret.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Id([u8; 128]);

#[derive(Serialize, Deserialize)]
pub(crate) struct Contents {
    magic: [u8; 5],
    layout: u8,
    pub(crate) secret: [u8; 32],
    maker: [u8; 8],
    pub(crate) root: ListenAddress,
}

impl Contents {
    pub(crate) fn made_here(&self) -> bool {
        self.maker == this_process()
    }
}

impl Id {
    /// Listens, and takes check-ins until the start-up ends, or for `timeout` if
    /// nobody has come.
    pub fn new(filter: &InterfaceFilter, timeout: Duration) -> Result<Id> {
        if !descriptors::make_room(DESCRIPTORS) {
            return Err(Error::Failed(format!("cannot make an id: this process {}", descriptors::SHORTAGE)));
        }
        let secret = Secret::random().map_err(Error::cannot("make a secret"))?;
        let offered = addresses_to_offer(&interfaces(filter)?, false);
        let (listeners, root) = Listeners::offering(offered, filter.is_automatic())?;
        let id = Id::pack(secret, root);
        RootTask::open(listeners, secret.into(), Root::new(Instant::now().checked_add(timeout), Vec::new()))?.detach();
        Ok(id)
    }

    /// The id, to be passed to every rank. It holds the secret.
    pub fn to_bytes(&self) -> [u8; 128] {
        self.0
    }

    /// Reads what [`Id::to_bytes`] gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Id> {
        let wrong_length = |_| Error::Invalid(format!("a unique id has 128 bytes, not {}", bytes.len()));
        let id = Id(bytes.try_into().map_err(wrong_length)?);
        id.contents().map(|_| id)
    }

    /// Keeps as many of the root's addresses as fit.
    pub(crate) fn pack(secret: Secret, root: ListenAddress) -> Id {
        let mut contents = Contents { magic: MAGIC, layout: LAYOUT, secret: secret.0, maker: this_process(), root };
        loop {
            let mut bytes = [0; 128];
            if postcard::to_slice(&contents, &mut bytes).is_ok() {
                return Id(bytes);
            }
            contents.root.addresses.pop();
        }
    }

    pub(crate) fn contents(&self) -> Result<Contents> {
        let problem = match self.0.strip_prefix(&MAGIC) {
            Some([LAYOUT, ..]) => match postcard::from_bytes::<Contents>(&self.0) {
                Ok(contents) if contents.root.is_valid() => return Ok(contents),
                _ => "the unique id is damaged",
            },
            Some(_) => "the unique id was made by another version of quoit",
            None => "these bytes are not a unique id of quoit's",
        };
        Err(Error::Invalid(problem.into()))
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Id").field(&self.contents().map(|contents| contents.root).ok()).finish()
    }
}

/// Differs between processes, whether forked or on other hosts.
pub(crate) fn this_process() -> [u8; 8] {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(std::process::id()).to_le_bytes()
}
