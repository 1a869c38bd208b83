// SPDX-License-Identifier: Apache-2.0
//! Communicators that are made out of another.

use std::ffi::c_int;
use std::sync::Arc;

use quoit::tools::Refused;
use quoit::{Communicator, Config, UniqueId};

use super::start_up::{join, make};
use crate::abi::Id;
use crate::arguments;
use crate::comm::{COMMS, Comm, Phase};
use crate::export::export;
use crate::failure::{Result, invalid};
use crate::group::{self, Item};
use crate::handles::Handle;
use crate::job::Job;
use crate::lock;
use crate::options::{Options, RawConfig};
use crate::placement::Placement;
use crate::pointers::{In, Out};

const NO_COLOUR: c_int = -1;
const SHRINK_ABORT: c_int = 1;
/// Far from the bits that NCCL may yet use.
const SHRINK_FORCE: c_int = 1 << 16;

export!(
    fn ncclCommSplit(comm: Handle, colour: c_int, key: c_int, child: Out<Handle>, config: RawConfig) -> Result<()> {
        group::submit_on(comm, Refused::Child, || {
            // As in NCCL, other negative numbers are colours like any.
            let colour = (colour != NO_COLOUR).then_some(colour as u64);
            make_child(COMMS.get(comm)?, child, &config, move |parent, config| {
                Ok(parent.made()?.split_with(colour, key.into(), config)?)
            })
        })
    }

    fn ncclCommShrink(
        comm: Handle,
        excluded: In<c_int>,
        count: c_int,
        child: Out<Handle>,
        config: RawConfig,
        flags: c_int,
    ) -> Result<()> {
        group::submit_on(comm, Refused::Child, || {
            let parent = COMMS.get(comm)?;
            let (rank, size) = parent.ready().map(|made| (made.rank(), made.size()))?;
            let excluded = excluded.list("excludeRanksList", arguments::positive("ranks to exclude", count)?)?;
            let excluded = excluded.into_iter().map(|rank| arguments::rank("one to exclude", rank, size));
            let excluded = excluded.collect::<Result<Vec<_>>>()?;
            if excluded.contains(&rank) {
                return Err(invalid!("rank {rank} is excluded, and so must not call shrink"));
            } else if flags & !(SHRINK_ABORT | SHRINK_FORCE) != 0 {
                return Err(invalid!("{flags:#x} are not flags of a shrink"));
            }
            make_child(parent, child, &config, move |parent, config| {
                let made = parent.made()?;
                parent.forget_failure();
                if flags & SHRINK_ABORT != 0 {
                    // First, or a watchdog that polls meanwhile would take the revocation for a fault.
                    parent.retire();
                    made.revoke_and_reclaim()?;
                }
                let forced = (flags & SHRINK_FORCE != 0).then(|| config.clone().force_shrink(true));
                let child = made.shrink_with(&excluded, forced.as_ref().unwrap_or(config));
                if made.check().is_err() {
                    parent.retire();
                }
                Ok(Some(child?))
            })
        })
    }

    fn ncclCommGetUniqueId(comm: Handle, id: Out<Id>) -> Result<()> {
        let comm = COMMS.get(comm)?;
        let place = id.place("uniqueId")?;
        comm.ready()?;
        let id = UniqueId::new(&comm.config)?;
        place.set(Id(id.to_bytes()));
        *lock(&comm.grow_id) = Some(id);
        Ok(())
    }

    fn ncclCommGrow(
        comm: Handle,
        size: c_int,
        id: In<Id>,
        rank: c_int,
        child: Out<Handle>,
        config: RawConfig,
    ) -> Result<()> {
        group::submit_on(comm, Refused::Child, || {
            if comm == Handle::NULL {
                let read_arguments =
                    || Ok((id.read("a newcomer's uniqueId")?, Placement::current()?, Options::read(&config)?));
                return join(child, (rank, size), read_arguments);
            }
            let parent = COMMS.get(comm)?;
            let size = arguments::positive("ranks", size)?;
            let made = check_parent(&parent, child)?;
            if rank != -1 {
                return Err(invalid!("rank {} keeps its number, and must pass -1 for it, not {rank}", made.rank()));
            } else if size <= made.size() {
                return Err(invalid!("{size} ranks is no more than the {} that there are", made.size()));
            }
            let id = id.optional().map(|Id(bytes)| UniqueId::from_bytes(&bytes)).transpose()?;
            let options = Options::read(&config)?.unwrap_or(parent.options);
            // PyTorch passes the id on no member, and learns how the grow goes by polling the parent.
            let busy = parent.occupy();
            make(child, parent.placement, options, None, move |config| {
                let (made, id) = (parent.made()?, id.or(lock(&parent.grow_id).take()));
                parent.forget_failure();
                let grown = made.grow_with(id.as_ref(), size, config);
                if made.check().is_err() {
                    parent.retire();
                }
                drop(busy);
                Ok(grown?)
            })
        })
    }
);

/// Clears the child's place, and checks that `parent` can have one.
fn check_parent(parent: &Comm, child: Out<Handle>) -> Result<&Communicator> {
    child.set("newcomm", Handle::NULL)?;
    if parent.phase() == Phase::Finalized { parent.usable() } else { parent.ready() }
}

/// It is a job of the parent's, and the caller gets a handle only once the child is made.
fn make_child(
    parent: Arc<Comm>,
    out: Out<Handle>,
    config: &RawConfig,
    maker: impl FnOnce(&Comm, &Config) -> Result<Option<Communicator>> + Send + 'static,
) -> Result<Item> {
    check_parent(&parent, out)?;
    let child = Comm::new(parent.placement, Options::read(config)?.unwrap_or(parent.options))?;
    let place = out.place("newcomm")?;
    Ok(Item::Job(Job::new(parent, move |parent| {
        if let Some(made) = maker(parent, &child.config)? {
            child.adopt(made)?;
            place.set(COMMS.insert(child));
        }
        Ok(())
    })))
}
