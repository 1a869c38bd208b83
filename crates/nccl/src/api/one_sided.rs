// SPDX-License-Identifier: Apache-2.0
//! Puts, signals, and waits for them.

use std::ffi::{c_int, c_uint};

use crate::abi::{Address, SignalWait, Stream};
use crate::arguments;
use crate::channels::Link;
use crate::comm::{COMMS, Comm};
use crate::export::export;
use crate::failure::{Result, invalid};
use crate::group::{self, Item};
use crate::handles::Handle;
use crate::one_sided::{Action, OneSided, Put};
use crate::options::Options;
use crate::pointers::In;
use crate::window::{Position, Window};

export!(
    fn ncclPutSignal(
        source: Address,
        count: usize,
        code: c_int,
        peer: c_int,
        window: Handle,
        offset: usize,
        signal: c_int,
        context: c_int,
        flags: c_uint,
        comm: Handle,
        stream: Stream,
    ) -> Result<()> {
        submit(comm, stream, |comm| {
            let link @ Link { peer, .. } = link(comm, peer, [signal, context], flags)?;
            let bytes = count.saturating_mul(arguments::data_type(code)?.size());
            let target = Window::named(comm, window)?;
            target.check_range(peer, offset, bytes)?;
            if bytes == 0 {
                return Ok(Action::Signal { link, after: None });
            } else if peer == comm.made()?.rank()
                && source.abs_diff(target.made()?.address() + offset as u64) < bytes as u64
            {
                return Err(invalid!("a put of rank {peer} to itself overlaps its source"));
            }
            let from = Window::around(comm, source, bytes);
            let from = from.ok_or_else(|| invalid!("the {bytes} bytes to put, at {source:#x}, are not in a window"))?;
            Ok(Action::Signal {
                link,
                after: Some(Put { from, to: Position { window: target, offset }, bytes, is_queued: false }),
            })
        })
    }

    fn ncclSignal(
        peer: c_int,
        signal: c_int,
        context: c_int,
        flags: c_uint,
        comm: Handle,
        stream: Stream,
    ) -> Result<()> {
        submit(comm, stream, |comm| {
            Ok(Action::Signal { link: link(comm, peer, [signal, context], flags)?, after: None })
        })
    }

    fn ncclWaitSignal(count: c_int, waits: In<SignalWait>, comm: Handle, stream: Stream) -> Result<()> {
        submit(comm, stream, |comm| {
            let check = |SignalWait { count, peer, signal, context }| {
                Ok((link(comm, peer, [signal, context], 0)?, arguments::positive("signals to wait for", count)? as u64))
            };
            let waits = waits.list("signalDescs", arguments::positive("descriptors", count)?)?;
            waits.into_iter().map(check).collect::<Result<_>>().map(Action::Wait)
        })
    }
);

fn link(comm: &Comm, peer: c_int, [signal, context]: [c_int; 2], flags: c_uint) -> Result<Link> {
    let Options { rma_contexts, rma_signals, .. } = comm.options;
    if flags != 0 {
        return Err(invalid!("{flags:#x} are not flags of a one-sided call"));
    } else if !(0..rma_signals).contains(&signal) {
        return Err(invalid!("sigIdx is {signal}, and the config's numRmaSig is {rma_signals}"));
    } else if !(0..rma_contexts).contains(&context) {
        return Err(invalid!("ctx is {context}, and the config's numRmaCtx is {rma_contexts}"));
    }
    // If this saturates, there are too many for the channels to be made.
    let signal = (context as u32).saturating_mul(rma_signals as u32).saturating_add(signal as u32);
    Ok(Link { peer: comm.rank("peer", peer)?, signal })
}

fn submit(comm: Handle, stream: Stream, action: impl FnOnce(&Comm) -> Result<Action>) -> Result<()> {
    group::submit(|| {
        let comm = COMMS.get(comm)?;
        let action = comm.usable().and_then(|_| action(&comm))?;
        Ok(Item::OneSided(comm, OneSided { action, stream: stream.into() }))
    })
}
