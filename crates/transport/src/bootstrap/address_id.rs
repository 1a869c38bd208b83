// SPDX-License-Identifier: Apache-2.0
//! The id of a job whose ranks meet at an address. One process may hand it to the others, or each may make its own.

use serde::{Deserialize, Serialize};

use super::id::{MAGIC, this_process};
use crate::base::{Error, Result, Secret, descriptors, random};

/// It follows the magic, where an [`Id`](super::Id) has another.
const LAYOUT: u8 = 2;

/// An address, and a random secret that serves if all ranks have this very id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct AddressId([u8; 128]);

#[derive(Serialize, Deserialize)]
struct Contents<'a> {
    magic: [u8; 5],
    layout: u8,
    seed: [u8; 16],
    maker: [u8; 8],
    address: &'a str,
}

impl AddressId {
    /// An address of more than 97 bytes is left out.
    pub fn new(address: &str) -> Result<AddressId> {
        descriptors::raise_limit();
        let seed = random().map_err(Error::cannot("make a secret"))?;
        let pack = |address| {
            let (contents, mut bytes) =
                (Contents { magic: MAGIC, layout: LAYOUT, seed, maker: this_process(), address }, [0; 128]);
            postcard::to_slice(&contents, &mut bytes).is_ok().then_some(AddressId(bytes))
        };
        Ok(pack(address).or_else(|| pack("")).expect("an id with no address fits"))
    }

    /// Reads what [`AddressId::to_bytes`] gave, and nothing else.
    pub fn from_bytes(bytes: &[u8]) -> Option<AddressId> {
        let contents = postcard::from_bytes::<Contents>(bytes).ok()?;
        bytes.try_into().ok().filter(|_| (contents.magic, contents.layout) == (MAGIC, LAYOUT)).map(AddressId)
    }

    /// The id, which holds the secret.
    pub fn to_bytes(&self) -> [u8; 128] {
        self.0
    }

    /// Where the ranks meet, if that fitted.
    pub fn address(&self) -> Option<&str> {
        Some(self.contents().address).filter(|address| !address.is_empty())
    }

    /// What ranks that all have this id prove.
    pub fn secret(&self) -> Secret {
        Secret::derive(&[&self.contents().seed])
    }

    /// Whether another process made it.
    pub fn is_handed(&self) -> bool {
        self.contents().maker != this_process()
    }

    fn contents(&self) -> Contents<'_> {
        postcard::from_bytes(&self.0).expect("it was checked as it was made")
    }
}
