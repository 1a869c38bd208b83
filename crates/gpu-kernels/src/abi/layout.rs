// SPDX-License-Identifier: Apache-2.0
//! How a rank's scratch is divided among the protocols.

use super::{Area, Scratch, BUFFERED_BYTES, FIFO_SLOTS, INBOX_BYTES, LINE_BLOCKS, MESSAGE_BLOCKS};
use super::{MAX_RANKS, NETWORK_SLOTS, PAIR_SLOTS, PIECE_BYTES};
use core::ops::Range;

/// The most bytes that one block sends as lines in an uneven all-to-all.
const SHORT_ROUTES: u64 = 128 << 10;
/// The most bytes in a message that travels as lines.
const SHORT_MESSAGE: u32 = 256 << 10;
/// The same for each block that a rank may have.
const SHORT_MESSAGE_PER_BLOCK: u32 = 64 << 10;
/// A smaller tile of a message is not worth another block's fence.
const LEAST_TILE: u64 = 2 * PIECE_BYTES;

/// The areas of a scratch region. Each protocol has its own area, and each sender its own slots there,
/// so ranks that disagree about a call cannot damage one another's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Layout {
    /// Staged tiles, by block, step, sender other than the owner, and phase. A flow with one phase may use both.
    pub staging: Area,
    /// The Simple ring's queue, by block and slot. A job across hosts that has no use for rings keeps its programs' holds here.
    pub ring: Area,
    /// The LL ring's queue, by block and slot. Across hosts it has the queues of reductions in rank order, by sender and slot.
    pub ring_lines: Area,
    /// Long messages' queues, by sender, block and slot. While a sender's are empty, their memory is its inbox.
    pub pairs: Area,
    /// Short messages' lines, by sender and parity.
    pub pair_lines: Area,
    /// The most blocks that a rank may have in the kernels that use these areas by block.
    pub blocks: u16,
    /// How many steps' tiles the staging area holds: 2 or 4.
    pub staging_depth: u16,
    /// The size of the whole region.
    pub bytes: u32,
    /// LL lines, by parity and sender.
    pub lines: Area,
    /// LL128 tiles, by parity and sender. It is empty where none are used.
    pub ll128: Area,
}

/// How many 256ths of the scratch the areas may take. The rest is left for what the driver takes for a rank.
const ALL_SHARES: u32 = 236;

/// Each area's 256ths of the scratch. They add up to at most 236. The fields are named as in [`Layout`].
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Shares {
    pub ll128: u32,
    pub lines: u32,
    pub staging: u32,
    pub ring: u32,
    pub ring_lines: u32,
    pub pairs: u32,
    pub pair_lines: u32,
}

impl Shares {
    /// For one host that uses no LL128 tiles.
    pub const WITHOUT_LL128: Shares =
        Shares { ll128: 0, lines: 60, staging: 112, ring: 16, ring_lines: 8, pairs: 32, pair_lines: 8 };
    const AMONG_HOSTS: Shares =
        Shares { ll128: 0, lines: 1, staging: 142, ring: 49, ring_lines: 8, pairs: 32, pair_lines: 4 };

    /// Gives each of so many `ranks` a full inbox, at the cost of staging, unless that would be left with fewer bytes
    /// than `least_staging`.
    #[must_use]
    pub fn with_inboxes(self, ranks: u32, scratch: u32, least_staging: u32) -> Shares {
        // Each slot is rounded down to a cache line.
        let wanted = ranks.min(MAX_RANKS) * (INBOX_BYTES as u32 + MESSAGE_BLOCKS * PAIR_SLOTS as u32 * 128);
        let unit = (scratch / 256).max(1);
        let pairs = ((wanted + unit - 1) / unit).max(self.pairs);
        match (self.staging + self.pairs).checked_sub(pairs) {
            Some(staging) if staging * unit >= least_staging => Shares { staging, pairs, ..self },
            _ => self,
        }
    }

