// SPDX-License-Identifier: Apache-2.0
//! The secrets that a handshake may prove, and how a rank with the wrong one is told from a rank of another job.

use crate::base::Secret;

pub(super) const NONCE: usize = 16;
/// How much of a marked nonce is random.
const FRESH: usize = 12;

/// What one end of a connection knows.
#[derive(Clone, Copy)]
pub(crate) struct Keyring {
    /// A second secret, until it is known which of the two the job has.
    pub(crate) own_id: Option<Secret>,
    pub(crate) secret: Secret,
    pub(crate) label: Option<Label>,
}

impl From<Secret> for Keyring {
    fn from(secret: Secret) -> Keyring {
        Keyring { own_id: None, secret, label: None }
    }
}

/// Says which job a hello is for, by the end of its nonce. Anybody may know it, so it admits nobody.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    pub(crate) job: Secret,
    /// Whether another job may differ from this one in nothing but its secret.
    pub(crate) secret_names_job: bool,
}

impl Label {
    pub(crate) fn mark(self, mut nonce: [u8; NONCE]) -> [u8; NONCE] {
        let tag = self.job.tag(&[&nonce[..FRESH], &[self.secret_names_job.into()]]);
        nonce[FRESH..].copy_from_slice(&tag[..NONCE - FRESH]);
        nonce
    }

    /// Whether a hello with this nonce should have had this end's secret.
    pub(super) fn recognises(self, nonce: [u8; NONCE]) -> bool {
        let is_marked = |secret_names_job| Label { secret_names_job, ..self }.mark(nonce) == nonce;
        is_marked(false) || (is_marked(true) && !self.secret_names_job)
    }
}

/// Why a listener of quoit's has refused a hello. It is the one byte that it sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Refusal {
    OtherJob,
    OtherSecret,
}
