// SPDX-License-Identifier: Apache-2.0
use super::*;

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
        let stall = self.stalls.entry(rank).or_insert(Blocked { call: 5, messages: Some((2, Vec::new())) });
        stall.messages.as_mut().unwrap().1.push(peer);
        self
    }

    fn in_collective(mut self, rank: usize, call: u64) -> Job {
        self.stalls.insert(rank, Blocked { call, messages: None });
        self
    }

    /// What all ranks' probes find, and how many hops that takes.
    fn search(&self) -> (Vec<String>, usize) {
        let mut detectors: BTreeMap<_, _> = self.stalls.keys().map(|&rank| (rank, Detector::new(rank))).collect();
        let start =
            |(&rank, detector): (&usize, &mut Detector)| Some((rank, detector.start(self.stalls[&rank].clone())?));
        let mut steps: Vec<_> = detectors.iter_mut().filter_map(start).collect();
        let (mut found, mut hops) = (Vec::new(), 0);
        while let Some((rank, step)) = steps.pop() {
            match step {
                Step::Found { cycle, .. } => found.push(cycle.to_string()),
                Step::Ask(query) => {
                    let end = |&peer| self.ends.get(&(rank, peer)).copied().unwrap_or_default();
                    let ends: Vec<_> = query.peers.iter().map(end).collect();
                    let next = detectors.get_mut(&rank).unwrap().answer(&self.stalls[&rank], query, &ends);
                    steps.extend(next.map(|step| (rank, step)));
                }
                Step::Pass(probes) => {
                    hops += probes.len();
                    let receive =
                        |(peer, probe)| Some((peer, detectors.get(&peer)?.receive(self.stalls[&peer].clone(), probe)?));
                    steps.extend(probes.into_iter().filter_map(receive));
                }
            }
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
fn a_large_ring_takes_few_hops_and_few_words() {
    let size = 4096;
    let (found, hops) = (0..size).fold(Job::default(), |job, rank| job.begin(rank, SEND, (rank + 1) % size)).search();
    assert!(found.len() == 1 && found[0].ends_with("to send to rank 8, and so on round 4096 ranks"), "{found:?}");
    assert!(hops < 20 * size, "{hops}");
}