    /// Makes all slots about equal, which takes the least scratch.
    fn even(ranks: u32, blocks: u32, Slots { staging, ring, ring_lines }: Slots) -> Shares {
        let counts = [2 * ranks, staging, ring, ring_lines, pair_slots(ranks, blocks), 2 * ranks];
        let total: u32 = counts.iter().sum();
        let spare = ALL_SHARES - counts.len() as u32;
        let [lines, staging, ring, ring_lines, pairs, pair_lines] = counts.map(|count| 1 + spare * count / total);
        Shares { ll128: 0, lines, staging, ring, ring_lines, pairs, pair_lines }
    }
}

/// How many slots there are in the areas for which that differs between one host and several.
#[derive(Clone, Copy)]
struct Slots {
    staging: u32,
    ring: u32,
    ring_lines: u32,
}

fn peers_of(ranks: u32) -> u32 {
    ranks.max(2) - 1
}

fn pair_slots(ranks: u32, blocks: u32) -> u32 {
    blocks.min(MESSAGE_BLOCKS) * ranks * PAIR_SLOTS as u32
}

/// The largest slot that fits so many bytes.
fn slot_in(room: u32) -> u32 {
    if room < 128 {
        room & 64
    } else {
        room & !127
    }
}

impl Layout {
    /// Divides at most `scratch` bytes among the protocols, unless a slot would be empty.
    pub fn new(ranks: u32, blocks: u32, scratch: u32, shares: Shares, staging_depth: u32) -> Option<Layout> {
        let ring = blocks * FIFO_SLOTS as u32;
        let slots = Slots { staging: blocks * staging_depth * 2 * peers_of(ranks), ring, ring_lines: ring };
        Layout::divide(ranks, blocks, scratch, shares, slots)
            .map(|layout| Layout { staging_depth: staging_depth as u16, ..layout })
    }

    /// The same for a host among others. Its collectives send no lines, and have `few_blocks`, each with so many `holds`,
    /// and tiles of `tile` bytes.
    pub fn among_hosts(
        ranks: u32,
        blocks: u32,
        few_blocks: u32,
        holds: u32,
        tile: u32,
        scratch: u32,
    ) -> Option<Layout> {
        let slots = Slots {
            staging: few_blocks * 4 * peers_of(ranks),
            ring: few_blocks * NETWORK_SLOTS.max(holds),
            ring_lines: ranks * PAIR_SLOTS as u32,
        };
        let shares = Shares::AMONG_HOSTS.with_inboxes(ranks, scratch, slots.staging.saturating_mul(tile));
        let divide = |shares| Layout::divide(ranks, blocks, scratch, shares, slots);
        divide(shares).or_else(|| divide(Shares::even(ranks, blocks, slots)))
    }

    /// No layout of `scratch` is larger than this.
    pub fn most_bytes(scratch: u32) -> u32 {
        Scratch::FLAG_BYTES as u32 + scratch / 64 * (ALL_SHARES / 4)
    }

    fn divide(ranks: u32, blocks: u32, scratch: u32, shares: Shares, slots: Slots) -> Option<Layout> {
        let ll128 =
            Area { offset: Scratch::FLAG_BYTES as u32, slot: (scratch / 256 * shares.ll128 / (2 * ranks)) & !2047 };
        let mut bytes = ll128.offset + ll128.slot * 2 * ranks;
        let mut area = |share: u32, slots: u32| {
            let slot = slot_in((scratch / 256 * share).checked_div(slots)?);
            let offset = bytes;
            bytes = bytes.checked_add(slot * slots)?;
            (slot > 0).then_some(Area { offset, slot })
        };
        let mut layout = Layout {
            ll128,
            lines: area(shares.lines, 2 * ranks)?,
            staging: area(shares.staging, slots.staging)?,
            ring: area(shares.ring, slots.ring)?,
            ring_lines: area(shares.ring_lines, slots.ring_lines)?,
            pairs: area(shares.pairs, pair_slots(ranks, blocks))?,
            pair_lines: area(shares.pair_lines, 2 * ranks)?,
            blocks: blocks as u16,
            staging_depth: 2,
            bytes,
        };
        let Area { offset, slot } = layout.pair_lines;
        layout.pair_lines.slot = slot.min(2 * (blocks * SHORT_MESSAGE_PER_BLOCK).min(SHORT_MESSAGE));
        layout.bytes = offset + layout.pair_lines.slot * 2 * ranks;
        Some(layout)
    }

