// SPDX-License-Identifier: Apache-2.0
//! The header that every rank sends to every rank with each call.

use super::Offer;

/// Declares a one-byte enum that can be read back from a header.
macro_rules! coded_enum {
    ($(#[$doc:meta])* $name:ident { $($variant:ident),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        #[allow(missing_docs)]
        pub enum $name {
            $($variant),*
        }

        impl $name {
            pub(super) fn from_code(code: u8) -> Option<$name> {
                [$($name::$variant),*].get(code as usize).copied()
            }
        }
    };
}

coded_enum! {
    /// What a call does.
    Collective {
        AllReduce, AllGather, ReduceScatter, Broadcast, Reduce, Gather, Scatter, AllToAll, AllToAllV, Barrier, Messages,
        AllGatherV, ReduceScatterV,
    }
}

coded_enum! {
    /// The type of a call's elements.
    DataType { F32, F16, Bf16, F64, F8E4M3, F8E5M2, I8, U8, I32, U32, I64, U64 }
}

coded_enum! {
    /// How a call combines elements.
    Operator { Sum, Product, Min, Max, Average, PreMulSum }
}

coded_enum! {
    /// How a call's data travels.
    Schedule { OneShot, TwoShot, Direct, Staged, RingSimple, RingLl, Messages, Hierarchical, Doubling, InOrder }
}

impl Collective {
    /// The collective that it is if all its counts are equal.
    pub fn evened(self) -> Collective {
        match self {
            Collective::AllGatherV => Collective::AllGather,
            Collective::ReduceScatterV => Collective::ReduceScatter,
            other => other,
        }
    }

    /// Whether it only moves data, and ranks agree on its size in bytes.
    pub fn only_moves(self) -> bool {
        use Collective::*;
        matches!(self, AllGather | AllGatherV | Broadcast | Gather | Scatter | AllToAll)
    }

    /// Whether it has a count for each rank, on all of which all ranks must agree.
    pub fn has_counts(self) -> bool {
        self.evened() != self
    }
}

/// The bits of a type's code in a header or a label.
pub(super) const TYPE_BITS: u64 = 15;
/// The next bit says that the elements are plain bytes, which match any type.
pub(super) const UNTYPED: u64 = 16;

/// Whether two words that have a type's code so many bits from their end are equal, or would be but for plain bytes.
#[inline(always)]
pub(super) fn match_as_bytes(own: u64, theirs: u64, shift: u32) -> bool {
    let free_bits = if (own | theirs) & UNTYPED << shift != 0 { (TYPE_BITS | UNTYPED) << shift } else { 0 };
    (own ^ theirs) & !free_bits == 0
}

impl DataType {
    /// The size of an element.
    #[inline(always)]
    pub const fn bytes(self) -> u64 {
        // A digit for each type, from the last to the first. A `match` would become a table in memory.
        0x8844_1111_8224 >> (4 * self as u32) & 15
    }
}

impl Operator {
    /// Whether the pair is a sum that a switch can do, and that has loops of its own on the CPU and in users' kernels.
    #[inline(always)]
    pub fn is_float_sum(self, data_type: DataType) -> bool {
        self == Operator::Sum && matches!(data_type, DataType::F32 | DataType::F16 | DataType::Bf16)
    }
}

/// All that ranks must agree on, other than the count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Signature {
    pub collective: Collective,
    pub data_type: DataType,
    pub operator: Operator,
    pub schedule: Schedule,
    pub root: u32,
}

impl Signature {
    /// Reads it from a header's word.
    pub fn in_word(word: u64) -> Option<Signature> {
        let [collective, data_type, operator, schedule, ..] = word.to_le_bytes();
        Some(Signature {
            collective: Collective::from_code(collective)?,
            data_type: DataType::from_code(data_type & TYPE_BITS as u8)?,
            operator: Operator::from_code(operator)?,
            schedule: Schedule::from_code(schedule)?,
            root: (word >> 32) as u16 as u32,
        })
    }

