// SPDX-License-Identifier: Apache-2.0
//! A transport from outside the library, for hosts that are posed by one process.
//!
//! It is as awkward as the trait allows. It delivers the payloads between two signals in reverse order, and refuses
//! every third window.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, Receiver, Sender};

use quoit::transport::{Event, Key, Payload, Put, Segment, Site, Transport};

/// How many bytes all transports of this kind have delivered.
pub static DELIVERED: AtomicUsize = AtomicUsize::new(0);
/// Where each transport takes packets, by a number of its own.
static INBOXES: Mutex<Vec<Sender<Packet>>> = Mutex::new(Vec::new());

struct Packet {
    sender: usize,
    put: Put,
    bytes: Vec<u8>,
}

pub struct ReorderingTransport {
    rank: usize,
    inboxes: Vec<Sender<Packet>>,
    packets: Receiver<Packet>,
    segments: BTreeMap<Key, Segment>,
    sent: Vec<Event>,
    /// Peers that get nothing more, or from which nothing more is taken.
    forgotten: BTreeSet<usize>,
    barred: BTreeSet<usize>,
}

impl ReorderingTransport {
    pub fn open(site: &Site) -> io::Result<Box<dyn Transport>> {
        let (inbox, packets) = mpsc::channel();
        let number = {
            let mut inboxes = INBOXES.lock().unwrap();
            inboxes.push(inbox);
            inboxes.len() - 1
        };
        let inbox = |number: &Vec<u8>| INBOXES.lock().unwrap()[bytemuck::pod_read_unaligned::<usize>(number)].clone();
        let inboxes = site.all_gather(&number.to_ne_bytes())?.iter().map(inbox).collect();
        Ok(Box::new(ReorderingTransport {
            rank: site.rank(),
            inboxes,
            packets,
            segments: BTreeMap::new(),
            sent: Vec::new(),
            forgotten: BTreeSet::new(),
            barred: BTreeSet::new(),
        }))
    }

    fn word(&self, key: Key, offset: u64) -> Option<&AtomicU64> {
        let address = self.segments.get(&key)?.locate(offset, 8).filter(|address| address.is_multiple_of(8))?;
        // SAFETY: it is aligned, and in a segment of host memory.
        Some(unsafe { AtomicU64::from_ptr(address as *mut u64) })
    }

    fn deliver(&self, Packet { put, bytes, .. }: &Packet) -> Option<()> {
        if let Payload::Words { words, count } = put.payload {
            for (offset, value) in (put.offset..).step_by(8).zip(words).take(count as usize) {
                // Relaxed: a signal releases it.
                self.word(put.key, offset)?.store(value, Relaxed);
            }
        } else {
            let address = self.segments.get(&put.key)?.locate(put.offset, bytes.len() as u64)?;
            // SAFETY: the segment has that much room there.
            unsafe { (address as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
        // Relaxed: it is only a count.
        DELIVERED.fetch_add(bytes.len(), Relaxed);
        Some(())
    }

    /// Only the last of `run` may have a signal.
    fn deliver_run(&self, run: &[Packet]) -> Option<()> {
        run.iter().rev().try_for_each(|packet| self.deliver(packet))?;
        let last = run.last()?.put;
        if let Some(signal) = last.signal {
            // Release: whoever sees it sees the payloads.
            self.word(last.key, signal.offset)?.store(signal.value, Release);
        }
        Some(())
    }
}

// SAFETY: every write is located, a signal follows all before it, and a payload is copied at once.
unsafe impl Transport for ReorderingTransport {
    fn register(&mut self, key: Key, segment: Segment) -> io::Result<()> {
        if segment.is_on_gpu() || !self.segments.is_empty() && key.is_multiple_of(3) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        assert!(self.segments.insert(key, segment).is_none());
        Ok(())
    }

    fn deregister(&mut self, key: Key) {
        assert!(self.segments.remove(&key).is_some());
    }

    unsafe fn put(&mut self, put: Put) {
        assert_ne!(put.peer, self.rank);
        self.sent.push(Event::Sent(put.id));
        let bytes = match put.payload {
            _ if self.forgotten.contains(&put.peer) => return,
            // SAFETY: the caller promised that much, and no segment is on a GPU.
            Payload::Bytes { address, bytes: bytes @ 1.. } => unsafe {
                std::slice::from_raw_parts(address as _, bytes as usize)
            },
            _ => &[],
        };
        // A peer that has stopped takes nothing, and quoit learns of that by itself.
        let _ = self.inboxes[put.peer].send(Packet { sender: self.rank, put, bytes: bytes.to_vec() });
    }

    fn progress(&mut self, events: &mut Vec<Event>) -> bool {
        let packets = Vec::from_iter(self.packets.try_iter());
        for run in packets.chunk_by(|one, next| one.sender == next.sender && one.put.signal.is_none()) {
            if !self.barred.contains(&run[0].sender) && self.deliver_run(run).is_none() {
                self.barred.insert(run[0].sender);
                events.push(Event::Broken { peer: run[0].sender, reason: "it wrote outside its segment".into() });
            }
        }
        events.extend(self.sent.drain(..).rev());
        !packets.is_empty() || !events.is_empty()
    }

    fn forget(&mut self, peer: usize) {
        self.forgotten.insert(peer);
    }

    fn is_hearing(&self, _: usize) -> bool {
        false
    }
}