    /// Moves the boundary between the queues and the lines of a layout for so many `ranks`, so that messages of up to
    /// `bytes` travel as lines. The lines get at most half of the two areas.
    #[must_use]
    pub fn with_short_messages(self, ranks: u32, bytes: u32) -> Layout {
        let (room, queue_slots) = (self.bytes - self.pairs.offset, pair_slots(ranks, self.blocks.into()));
        let slot = slot_in(bytes.saturating_mul(2).min(room / 2 / (2 * ranks))).max(64);
        let pairs = Area { slot: slot_in((room - slot * 2 * ranks) / queue_slots), ..self.pairs };
        let pair_lines = Area { offset: pairs.offset + pairs.slot * queue_slots, slot };
        if pairs.slot == 0 {
            return self;
        }
        Layout { pairs, pair_lines, bytes: pair_lines.offset + slot * 2 * ranks, ..self }
    }

    /// The staging area, the ring and the pairs' queues. They hold no stamps, and so nothing of use between calls but
    /// buffered messages.
    pub fn payload(&self) -> [Range<usize>; 3] {
        let between = |area: Area, next: Area| area.offset as usize..next.offset as usize;
        [between(self.staging, self.ring), between(self.ring, self.ring_lines), between(self.pairs, self.pair_lines)]
    }

    /// The most blocks in a launch of messages.
    #[inline(always)]
    pub fn message_blocks(&self) -> u32 {
        u32::from(self.blocks).min(MESSAGE_BLOCKS)
    }

    /// The offsets of the inbox for `sender`. Its size is a multiple of 128.
    #[inline(always)]
    pub fn inbox(&self, sender: u32) -> Range<u32> {
        let queues = self.message_blocks() * PAIR_SLOTS as u32 * self.pairs.slot;
        let start = self.pairs.offset + sender * queues;
        start..start + queues.min(INBOX_BYTES as u32)
    }

    /// The most bytes in a send to a local rank that can end before its receive has begun.
    #[inline(always)]
    pub fn buffered_message(&self) -> u64 {
        let inbox = self.inbox(0);
        u64::from(inbox.end - inbox.start - 1).min(BUFFERED_BYTES).max(self.short_message())
    }

    /// The most bytes in a message that travels as lines.
    #[inline(always)]
    pub fn short_message(&self) -> u64 {
        (self.pair_lines.slot / 2).into()
    }

    /// The most blocks that share such a message.
    #[inline(always)]
    pub fn line_blocks(&self) -> u32 {
        u32::from(self.blocks).min(LINE_BLOCKS)
    }

    /// Whether a part of an uneven all-to-all travels as lines. A few blocks must move those of all `ranks`.
    #[inline(always)]
    pub fn is_short_route(&self, bytes: u64, ranks: u32) -> bool {
        bytes <= self.short_message() && bytes * u64::from(ranks) <= SHORT_ROUTES * u64::from(self.line_blocks())
    }

    /// The largest tile of a long message.
    pub fn largest_tile(&self) -> u64 {
        match self.pairs.slot.into() {
            slot if slot < PIECE_BYTES => slot,
            slot => slot & !(PIECE_BYTES - 1),
        }
    }

    /// The tile of a message of so many `bytes`, which is smaller than the `largest` if that spreads it over more blocks.
    #[inline(always)]
    pub(crate) fn message_tile(&self, bytes: u64, largest: u64) -> u64 {
        // A division of 32 bits is far shorter, and no rank's queues hold more than that.
        let blocks = self.message_blocks();
        let share = (bytes.min(1 << 31) as u32 + blocks - 1).checked_div(blocks).unwrap_or(0);
        ((u64::from(share) + PIECE_BYTES - 1) & !(PIECE_BYTES - 1)).max(LEAST_TILE).min(largest)
    }

    /// No message of up to so many `bytes` has tiles for more blocks than this.
    pub fn tile_blocks(&self, bytes: u64) -> u32 {
        let least = LEAST_TILE.min(self.largest_tile());
        (bytes.saturating_add(least - 1) / least).min(self.message_blocks().into()) as u32
    }
}
