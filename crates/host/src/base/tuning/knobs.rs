// SPDX-License-Identifier: Apache-2.0
//! Every number that shapes a launch, as data. One table yields the fields, their names and their ranges.

use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::base::parse::{parse_choice, parse_size};

const KIB: u64 = 1 << 10;
/// More than any launch can use.
const ANY: u64 = 1 << 40;

macro_rules! knobs {
    ($($(#[doc = $doc:literal])+ $name:ident: $type:ty = $default:expr, $range:expr;)*) => {
        /// The planner makes a sound plan of any values in these ranges.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) struct Knobs {
            $($(#[doc = $doc])+ pub(crate) $name: $type,)*
        }

        impl Default for Knobs {
            fn default() -> Knobs {
                Knobs { $($name: $default,)* }
            }
        }

        pub(crate) const KNOBS: &[Knob] = &[$(Knob {
            name: stringify!($name),
            range: $range,
            get: |knobs| knobs.$name.into(),
            set: |knobs, value| knobs.$name = value.into(),
        },)*];
    };
}

knobs! {
    /// The largest count, in bytes, that goes in one shot, in place of the model's choice.
    one_shot_bytes: Option<u64> = None, 0..=ANY;
    /// The same for two shots.
    two_shot_bytes: Option<u64> = None, 0..=ANY;
    /// The same for the LL ring, where a ring is planned.
    ring_ll_bytes: Option<u64> = None, 0..=ANY;
    /// The same for recursive doubling across hosts, as far as its mailboxes allow.
    doubling_bytes: Option<u64> = None, 0..=ANY;

    /// The most blocks in a collective's launch. Unlike `max_blocks`, it leaves the scratch as it is.
    blocks: u64 = 128, 1..=128;
    /// The most threads in a GPU's block, rounded down to whole warps.
    threads: u64 = 1024, 64..=1024;
    /// The largest tile, rounded down to 16 bytes.
    tile_bytes: u64 = ANY, 16..=ANY;
    /// Slices of at least this size are whole cache lines.
    aligned_slice_bytes: u64 = 4 * KIB, 0..=ANY;

    /// The share of a piece that is worth a block in the kernels that give each thread one word.
    small_block_bytes: u64 = 2 * KIB, 8..=ANY;
    /// The largest piece that those kernels take through host memory, where their polls hold up the lines that they wait for.
    through_host_small_bytes: u64 = 2 * KIB, 0..=ANY;
    /// The share that is worth a block in a wide call, in which each thread has more to do.
    wide_block_bytes: u64 = 512, 8..=ANY;
    /// A call is wide if it has more ranks than this...
    wide_ranks: u64 = 4, 0..=64;
    /// ...and a larger piece than this.
    wide_bytes: u64 = KIB, 0..=ANY;
    /// Their extra warps, which check the headers while the others wait for data.
    spare_warps: u64 = 1, 0..=31;
    /// The largest buffer that one shot sends in LL lines, if it could use LL128.
    lines_bytes: u64 = 8 * KIB, 0..=ANY;
    /// In its place, the largest piece among more than `wide_ranks`.
    wide_lines_bytes: u64 = 16 * KIB, 0..=ANY;
    /// How many LL128 tiles of a piece are worth a block.
    ll128_block_tiles: u64 = 4, 1..=32;
    /// The share of all ranks' pieces that is worth a block, in one shot or two.
    lines_block_bytes: u64 = 4 * KIB, 64..=ANY;
    /// Calls of a group share a launch if all ranks' pieces come to no more than this.
    chain_bytes: u64 = 32 * KIB, 0..=ANY;
    /// The share of such calls that is worth a block, if they are all-reduces that run at once.
    fused_block_bytes: u64 = KIB, 8..=ANY;
    /// They go in two phases if each rank then sends this much less.
    fused_saving_bytes: u64 = 128 * KIB, 0..=ANY;

    /// The share of a piece that is worth a block, direct or staged.
    bulk_block_bytes: u64 = 8 * KIB, 16..=ANY;
    /// The largest piece that the kernel for staging among a few ranks takes.
    staged_aligned_bytes: u64 = ANY, 0..=ANY;
    /// The largest input that a GPU stages although it is in reach, in a call that then needs one barrier.
    one_barrier_bytes: u64 = 1024 * KIB, 0..=ANY;
    /// What a staged block sends to all peers together between barriers. It should stay in cache until it is read.
    step_bytes: u64 = 256 * KIB, 16..=ANY;
    /// The same through host memory, where short steps keep both directions of the link busy.
    through_host_step_bytes: u64 = 64 * KIB, 16..=ANY;
    /// The least that it sends to each, so that a barrier is worth its time.
    least_step_bytes: u64 = 8 * KIB, 16..=ANY;
    /// A block with at least so many tiles to stage goes on working while its fences and flags travel.
    pipelined_tiles: u64 = 3, 0..=ANY;
    /// Holds back each flag that ends a step, to measure what a slower link would cost.
    flag_delay_us: u64 = 0, 0..=255;
    /// The smallest call or message that waits for its peers in one warp, in place of the planner's choice.
    await_bytes: Option<u64> = None, 0..=ANY;
    /// The largest all-reduce that two CPU ranks stage in one step, without slices.
    one_step_bytes: u64 = 2 * KIB, 0..=ANY;
    /// The share of a piece that is worth a block in the Simple ring.
    ring_block_bytes: u64 = 8 * KIB, 16..=ANY;
    /// The same in the LL ring.
    ring_ll_block_bytes: u64 = 4 * KIB, 16..=ANY;

    /// The same across hosts, where each tile costs the proxies a system call.
    network_block_bytes: u64 = 64 * KIB, 16..=ANY;
    /// The most blocks that a collective has across hosts.
    network_blocks: u64 = 8, 1..=32;
    /// The largest tile across hosts. A larger one no longer fits a core's cache.
    network_tile_bytes: u64 = 256 * KIB, 128..=1 << 30;
    /// The largest tile across hosts that travels as LL lines, as far as the mailboxes allow.
    network_lines_bytes: u64 = ANY, 0..=ANY;
    /// Whether the FIFOs between hosts may be in GPU memory.
    network_gpu_fifos: u64 = 1, 0..=1;
    /// The FIFOs in each direction that a rank has for messages with other hosts. More make each one's tiles smaller.
    network_fifos: u64 = 16, 1..=quoit_kernels::abi::MAX_POOL_FIFOS as u64;

    /// The largest message that goes as lines, in place of what their share of the scratch holds. The queues get the rest.
    message_lines_bytes: Option<u64> = None, 0..=1 << 20;
    /// The share of such messages that is worth a block.
    message_block_bytes: u64 = 8 * KIB, 8..=ANY;
}

pub(crate) struct Knob {
    pub(crate) name: &'static str,
    pub(crate) range: RangeInclusive<u64>,
    get: fn(&Knobs) -> Option<u64>,
    pub(crate) set: fn(&mut Knobs, u64),
}

impl Knobs {
    /// Those that are not at their defaults.
    pub(super) fn changed(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let changed = KNOBS.iter().filter(|knob| (knob.get)(self) != (knob.get)(&Knobs::default()));
        changed.filter_map(|knob| Some((knob.name, (knob.get)(self)?)))
    }
}

/// Reads `name=value,name=value`. A later value replaces an earlier one.
impl FromStr for Knobs {
    type Err = String;

    fn from_str(text: &str) -> Result<Knobs, String> {
        let names: Vec<_> = KNOBS.iter().map(|knob| (knob, std::slice::from_ref(&knob.name))).collect();
        let mut knobs = Knobs::default();
        for setting in text.split(',').map(str::trim).filter(|setting| !setting.is_empty()) {
            let (name, value) = setting.split_once('=').ok_or_else(|| format!("{setting:?} is not NAME=VALUE"))?;
            let Knob { name, range, set, .. } = parse_choice(name.trim(), &names)?;
            let value = parse_size(value).map_err(|reason| format!("{name}: {reason}"))? as u64;
            if !range.contains(&value) {
                return Err(format!("{name}: {value} is not from {} to {}", range.start(), range.end()));
            }
            set(&mut knobs, value);
        }
        Ok(knobs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knobs_are_read_as_people_type_them() {
        let knobs: Knobs = " Step-Bytes = 64 KiB, blocks=4,one_shot_bytes=0, BLOCKS=8, threads=1k,".parse().unwrap();
        let changed: Vec<_> = knobs.changed().collect();
        assert_eq!(changed, [("one_shot_bytes", 0), ("blocks", 8), ("step_bytes", 64 << 10)]);
    }

    #[test]
    fn a_bad_knob_is_named() {
        for (text, reason) in [
            ("blocks", "\"blocks\" is not NAME=VALUE"),
            ("bricks=1", "\"bricks\" is not one of one_shot_bytes, "),
            ("blocks=0", "blocks: 0 is not from 1 to 128"),
            ("blocks=-1", "blocks: \"-1\" is not a size"),
        ] {
            let error = text.parse::<Knobs>().unwrap_err();
            assert!(error.starts_with(reason), "{error}");
        }
    }

    #[test]
    fn every_default_is_in_its_range() {
        for Knob { name, range, get, .. } in KNOBS {
            assert!(get(&Knobs::default()).is_none_or(|value| range.contains(&value)), "{name}");
        }
    }
}
