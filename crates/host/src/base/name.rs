// SPDX-License-Identifier: Apache-2.0
//! Numbers that name a job, a socket or a file, and that nobody else will choose.

use quoit_transport::control::Secret;

use crate::{Error, Result};

pub(crate) fn random_name() -> Result<u128> {
    let secret = Secret::random().map_err(|error| Error::system(format_args!("no random numbers: {error}")))?;
    Ok(name_from(&secret))
}

/// A number that follows from `secret`, and gives nothing away.
pub(crate) fn name_from(secret: &Secret) -> u128 {
    bytemuck::pod_read_unaligned(&secret.tag(&[b"name"])[..16])
}
