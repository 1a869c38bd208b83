// SPDX-License-Identifier: Apache-2.0
//! The memory of proxy contexts: a device communicator's, and the one of the built-in calls. Users' compiled kernels
//! know this layout, so it may only grow.
//!
//! | a context has | in | written by |
//! |---|---|---|
//! | how many requests are taken, and how many done | host-mapped memory | the proxy |
//! | its queue of requests | host-mapped memory | kernels |
//! | its counters, its signals, and a signal for each barrier and rank | host-mapped memory | the proxy; kernels reset them |
//! | how many tickets are drawn, and the count of taken requests that was last seen | device memory | kernels |
//! | the rounds of each barrier with each rank | device memory | kernels |

use crate::arch::{unroll, Address, Flag};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const TAKEN: u64 = 0;
const DONE: u64 = 64;
const REQUESTS: u64 = 128;
const REQUEST_BYTES: u64 = 128;
const TICKETS: u64 = 0;
const SEEN_TAKEN: u64 = 8;
const ROUNDS: u64 = 64;

/// A device communicator's proxy contexts. It is all zeroes if there are none.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct ProxyContexts {
    /// Where the first one's host-mapped memory is.
    pub on_host: Address,
    /// How far it is from there to the next one's.
    pub host_stride: u64,
    /// Where the first one's device memory is.
    pub on_device: Address,
    /// How far it is from there to the next one's.
    pub device_stride: u64,
    /// How many there are.
    pub count: u32,
    /// How many requests a queue holds. It is a power of two.
    pub depth: u32,
    /// How many signals each has for the user.
    pub signals: u32,
    /// How many counters each has.
    pub counters: u32,
    /// How many barriers each has.
    pub barriers: u32,
    /// 1 if remote ranks can be reached only along the rail, or else 0.
    pub rail_only: u32,
}

impl ProxyContexts {
    /// Sets the strides to the least that a job of so many `ranks` needs.
    pub fn packed(self, ranks: u32) -> ProxyContexts {
        let (cells, rounded) = (u64::from(self.barriers) * u64::from(ranks), |bytes| (bytes + 127) & !127);
        let words = u64::from(self.counters) + u64::from(self.signals) + cells;
        let host_stride = rounded(ProxyQueue::host_bytes(self.depth) + words * 8);
        ProxyContexts { host_stride, device_stride: rounded(ROUNDS + cells * 8), ..self }
    }

    /// # Safety
    /// `index` is below `count`. The memory began as zeroes, is aligned, and stays while the queue is used. Only
    /// counters, signals and cells that exist are given to its methods.
    #[inline(always)]
    pub unsafe fn queue(&self, index: u32) -> ProxyQueue {
        ProxyQueue {
            on_host: self.on_host + u64::from(index) * self.host_stride,
            on_device: self.on_device + u64::from(index) * self.device_stride,
            depth: self.depth,
            counters: self.counters,
        }
    }
}

/// A place in a window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WindowAddress {
    /// The window's key.
    pub key: u32,
    /// The place's address in the asking rank's own part, which gives away a window of another communicator.
    pub address: Address,
}

/// What a kernel asks of its proxy: to put, then to signal, then to count. Each is done only if `flags` says so.
///
/// The built-in calls' context has no windows. There a source is an address, a target and a signal are offsets in the
/// peer's proxy region, and a signal is set to its `amount`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProxyRequest {
    /// Some of the constants below.
    pub flags: u32,
    /// The rank to put to and to signal.
    pub peer: u32,
    /// What to put. With `VALUE`, its address is the value.
    pub source: WindowAddress,
    /// Where to put it.
    pub target: WindowAddress,
    /// How much to put.
    pub bytes: u64,
    /// The signal. With the key 0, its address is its index.
    pub signal: WindowAddress,
    /// What to add to it.
    pub amount: u64,
    /// The index of the counter.
    pub counter: u32,
    /// The second word of a `VALUE` of 16 bytes, which only the built-in calls may put.
    pub second_value: u64,
}

