// SPDX-License-Identifier: Apache-2.0
//! Rounds that draw from every public call and every fault. Calls have no deadline, so none can hide a hang.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;

use crate::Error;
use crate::monitor::events::Event;
use crate::monitor::refusals::Refused;
use crate::monitor::simulation::{Caller, Job, LIMITS, Op, Recovery};
use crate::monitor::timers::Limits;

const HEARTBEAT: Duration = Duration::from_secs(10);
const SECOND: Duration = Duration::from_secs(1);
/// How long a call may last after the last fault has struck, and how long a rank that has given up stays idle.
const LONGEST_WAIT: Duration = Duration::from_secs(40);
const IDLE: Duration = Duration::from_secs(70);

/// What strikes at a moment of its own.
#[derive(Clone, Debug)]
enum Blow {
    Kill(usize),
    Stop(usize),
    Wake(usize),
    Abort(usize),
    Revoke(usize),
    Drop(usize),
    KillDevice(usize),
    CutOff(Vec<usize>),
    /// A data connection is reset, or begins to lose its large packets.
    Break([usize; 2]),
    /// One of its ends finds that out.
    Notice([usize; 2]),
}

#[derive(Debug)]
struct Round {
    hosts: Vec<u64>,
    programs: Vec<Vec<Op>>,
    blows: Vec<(Duration, Blow)>,
    allows_pauses: bool,
    /// The ranks that an error may name.
    culprits: BTreeSet<usize>,
    /// Whether some rank makes another call than the rest.
    has_mismatch: bool,
    has_refusal: bool,
    cut_off: Vec<usize>,
    /// The sum of the delays that are no fault.
    lateness: Duration,
}

