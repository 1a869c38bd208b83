// SPDX-License-Identifier: Apache-2.0
//! The host's part in a model: it fills buffers, launches, checks results and gives commands.

use super::search::spawn;
use super::std::{boxed::Box, vec::Vec};
use crate::abi::{
    CallNumber, Cause, Collective, Commands, Control, DataType, Flow, FusedCall, FusedGroup, Header, Label, Launch,
    Layout, Message, Network, Offer, Operator, Partners, RankSet, Ring, Schedule, Scratch, Shares, ShortMessage,
    Signature, Tracing, Uneven, Upstream, PAIR_SLOTS,
};
use crate::arch::{self, model_memory, run_block, run_grid, Address};
use crate::call::{Block, Prologue};
use crate::sync::Aborted;
use crate::Kernel;
use core::ptr::addr_of;
use core::sync::atomic::Ordering::{Relaxed, Release};

const RANKS: u32 = 2;
/// The least that a slice or a tile can be.
const TILE: u64 = 16;
/// A message with more tiles than its queue has slots. The last is cut short.
pub(super) const LONG_MESSAGE: u64 = (PAIR_SLOTS + 1) * TILE + 8;

/// A call, and how to run it.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub(super) kernel: Kernel,
    pub(super) schedule: Schedule,
    pub(super) bytes: u64,
}

// Each is the smallest call in which both ranks send and reduce.
impl Plan {
    pub(super) const SMALL: Plan = Plan { kernel: Kernel::SmallAllReduce2, schedule: Schedule::OneShot, bytes: 8 };
    pub(super) const ONE_SHOT: Plan = Plan { kernel: Kernel::LowLatency, schedule: Schedule::OneShot, bytes: 8 };
    pub(super) const TWO_SHOT: Plan = Plan { kernel: Kernel::LowLatency, schedule: Schedule::TwoShot, bytes: 24 };
    pub(super) const LL128: Plan = Plan { kernel: Kernel::Ll128x2, schedule: Schedule::OneShot, bytes: 16 };
    pub(super) const TWO_SHOT_LL128: Plan = Plan { kernel: Kernel::Ll128x2, schedule: Schedule::TwoShot, bytes: 32 };
    pub(super) const STAGED_ALIGNED: Plan = Plan { kernel: Kernel::StagedAligned, ..Plan::STAGED };
    pub(super) const DIRECT: Plan = Plan { kernel: Kernel::Bulk, schedule: Schedule::Direct, bytes: 24 };
    pub(super) const STAGED: Plan = Plan { kernel: Kernel::Bulk, schedule: Schedule::Staged, bytes: 24 };
    pub(super) const MESSAGES: Plan = Plan { kernel: Kernel::Messages, schedule: Schedule::Messages, bytes: 0 };
    pub(super) const RING: Plan = Plan { kernel: Kernel::Ring, schedule: Schedule::RingSimple, bytes: 24 };
    pub(super) const RING_LL: Plan = Plan { kernel: Kernel::LowLatency, schedule: Schedule::RingLl, bytes: 24 };
}

/// Why a call failed, and the rank where that arose.
pub(super) type Failure = (Cause, usize);

pub(super) struct Rank {
    pub(super) index: u32,
    pub(super) network: Network,
    /// Whether staged results go back in their inputs' slots, as they do on the CPU.
    pub(super) reuses_slots: bool,
    /// Whether its state is apart from its scratch, as where that is in host memory.
    pub(super) is_through_host: bool,
    pub(super) lag: u8,
    pub(super) staging_depth: u32,
    /// Whether a kernel of one warp waits for the peer before each all-reduce, and before each launch of `pass`.
    pub(super) awaits_peer: bool,
    /// Whether every rank sums the whole of any call, as in one shot.
    pub(super) has_one_phase: bool,
    /// Whether a lone short message, or an uneven all-to-all, takes its small kernel.
    pub(super) is_small: bool,
    /// Whether the inbox has room for two messages, or for none.
    pub(super) has_inbox: bool,
    /// The blocks that the layout has, and those in a launch of messages.
    pub(super) most_blocks: u32,
    pub(super) blocks: u32,
    calls: u64,
    messages: u64,
}