impl ProxyRequest {
    /// Puts bytes from a window.
    pub const PUT: u32 = 1;
    /// Puts up to eight bytes that are in the request.
    pub const VALUE: u32 = 2;
    /// With `PUT`: each aligned word must land whole.
    pub const PACKETS: u32 = 4;
    /// Adds to a signal.
    pub const SIGNAL: u32 = 8;
    /// Adds 1 to a counter.
    pub const COUNT: u32 = 16;
    /// Waits for a later request that has no such flag.
    pub const DEFER: u32 = 32;
    /// Only for the built-in calls: after any put, sends the outbox whose offset is the `counter` to the
    /// [mailbox](super::Mailbox) that has the signal. The `amount` names the call. It waits until the lines are written.
    pub const LINES: u32 = 64;

    /// A request for nothing.
    pub(crate) const EMPTY: ProxyRequest = {
        let nowhere = WindowAddress { key: 0, address: 0 };
        ProxyRequest {
            flags: 0,
            peer: 0,
            source: nowhere,
            target: nowhere,
            bytes: 0,
            signal: nowhere,
            amount: 0,
            counter: 0,
            second_value: 0,
        }
    };
}

/// A handle to one context's memory. Requests are numbered from 0 by their *tickets*.
#[derive(Clone, Copy, Debug)]
pub struct ProxyQueue {
    on_host: Address,
    on_device: Address,
    depth: u32,
    counters: u32,
}

impl ProxyQueue {
    /// The host-mapped memory of a context that has no counters or signals.
    pub(super) const fn host_bytes(depth: u32) -> u64 {
        REQUESTS + depth as u64 * REQUEST_BYTES
    }

    /// Such a context.
    ///
    /// # Safety
    /// As for [`ProxyContexts::queue`], of so many `host_bytes` and of 64 bytes on the device.
    #[inline(always)]
    pub(super) unsafe fn at(on_host: Address, on_device: Address, depth: u32) -> ProxyQueue {
        ProxyQueue { on_host, on_device, depth, counters: 0 }
    }

    #[inline(always)]
    fn host_flag(self, offset: u64) -> Flag {
        // SAFETY: the offset is that of one of the context's flags.
        unsafe { Flag::at(self.on_host + offset) }
    }

    #[inline(always)]
    fn device_flag(self, offset: u64) -> Flag {
        // SAFETY: likewise.
        unsafe { Flag::at(self.on_device + offset) }
    }

    /// How many requests it holds.
    #[inline(always)]
    pub fn depth(self) -> u64 {
        self.depth.into()
    }

    /// How many requests the proxy has read for the last time.
    #[inline(always)]
    pub fn taken(self) -> Flag {
        self.host_flag(TAKEN)
    }

    /// How many, from the first on, no longer need this rank.
    #[inline(always)]
    pub fn done(self) -> Flag {
        self.host_flag(DONE)
    }

    /// A counter.
    #[inline(always)]
    pub fn counter(self, index: u32) -> Flag {
        self.host_flag(REQUESTS + self.depth() * REQUEST_BYTES + u64::from(index) * 8)
    }

    /// A signal. Those of the barriers follow the user's, by barrier and then by rank.
    #[inline(always)]
    pub fn signal(self, index: u64) -> Flag {
        self.host_flag(REQUESTS + self.depth() * REQUEST_BYTES + (u64::from(self.counters) + index) * 8)
    }

    #[inline(always)]
    pub(crate) fn tickets(self) -> Flag {
        self.device_flag(TICKETS)
    }

    #[inline(always)]
    pub(crate) fn seen_taken(self) -> Flag {
        self.device_flag(SEEN_TAKEN)
    }

    /// Cells go by barrier and then by rank.
    #[inline(always)]
    pub(crate) fn rounds(self, cell: u64) -> Flag {
        self.device_flag(ROUNDS + cell * 8)
    }

    #[inline(always)]
    fn word(self, ticket: u64, index: usize) -> Flag {
        self.host_flag(REQUESTS + (ticket & (self.depth() - 1)) * REQUEST_BYTES + index as u64 * 8)
    }

