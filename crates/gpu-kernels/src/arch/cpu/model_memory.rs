// SPDX-License-Identifier: Apache-2.0
//! Memory under loom: an address stands for an atomic if it is used as a flag, and for a cell if
//! it is used as payload. No address is ever followed.

// Only the models make a memory.
#![cfg_attr(not(test), allow(dead_code))]

extern crate std;

use crate::arch::{Address, Pack};
use core::cell::{Cell, RefCell};
use core::sync::atomic::Ordering::{self, Relaxed};
use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;
use std::{collections::BTreeMap, rc::Rc, thread_local, vec::Vec};

pub(crate) use loom::sync::atomic::fence;

/// Every access must go through this module.
pub(crate) const VECTORISES: bool = false;
/// Every spin also consults the host.
pub(super) const SPINS_BEFORE_YIELD: u32 = 1;

const FLAGS: usize = 256;
const PAYLOAD_WORDS: usize = 128;
/// No model puts this in a flag.
const NEVER_STORED: u64 = 0xdead_dead_dead_dead;

/// Words that get their addresses on first use. Loom counts making one as writing it, so all are
/// made before any thread starts.
struct Pool<T> {
    words: Vec<T>,
    indices: RefCell<BTreeMap<Address, usize>>,
}

impl<T> Pool<T> {
    fn new(count: usize, make: impl Fn() -> T) -> Pool<T> {
        Pool { words: (0..count).map(|_| make()).collect(), indices: RefCell::default() }
    }

    fn at(&self, address: Address) -> &T {
        assert_eq!(address % 8, 0, "a word is not aligned");
        let mut indices = self.indices.borrow_mut();
        let unused = indices.len();
        self.words.get(*indices.entry(address).or_insert(unused)).expect("the model needs a larger pool")
    }
}

#[derive(Default)]
struct FlagWord {
    atomic: AtomicU64,
    /// The last value written, by which a read is known to be stale.
    latest: Cell<u64>,
}

struct Memory {
    flags: Pool<FlagWord>,
    /// `None` once freed.
    payload: Pool<UnsafeCell<Option<u64>>>,
    stale_reads_left: Cell<u32>,
    pauses_left: Cell<u32>,
}

thread_local! {
    // All of a model's threads take turns on one thread of the operating system.
    static MEMORY: RefCell<Option<Rc<Memory>>> = const { RefCell::new(None) };
}

fn memory() -> Rc<Memory> {
    MEMORY.with(|memory| memory.borrow().clone()).expect("no model is running")
}

/// Begins an execution with memory that is all zeroes, in which at most `stale_reads` loads return
/// an outdated value. Without that bound, each line that is read would quadruple the search. After so many
/// `pauses` the execution runs to its end in one way only, which is fair.
pub(crate) fn reset(stale_reads: u32, pauses: u32) {
    let fresh = Memory {
        flags: Pool::new(FLAGS, FlagWord::default),
        payload: Pool::new(PAYLOAD_WORDS, || UnsafeCell::new(Some(0))),
        stale_reads_left: Cell::new(stale_reads),
        pauses_left: Cell::new(pauses),
    };
    MEMORY.with(|memory| memory.replace(Some(Rc::new(fresh))));
}

/// Frees a word of payload. An access that is not ordered before this fails the model.
pub(crate) fn free(at: Address) {
    // SAFETY: loom runs one thread at a time.
    memory().payload.at(at).with_mut(|word| unsafe { *word = None });
}

pub(crate) fn pause(_spins: u32) {
    let left = &memory().pauses_left;
    match left.get().checked_sub(1) {
        Some(fewer) => left.set(fewer),
        None => loom::skip_branch(),
    }
    loom::thread::yield_now();
}

pub(in crate::arch) unsafe fn load_flag(at: Address, order: Ordering) -> u64 {
    let memory = memory();
    let (flag, left) = (memory.flags.at(at), &memory.stale_reads_left);
    if left.get() == 0 {
        // An exchange that fails is a load of the latest value, and orders no more than a load does.
        return flag.atomic.compare_exchange(NEVER_STORED, 0, order, order).unwrap_err();
    }
    let value = flag.atomic.load(order);
    left.set(left.get().saturating_sub((value != flag.latest.get()).into()));
    value
}

pub(in crate::arch) unsafe fn store_flag(at: Address, value: u64, order: Ordering) {
    let memory = memory();
    let flag = memory.flags.at(at);
    flag.atomic.store(value, order);
    flag.latest.set(value);
}

pub(in crate::arch) unsafe fn add_to_flag(at: Address, value: u64) -> u64 {
    let memory = memory();
    let flag = memory.flags.at(at);
    let old = flag.atomic.fetch_add(value, Relaxed);
    flag.latest.set(old.wrapping_add(value));
    old
}

pub(in crate::arch) unsafe fn claim_flag(at: Address, value: u64) -> bool {
    let memory = memory();
    let flag = memory.flags.at(at);
    let claimed = flag.atomic.compare_exchange(0, value, Relaxed, Relaxed).is_ok();
    if claimed {
        flag.latest.set(value);
    }
    claimed
}

pub(crate) unsafe fn load_flag_pair(at: Address, order: Ordering) -> [u64; 2] {
    [load_flag(at, order), load_flag(at + 8, order)]
}

pub(crate) unsafe fn store_flag_pair(at: Address, pair: [u64; 2]) {
    store_flag(at, pair[0], Relaxed);
    store_flag(at + 8, pair[1], Relaxed);
}

/// The word that holds `bytes` bytes at `at`, their shift within it, and their mask once shifted
/// down. Races are judged by the word, so a model's threads must not split one between them.
fn locate(at: Address, bytes: u64) -> (Address, u64, u64) {
    assert_eq!(at % bytes, 0, "payload is not aligned");
    (at & !7, at % 8 * 8, u64::MAX >> (64 - 8 * bytes))
}

pub(crate) unsafe fn load(at: Address, bytes: u64) -> u64 {
    let (at, shift, mask) = locate(at, bytes);
    memory().payload.at(at).with(|word| *word).expect("a read of freed memory") >> shift & mask
}

pub(crate) unsafe fn store(at: Address, bytes: u64, value: u64) {
    let (at, shift, mask) = locate(at, bytes);
    memory().payload.at(at).with_mut(|word| {
        let word = (*word).as_mut().expect("a write to freed memory");
        *word = *word & !(mask << shift) | (value & mask) << shift;
    });
}

pub(crate) unsafe fn load_pack(at: Address) -> Pack {
    [load(at, 8), load(at + 8, 8)]
}

pub(crate) unsafe fn store_pack(at: Address, pack: Pack) {
    store(at, 8, pack[0]);
    store(at + 8, 8, pack[1]);
}