fn scratch(rank: u32) -> Scratch {
    // SAFETY: model memory holds zeroes at every address.
    unsafe { Scratch::at(scratch_address(rank)) }
}

fn scratch_address(rank: u32) -> Address {
    u64::from(rank + 1) << 32
}

fn control(rank: u32) -> Control {
    // SAFETY: model memory holds zeroes at every address.
    unsafe { Control::at(scratch_address(rank) + (1 << 24)) }
}

fn pair(values: [f32; 2]) -> u64 {
    arch::join(values[0].to_bits(), values[1].to_bits())
}

/// No two halves of any words are alike, so a torn or stale line spoils the sum.
fn element(launch: &Launch, rank: u32, offset: u64) -> f32 {
    ((launch.ticket * 64 + offset / 4) << (10 * rank)) as f32
}

impl Rank {
    pub(super) fn new(index: u32) -> Rank {
        Rank {
            index,
            network: Network::default(),
            reuses_slots: false,
            is_through_host: false,
            lag: 1,
            staging_depth: 2,
            awaits_peer: false,
            has_one_phase: false,
            is_small: false,
            has_inbox: false,
            most_blocks: 1,
            blocks: 1,
            calls: 0,
            messages: 0,
        }
    }

    pub(super) fn connect_all() {
        for rank in 0..RANKS {
            for peer in 0..RANKS {
                control(rank).set_scratch(peer, scratch_address(peer));
            }
        }
    }

    /// Makes the rank's first call follow call number `age`.
    pub(super) fn count_calls_from(&self, age: u64) {
        scratch(self.index).call_counter().store(Scratch::aged(age, 0), Relaxed);
    }

    /// Runs a kernel on new buffers, checks the sum unless the call failed, and frees them at once.
    pub(super) fn all_reduce(&mut self, plan: Plan) -> Result<(), Failure> {
        let launch = self.filled_launch(plan);
        self.await_peer(&launch, Partners::default());
        // SAFETY: the launch is sound in model memory, and the kernel keeps no thread.
        unsafe { run_grid(1, 1, |thread| plan.kernel.run(thread, &launch, core::ptr::null())) }.unwrap();
        self.check_sums(&[launch])
    }

    /// The same for so many `CALLS` of one word, in a fused group that has this `digest` and `second_phase`.
    pub(super) fn fused<const CALLS: usize>(&mut self, digest: u64, second_phase: u32) -> Result<(), Failure> {
        let mut chain = [(); CALLS].map(|()| self.filled_launch(Plan::ONE_SHOT));
        let call = |place: usize| {
            let Launch { input, output, .. } = chain[place % CALLS];
            FusedCall {
                input,
                output,
                first_word: place as u32,
                bytes: 8,
                data_type: DataType::F32,
                operator: Operator::Sum,
            }
        };
        let calls = core::array::from_fn(call);
        let fused = Box::new(FusedGroup { count: CALLS as u32, second_phase, last_summary: 0, calls });
        chain[0].header.offer([Offer::fusion(digest); 2]);
        for place in (1..CALLS).rev() {
            chain[place - 1].next_launch = addr_of!(chain[place]) as Address;
        }
        // SAFETY: as above; and the chain outlives the kernel.
        unsafe { run_grid(1, 1, |thread| Kernel::FusedGroup.run(thread, &chain[0], addr_of!(*fused).cast())) }.unwrap();
        self.check_sums(&chain)
    }

    fn await_peer(&self, launch: &Launch, partners: Partners) {
        if self.awaits_peer {
            // SAFETY: as above.
            unsafe { run_grid(1, 1, |thread| Kernel::AwaitPeers.run(thread, launch, addr_of!(partners).cast())) }
                .unwrap();
        }
    }

    fn filled_launch(&mut self, plan: Plan) -> Launch {
        let launch = self.next_launch(plan);
        for at in (0..plan.bytes).step_by(8) {
            write(launch.input + at, pair([at, at + 4].map(|at| element(&launch, self.index, at))));
            write(launch.output + at, u64::MAX);
        }
        launch
    }

