// SPDX-License-Identifier: Apache-2.0
//! Collectives, sends and receives.

use std::ffi::c_int;

use quoit::tools::Refused;

use crate::abi::{Address, Stream};
use crate::arguments;
use crate::call::{Call, Operation};
use crate::call_config::CallConfig;
use crate::comm::{COMMS, Comm};
use crate::export::export;
use crate::failure::Result;
use crate::group::{self, Item};
use crate::handles::Handle;
use crate::pointers::Versioned;

/// Exports each collective, and its form that takes a config as well. All have their own arguments at the same place.
macro_rules! collectives {
    ($($name:ident $configured:ident ($($own:ident),*) $operation:expr;)*) => {export! {$(
        fn $name(
            from: Address, to: Address, count: usize, code: c_int, $($own: c_int,)* comm: Handle, stream: Stream
        ) -> Result<()> {
            submit([from, to], (count, code), comm, stream, &Versioned::NULL, $operation)
        }

        fn $configured(
            from: Address, to: Address, count: usize, code: c_int, $($own: c_int,)* comm: Handle, stream: Stream,
            config: Versioned<CallConfig>
        ) -> Result<()> {
            submit([from, to], (count, code), comm, stream, &config, $operation)
        }
    )*}};
}

collectives! {
    ncclAllReduce ncclAllReduceConfig (op) |on| on.operator(op).map(Operation::AllReduce);
    ncclReduceScatter ncclReduceScatterConfig (op) |on| on.operator(op).map(Operation::ReduceScatter);
    ncclReduce ncclReduceConfig (op, root) |on| Ok(Operation::Reduce(on.operator(op)?, on.rank("root", root)?));
    ncclBroadcast ncclBroadcastConfig (root) |on| on.rank("root", root).map(Operation::Broadcast);
    ncclGather ncclGatherConfig (root) |on| on.rank("root", root).map(Operation::Gather);
    ncclScatter ncclScatterConfig (root) |on| on.rank("root", root).map(Operation::Scatter);
    ncclAllGather ncclAllGatherConfig () |_| Ok(Operation::AllGather);
    ncclAlltoAll ncclAlltoAllConfig () |_| Ok(Operation::AllToAll);
}

export!(
    fn ncclBcast(buffer: Address, count: usize, code: c_int, root: c_int, comm: Handle, stream: Stream) -> Result<()> {
        let operation = |on: &Comm| on.rank("root", root).map(Operation::Broadcast);
        submit([buffer, buffer], (count, code), comm, stream, &Versioned::NULL, operation)
    }

    fn ncclSend(from: Address, count: usize, code: c_int, peer: c_int, comm: Handle, stream: Stream) -> Result<()> {
        submit([from, 0], (count, code), comm, stream, &Versioned::NULL, |on| {
            on.rank("peer", peer).map(Operation::Send)
        })
    }

    fn ncclRecv(to: Address, count: usize, code: c_int, peer: c_int, comm: Handle, stream: Stream) -> Result<()> {
        submit([0, to], (count, code), comm, stream, &Versioned::NULL, |on| on.rank("peer", peer).map(Operation::Recv))
    }
);

impl Comm {
    pub(super) fn rank(&self, role: &str, rank: c_int) -> Result<usize> {
        arguments::rank(role, rank, self.made()?.size())
    }
}

#[inline]
fn submit(
    [input, output]: [Address; 2],
    (count, code): (usize, c_int),
    comm: Handle,
    stream: Stream,
    config: &Versioned<CallConfig>,
    operation: impl FnOnce(&Comm) -> Result<Operation>,
) -> Result<()> {
    group::submit_on(comm, Refused::Call, || {
        let comm = COMMS.get(comm)?;
        comm.usable()?;
        let call = Call {
            operation: operation(&comm)?,
            input,
            output,
            count,
            data_type: arguments::data_type(code)?,
            stream: stream.into(),
            launch_event: CallConfig::check(config, comm.made()?)?,
        };
        Ok(Item::Call(comm, call))
    })
}
