// SPDX-License-Identifier: Apache-2.0
//! A launch in one word, which its kernel hands back to the host.

use quoit_kernels::abi::{Collective, Signature};

use super::Verb;
use super::describe::{describe_call, describe_send_or_recv};

/// From the top: the count (37 bits), the root or the peer (14), two marks, and the collective, the type and
/// the operator (4, 4 and 3). No launch has a summary of 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Summary(pub(crate) u64);

const RECEIVES: u64 = 1 << 11;
const IN_GROUP: u64 = 1 << 12;
/// Messages have no operator, so its place is free.
const MARKER: u64 = 1;
const MOST: u64 = (1 << 37) - 1;

impl Summary {
    pub(crate) fn new(verb: Verb, count: u64, signature: Signature) -> Summary {
        let Signature { collective, data_type, operator, root, .. } = signature;
        let codes = (collective as u64 + 1) << 7 | (data_type as u64) << 3 | operator as u64;
        let direction = if matches!(verb, Verb::Recv { .. }) { RECEIVES } else { 0 };
        Summary(count.min(MOST) << 27 | u64::from(root) << 13 | direction | codes)
    }

    /// For the largest of several messages.
    pub(crate) fn in_group(self) -> Summary {
        Summary(self.0 | IN_GROUP)
    }

    /// For the empty launch that comes just before this receive, and says that it has no timeout.
    pub(crate) fn as_marker(self) -> Summary {
        Summary(self.0 | MARKER)
    }

    pub(crate) fn is_marker(self) -> bool {
        self.is_messages() && self.0 & MARKER != 0
    }

    #[inline]
    pub(crate) fn is_collective(self) -> bool {
        self.0 >> 7 & 15 != 0 && !self.is_messages()
    }

    pub(crate) fn is_messages(self) -> bool {
        self.0 >> 7 & 15 == Collective::Messages as u64 + 1
    }

    /// The first two words of the launch's header, less its schedule.
    fn words(self) -> Option<(u64, u64)> {
        let (collective, peer) = ((self.0 >> 7 & 15).checked_sub(1)?, self.0 >> 13 & 0x3fff);
        Some((self.0 >> 27, collective | (self.0 >> 3 & 15) << 8 | (self.0 & 7) << 16 | peer << 32))
    }

    /// The size of the call's larger buffer among so many ranks, or of its largest message.
    pub(crate) fn bytes(self, ranks: usize) -> u64 {
        use Collective::*;
        let Some((count, Some(signature))) = self.words().map(|(count, word)| (count, Signature::in_word(word))) else {
            return 0;
        };
        let has_parts = matches!(signature.collective, AllGather | ReduceScatter | Gather | Scatter | AllToAll);
        count * signature.data_type.bytes() * if has_parts { ranks as u64 } else { 1 }
    }

    /// Such as `all_reduce(4000 x f32, sum)`.
    pub(crate) fn name(self) -> String {
        let Some((count, signature)) = self.words() else { return "none".into() };
        let more = if count == MOST { " or larger" } else { "" };
        if self.is_collective() {
            return describe_call(count, signature) + more;
        }
        let group = if self.0 & IN_GROUP != 0 { "a group with " } else { "" };
        let name = format!("{group}{}{more}", describe_send_or_recv(count, signature, self.0 & RECEIVES != 0));
        if self.is_marker() { format!("the start of {name} with no timeout") } else { name }
    }

    /// Describes the launch that a rank ran last, when it had completed `calls` collectives.
    pub(crate) fn describe(self, calls: u64) -> String {
        match self.name() {
            name if self.is_collective() => format!("call {calls}, {name}"),
            name if self.is_messages() => format!("{name}, before call {}", calls + 1),
            none => none,
        }
    }
}

#[cfg(test)]
mod tests {
    use quoit_kernels::abi::Schedule;

    use super::*;
    use crate::{DataType, Op};

    fn summary(verb: Verb, count: u64) -> Summary {
        let (collective, operator, root) = (verb.collective(), verb.op().code(), verb.rank() as u32);
        let signature =
            Signature { collective, data_type: DataType::U64.code(), operator, schedule: Schedule::Direct, root };
        Summary::new(verb, count, signature)
    }

    #[test]
    fn a_summary_keeps_all_that_describes_its_call() {
        let reduce = Verb::Reduce { op: Op::Max, root: 16_383 };
        let receive = summary(Verb::Recv { peer: 0, has_timeout: true }, 5);
        assert_eq!(Summary::default().describe(0), "none");
        assert_eq!(summary(Verb::AllReduce(Op::Sum), 0).describe(1), "call 1, all_reduce(0 x u64, sum)");
        assert_eq!(summary(reduce, MOST - 1).describe(9), "call 9, reduce(137438953470 x u64, max, root 16383)");
        assert!(summary(reduce, 1 << 50).describe(9).ends_with("root 16383) or larger"));
        assert_eq!(summary(Verb::Send { peer: 3 }, 5).describe(2), "send(5 x u64) to rank 3, before call 3");
        assert_eq!(receive.in_group().describe(0), "a group with recv(5 x u64) from rank 0, before call 1");
        assert_eq!(receive.as_marker().name(), "the start of recv(5 x u64) from rank 0 with no timeout");
        assert!(receive.as_marker().is_marker() && !receive.is_marker() && !summary(reduce, 1).as_marker().is_marker());
    }
}