    fn check_sums(&self, launches: &[Launch]) -> Result<(), Failure> {
        let outcome = self.outcome();
        for launch in launches {
            for at in (0..launch.flow.bytes).step_by(8) {
                if outcome.is_ok() {
                    let sums = [at, at + 4].map(|at| element(launch, 0, at) + element(launch, 1, at));
                    assert_eq!(read(launch.output + at), pair(sums));
                }
                model_memory::free(launch.input + at);
                model_memory::free(launch.output + at);
            }
        }
        outcome
    }

    /// Makes one launch of messages of these sizes, which rank 0 sends and rank 1 receives. Checks
    /// them unless it failed, and frees their buffers at once.
    pub(super) fn pass(&mut self, sizes: &[u64]) -> Result<(), Failure> {
        let mut launch = self.next_launch(Plan::MESSAGES);
        launch.signature.collective = Collective::Messages;
        let (sends, count) = (self.index == 0, sizes.len() as u64);
        // Rank 0's sends to rank 1 are its second connection, and rank 1's receives from rank 0 its third.
        let mut list = Vec::from([0, 0, if sends { count } else { 0 }, count, count]);
        let (mut address, mut words) = (launch.input, Vec::new());
        for &bytes in sizes {
            self.messages += 1;
            let label = Label::new(bytes, DataType::U8, false);
            list.extend(Message { address, bytes, label, upstream: Upstream::default() }.words());
            // No two halves of any words are alike, so a torn or stale one shows.
            let half = |at: u64| (self.messages << 16 | at) as u32;
            words.extend((0..bytes).step_by(8).map(|at| (address + at, arch::join(half(at), half(at + 4)))));
            address += (bytes + TILE - 1) & !(TILE - 1);
        }
        let is_small = self.is_small && sizes.len() == 1 && sizes[0] <= launch.layout.short_message();
        if is_small {
            let (address, bytes, label) = (launch.input, sizes[0], Label::new(sizes[0], DataType::U8, false));
            list = Vec::from(ShortMessage { address, bytes, label, peer: self.peer(), receives: !sends }.words());
        }
        assert!(launch.carry_list(&list));
        let kernel = if is_small { Kernel::SmallMessages } else { Kernel::Messages };
        for &(at, word) in &words {
            write(at, if sends { word } else { u64::MAX });
        }
        let is_large = sizes.iter().any(|&bytes| bytes > launch.layout.buffered_message());
        let (receives, large_sends) = (u64::from(!sends), u64::from(sends && is_large) << 1);
        self.await_peer(&launch, Partners { sends: u64::from(sends) << 1, receives, large_sends });
        self.run_messages(kernel, launch);
        let outcome = self.outcome();
        for (at, word) in words {
            if outcome.is_ok() {
                assert_eq!(read(at), word);
            }
            model_memory::free(at);
        }
        outcome
    }

    /// Runs a launch of messages, which is sound in model memory, with a thread for each of the rank's `blocks`.
    pub(super) fn run_messages(&self, kernel: Kernel, launch: Launch) {
        let blocks = self.blocks;
        // SAFETY: the launch is sound, and the kernel keeps no thread.
        let run = move |block| unsafe { run_block(block, blocks, |it| kernel.run(it, &launch, core::ptr::null())) };
        let others: Vec<_> = (1..blocks).map(|block| spawn(move || run(block))).collect();
        run(0);
        others.into_iter().for_each(|other| other.join().unwrap());
    }

    /// Runs `schedule` as a call that must succeed. It exchanges no headers.
    pub(super) fn run(&mut self, schedule: impl Fn(&Block) -> Result<(), Aborted> + Sync) {
        let launch = self.next_launch(Plan::RING);
        // SAFETY: the launch is sound in model memory, and the block keeps no thread.
        unsafe { run_grid(1, 1, |thread| Prologue::new(thread, &launch).run(&schedule)) }.unwrap();
        assert_eq!(self.outcome(), Ok(()));
    }

    pub(super) fn stop(&self) {
        control(self.index).commands().store(Commands::STOP, Relaxed);
    }

