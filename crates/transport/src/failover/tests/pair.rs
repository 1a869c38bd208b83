// SPDX-License-Identifier: Apache-2.0
//! A sender and a receiver in virtual time, joined by paths on which each packet is a step of its own.
//!
//! Their user passes tiles round a few slots. It overwrites a source once its put is sent, and a slot and the signal
//! once it has read them. So a write or a signal that comes early, twice or never is found out.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::super::{Action, DEPTH, Fragment, Notice, Receiver, Sender};
use crate::data::{Payload, Put, Segment, Signal};

pub(super) const TIMEOUT: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(1);
/// Memory is modelled by the page, which holds the number of a tile.
const PAGE: u64 = 4096;
const SLOT_PAGES: u64 = 256;
const PAGES: [u64; 5] = [1, 24, 0, 200, 9];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    /// The sender's end gets an error at once.
    Sender,
    /// The receiver's does.
    Receiver,
    Both,
    /// Packets still arrive, but nothing comes back.
    Acknowledgements,
    /// Nothing crosses.
    Silence,
}

enum Packet {
    Probe,
    Write(Fragment),
    Notice(Notice, u64),
}

enum Reply {
    Probed,
    Acknowledged(u64),
    Credit(u64),
}

enum Request {
    Open(usize),
    Close(usize),
}

#[derive(Default)]
struct Wire {
    /// Packets outlive the sender's end, as they do in a switch.
    packets: VecDeque<Packet>,
    replies: VecDeque<Reply>,
    /// Notices that the receiver's NIC has acknowledged, and that it has yet to take.
    completions: VecDeque<Notice>,
    sends: bool,
    receives: bool,
    /// The fault that this opening suffers from, and when the sender's NIC gives up.
    fault: Option<(Fault, Instant)>,
}

pub(super) struct Pair {
    pub(super) sender: Sender,
    receiver: Receiver,
    wires: Vec<Wire>,
    requests: VecDeque<Request>,
    closings: VecDeque<(usize, u64, Option<String>)>,
    random: u64,
    pub(super) now: Instant,
    /// Paths that every opening fails on.
    pub(super) severed: Vec<bool>,
    pub(super) is_receiver_stopped: bool,
    /// The bytes that each path has landed, and all that the sender reported but for puts.
    pub(super) carried: Vec<u64>,
    pub(super) news: Vec<Action>,
    slots: u64,
    memory: BTreeMap<u64, u64>,
    /// A label and the signal.
    words: Box<[AtomicU64; 2]>,
    /// Counts of tiles. Each is two puts.
    pub(super) wanted: u64,
    queued: u64,
    read: u64,
    sent_puts: u64,
}

impl Pair {
    pub(super) fn new(nearness: &[bool], (wanted, slots): (u64, u64), seed: u64) -> Pair {
        Pair {
            sender: Sender::new(nearness.iter().copied(), Some(TIMEOUT)),
            receiver: Receiver::default(),
            wires: nearness.iter().map(|_| Wire::default()).collect(),
            requests: VecDeque::new(),
            closings: VecDeque::new(),
            random: seed,
            now: Instant::now(),
            severed: vec![false; nearness.len()],
            is_receiver_stopped: false,
            carried: vec![0; nearness.len()],
            news: Vec::new(),
            slots,
            memory: BTreeMap::new(),
            words: Box::default(),
            wanted,
            queued: 0,
            read: 0,
            sent_puts: 0,
        }
    }