/// One call, as each rank makes it.
fn draw_call(random: &mut Rng, size: usize) -> Vec<Vec<Op>> {
    let one = random.usize(..size);
    let other = (one + random.usize(1..size)) % size;
    let (kind, colours, count) = (random.u8(..12), random.usize(1..4), random.u64(1..4));
    let steps = |names: &[&'static str]| names.iter().map(|&name| Op::Step(name)).collect();
    let part = |rank: usize| match kind {
        0..=2 => vec![Op::Collective(count)],
        3 => vec![Op::Messages(vec![((rank + 1) % size, 0), ((rank + size - 1) % size, 1)])],
        4 if rank == one => vec![Op::Messages(vec![(other, 0)])],
        4 if rank == other => vec![Op::Messages(vec![(one, 1)])],
        5 => steps(&["make a window", "map a window"]),
        6 => steps(&["make a device communicator", "make a window", "map a window", "start a proxy"]),
        7 => steps(&["suspend", "suspend", "suspend", "resume", "resume"]),
        8 | 9 => vec![Op::Divide("split", (0..size).filter(|peer| peer % colours == rank % colours).collect())],
        10 => vec![Op::Divide("grow", (0..size).collect())],
        11 if rank == one || rank == other => vec![Op::Connect(vec![one.min(other), one.max(other)])],
        _ => Vec::new(),
    };
    (0..size).map(part).collect()
}

impl Round {
    fn draw(random: &mut Rng) -> Round {
        let (size, host_count) = (random.usize(2..7), random.u64(1..4));
        let mut calls = Vec::from_iter((0..random.usize(1..5)).map(|_| draw_call(random, size)));
        let mut round = Round {
            hosts: (0..size).map(|_| random.u64(..host_count)).collect(),
            programs: vec![Vec::new(); size],
            blows: Vec::new(),
            allows_pauses: random.bool(),
            culprits: BTreeSet::new(),
            has_mismatch: false,
            has_refusal: false,
            cut_off: Vec::new(),
            lateness: Duration::ZERO,
        };
        let mut victims = Vec::from_iter(0..size);
        random.shuffle(&mut victims);
        for &victim in &victims[..[0, 1, 1, 1, 1, 2, 2, 2][random.usize(..8)]] {
            let call = random.usize(..calls.len());
            round.add_fault(random, victim, &mut calls[call][victim]);
        }
        for (rank, program) in round.programs.iter_mut().enumerate() {
            for call in &calls {
                program.push(Op::Sleep(Duration::from_micros(random.u64(..3000))));
                program.extend(call[rank].iter().cloned());
            }
            program.push(Op::Collective(9));
        }
        round.blows.sort_by_key(|(time, _)| *time);
        round
    }

    /// `call` is one of the victim's, which the fault may change.
    fn add_fault(&mut self, random: &mut Rng, victim: usize, call: &mut Vec<Op>) {
        let (size, time) = (self.hosts.len(), Duration::from_micros(random.u64(..20_000)));
        let remote = (0..size).find(|&rank| self.hosts[rank] != self.hosts[victim]);
        let kind = match call.first() {
            Some(Op::Collective(_) | Op::Messages(_)) => Some(Refused::Call),
            Some(_) => Some(Refused::SetUp),
            None => None,
        };
        let mut is_culprit = true;
        // If two ranks have one call refused and only one makes it again, the other cannot be told from a late rank.
        let drawn = random.u8(..16);
        let is_second_refusal = (8..=10).contains(&drawn) && std::mem::replace(&mut self.has_refusal, true);
        match (if is_second_refusal { 15 } else { drawn }, kind, remote) {
            (0, ..) => self.blows.push((time, Blow::Abort(victim))),
            (1, ..) => self.blows.push((time, Blow::Revoke(victim))),
            (2, ..) => self.blows.push((time, Blow::Drop(victim))),
            (3, ..) => self.blows.push((time, Blow::KillDevice(victim))),
            (4 | 5, ..) => {
                let length = [2, 18][random.usize(..2)] * SECOND;
                self.blows.extend([(time, Blow::Stop(victim)), (time + length, Blow::Wake(victim))]);
                is_culprit = length > HEARTBEAT && !self.allows_pauses;
            }
            (6, _, Some(_)) if self.cut_off.is_empty() => {
                self.cut_off = (0..size).filter(|&rank| self.hosts[rank] == self.hosts[victim]).collect();
                self.blows.push((time, Blow::CutOff(self.cut_off.clone())));
                is_culprit = false;
            }
            (7, _, Some(remote)) => {
                let (ends, delay) = ([victim, remote], [3, 6][random.usize(..2)] * SECOND);
                self.blows.extend([(time, Blow::Break(ends)), (time + delay, Blow::Notice(ends))]);
                self.culprits.insert(remote);
            }
            (8, Some(kind), _) => {
                call.splice(..0, [Op::Refuse(kind), Op::Sleep(3 * SECOND)]);
                self.lateness += 3 * SECOND;
                is_culprit = false;
            }
            (9, Some(kind), _) => *call = vec![Op::Refuse(kind), Op::Idle(IDLE)],
            (10, ..) => {
                *call = vec![Op::Refuse([Refused::Buffer, Refused::Everything][random.usize(..2)]), Op::Idle(IDLE)]
            }
            (11, ..) => {
                let others =
                    [Op::Collective(7), Op::Step("take another step"), Op::Divide("split otherwise", vec![victim])];
                call.insert(0, others[random.usize(..3)].clone());
                self.has_mismatch = true;
            }
            (12, ..) => {
                call.insert(0, Op::Sleep(8 * SECOND));
                self.lateness += 8 * SECOND;
                is_culprit = false;
            }
            _ => self.blows.push((time, Blow::Kill(victim))),
        }
        self.culprits.extend(is_culprit.then_some(victim));
    }

    fn are_apart(&self, one: usize, other: usize) -> bool {
        self.cut_off.contains(&one) != self.cut_off.contains(&other)
    }

    fn play(&self, seed: u64, is_by_name: bool) -> Result<Vec<Caller>, String> {
        let size = self.hosts.len();
        let mut job = Job::with(&self.hosts, seed, HEARTBEAT, Limits { timeout: Duration::MAX, ..LIMITS }, 1);
        if self.allows_pauses {
            job.network.allow_pauses();
        }
        let began = job.network.now();
        let caller = |rank| {
            let members = (0..size).filter(|&peer| !self.culprits.contains(&peer) && !self.are_apart(rank, peer));
            let recovery = if is_by_name { Recovery::ByName(members.collect()) } else { Recovery::ToSurvivors };
            Caller::new(rank, self.programs[rank].clone(), recovery, began)
        };
        let mut callers = Vec::from_iter((0..size).map(caller));
        let (mut blows, mut is_gone) = (self.blows.iter().peekable(), vec![false; size]);
        let calm = began + self.blows.last().map_or(Duration::ZERO, |(time, _)| *time);
        loop {
            let now = job.network.now();
            while let Some((_, blow)) = blows.next_if(|(time, _)| began + *time <= now) {
                strike(&mut job, blow, &callers, &mut is_gone);
            }
            Caller::run_all(&mut callers, &mut job);
            let mut remaining =
                callers.iter().enumerate().filter(|&(rank, caller)| !is_gone[rank] && !caller.has_ended()).peekable();
            if remaining.peek().is_none() {
                return Ok(callers);
            }
            let limit = |caller: &Caller| {
                caller.since.max(calm) + self.lateness + if caller.is_waiting() { LONGEST_WAIT } else { 3 * IDLE }
            };
            if let Some((rank, _)) = remaining.find(|(_, caller)| now > limit(caller)) {
                return Err(format!("rank {rank} hangs: {callers:?}"));
            }
            let running = callers.iter().zip(&job.ranks).filter(|(_, rank)| rank.is_running);
            let times =
                running.filter_map(|(caller, _)| caller.wakes_at()).chain(blows.peek().map(|(time, _)| began + *time));
            job.advance(times.filter(|&time| time > now).fold(now + SECOND, Instant::min));
        }
    }

    /// Whether `rank` may be given this error.
    fn allows(&self, rank: usize, error: &Error, callers: &[Caller]) -> bool {
        let is_to_blame = |other: &usize| self.culprits.contains(other) || self.are_apart(rank, *other);
        let is_struck = self.culprits.contains(&rank) || !self.cut_off.is_empty();
        // A rank whose set-up call has failed goes on to shrink, and those that need it for another call are told just that.
        let has_failed_first = |other: &usize| *other != rank && callers[*other].error.is_some();
        match error {
            Error::PeerLost { rank: other, .. }
            | Error::Aborted { rank: other, .. }
            | Error::Revoked { rank: other, .. } => is_to_blame(other) || is_struck,
            Error::Network { rank: other, .. } | Error::Refused { rank: other, .. } => is_to_blame(other),
            Error::Bootstrap { missing, reason } if missing.is_empty() => {
                self.culprits.iter().any(|culprit| reason.contains(&format!("rank {culprit}"))) || is_struck
            }
            Error::Bootstrap { missing, .. } => missing.iter().all(is_to_blame) || is_struck,
            Error::Expelled { .. } | Error::System { .. } => is_struck,
            Error::Mismatch { sides: words, .. } | Error::Deadlock { waits: words, .. } => {
                self.has_mismatch
                    || words.contains("shrink") && (0..callers.len()).any(|other| has_failed_first(&other))
            }
            Error::InvalidArgument { .. } => self.has_mismatch,
            _ => false,
        }
    }

    fn judge(&self, callers: &[Caller]) -> Result<(), String> {
        for (rank, caller) in callers.iter().enumerate() {
            if let Some(error) = caller.error.as_ref().filter(|error| !self.allows(rank, error, callers)) {
                return Err(format!("rank {rank} was given `{error}`: {callers:?}"));
            }
        }
        let sides = BTreeSet::from_iter(callers.iter().filter_map(|caller| caller.shrunk.as_ref()?.as_ref().ok()));
        if sides.len() > 1 { Err(format!("{sides:?} all went on")) } else { Ok(()) }
    }
}

fn strike(job: &mut Job, blow: &Blow, callers: &[Caller], is_gone: &mut [bool]) {
    match *blow {
        Blow::CutOff(ref ranks) => job.cut_off(ranks.clone()),
        Blow::Break([one, other]) => job.broken = Some([one.min(other), one.max(other)]),
        Blow::Notice([one, other]) => {
            // Its proxy finds out whenever it next runs, or else the other end's does.
            for (end, peer) in [(one, other), (other, one)] {
                if job.ranks[end].is_running {
                    job.handle(end, Event::NetworkFailed(Error::Network { rank: peer, reason: "it broke".into() }));
                }
            }
        }
        Blow::Kill(rank)
        | Blow::Stop(rank)
        | Blow::Wake(rank)
        | Blow::Abort(rank)
        | Blow::Revoke(rank)
        | Blow::Drop(rank)
        | Blow::KillDevice(rank)
            if callers[rank].has_ended() => {}
        Blow::Kill(rank) => {
            job.kill(rank);
            is_gone[rank] = true;
        }
        Blow::Drop(rank) => {
            job.leave(rank, "it was dropped");
            is_gone[rank] = true;
        }
        Blow::Stop(rank) => job.stop(rank),
        Blow::Wake(rank) => job.wake(rank),
        Blow::Abort(rank) => job.handle(rank, Event::Abort),
        Blow::Revoke(rank) => job.handle(rank, Event::Revoke),
        Blow::KillDevice(rank) => {
            job.ranks[rank].is_frozen = true;
            job.handle(rank, Event::DeviceDied(Error::system("it melted")));
            is_gone[rank] = true;
        }
    }
}

/// Returns how many of the rounds had an error, and in how many some ranks went on from a shrink.
fn play_rounds(seeds: impl Iterator<Item = u64>) -> [usize; 2] {
    let (mut counts, mut problems) = ([0; 2], Vec::new());
    for seed in seeds {
        let mut random = Rng::with_seed(seed);
        let (round, is_by_name) = (Round::draw(&mut random), random.bool());
        let callers = round.play(seed, is_by_name).and_then(|callers| round.judge(&callers).map(|()| callers));
        let callers = callers.unwrap_or_else(|problem| {
            problems.push(format!("seed {seed}: {problem}\n{round:?}"));
            Vec::new()
        });
        counts[0] += usize::from(callers.iter().any(|caller| caller.error.is_some()));
        counts[1] += usize::from(callers.iter().any(|caller| matches!(caller.shrunk, Some(Ok(_)))));
    }
    assert!(
        problems.is_empty(),
        "{} rounds went wrong:\n{}",
        problems.len(),
        problems[..problems.len().min(6)].join("\n")
    );
    counts
}

#[test]
fn no_rank_hangs_or_blames_a_healthy_one_and_at_most_one_side_goes_on() {
    let [failed, shrunk] = play_rounds(0..2000);
    assert!(failed > 1000 && shrunk > 700, "{failed} rounds failed, and {shrunk} went on");
}

/// A rank that is in the same step lies between the two that wait for each other.
#[test]
fn a_step_finds_its_cycle_with_a_connect_whoever_else_is_in_it() {
    assert_eq!(play_rounds([18_843, 20_833, 37_802, 81_758].into_iter())[0], 4);
}

/// The one rank that has found it is killed, and some hear of its death before they hear its report.
#[test]
fn a_finding_outlives_its_finder() {
    assert_eq!(play_rounds([245_225, 766_524].into_iter())[0], 2);
}

/// By the time that it wakes, the others have revoked the communicator in order to recover.
#[test]
fn a_paused_rank_is_given_the_fault_and_not_the_recovery() {
    assert_eq!(play_rounds([525_584].into_iter())[0], 1);
}

/// A third rank has had a call refused, and is late for the survivors' agreement.
#[test]
fn a_connect_finds_its_cycle_with_an_agreement_that_has_waited_for_a_refused_rank() {
    assert_eq!(play_rounds([900_306].into_iter())[0], 1);
}

#[test]
#[ignore = "it takes minutes"]
fn a_million_rounds() {
    let rounds = env::var("ROUNDS").map_or(1_000_000, |rounds| rounds.parse().unwrap());
    let threads = thread::available_parallelism().unwrap().get();
    let counts = thread::scope(|scope| {
        let shares = Vec::from_iter(
            (0..threads).map(|first| scope.spawn(move || play_rounds((first as u64..rounds).step_by(threads)))),
        );
        shares
            .into_iter()
            .map(|share| share.join().unwrap())
            .fold([0; 2], |all, own| [all[0] + own[0], all[1] + own[1]])
    });
    println!("of {rounds} rounds {} had an error, and in {} some ranks went on", counts[0], counts[1]);
}