    /// Whether the calls with these two words may meet.
    #[inline(always)]
    pub(crate) fn words_match(own: u64, theirs: u64) -> bool {
        match_as_bytes(own, theirs, 8)
    }

    /// Whether such a word matches that of any type.
    #[inline(always)]
    pub(crate) fn is_untyped(word: u64) -> bool {
        word & UNTYPED << 8 != 0
    }

    /// The digest of where a rank's buffers are, in such a word; or 0 if that is not being checked.
    pub fn placement_in(word: u64) -> u16 {
        match Collective::from_code(word as u8) {
            Some(collective) if collective.has_counts() => 0,
            _ => (word >> 48) as u16,
        }
    }

    /// Whether each rank gives a factor.
    #[inline(always)]
    pub(crate) fn has_scalars(&self) -> bool {
        self.operator == Operator::PreMulSum
    }

    fn word(self) -> u64 {
        let Signature { collective, data_type, operator, schedule, root } = self;
        u64::from_le_bytes([collective as u8, data_type as u8, operator as u8, schedule as u8, 0, 0, 0, 0])
            | u64::from(root) << 32
    }
}

/// One rank's view of a call. Its number travels as the stamp on the lines that carry it.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Header(pub(crate) [u64; Header::WORDS as usize]);

impl Header {
    pub(crate) const WORDS: u32 = 4;
    pub(crate) const COUNT: u32 = 0;
    pub(crate) const SIGNATURE: u32 = 1;
    pub(crate) const INPUT: u32 = 2;
    pub(crate) const OUTPUT: u32 = 3;

    /// The `count` is in bytes if the call [only moves data](Collective::only_moves). `offers` are for the input and for the output, and are of one kind.
    pub fn new(count: u64, signature: Signature, offers: [Offer; 2]) -> Header {
        Header([count, signature.word(), offers[0].0, offers[1].0])
    }

    /// Lets it match a header of any other type.
    pub fn untype(&mut self) {
        self.0[Header::SIGNATURE as usize] |= UNTYPED << 8;
    }

    /// Replaces its offers.
    pub fn offer(&mut self, offers: [Offer; 2]) {
        self.0[Header::INPUT as usize..].copy_from_slice(&offers.map(|offer| offer.0));
    }

    #[inline(always)]
    pub(crate) fn input(&self) -> Offer {
        Offer(self.0[Header::INPUT as usize])
    }

    #[inline(always)]
    pub(crate) fn output(&self) -> Offer {
        Offer(self.0[Header::OUTPUT as usize])
    }

    /// The words that all ranks must agree on.
    pub fn agreed_words(&self) -> [u64; 2] {
        [self.0[Header::COUNT as usize], self.0[Header::SIGNATURE as usize]]
    }

    /// The largest total that a header with counts can tell.
    pub const LARGEST_TOTAL: u64 = u32::MAX as u64;

    /// For a call with a count for each rank, whose own count is their total. It has no root and no placement, so the
    /// `digest` of the counts takes the upper halves of both words that are compared.
    pub fn add_counts(&mut self, digest: u64) {
        let total = self.0[Header::COUNT as usize].min(Header::LARGEST_TOTAL);
        self.0[Header::COUNT as usize] = total | digest << 32;
        self.0[Header::SIGNATURE as usize] |= digest >> 32 << 32;
    }

    /// The total and the digest in a header's agreed words, if its call has counts.
    pub fn counts_in([count, signature]: [u64; 2]) -> Option<(u64, u64)> {
        let has_counts = Collective::from_code(signature as u8)?.has_counts();
        has_counts.then_some((count & Header::LARGEST_TOTAL, signature >> 32 << 32 | count >> 32))
    }

    /// Makes `digest` one more thing that ranks must agree on.
    pub fn add_placement(&mut self, digest: u16) {
        self.0[Header::SIGNATURE as usize] |= u64::from(digest) << 48;
    }
}
