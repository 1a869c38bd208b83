// SPDX-License-Identifier: Apache-2.0
//! Calls and messages as errors show them.

use quoit_kernels::abi::{Collective, Header, Label, Signature};

use crate::{DataType, Op};

/// The call that a header stands for, from its first two words.
pub(crate) fn describe_header([count, signature]: [u64; 2]) -> String {
    let moved = Signature::in_word(signature).filter(|signature| signature.collective.only_moves());
    let describe = |size| describe_call(size / moved.map_or(1, |signature| signature.data_type.bytes()), signature);
    match Header::counts_in([count, signature]) {
        Some((Header::LARGEST_TOTAL, _)) => describe(Header::LARGEST_TOTAL) + " or larger",
        Some((total, _)) => describe(total),
        None => describe(count),
    }
}

/// Such as `reduce(1024 x f32, sum, root 2)`, from a count and a header's signature.
pub(super) fn describe_call(count: u64, signature: u64) -> String {
    let Some(Signature { collective, data_type, operator, root, .. }) = Signature::in_word(signature) else {
        return "an unknown call".into();
    };
    let (data_type, op) = (DataType::from_code(data_type), Op::name_of(operator));
    match collective {
        Collective::AllReduce => format!("all_reduce({count} x {data_type}, {op})"),
        Collective::AllGather => format!("all_gather({count} x {data_type})"),
        Collective::ReduceScatter => format!("reduce_scatter({count} x {data_type}, {op})"),
        Collective::Broadcast => format!("broadcast({count} x {data_type}, root {root})"),
        Collective::Reduce => format!("reduce({count} x {data_type}, {op}, root {root})"),
        Collective::Gather => format!("gather({count} x {data_type}, root {root})"),
        Collective::Scatter => format!("scatter({count} x {data_type}, root {root})"),
        Collective::AllToAll => format!("all_to_all({count} x {data_type})"),
        Collective::AllToAllV => format!("all_to_all_v({data_type})"),
        Collective::AllGatherV => format!("all_gather_v({count} x {data_type} in all)"),
        Collective::ReduceScatterV => format!("reduce_scatter_v({count} x {data_type} in all, {op})"),
        Collective::Barrier => "barrier()".into(),
        Collective::Messages => "sends and receives".into(),
    }
}

/// Such as `send(10 x f32)`.
pub(crate) fn describe_message(label: Label, receives: bool) -> String {
    let (count, data_type, routed) = label.parts();
    let data_type = data_type.map_or("an unknown type".into(), |code| DataType::from_code(code).to_string());
    let verb = if receives { "recv" } else { "send" };
    match (routed, label.is_untyped()) {
        (true, true) => format!("{verb}({count} bytes) in an all-to-all, a gather or a scatter"),
        (true, false) => format!("{verb}({count} x {data_type}) in all_to_all_v"),
        (false, _) => format!("{verb}({count} x {data_type})"),
    }
}

/// Such as `send(10 x f32) to rank 1`, from the first two words of a header.
pub(super) fn describe_send_or_recv(count: u64, signature: u64, receives: bool) -> String {
    let Some(Signature { data_type, root, .. }) = Signature::in_word(signature) else {
        return "an unknown call".into();
    };
    let message = describe_message(Label::new(count, data_type, false), receives);
    format!("{message} {} rank {root}", if receives { "from" } else { "to" })
}
