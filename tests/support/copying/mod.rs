// SPDX-License-Identifier: Apache-2.0
//! A transport that only copies, for hosts that are posed by one process. It stands in for an RDMA NIC with GPUDirect.
//!
//! A sender writes straight into its peer's segments, a word at a time and last word first, and reaches GPU memory by the
//! GPU's own copies. So kernels read lines as they land, and have their FIFOs in GPU memory.

#[cfg(feature = "cuda")]
mod gpu_copies;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use quoit::transport::{Event, Key, Payload, Put, Segment, Site, Transport};

/// How many bytes all transports of this kind have written to segments other than their ranks' first in host memory.
pub static WRITTEN_APART: AtomicUsize = AtomicUsize::new(0);
/// The segments of every transport, by a number of its own.
static PORTS: Mutex<Vec<Port>> = Mutex::new(Vec::new());

/// None once its transport has been dropped. Writers hold the lock, so nothing lands in a segment that has been taken back.
type Port = Arc<Mutex<Option<BTreeMap<Key, Segment>>>>;

/// The key of the memory that quoit's proxy keeps on the host.
const PROXY_KEY: Key = 1 << 32;

#[cfg(not(feature = "cuda"))]
mod gpu_copies {
    pub(super) fn start(_: u64, _: u64, _: u64) -> u64 {
        unreachable!("the CPU device has no GPU memory")
    }

    pub(super) fn has_ended(_: u64) -> bool {
        true
    }

    pub(super) fn finish_all() {}
}

/// How far a put has come.
#[derive(Clone, Copy)]
enum Stage {
    /// Its target is not registered, as while its peer is suspended.
    Held,
    /// It waits for the GPU's copy with this number.
    Copying(u64),
    Landed,
}

pub struct CopyingTransport {
    rank: usize,
    ports: Vec<Port>,
    /// The puts to each peer that have yet to be signalled.
    under_way: BTreeMap<usize, VecDeque<(Put, Stage)>>,
    forgotten: BTreeSet<usize>,
    events: Vec<Event>,
}

impl CopyingTransport {
    pub fn open(site: &Site) -> io::Result<Box<dyn Transport>> {
        let number = {
            let mut ports = PORTS.lock().unwrap();
            ports.push(Arc::new(Mutex::new(Some(BTreeMap::new()))));
            ports.len() - 1
        };
        let port = |number: &Vec<u8>| PORTS.lock().unwrap()[bytemuck::pod_read_unaligned::<usize>(number)].clone();
        let ports = site.all_gather(&number.to_ne_bytes())?.iter().map(port).collect();
        let (under_way, forgotten, events) = Default::default();
        Ok(Box::new(CopyingTransport { rank: site.rank(), ports, under_way, forgotten, events }))
    }

    fn is_on_gpu(&self, address: u64) -> bool {
        let own = self.ports[self.rank].lock().unwrap();
        let holds = |segment: &&Segment| (segment.address()..segment.address() + segment.bytes()).contains(&address);
        own.iter().flat_map(BTreeMap::values).find(holds).expect("a payload is in a segment").is_on_gpu()
    }

    /// Writes the payload, or starts to. An error is a put outside its segment.
    fn write(&self, put: &Put) -> Result<Stage, ()> {
        let is_from_gpu = matches!(put.payload, Payload::Bytes { address, bytes: 1.. } if self.is_on_gpu(address));
        let port = self.ports[put.peer].lock().unwrap();
        let Some(segments) = &*port else { return Ok(Stage::Landed) };
        let Some(segment) = segments.get(&put.key) else { return Ok(Stage::Held) };
        let (from, bytes) = match &put.payload {
            Payload::Words { words, count } => (words.as_ptr() as u64, 8 * u64::from(*count)),
            &Payload::Bytes { address, bytes } => (address, bytes.into()),
        };
        let to = segment.locate(put.offset, bytes).ok_or(())?;
        // Relaxed: it is only a count.
        WRITTEN_APART.fetch_add(if put.key == PROXY_KEY { 0 } else { bytes as usize }, Relaxed);
        if bytes > 0 && (is_from_gpu || segment.is_on_gpu()) {
            return Ok(Stage::Copying(gpu_copies::start(to, from, bytes)));
        }
        // SAFETY: the caller of `put` keeps the source, and the lock the target.
        unsafe { copy_backwards(to, from, bytes) };
        Ok(Stage::Landed)
    }

