// SPDX-License-Identifier: Apache-2.0
//! A device communicator's host-mapped memory. Users' compiled kernels know this layout, so it is frozen.

use crate::arch::{Address, Flag};
use core::sync::atomic::Ordering::{Acquire, Release};

/// In place of a rank, when a wait is for none in particular.
pub const NOBODY: u32 = (1 << 20) - 1;

macro_rules! device_errors {
    ($($(#[$doc:meta])* $name:ident = $code:literal,)*) => {
        /// Why a user's kernel gave up. Each comes with a number, and its code never changes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum DeviceError {
            $($(#[$doc])* $name = $code,)*
        }

        impl DeviceError {
            fn from_code(code: u8) -> Option<DeviceError> {
                [$(DeviceError::$name),*].into_iter().find(|&device_error| device_error as u8 == code)
            }
        }
    };
}

device_errors! {
    /// The host told it to.
    Stopped = 1,
    /// Its wait for that rank passed the deadline.
    TimedOut = 2,
    /// It waited for that rank, which has gone.
    Lost = 3,
    /// A thread ended while its crew, of that size, needed it.
    BrokenCrew = 4,
    /// The host has no rank with that index.
    NoSuchLocalRank = 5,
    /// The job has no such rank.
    NoSuchRank = 6,
    /// There is no barrier with that index.
    NoSuchBarrier = 7,
    /// There is no memory channel with that index.
    NoSuchChannel = 8,
    /// There is no stamp counter with that index.
    NoSuchStamp = 9,
    /// An access runs past the end of a window, to that offset.
    OutOfBounds = 10,
    /// An offset, an address or a size is not a multiple of that many bytes.
    Misaligned = 11,
    /// So many bytes are too many for one run of packets.
    TooManyPackets = 12,
    /// There is no proxy context with that index.
    NoSuchProxy = 32,
    /// A proxy context has no signal with that index.
    NoSuchSignal = 33,
    /// Nor such a counter.
    NoSuchCounter = 34,
    /// Nor such a barrier.
    NoSuchProxyBarrier = 35,
    /// Its queue cannot hold that many requests.
    QueueTooShallow = 36,
}

impl DeviceError {
    /// The largest number that a report can hold. It stands for any larger one.
    pub const LARGEST: u64 = u64::MAX >> 8;

    /// Never zero.
    #[inline(always)]
    pub(crate) fn word(self, number: u64) -> u64 {
        number.min(DeviceError::LARGEST) << 8 | self as u64
    }
}

/// A handle to that memory. Each word is written from one side only.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct DeviceStatus(Address);

impl DeviceStatus {
    /// In `orders`: give up.
    pub const STOP: u64 = 1;
    /// In `orders`: some rank has gone.
    pub const SOME_GONE: u64 = 2;
    /// No `clock` or `timeout` is larger.
    pub const LONGEST: u64 = 1 << 40;
    const GONE: u32 = 16;

    /// Its size in a job of so many ranks.
    pub const fn bytes(ranks: u32) -> usize {
        (DeviceStatus::GONE + (ranks + 63) / 64) as usize * 8
    }

    /// # Safety
    /// `address` must hold `bytes` aligned zeroes, which the host and the device see at that address for as long
    /// as the handle is used. Ranks given to its methods are in the job.
    pub unsafe fn at(address: Address) -> DeviceStatus {
        DeviceStatus(address)
    }

    #[inline(always)]
    fn flag(self, index: u32) -> Flag {
        // SAFETY: the index is within the block.
        unsafe { Flag::at(self.0 + u64::from(index) * 8) }
    }

    /// From the host, which only ever adds bits.
    #[inline(always)]
    pub fn commands(self) -> Flag {
        self.flag(0)
    }

    /// From the host: a time in milliseconds that has passed, from 1.
    #[inline(always)]
    pub fn clock(self) -> Flag {
        self.flag(1)
    }

    /// From the host: how many milliseconds a wait may last.
    #[inline(always)]
    pub fn timeout(self) -> Flag {
        self.flag(2)
    }

    /// From the host: the word and the bit that are set once `rank` has gone.
    #[inline(always)]
    pub fn gone(self, rank: u32) -> (Flag, u64) {
        (self.flag(DeviceStatus::GONE + rank / 64), 1 << (rank % 64))
    }

    #[inline(always)]
    pub(crate) fn publish(self, report: u64) {
        // Release: the host that sees this also sees what made the kernel give up.
        self.flag(8).store(report, Release);
    }

    /// From kernels: the first device error, with its number.
    pub fn report(self) -> Option<(DeviceError, u64)> {
        // Acquire: pairs with `publish`.
        let word = self.flag(8).load(Acquire);
        Some((DeviceError::from_code(word as u8)?, word >> 8))
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::{DeviceError::*, *};

    #[test]
    fn the_layout_of_version_1_is_kept() {
        let mut memory = [0u64; DeviceStatus::bytes(65) / 8];
        // SAFETY: the memory is that large, and outlives the handle.
        let status = unsafe { DeviceStatus::at(memory.as_mut_ptr() as Address) };
        let (gone, bit) = status.gone(64 + 5);
        let flags = [status.commands(), status.clock(), status.timeout(), gone];
        assert_eq!((flags.map(|flag| flag.address() - status.0), bit), ([0, 8, 16, 136], 32));
        assert_eq!(
            (DeviceStatus::STOP, DeviceStatus::SOME_GONE, DeviceStatus::LONGEST, NOBODY),
            (1, 2, 1 << 40, 0xf_ffff)
        );

        assert_eq!(status.report(), None);
        status.publish(Lost.word(7));
        assert_eq!((status.report(), memory[8]), (Some((Lost, 7)), 0x703));
        let within_a_host = [
            Stopped,
            TimedOut,
            Lost,
            BrokenCrew,
            NoSuchLocalRank,
            NoSuchRank,
            NoSuchBarrier,
            NoSuchChannel,
            NoSuchStamp,
            OutOfBounds,
            Misaligned,
            TooManyPackets,
        ];
        let of_proxies = [NoSuchProxy, NoSuchSignal, NoSuchCounter, NoSuchProxyBarrier, QueueTooShallow];
        assert!(within_a_host.iter().chain(&of_proxies).map(|&code| code as u8).eq((1..=12).chain(32..=36)));
    }
}
