// SPDX-License-Identifier: Apache-2.0
//! Windows that NVSwitch can address on all the ranks of a host at once. No GPU has run this.
//!
//! Every step here is agreed, so a window has a multicast address on all ranks or on none.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use quoit_kernels::Kernel;
use quoit_kernels::abi::{Collective, Launch, Schedule, Signature};

use crate::device::{Memory, Multicast};
use crate::memory::{MemoryExchange, Region};
use crate::plan::Plan;
use crate::{Communicator, Error, Result};

const BIND: &str = "bind a multicast object";
/// Through the switch each link carries 1 + 1/n times the buffer, and otherwise 2 - 2/n times.
const FEWEST_RANKS: usize = 4;

/// A window's multicast address.
pub(crate) struct Binding {
    pub(crate) own: Arc<dyn Multicast>,
    /// Those of this process's ranks. One that drops a window after a fault must stay bound for late peers.
    _neighbours: Vec<Arc<dyn Memory>>,
}

impl Binding {
    /// Collective. A switch has room for only so many, so a window may have to do without. A step must follow, which
    /// fails if this failed for want of a rank.
    pub(crate) fn new(comm: &Communicator, parts: Result<&[Arc<dyn Memory>]>, bytes: usize) -> Result<Binding> {
        let own = parts.clone().and_then(|parts| Arc::clone(comm.backend()).multicast(bytes, parts.len()));
        let neighbours = bind(comm, own.as_ref().map_err(Error::clone), parts.unwrap_or_default())?;
        Ok(Binding { own: own?, _neighbours: neighbours })
    }

    pub(crate) fn address(&self) -> u64 {
        self.own.address()
    }
}

/// The first rank of each host makes an object, all join it, and only then does any bind, as the driver would wait
/// for ever for one that had not joined. Returns what the ranks in this process have bound.
fn bind(
    comm: &Communicator,
    own: Result<&Arc<dyn Multicast>>,
    parts: &[Arc<dyn Memory>],
) -> Result<Vec<Arc<dyn Memory>>> {
    let (near, is_first) = (&comm.registry.near, comm.seat.index == 0);
    let ready =
        own.and_then(|own| Ok((own, MemoryExchange::new(true)?, if is_first { own.create()? } else { token()? })));
    let name = ready.as_ref().map(|(own, porter, _)| {
        porter.show(&(Arc::clone(own) as _));
        porter.name
    });
    let names = comm.agree(BIND, name.map_err(Error::clone));
    let (own, porter, descriptor) = ready?;
    let bound = names.and_then(|names| {
        let peers = if is_first { &near[1..] } else { &near[..1] };
        let peers: Vec<_> = peers.iter().map(|&rank| (rank, names[rank])).collect();
        let theirs = porter.swap(comm, descriptor.as_fd(), &peers);
        comm.agree(BIND, theirs.and_then(|theirs| own.join((!is_first).then(|| theirs[0].as_fd()))))?;
        let neighbours = near.iter().filter_map(|&rank| MemoryExchange::shown_by(names[rank])).collect();
        let mut addresses: Vec<_> = parts.iter().map(|part| part.address()).collect();
        if comm.job.settings.hooks.faulty_switch == Some(comm.rank()) {
            addresses.pop();
        }
        comm.agree(BIND, own.bind(parts[comm.seat.index].address(), addresses)).map(|_| neighbours)
    });
    bound.inspect_err(|_| own.unbind())
}

/// Porters only swap, so a rank that has no descriptor to give gives this.
fn token() -> Result<OwnedFd> {
    std::io::pipe().map(|(end, _)| end.into()).map_err(Error::unavailable)
}

/// Lets go of the windows' pages, which no kernel may be using.
pub(crate) fn unbind(windows: &[Arc<Region>]) {
    windows.iter().filter_map(|window| window.multicast.as_ref()).for_each(|binding| binding.own.unbind());
}

/// Collective. Binds their new pages at the same addresses, but for those of a window that some rank has dropped.
pub(crate) fn bind_again(comm: &Communicator, windows: &[Arc<Region>]) -> Result<()> {
    if !comm.multicasts {
        return Ok(());
    }
    let mut bound = windows.iter().filter_map(|window| Some((window, window.multicast.as_ref()?)));
    let keys = comm.agree(BIND, Ok(bound.clone().map(|(window, _)| window.key).collect::<BTreeSet<_>>()))?;
    bound.try_for_each(|(window, binding)| match keys.iter().all(|kept| kept.contains(&window.key)) {
        true => bind(comm, Ok(&binding.own), &window.parts).map(drop),
        false => Ok(()),
    })
}

/// Whether the switch is to do a call, if its buffers allow. That depends only on what all ranks share.
pub(crate) fn suits(comm: &Communicator, signature: Signature) -> bool {
    comm.multicasts
        && comm.size() >= FEWEST_RANKS
        && (signature.collective, signature.schedule) == (Collective::AllReduce, Schedule::Direct)
        && signature.operator.is_float_sum(signature.data_type)
}

/// Gives such a call the multicast kernel, if the windows and offsets of its buffers allow. So ranks that offer the same
/// ones all have it; and with any others it does as the planned kernel does.
pub(crate) fn adopt(plan: &mut Plan, launch: &mut Launch, places: [(&Region, u64); 2]) {
    let address = |(window, offset): (&Region, u64)| Some(window.multicast.as_ref()?.address() + offset);
    if let [Some(from), Some(to)] = places.map(address)
        && from % 16 == to % 16
        && launch.carry_list(&[from, to])
    {
        plan.kernel = Kernel::MulticastAllReduce;
        plan.threads = plan.threads.min(plan.kernel.max_threads());
    }
}
