// SPDX-License-Identifier: Apache-2.0
//! A barrier among the blocks that have the same index on every rank.

use super::Block;
use crate::abi::Launch;
use crate::arch::{self, Thread};
use crate::sync::{Aborted, PostFlag, WaitFlag};
use core::sync::atomic::Ordering::{Relaxed, Release};

pub(crate) struct Barrier<'a> {
    block: &'a Block<'a>,
    epoch: u64,
}

impl<'a> Barrier<'a> {
    #[inline(always)]
    pub(crate) fn new(block: &'a Block<'a>) -> Barrier<'a> {
        Barrier::after(block, Barrier::load_epoch(block.thread, block.launch))
    }

    /// With `after`, does what `new` does, for a kernel that reads this while it waits for its call's number.
    #[inline(always)]
    pub(crate) fn load_epoch(thread: Thread, launch: &Launch) -> u64 {
        // Relaxed: only this block writes it, before a barrier or in an earlier kernel.
        launch.scratch().epoch(thread.block()).load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn after(block: &'a Block<'a>, epoch: u64) -> Barrier<'a> {
        Barrier { block, epoch }
    }

    /// How many barriers these blocks have passed, in all calls. An unfenced one counts four times.
    #[inline(always)]
    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Returns once every rank's block has come here, with all that they did before in view.
    #[inline(always)]
    pub(crate) fn sync(&mut self) -> Result<(), Aborted> {
        self.arrive()?;
        self.wait()
    }

    /// The first half of `sync`. Only the block's first threads have anything to do in either, after its barrier.
    #[inline(always)]
    pub(crate) fn arrive(&mut self) -> Result<(), Aborted> {
        let delay = u64::from(self.block.launch.flag_delay_us) * 1000;
        self.arrive_by(1, |flag, count| {
            if delay == 0 {
                return flag.post(count);
            }
            // Release: with the store that follows, it does what `post` does.
            arch::fence(Release);
            let began = arch::now();
            while arch::now().wrapping_sub(began) < delay {}
            flag.0.store(count, Relaxed);
        })
    }

    /// The same for a barrier that puts nothing in view. It says only that the block has read some LL lines.
    /// The call must be verified, so that no peer can take this for an earlier barrier.
    #[inline(always)]
    pub(crate) fn arrive_unfenced(&mut self) -> Result<(), Aborted> {
        // The epoch chooses among two or four sets of staging slots, and only a fenced barrier may change the choice.
        self.arrive_by(4, PostFlag::acknowledge)
    }

    #[inline(always)]
    fn arrive_by(&mut self, count: u64, raise: impl Fn(PostFlag, u64)) -> Result<(), Aborted> {
        let (block, launch, index) = (self.block, self.block.launch, self.block.index());
        self.epoch = self.epoch.wrapping_add(count);
        block.sync()?;
        for peer in block.share_of(launch.ranks) {
            if peer == launch.rank {
                launch.scratch().epoch(index).store(self.epoch, Relaxed);
            } else {
                raise(PostFlag(launch.scratch_of(peer).arrived(index, launch.rank)), self.epoch);
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn wait(&self) -> Result<(), Aborted> {
        self.wait_in_part()?;
        self.block.sync()
    }

    /// This thread's share of `wait`, which the block's next barrier completes.
    #[inline(always)]
    pub(crate) fn wait_in_part(&self) -> Result<(), Aborted> {
        let (block, launch, index) = (self.block, self.block.launch, self.block.index());
        for peer in block.share_of(launch.ranks) {
            if peer != launch.rank {
                WaitFlag(launch.scratch().arrived(index, peer)).wait(block, self.epoch)?;
            }
        }
        Ok(())
    }

    /// The same for a call's last barrier. It names the ranks that it awaits, and takes no notice of headers, which a
    /// peer that has passed may have replaced.
    #[inline(always)]
    pub(crate) fn await_peers(&self) -> Result<(), Aborted> {
        let Barrier { block, epoch } = *self;
        for peer in block.share_of(block.launch.ranks) {
            if peer != block.launch.rank {
                let flag = WaitFlag(block.launch.scratch().arrived(block.index(), peer));
                block.spin_awaiting(1 << peer, || flag.has_reached(epoch))?;
            }
        }
        Ok(())
    }
}
