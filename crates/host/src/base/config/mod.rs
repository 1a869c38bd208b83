// SPDX-License-Identifier: Apache-2.0
//! Settings, from a [`Config`] and from the variables.

mod builder;
mod choices;
mod environment;
mod hooks;
mod narrowing;
mod settings;

pub use builder::Config;
pub use choices::{Algorithm, Check, OnFault, PeerAccess, TransportKind};
pub(crate) use environment::Environment;
pub(crate) use settings::{Settings, invalid};