    fn signal(&self, put: &Put) -> Result<(), ()> {
        let port = self.ports[put.peer].lock().unwrap();
        let Some((signal, segments)) = put.signal.zip(port.as_ref()) else { return Ok(()) };
        let word = segments.get(&put.key).and_then(|segment| segment.locate(signal.offset, 8)).ok_or(())?;
        // SAFETY: a signal is aligned, and in a segment of host memory. Release: whoever sees it sees the payloads.
        unsafe { AtomicU64::from_ptr(word as *mut u64) }.store(signal.value, Release);
        Ok(())
    }

    /// Takes a put as far as it can go, and tells whether that is to its end.
    fn complete(&self, put: &Put, stage: &mut Stage) -> Result<bool, ()> {
        let is_forgotten = self.forgotten.contains(&put.peer);
        if matches!(stage, Stage::Held) {
            *stage = if is_forgotten { Stage::Landed } else { self.write(put)? };
        }
        match *stage {
            Stage::Held => Ok(false),
            Stage::Copying(number) if !gpu_copies::has_ended(number) => Ok(false),
            _ if is_forgotten => Ok(true),
            _ => self.signal(put).map(|()| true),
        }
    }

    fn break_with(&mut self, peer: usize) {
        self.forgotten.insert(peer);
        self.events.push(Event::Broken { peer, reason: "a put is outside its segment".into() });
    }
}

/// # Safety
/// Both ranges are host memory, and stay for now.
unsafe fn copy_backwards(to: u64, from: u64, bytes: u64) {
    let words = if (to | from).is_multiple_of(8) { bytes / 8 } else { 0 };
    // SAFETY: the places are within the ranges, and aligned. Relaxed: a line vouches for itself, and a signal releases the rest.
    unsafe {
        for at in (8 * words..bytes).rev() {
            AtomicU8::from_ptr((to + at) as *mut u8).store(((from + at) as *const u8).read(), Relaxed);
        }
        for at in (0..words).rev().map(|word| 8 * word) {
            AtomicU64::from_ptr((to + at) as *mut u64).store(((from + at) as *const u64).read(), Relaxed);
        }
    }
}

// SAFETY: every write is located, and made under its port's lock or waited for. A put is signalled and reported only once it and
// all before it have landed.
unsafe impl Transport for CopyingTransport {
    fn register(&mut self, key: Key, segment: Segment) -> io::Result<()> {
        assert!(self.ports[self.rank].lock().unwrap().as_mut().unwrap().insert(key, segment).is_none());
        Ok(())
    }

    fn deregister(&mut self, key: Key) {
        assert!(self.ports[self.rank].lock().unwrap().as_mut().unwrap().remove(&key).is_some());
        gpu_copies::finish_all();
    }

    unsafe fn put(&mut self, put: Put) {
        if self.forgotten.contains(&put.peer) {
            return self.events.push(Event::Sent(put.id));
        }
        match self.write(&put) {
            Ok(stage) => self.under_way.entry(put.peer).or_default().push_back((put, stage)),
            Err(()) => self.break_with(put.peer),
        }
    }

    fn progress(&mut self, events: &mut Vec<Event>) -> bool {
        let mut under_way = std::mem::take(&mut self.under_way);
        under_way.retain(|&peer, puts| {
            while let Some((put, stage)) = puts.front_mut() {
                match self.complete(put, stage) {
                    Ok(false) => break,
                    Ok(true) => {}
                    Err(()) => self.break_with(peer),
                }
                self.events.push(Event::Sent(put.id));
                puts.pop_front();
            }
            !puts.is_empty()
        });
        self.under_way = under_way;
        let is_busy =
            !self.events.is_empty() || self.under_way.values().any(|puts| matches!(puts[0].1, Stage::Copying(_)));
        events.append(&mut self.events);
        is_busy
    }

    fn forget(&mut self, peer: usize) {
        self.forgotten.insert(peer);
        if self.under_way.contains_key(&peer) {
            gpu_copies::finish_all();
        }
    }

    fn is_hearing(&self, _: usize) -> bool {
        false
    }

    fn writes_directly(&self) -> bool {
        true
    }
}

impl Drop for CopyingTransport {
    fn drop(&mut self) {
        self.ports[self.rank].lock().unwrap().take();
        gpu_copies::finish_all();
    }
}
