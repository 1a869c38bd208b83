// SPDX-License-Identifier: Apache-2.0
//! `Debug` for the handles. Their fields are addresses on a device, which would tell a reader nothing.

use super::{Context, Count, DeviceHandle, MemoryChannel, Proxy, ProxyChannel, Team};
use core::fmt::{Debug, Formatter, Result};

macro_rules! by_name {
    ($($name:ident $(<$lifetime:lifetime>)?),*) => {$(
        impl Debug for $name $(<$lifetime>)? {
            fn fmt(&self, formatter: &mut Formatter<'_>) -> Result {
                formatter.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

by_name!(Context<'_>, Count<'_>, DeviceHandle, MemoryChannel<'_>, Proxy<'_>, ProxyChannel<'_>);

impl Debug for Team {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> Result {
        formatter.debug_struct("Team").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
