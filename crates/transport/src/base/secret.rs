// SPDX-License-Identifier: Apache-2.0
//! The secret that a job's ranks share.

use std::{fmt, io};

use hmac::{Hmac, Mac};
use sha2::Sha256;

/// A key for HMAC-SHA-256. Ranks prove that they know it, and never send it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Secret(pub(crate) [u8; 32]);

impl Secret {
    /// A secret from the system's generator.
    pub fn random() -> io::Result<Secret> {
        random().map(Secret)
    }

    /// The secret that follows from `parts`. It is as hard to guess as they are.
    pub fn derive(parts: &[&[u8]]) -> Secret {
        Secret(Secret([0; 32]).tag(parts))
    }

    /// Signs `parts`. Where one ends and the next begins is signed too.
    pub fn tag(&self, parts: &[&[u8]]) -> [u8; 32] {
        self.mac(parts).finalize().into_bytes().into()
    }

    /// Whether `tag` signs `parts`, found in constant time.
    pub fn verify(&self, parts: &[&[u8]], tag: &[u8]) -> bool {
        self.mac(parts).verify_slice(tag).is_ok()
    }

    fn mac(&self, parts: &[&[u8]]) -> Hmac<Sha256> {
        let mut mac = Hmac::<Sha256>::new_from_slice(&self.0).expect("HMAC takes a key of any length");
        for part in parts {
            mac.update(&(part.len() as u64).to_le_bytes());
            mac.update(part);
        }
        mac
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Stands for something that ranks compare, and gives it away only to one who can guess it.
pub(crate) type Digest = [u8; 16];

pub(crate) fn digest(parts: &[&[u8]]) -> Digest {
    let tag = Secret::derive(parts).tag(&[b"digest"]);
    std::array::from_fn(|index| tag[index])
}

pub(crate) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}
