// SPDX-License-Identifier: Apache-2.0
//! The control plane under seeded faults.

mod agreements;
mod departures;
mod elections;
mod silences;
mod start_up;

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use super::network::HANDSHAKE;
use super::world::*;
use crate::base::{Error, MAX_RANKS, Result, WIRE_VERSION};
use crate::bootstrap::Root;
use crate::membership::{Agreement, Delivery, News, are_rivals};
use crate::socket::{Event, Link};
use crate::wire::{CheckIn, Contact, Frame, Item, Message};
