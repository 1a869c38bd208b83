// SPDX-License-Identifier: Apache-2.0
//! Ids, and communicators that are made from nothing.

use std::ffi::c_int;

use quoit::tools::nccl::Variables;
use quoit::{Communicator, Config, UniqueId};

use crate::abi::Id;
use crate::comm::{COMMS, Comm};
use crate::export::export;
use crate::failure::{Result, invalid};
use crate::group::{self, Group, Item};
use crate::handles::Handle;
use crate::job::Job;
use crate::options::{Options, RawConfig};
use crate::placement::Placement;
use crate::pointers::{In, Out};
use crate::{arguments, config};

export!(
    fn ncclGetUniqueId(id: Out<Id>) -> Result<()> {
        let place = id.place("uniqueId")?;
        let variables = Variables::read();
        let make = if variables.has_address() { UniqueId::at_address } else { UniqueId::new };
        place.set(Id(make(&config::from(&variables, Options::DEFAULT)?)?.to_bytes()));
        Ok(())
    }

    fn ncclCommInitRank(comm: Out<Handle>, size: c_int, id: Id, rank: c_int) -> Result<()> {
        group::submit(|| join(comm, (rank, size), || Ok((id, Placement::current()?, None))))
    }

    fn ncclCommInitRankConfig(comm: Out<Handle>, size: c_int, id: Id, rank: c_int, config: RawConfig) -> Result<()> {
        group::submit(|| join(comm, (rank, size), || Ok((id, Placement::current()?, Options::read(&config)?))))
    }

    // One id is enough for any job, so the rest go unused.
    fn ncclCommInitRankScalable(
        comm: Out<Handle>,
        size: c_int,
        rank: c_int,
        id_count: c_int,
        ids: In<Id>,
        config: RawConfig,
    ) -> Result<()> {
        let read_arguments = || {
            if !(1..=size).contains(&id_count) {
                return Err(invalid!("{id_count} ids is not from 1 to the number of ranks, {size}"));
            }
            Ok((ids.read("commIds")?, Placement::current()?, Options::read(&config)?))
        };
        group::submit(|| join(comm, (rank, size), read_arguments))
    }

    fn ncclCommInitAll(comms: Out<Handle>, size: c_int, devices: In<c_int>) -> Result<()> {
        comms.place("comms")?;
        let count = arguments::positive("devices", size)?;
        if count > 64 {
            return Err(invalid!("{size} ranks is more than the 64 that one call can make"));
        }
        let ordinals = if devices.optional().is_some() { devices.list("devlist", count)? } else { (0..size).collect() };
        let placements = ordinals.into_iter().map(Placement::numbered).collect::<Result<Vec<_>>>()?;
        let id = Id(new_id()?.to_bytes());
        group::start();
        let submitted = (0..).zip(placements).try_for_each(|(rank, placement)| {
            group::submit(|| join(comms.at(rank as usize), (rank, size), || Ok((id, placement, None))))
        });
        submitted.and(group::end()?.map_or(Ok(()), Group::run))
    }
);

/// Whatever fails, even `read_arguments`, the caller's handle is then null.
pub(super) fn join(
    out: Out<Handle>,
    (rank, size): (c_int, c_int),
    read_arguments: impl FnOnce() -> Result<(Id, Placement, Option<Options>)>,
) -> Result<Item> {
    out.set("the place for the communicator", Handle::NULL)?;
    let (Id(id), placement, options) = read_arguments()?;
    let size = arguments::positive("ranks", size)?;
    let rank = arguments::rank("caller", rank, size)?;
    let device = placement.device;
    let id = match UniqueId::from_bytes(&id) {
        Ok(id) => Some(id),
        _ if Variables::read().has_address() => None,
        // PyTorch makes no id for a rank's sends to itself.
        _ if size == 1 => Some(new_id()?),
        Err(error) => return Err(error.into()),
    };
    let address = id.as_ref().and_then(UniqueId::address).map(String::from);
    make(out, placement, options.unwrap_or(Options::DEFAULT), address, move |config| {
        Ok(match id {
            Some(id) => Communicator::join(&id, rank, size, device, config)?,
            None => Communicator::join_at_address(rank, size, device, config)?,
        })
    })
}

fn new_id() -> Result<UniqueId> {
    Ok(UniqueId::new(&config::from(&Variables::read(), Options::DEFAULT)?)?)
}

/// The caller gets the handle at once, so that it can abort the making. If that fails, it keeps the handle only of a
/// non-blocking communicator, which is how it learns of the failure.
pub(super) fn make(
    out: Out<Handle>,
    placement: Placement,
    options: Options,
    address: Option<String>,
    maker: impl FnOnce(&Config) -> Result<Communicator> + Send + 'static,
) -> Result<Item> {
    let comm = Comm::new(placement, options)?;
    let config =
        address.map_or(Ok(comm.config.clone()), |address| comm.config.or_variable("QUOIT_ADDRESS", &address))?;
    let config = if comm.options.is_blocking { config } else { config.prepare(placement.device) };
    let mut pending = Some(COMMS.insert_pending(comm.clone(), out.place("the place for the communicator")?));
    if let Some(pending) = pending.take_if(|_| !comm.options.is_blocking) {
        pending.keep();
    }
    Ok(Item::Job(Job::new(comm, move |comm| {
        // A group that was open at a fork would otherwise join twice.
        comm.serial.refuse_if_inherited()?;
        comm.adopt(maker(&config)?)?;
        if let Some(pending) = pending {
            pending.keep();
        }
        Ok(())
    })))
}
