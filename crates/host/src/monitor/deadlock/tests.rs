// SPDX-License-Identifier: Apache-2.0
use super::*;
use crate::monitor::progress::Progress;

#[derive(Default)]
struct Job {
    stalls: BTreeMap<usize, Blocked>,
    ends: BTreeMap<(usize, usize), [End; 2]>,
}

const SEND: usize = 0;
const RECEIVE: usize = 1;

impl Job {
    fn begin(mut self, rank: usize, way: usize, peer: usize) -> Job {
        self.ends.entry((rank, peer)).or_default()[way].begun += 1;
        self.ends.entry((rank, peer)).or_default()[SEND].holdup = Holdup::TOO_LARGE;
        let stall =
            self.stalls.entry(rank).or_insert(Blocked { id: 2, call: 5, need: Need::Messages, awaited: Vec::new() });
        stall.awaited.push(peer);
        self
    }

    fn in_collective(mut self, rank: usize, call: u64) -> Job {
        self.stalls.insert(rank, Blocked { id: 1, call, need: Need::Collective(call), awaited: Vec::new() });
        self
    }

    /// What all ranks' probes find, and how many hops that takes.
    fn search(&self) -> (Vec<String>, usize) {
        let mut detectors =
            BTreeMap::from_iter(self.stalls.keys().map(|&rank| (rank, Detector::new(Place { job: 1, rank }))));
        let mut steps = Vec::new();
        for (&rank, detector) in &mut detectors {
            steps.extend(
                detector.start(self.stalls[&rank].clone(), Duration::ZERO, None).into_iter().map(|step| (rank, step)),
            );
        }
        let (mut found, mut hops) = (Vec::new(), 0);
        while let Some((rank, step)) = steps.pop() {
            let (rank, next) = match step {
                Step::Found(_, cycle) => {
                    found.push(cycle.to_string());
                    continue;
                }
                Step::Ask(query) => {
                    let end = |&peer| self.ends.get(&(rank, peer)).copied().unwrap_or_default();
                    let ends: Vec<_> = query.peers.iter().map(end).collect();
                    (rank, detectors.get_mut(&rank).unwrap().answer(query, &ends))
                }
                Step::Tell(peer, probe) => {
                    hops += 1;
                    let Some(stall) = self.stalls.get(&peer) else { continue };
                    let begun = if stall.need == Need::Messages { stall.call - 1 } else { stall.call };
                    if !probe.need.is_unmet_by(&Progress { begun, ..Progress::default() }) {
                        continue;
                    }
                    (peer, detectors.get_mut(&peer).unwrap().receive(Obstacle::Wait(stall.clone()), probe))
                }
                // The tests of whole jobs have these.
                Step::Round(_) | Step::Hand(..) | Step::Refused(_) => continue,
            };
            steps.extend(next.into_iter().map(|step| (rank, step)));
        }
        (found, hops)
    }
}

#[test]
fn a_cycle_is_found_once_whatever_else_waits() {
    let job =
        Job::default().begin(3, RECEIVE, 9).begin(3, SEND, 1).begin(1, RECEIVE, 2).begin(2, SEND, 3).begin(0, SEND, 1);
    let expected = "rank 1 waits to receive from rank 2, which waits to send to rank 3, which waits to send to rank 1";
    assert_eq!(job.search().0, [expected]);
}

#[test]
fn a_collective_closes_a_cycle_unless_its_peer_has_been_through_it() {
    let job = || Job::default().begin(1, RECEIVE, 0);
    let expected = "rank 0 waits in the collective for rank 1, which waits to receive from rank 0";
    assert_eq!(job().in_collective(0, 5).search().0, [expected]);
    assert!(job().in_collective(0, 4).search().0.is_empty());
}

#[test]
fn lateness_and_slow_messages_are_no_deadlock() {
    assert!(Job::default().begin(0, SEND, 1).begin(1, SEND, 2).search().0.is_empty());
    assert!(Job::default().begin(0, SEND, 1).begin(1, RECEIVE, 0).search().0.is_empty());
    // Rank 1 will begin the second receive when the first has come.
    let mut job = Job::default().begin(0, SEND, 1).begin(0, SEND, 1).begin(1, RECEIVE, 0).begin(1, SEND, 0);
    assert!(!job.search().0.is_empty());
    job.ends.get_mut(&(1, 0)).unwrap()[RECEIVE].is_moving = true;
    assert!(job.search().0.is_empty());
}

#[test]
fn a_send_waits_only_if_it_cannot_be_buffered_and_has_heard_all() {
    let finds_cycle = |holdup| {
        let mut job = Job::default().begin(0, SEND, 1).begin(1, SEND, 0);
        job.ends.get_mut(&(0, 1)).unwrap()[SEND].holdup = holdup;
        job.ends.get_mut(&(1, 0)).unwrap()[RECEIVE].holdup = Holdup::full(0, 256);
        !job.search().0.is_empty()
    };
    let holdups =
        [Holdup::TOO_LARGE, Holdup::full(0, 256), Holdup::NONE, Holdup::full(0, 128), Holdup::full(u64::MAX, 256)];
    assert_eq!(holdups.map(finds_cycle), [true, true, false, false, false]);
}

#[test]
fn a_large_ring_takes_few_hops_and_few_words() {
    let size = 4096;
    let (found, hops) = (0..size).fold(Job::default(), |job, rank| job.begin(rank, SEND, (rank + 1) % size)).search();
    assert!(found.len() == 1 && found[0].ends_with("to send to rank 8, and so on round 4096 ranks"), "{found:?}");
    assert!(hops < 20 * size, "{hops}");
}