    /// Makes the rank's next call fail at the first wait that is not over at once.
    pub(super) fn expire_next_call(&self) {
        control(self.index).expired().store(CallNumber::new(self.calls).next().word(1), Relaxed);
    }

    /// Tells the peer that this rank will start no more calls.
    pub(super) fn depart(&self) {
        control(self.peer()).departed().store(1 << self.index, Release);
    }

    pub(super) fn peer(&self) -> u32 {
        1 - self.index
    }

    pub(super) fn has_reported(&self) -> bool {
        control(self.index).report().is_some()
    }

    pub(super) fn outcome(&self) -> Result<(), Failure> {
        let control = control(self.index);
        if control.failed_ticket().load(Relaxed) == 0 {
            return Ok(());
        }
        let fault = control.report().expect("a call failed without a report").fault;
        Err((fault.cause(), fault.origin()))
    }

    pub(super) fn next_launch(&mut self, Plan { schedule, bytes, .. }: Plan) -> Launch {
        self.calls += 1;
        let input = scratch_address(self.index) + (2 << 24) + (self.calls << 12);
        let output = input + (1 << 11);
        let signature = Signature {
            // Kernels follow the flow. Staging alone asks for the name, and takes a GPU's way for any other.
            collective: if self.reuses_slots { Collective::AllReduce } else { Collective::Reduce },
            data_type: DataType::F32,
            operator: Operator::Sum,
            schedule,
            root: 0,
        };
        let offer = if schedule == Schedule::Direct { Offer::address } else { Offer::private };
        let slice = (bytes / u64::from(RANKS) + TILE - 1) & !(TILE - 1);
        let (piece, stride, destinations) = if self.has_one_phase || schedule == Schedule::OneShot {
            (bytes, 0, RankSet::Own)
        } else {
            (slice, slice, RankSet::All)
        };
        let mut layout = Layout::new(
            RANKS,
            self.most_blocks,
            self.most_blocks.max(2) << 13,
            Shares::WITHOUT_LL128,
            self.staging_depth,
        )
        .unwrap();
        // Fewer lines to refresh.
        layout.lines.slot = 128;
        layout.pair_lines.slot = 64;
        layout.pairs.slot = if self.has_inbox { 128 / self.most_blocks } else { TILE as u32 };
        // No model has both LL128 tiles and a ring.
        layout.ll128 = layout.ring;
        assert!(layout.short_message() < LONG_MESSAGE);
        Launch {
            state: scratch_address(self.index) + if self.is_through_host { 3 << 24 } else { 0 },
            control: control(self.index),
            input,
            output,
            flow: Flow {
                bytes,
                piece,
                input_stride: stride,
                output_stride: stride,
                sources: RankSet::All,
                owners: RankSet::All,
                destinations,
                concatenates: false,
                spares_root: false,

                lag: self.lag,
                uneven: Uneven::Neither,
            },
            tile: TILE,
            header: Header::new(bytes / 4, signature, [input, output].map(offer)),
            summary: 0,
            id: self.calls,
            tracing: Tracing::OFF,
            kernel: 0,
            program: 0,
            trace_ring: 0,
            ticket: self.calls,
            upstream: Upstream::default(),
            rank: self.index,
            ranks: RANKS,
            signature,
            holds_on_fault: false,
            flag_delay_us: 0,
            layout,
            ring: Ring {
                position: self.index as u16,
                previous: self.peer() as u16,
                next: self.peer() as u16,
                order: core::array::from_fn(|position| position as u8),
            },
            next_launch: 0,
            long_list: 0,
            list_words: 0,
            scalar: Default::default(),
            routes: Default::default(),
            network: self.network,
            remote_ends: 0,
            stripes: Default::default(),
            lines_tile: 0,
            windows: [0; 2],
            table: core::array::from_fn(|rank| scratch_address(rank as u32 % RANKS)),
        }
    }
}

pub(super) fn read(at: Address) -> u64 {
    // SAFETY: model memory checks every access.
    unsafe { arch::load(at, 8) }
}

pub(super) fn write(at: Address, word: u64) {
    // SAFETY: model memory checks every access.
    unsafe { arch::store(at, 8, word) }
}