    /// The proxy must have taken the request that was last in this place.
    #[inline(always)]
    pub(crate) fn write(self, ticket: u64, request: ProxyRequest) {
        let ProxyRequest { flags, peer, source, target, bytes, signal, amount, counter, second_value } = request;
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let (first, keys, last) = (pair(flags, peer), pair(source.key, target.key), pair(signal.key, counter));
        let words = [first, keys, source.address, target.address, bytes, last, signal.address, amount];
        // Relaxed: the last store releases these.
        unroll!(for index in 8 => { self.word(ticket, 1 + index).store(words[index], Relaxed) });
        if flags & ProxyRequest::VALUE != 0 && bytes > 8 {
            self.word(ticket, 9).store(second_value, Relaxed);
        }
        // Release: the proxy goes on to read the request, and the bytes that it names.
        self.word(ticket, 0).store(ticket + 1, Release);
    }

    /// The request that is in the place of `ticket`, and its own ticket, unless that is an earlier one.
    pub fn read(self, ticket: u64) -> Option<(u64, ProxyRequest)> {
        // Acquire: pairs with `write`.
        let found = self.word(ticket, 0).load(Acquire).checked_sub(1).filter(|&found| found >= ticket)?;
        let [first, keys, source, target, bytes, last, signal, amount, second_value] =
            [1, 2, 3, 4, 5, 6, 7, 8, 9].map(|index| self.word(ticket, index).load(Relaxed));
        let (window_address, high) =
            (|key: u64, address| WindowAddress { key: key as u32, address }, |word: u64| (word >> 32) as u32);
        let (source, target, signal) =
            (window_address(keys, source), window_address(keys >> 32, target), window_address(last, signal));
        let (flags, peer, counter) = (first as u32, high(first), high(last));
        Some((found, ProxyRequest { flags, peer, source, target, bytes, signal, amount, counter, second_value }))
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_layout_of_version_1_is_kept() {
        let mut memory = [0u64; 2 * 64];
        let (on_host, on_device) = (memory.as_mut_ptr() as u64, 1 << 20);
        let sizes = ProxyContexts { count: 2, depth: 2, signals: 3, counters: 4, barriers: 1, ..Default::default() };
        let contexts = ProxyContexts { on_host, on_device, rail_only: 1, ..sizes.packed(5) };
        // SAFETY: it is all integers, with no padding.
        let words: [u64; 7] = unsafe { core::mem::transmute(contexts) };
        assert_eq!(words, [on_host, 512, on_device, 128, 2 | 2 << 32, 3 | 4 << 32, 1 | 1 << 32]);

        // SAFETY: the host's memory is there, and that of the device is not accessed.
        let queue = unsafe { contexts.queue(1) };
        let offsets = [queue.taken(), queue.done(), queue.counter(1), queue.signal(1)];
        assert_eq!(offsets.map(|flag| flag.address() - on_host - 512), [0, 64, 392, 424]);
        let offsets = [queue.tickets(), queue.seen_taken(), queue.rounds(1)];
        assert_eq!(offsets.map(|flag| flag.address() - on_device - 128), [0, 8, 72]);

        let [source, target, signal] = [(3, 5), (4, 6), (8, 10)].map(|(key, address)| WindowAddress { key, address });
        let request = ProxyRequest {
            flags: 1,
            peer: 2,
            source,
            target,
            bytes: 7,
            signal,
            amount: 11,
            counter: 9,
            second_value: 0,
        };
        queue.write(3, request);
        assert_eq!([1, 3, 5].map(|ticket| queue.read(ticket)), [Some((3, request)), Some((3, request)), None]);
        assert_eq!(memory[96..105], [4, 1 | 2 << 32, 3 | 4 << 32, 5, 6, 7, 8 | 9 << 32, 10, 11]);
        use ProxyRequest as R;
        assert_eq!([R::PUT, R::VALUE, R::PACKETS, R::SIGNAL, R::COUNT, R::DEFER], [1, 2, 4, 8, 16, 32]);
    }
}
