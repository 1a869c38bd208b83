// SPDX-License-Identifier: Apache-2.0
//! The name and the secret of a job whose ranks meet at an address.

use std::path::Path;

use quoit_transport::control::{AddressId, Credentials, Rendezvous, Secret, Source};
use quoit_transport::launcher::Launcher;

use crate::base::config::{Environment, Settings};
use crate::rank::join::key_file;
use crate::{Error, Result};

/// The temporary folder serves a job on one host that has no home to write to.
fn key_of_user(environment: &Environment) -> Result<Vec<u8>> {
    let folders = [environment.folder("HOME"), environment.folder("TMPDIR").or(Some(Path::new("/tmp")))];
    key_file::key_in(&Vec::from_iter(folders.into_iter().flatten()))
}

/// For the rendezvous of this `number` among the ranks of a launcher.
pub(crate) fn under(launcher: &Launcher, number: u64, settings: &Settings) -> Result<Box<Credentials>> {
    let job = name(&[&launcher.identity(), &number.to_le_bytes()], settings);
    let credentials = derive(job, launcher.key(), Some(launcher), settings)?;
    Ok(Box::new(Credentials { is_unique: credentials.is_unique || launcher.is_unique(), ..credentials }))
}

/// The rendezvous at the settings' address, or else at the id's, for `rank` of `size`.
pub(crate) fn at_address(
    id: Option<&AddressId>,
    (rank, size): (usize, usize),
    settings: &Settings,
) -> Result<Rendezvous> {
    let address = settings.address_or(id.and_then(AddressId::address))?;
    let (host, port) = address.ok_or_else(|| Error::invalid("there is no address to meet at"))?;
    let job = name(&[b"address"], settings);
    let credentials = match id {
        Some(id) if id.is_handed() => Credentials::handed(job, id.secret()),
        _ => {
            // Ranks of several launches may meet on purpose, so a launcher counts only if this is its job.
            let launcher = Launcher::detect(&settings.environment.0).ok().flatten();
            let launcher = launcher.filter(|launcher| (launcher.rank(), launcher.size()) == (rank, size));
            Credentials { own_id: id.map(AddressId::secret), ..derive(job, None, launcher.as_ref(), settings)? }
        }
    };
    Ok(Rendezvous::At { hosts: vec![host], port, credentials: credentials.into() })
}

fn name(parts: &[&[u8]], settings: &Settings) -> Vec<u8> {
    Secret::derive(parts).tag(&[settings.job.as_deref().unwrap_or_default().as_bytes()]).into()
}

fn derive(job: Vec<u8>, key: Option<&str>, launcher: Option<&Launcher>, settings: &Settings) -> Result<Credentials> {
    let is_given = |text: &&str| !text.trim().is_empty();
    let (source, key) = match (key, settings.secret.as_ref().map(|secret| secret.0.as_str()).filter(is_given)) {
        (Some(key), _) => (Source::Found, key.into()),
        (None, Some(chosen)) => (Source::Chosen, chosen.into()),
        (None, None) => (Source::Found, key_of_user(&settings.environment)?),
    };
    let is_unique = settings.job.as_deref().filter(is_given).is_some();
    let origin = launcher.filter(|_| !is_unique).and_then(Launcher::origin);
    Ok(Credentials { secret: Secret::derive(&[&key, &job]), job, is_unique, origin, source, own_id: None })
}