    pub(super) fn draw(&mut self, choices: usize) -> usize {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 33) as usize % choices
    }

    pub(super) fn is_done(&self) -> bool {
        self.read == self.wanted && self.sent_puts == 2 * self.wanted
    }

    pub(super) fn common_outcome(&self) -> Option<&str> {
        self.news.iter().find_map(|news| if let Action::GiveUp(reason) = news { Some(&**reason) } else { None })
    }

    /// Returns how many steps it took.
    pub(super) fn run_until(&mut self, is_over: impl Fn(&Pair) -> bool) -> usize {
        (0..1_000_000).find(|_| is_over(self) || (self.step(), false).1).expect("it comes to an end")
    }

    pub(super) fn inflict(&mut self, path: usize, fault: Fault) {
        if matches!(fault, Fault::Sender | Fault::Both) && self.wires[path].sends {
            self.sender.handle_error(path, format!("port {path} is down"), self.now);
            self.run_commands();
        }
        if matches!(fault, Fault::Receiver | Fault::Both) {
            self.close(path, Some(format!("its port {path} is down")));
        }
        if matches!(fault, Fault::Acknowledgements | Fault::Silence) {
            self.wires[path].fault = Some((fault, self.now + 100 * TICK));
        }
    }

    pub(super) fn step(&mut self) {
        self.now += TICK;
        let path = self.draw(self.wires.len());
        match self.draw(8) {
            0 => self.produce(),
            1 => self.post(),
            2 | 3 => self.deliver(path),
            4 => self.complete(path),
            5 if !self.is_receiver_stopped => self.take(path),
            6 if !self.is_receiver_stopped => self.answer(),
            7 => self.hear(),
            _ => {}
        }
        self.run_commands();
    }

    fn pages_of(&self, tile: u64) -> std::ops::Range<u64> {
        let first = tile % self.slots * SLOT_PAGES;
        first..first + PAGES[tile as usize % PAGES.len()]
    }

    fn produce(&mut self) {
        while self.queued < self.wanted.min(self.read + self.slots) {
            let (tile, pages) = (self.queued, self.pages_of(self.queued));
            let bytes = Payload::Bytes { address: tile << 32, bytes: ((pages.end - pages.start) * PAGE) as u32 };
            self.sender.push(Put::new(2 * tile, 1, bytes, (0, pages.start * PAGE), None));
            let signal = Some(Signal { offset: 8, value: tile + 1 });
            self.sender.push(Put::new(2 * tile + 1, 1, Payload::Words { words: [!tile, 0], count: 1 }, (0, 0), signal));
            self.queued += 1;
        }
    }

    fn post(&mut self) {
        while self.sender.peek().is_some()
            && let Some((path, fragment)) = self.sender.post()
        {
            assert!(self.wires[path].sends && self.sender.is_up(path));
            let notice = Packet::Notice(fragment.notice, self.sender.posted(path));
            self.wires[path].packets.extend([Packet::Write(fragment), notice]);
        }
    }

    fn deliver(&mut self, path: usize) {
        let wire = &mut self.wires[path];
        if !wire.receives || matches!(wire.fault, Some((Fault::Silence, _))) {
            return;
        }
        match wire.packets.pop_front() {
            Some(Packet::Probe) => wire.replies.push_back(Reply::Probed),
            Some(Packet::Write(Fragment { write: Some(write), .. })) => {
                let tile = write.source >> 32;
                assert!(tile >= self.read, "tile {tile} lands in a slot that has been reused");
                assert!(2 * tile >= self.sent_puts, "tile {tile} is read after it was reported as sent");
                let pages = write.offset / PAGE..(write.offset + u64::from(write.bytes)) / PAGE;
                self.memory.extend(pages.map(|page| (page, tile)));
                self.carried[path] += u64::from(write.bytes);
            }
            Some(Packet::Notice(notice, count)) => {
                wire.completions.push_back(notice);
                assert!(wire.completions.len() <= DEPTH, "a receive queue is overrun");
                wire.replies.push_back(Reply::Acknowledged(count));
            }
            _ => {}
        }
    }

    fn complete(&mut self, path: usize) {
        let wire = &mut self.wires[path];
        match wire.fault {
            _ if !wire.sends => {}
            Some((_, at)) if self.now < at => {}
            Some(_) => self.sender.handle_error(path, format!("path {path} is silent"), self.now),
            None => match wire.replies.pop_front() {
                Some(Reply::Probed) => self.sender.handle_probed(path),
                Some(Reply::Acknowledged(count)) => self.sender.handle_acknowledged(path, count),
                Some(Reply::Credit(count)) => {
                    self.sender.handle_credit(path, count);
                    self.receiver.handle_credit_sent(path);
                }
                None => {}
            },
        }
    }

    fn take(&mut self, path: usize) {
        if let Some(notice) = self.wires[path].completions.pop_front() {
            self.receiver.handle_notice(path, notice).expect("no notice comes twice");
        }
        self.wires[path].replies.extend(self.receiver.poll_credit(path).map(Reply::Credit));
        // SAFETY: the words are atomic, and outlive the segment.
        let segment = unsafe { Segment::new(self.words.as_ptr() as u64, 16) };
        while let Some(notice) = self.receiver.poll() {
            notice.carry_out(&segment).unwrap();
            let [label, signal] = self.words.each_ref().map(|word| word.swap(0, Relaxed));
            assert_eq!([label, signal], if notice.has_signal() { [!self.read, self.read + 1] } else { [0, 0] });
            if notice.has_signal() {
                let tile = self.read;
                assert!(self.pages_of(tile).all(|page| self.memory.remove(&page) == Some(tile)), "{tile} is not whole");
                self.read += 1;
            }
        }
    }

    /// Notices that have not been taken are lost, which is the worst that a NIC can do.
    fn close(&mut self, path: usize, fault: Option<String>) {
        if std::mem::take(&mut self.wires[path].receives) {
            self.wires[path].completions.clear();
            self.closings.push_back((path, self.receiver.close(path), fault));
        }
    }

    fn answer(&mut self) {
        match self.requests.pop_front() {
            Some(Request::Open(path)) => self.wires[path].receives = true,
            Some(Request::Close(path)) => self.close(path, None),
            None => {}
        }
    }

    fn hear(&mut self) {
        if let Some((path, taken, fault)) = self.closings.pop_front() {
            self.wires[path].sends = false;
            self.sender.handle_closed(path, taken, fault, self.now);
        }
    }

    fn run_commands(&mut self) {
        while let Some(action) = self.sender.poll(self.now) {
            match action {
                Action::Open { path, .. } => {
                    assert!(!self.wires[path].sends && !self.wires[path].receives);
                    let fault = self.severed[path].then(|| (Fault::Silence, self.now + 100 * TICK));
                    self.wires[path] = Wire { packets: [Packet::Probe].into(), sends: true, fault, ..Wire::default() };
                    self.requests.push_back(Request::Open(path));
                }
                Action::Close { path } => {
                    self.wires[path].sends = false;
                    self.requests.push_back(Request::Close(path));
                }
                Action::Sent(id) => {
                    assert_eq!(id, self.sent_puts);
                    self.sent_puts += 1;
                }
                news => self.news.push(news),
            }
        }
    }
}
