// SPDX-License-Identifier: Apache-2.0
//! How the ranks of a job find each other: by an id that one process hands out, or through a launcher.

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering};

use quoit_transport::control::{self, Abort, AddressId, Id, Rendezvous};
use quoit_transport::launcher;

use crate::base::config::Settings;
use crate::device;
use crate::rank::join::credentials;
use crate::{Config, Device, Error, Result};

/// What ranks need in order to [`join`](crate::Communicator::join) one job: where to check in, and a
/// random secret. Whoever has it can join, so keep it from strangers.
///
/// It shows and parses as 256 hexadecimal digits.
///
/// ```
/// use quoit::{Communicator, Config, Device, UniqueId};
///
/// let config = Config::default().interface("lo");
/// // Pass this to the other processes, as through a file or a pipe.
/// let text = UniqueId::new(&config)?.to_string();
/// let join = |rank| Communicator::join(&text.parse()?, rank, 2, Device::cpu(), &config);
/// let (first, second) = std::thread::scope(|scope| {
///     let second = scope.spawn(|| join(1));
///     (join(0), second.join().unwrap())
/// });
/// assert_eq!((first?.rank(), second?.rank()), (0, 1));
/// # Ok::<(), quoit::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct UniqueId(Place);

/// Where the ranks check in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    WithMaker(Id),
    AtAddress(AddressId),
}

impl UniqueId {
    /// The size of an id.
    pub const BYTES: usize = 128;

    /// Makes the id of a new job. This process takes the ranks' check-ins, so it must live until all
    /// have joined, but need not be one of them.
    pub fn new(config: &Config) -> Result<UniqueId> {
        UniqueId::with(&config.settings()?)
    }

    pub(crate) fn with(settings: &Settings) -> Result<UniqueId> {
        Id::new(&settings.interfaces()?, settings.join_timeout())
            .map(|id| UniqueId(Place::WithMaker(id)))
            .map_err(|error| Error::from_control(0, error))
    }

    /// Makes the id of a job whose ranks meet at [`Config::address`], where rank 0 listens. This process need not live on.
    ///
    /// If all ranks are handed this one id, no other job's can join them. If each process makes its own, they meet as by
    /// [`join_at_address`](crate::Communicator::join_at_address).
    pub fn at_address(config: &Config) -> Result<UniqueId> {
        let address = config.settings()?.address;
        let id = AddressId::new(&address.ok_or_else(|| Error::invalid("there is no address to meet at"))?);
        id.map(|id| UniqueId(Place::AtAddress(id))).map_err(|error| Error::from_control(0, error))
    }

    /// The address that [`at_address`](UniqueId::at_address) was given, if it has at most 97 bytes. A rank that has a
    /// [`Config::address`] of its own goes there instead.
    pub fn address(&self) -> Option<&str> {
        match &self.0 {
            Place::WithMaker(_) => None,
            Place::AtAddress(id) => id.address(),
        }
    }

    pub(crate) fn rendezvous(&self, rank_and_size: (usize, usize), settings: &Settings) -> Result<Rendezvous> {
        match &self.0 {
            Place::WithMaker(id) => Ok(Rendezvous::Id(*id)),
            Place::AtAddress(id) => credentials::at_address(Some(id), rank_and_size, settings),
        }
    }

    /// The id, for sending to the other ranks.
    pub fn to_bytes(&self) -> [u8; UniqueId::BYTES] {
        match self.0 {
            Place::WithMaker(id) => id.to_bytes(),
            Place::AtAddress(id) => id.to_bytes(),
        }
    }

    /// Reads what `to_bytes` gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<UniqueId> {
        let at_address = AddressId::from_bytes(bytes).map(|id| Ok(Place::AtAddress(id)));
        let place = at_address.unwrap_or_else(|| Id::from_bytes(bytes).map(Place::WithMaker));
        place.map(UniqueId).map_err(|error| Error::from_control(0, error))
    }
}

impl fmt::Display for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.to_bytes()))
    }
}

impl FromStr for UniqueId {
    type Err = Error;

    fn from_str(text: &str) -> Result<UniqueId> {
        let bytes = hex::decode(text.trim())
            .map_err(|error| Error::invalid(format_args!("the id is not hexadecimal: {error}")))?;
        UniqueId::from_bytes(&bytes)
    }
}

/// It keeps the secret out of logs.
impl fmt::Debug for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("UniqueId(..)")
    }
}

/// The `torchrun`, `mpirun`, `mpiexec` or `srun` that started this process.
#[derive(Clone, Debug)]
pub struct Launcher(launcher::Launcher);

impl Launcher {
    /// Looks for one in the environment.
    pub fn detect() -> Result<Option<Launcher>> {
        Ok(launcher::Launcher::detect(&Vec::from_iter(std::env::vars_os())).map_err(Error::bootstrap)?.map(Launcher))
    }

    /// What it is called.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// This process's rank.
    pub fn rank(&self) -> usize {
        self.0.rank()
    }

    /// How many processes it started.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// This process's place among those on its machine.
    pub fn local_rank(&self) -> usize {
        self.0.local_rank()
    }

    pub(crate) fn device(&self, settings: &Settings) -> Result<Device> {
        match settings.device {
            Some(device) => Ok(device),
            None if cfg!(feature = "cuda") => gpu_for(self.local_rank(), device::gpu_count()?),
            None => Ok(Device::cpu()),
        }
    }

    /// Counts the times that the process has joined, so that each has a secret of its own.
    pub(crate) fn next_rendezvous() -> u64 {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        // Relaxed: it only has to be unique.
        COUNT.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn rendezvous(&self, number: u64, settings: &Settings, abort: &Abort) -> Result<Rendezvous> {
        let (hosts, port) = match settings.address()? {
            Some((host, port)) => (vec![host], port),
            None => (self.first_host(settings, abort)?, None),
        };
        Ok(Rendezvous::At { hosts, port, credentials: credentials::under(&self.0, number, settings)? })
    }

    fn first_host(&self, settings: &Settings, abort: &Abort) -> Result<Vec<String>> {
        let failed = |error| Error::from_control(self.rank(), error);
        let interfaces = control::interfaces(&settings.interfaces()?).map_err(failed)?;
        let own: Vec<_> = interfaces.into_iter().flat_map(|interface| interface.addresses).collect();
        let hosts = self.0.first_host(&own, settings.join_timeout(), &|| abort.is_raised());
        hosts.map_err(
            |reason| if abort.is_raised() { failed(control::Error::Aborted) } else { Error::bootstrap(reason) },
        )
    }
}

fn gpu_for(local_rank: usize, visible: usize) -> Result<Device> {
    match visible {
        1 => Ok(Device::cuda(0)),
        _ if local_rank < visible => Ok(Device::cuda(local_rank)),
        _ => Err(Error::unavailable(format_args!(
            "local rank {local_rank} has no GPU of its own, as {visible} are visible; set QUOIT_DEVICE to share one"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_takes_the_gpu_of_its_local_rank_or_the_only_one() {
        assert_eq!((gpu_for(5, 8), gpu_for(5, 1)), (Ok(Device::cuda(5)), Ok(Device::cuda(0))));
        assert!(gpu_for(2, 2).unwrap_err().to_string().contains("local rank 2 has no GPU"));
    }
}
