// SPDX-License-Identifier: Apache-2.0
//! Keeps devices open from the time that their ports are listed until their transports have ended.

use std::io;
use std::sync::Arc;

use super::sys::{Context, load};
use crate::ports::PortState;

/// The devices that have been asked about their ports.
#[derive(Clone, Default)]
pub struct Devices {
    /// Those that libibverbs can open, once it has been asked. A container's sysfs shows the others too.
    names: Option<Vec<String>>,
    open: Vec<Arc<Context>>,
}

impl Devices {
    /// The query for [`list`](crate::ports::list).
    pub fn query(&mut self, device: &str, number: u8) -> io::Result<PortState> {
        let names = self.names.take().map_or_else(list_names, Ok)?;
        if !self.names.insert(names).iter().any(|name| name == device) {
            let reason = "libibverbs does not list it, as when its provider or its file in /dev/infiniband is missing";
            return Err(io::Error::other(reason));
        }
        let context = Context::shared(device)?;
        let state = context.port(number);
        self.open.push(context);
        state
    }
}

fn list_names() -> io::Result<Vec<String>> {
    load()?;
    let devices =
        ibverbs::devices().map_err(|error| io::Error::other(format!("libibverbs lists no devices ({error})")))?;
    Ok(devices.iter().filter_map(|device| Some(device.name()?.to_str().ok()?.into())).collect())
}
