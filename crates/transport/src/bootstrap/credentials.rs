// SPDX-License-Identifier: Apache-2.0
//! What ranks that meet at an address know of their job. The address is not the job's own, so others may come there too.

use crate::base::{Secret, digest};
use crate::wire::{Keyring, Label, Origin, Provenance};

/// What tells a rank's job from others at the same address, and from strangers.
#[derive(Clone, Debug)]
pub struct Credentials {
    /// Says which job it is. Anybody may know it.
    pub job: Vec<u8>,
    /// Whether no other job says the same.
    pub is_unique: bool,
    /// Where the rank came from, if that may tell jobs apart where `job` does not.
    pub origin: Option<Origin>,
    /// What all ranks must prove that they know.
    pub secret: Secret,
    /// Where that is from.
    pub source: Source,
    /// The secret of an id that this process made. It takes the other's place if all ranks turn out to have that id.
    pub own_id: Option<Secret>,
}

/// Where a job's secret is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// An id that another process made. It is that job's alone.
    HandedId,
    /// The user, who may give each job another.
    Chosen,
    /// The launcher or a key file.
    Found,
}

impl Credentials {
    /// For a job whose ranks have all been given a secret that is its alone.
    pub fn handed(job: Vec<u8>, secret: Secret) -> Credentials {
        Credentials { job, is_unique: false, origin: None, secret, source: Source::HandedId, own_id: None }
    }

    pub(super) fn keyring(&self) -> Keyring {
        let secret_names_job = self.source == Source::Chosen && !self.is_unique;
        let label = Label { job: Secret::derive(&[&self.job]), secret_names_job };
        Keyring { own_id: self.own_id, secret: self.secret, label: (self.source != Source::HandedId).then_some(label) }
    }

    pub(super) fn provenance(&self) -> Provenance {
        let is_handed = self.source == Source::HandedId;
        let id = if is_handed { Some(self.secret) } else { self.own_id };
        Provenance { id: id.map(|secret| digest(&[&secret.0])), is_handed, origin: self.origin }
    }
}
