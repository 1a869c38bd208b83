// SPDX-License-Identifier: Apache-2.0
//! Whole-system tests that each need a layout of their own, and so take no notice of `SUITE_LAYOUT`.

#[cfg(feature = "cuda")]
mod capacity;
mod channels;
#[cfg(not(feature = "cuda"))]
mod chaos;
#[cfg(feature = "cuda")]
mod contexts;
#[cfg(feature = "cuda")]
mod dead_contexts;
mod deaths;
#[cfg(not(feature = "cuda"))]
mod descriptors;
mod direct_writes;
mod forks;
#[cfg(not(feature = "cuda"))]
mod hops;
mod hosts;
mod idle;
mod late_writes;
mod leaving;
mod local;
mod losses;
#[cfg(not(feature = "cuda"))]
mod lossy_networks;
#[cfg(not(feature = "cuda"))]
mod mid_call;
#[cfg(not(feature = "cuda"))]
mod networks;
mod nic_rate;
mod no_peer_access;
#[cfg(not(feature = "cuda"))]
mod partitions;
#[cfg(feature = "ib")]
mod rdma;
mod recovery;
mod resources;
mod set_up_faults;
#[cfg(feature = "cuda")]
mod several_gpus;
mod silence;
#[cfg(not(feature = "cuda"))]
mod slow_networks;
mod slow_paths;
mod stalls;
#[cfg(not(feature = "cuda"))]
mod start_up;
mod survivors;
mod teardown;
mod timeline;
mod transports;
mod windows;
