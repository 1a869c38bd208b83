// SPDX-License-Identifier: Apache-2.0
//! Secrets on their way between ranks, as the control plane is not encrypted.

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{ChaCha20Poly1305, KeyInit};
use quoit_transport::control::Secret;
use serde::{Deserialize, Serialize};

use super::name::random_name;
use crate::{Error, Result};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Sealed {
    /// Random. Each gives a key that is used once, so the cipher's own nonce can be zero.
    nonce: u128,
    bytes: Vec<u8>,
}

impl Sealed {
    /// Only those who know `secret` can open it.
    pub(crate) fn new(bytes: &[u8], secret: &Secret) -> Result<Sealed> {
        let nonce = random_name()?;
        Ok(Sealed { nonce, bytes: cipher(secret, nonce).encrypt(&Default::default(), bytes).map_err(Error::system)? })
    }

    pub(crate) fn open(&self, secret: &Secret) -> Result<Vec<u8>> {
        let opened = cipher(secret, self.nonce).decrypt(&Default::default(), &self.bytes[..]);
        opened.map_err(|_| Error::bootstrap("a message between ranks was changed on its way"))
    }
}

fn cipher(secret: &Secret, nonce: u128) -> ChaCha20Poly1305 {
    ChaCha20Poly1305::new(&secret.tag(&[b"seal", &nonce.to_le_bytes()]).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_opens_only_unchanged_and_with_its_secret() {
        let [secret, other] = [b"one", b"two"].map(|name| Secret::derive(&[name]));
        let mut sealed = Sealed::new(b"an id", &secret).unwrap();
        assert!(!sealed.bytes.starts_with(b"an id") && sealed.open(&other).is_err());
        assert_eq!(sealed.open(&secret).unwrap(), b"an id");
        sealed.bytes[0] ^= 1;
        assert!(sealed.open(&secret).is_err());
    }

    #[test]
    fn stored_samples_keep_their_meaning() {
        crate::samples::check_message::<Sealed>("sealed id");
    }
}
