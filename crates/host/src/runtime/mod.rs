// SPDX-License-Identifier: Apache-2.0
//! Runs each rank's monitor and proxies on the [threads](crate::base::threads) that the process shares.

mod channels;
mod fault_log;
mod inspector;
mod liveness;
mod monitor_handle;
mod proxy;
mod queue_order;
mod user_kernels;
mod wakers;

pub(crate) use channels::{ChannelProxies, Channels, Owner};
pub(crate) use inspector::Inspector;
pub(crate) use liveness::watch_device;
pub(crate) use monitor_handle::{MonitorHandle, MonitorTask};
pub(crate) use proxy::Proxy;
pub(crate) use user_kernels::UserKernels;
pub(crate) use wakers::{Registration, Wakers};
