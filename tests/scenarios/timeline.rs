// SPDX-License-Identifier: Apache-2.0
//! The file that `QUOIT_TRACE` asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, fs, process};

use quoit::{Algorithm, Communicator, Config, Error, Group, Op, Requirements};
use quoit_tests::*;
use serde::Deserialize;
use serde_json::Value;

use crate::survivors::{own, patient};

/// How long the others wait for a straggler, in the trace's microseconds.
const LATENESS: f64 = 300_000.0;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Event {
    ph: String,
    name: String,
    cat: String,
    pid: u32,
    tid: usize,
    ts: f64,
    dur: f64,
    args: Value,
}

impl Event {
    fn rank(&self) -> usize {
        self.tid % 100_000
    }

    fn end(&self) -> f64 {
        self.ts + self.dur
    }
}

/// The same file in all of a test's processes.
struct Trace(PathBuf);

impl Trace {
    fn new() -> Trace {
        static TRACES: AtomicUsize = AtomicUsize::new(0);
        // Relaxed: it only tells files apart.
        let name = format!("quoit trace {}-{}.json", process::id(), TRACES.fetch_add(1, Relaxed));
        Trace(env::temp_dir().join(&gather([name])[0]))
    }

    fn config(&self) -> Config {
        patient().trace(&self.0)
    }

    /// The file must be whole while it is locked, its tracks must have names, and their slices must not cross.
    fn events(&self) -> Vec<Event> {
        let file = fs::File::open(&self.0).unwrap();
        rustix::fs::flock(&file, rustix::fs::FlockOperation::LockShared).unwrap();
        let text = fs::read(&self.0).unwrap();
        rustix::fs::flock(&file, rustix::fs::FlockOperation::Unlock).unwrap();
        let mut events: Vec<Event> = if text.is_empty() { Vec::new() } else { serde_json::from_slice(&text).unwrap() };
        let named: BTreeSet<_> =
            events.iter().filter(|it| it.name == "thread_name").map(|it| (it.pid, it.tid)).collect();
        events.retain(|event| event.ph != "M");
        events.sort_by(|a, b| a.ts.total_cmp(&b.ts).then(b.dur.total_cmp(&a.dur)));
        let mut open = BTreeMap::<_, Vec<f64>>::new();
        for event in &events {
            assert!(named.contains(&(event.pid, event.tid)), "{event:?}");
            let ends = open.entry((event.pid, event.tid)).or_default();
            ends.retain(|&end| end > event.ts + 0.0005);
            assert!(ends.iter().all(|&end| event.end() < end + 0.0005), "{event:?} crosses {ends:?}");
            ends.push(event.end());
        }
        events
    }

    fn of(&self, rank: usize, category: &str) -> Vec<Event> {
        self.events().into_iter().filter(|event| event.rank() == rank && event.cat == category).collect()
    }

    /// Removes it, once no process needs it.
    fn discard(self) {
        together();
        let _ = fs::remove_file(&self.0);
    }
}

/// Makes one call, to which the last rank comes late. A device's clock that `is_estimated` is as late as its scribe.
fn straggle(comms: Job, trace: &Trace, is_estimated: bool) {
    let last = comms.size() - 1;
    let _early = comms.map(|comm| (comm.rank() != last).then(|| sum_ramp(comm, 1000).unwrap()));
    for rank in 0..last {
        comms.on(rank, |comm| eventually(|| comm.flight_record().waited() > Duration::ZERO));
    }
    let _late = comms.on(last, |comm| {
        std::thread::sleep(Duration::from_micros(LATENESS as u64));
        sum_ramp(comm, 1000).unwrap()
    });
    comms.synchronize();
    drop(comms);
    together();

    let [issued] = &trace.of(last, "issue")[..] else { panic!("{:?}", trace.events()) };
    let error = |rank| trace.of(rank, "start")[0].args["clock_error_ns"].as_f64().unwrap() / 1000.0;
    for rank in 0..last {
        let [call] = &trace.of(rank, "call")[..] else { panic!("{:?}", trace.events()) };
        assert_eq!((call.name.as_str(), &call.args["call"]), ("all_reduce(1000 x f32, sum)", &1.into()));
        // On one clock, the straggler's call is issued late in the others', and before those end.
        let slack = error(rank) + error(last) + if ON_GPU { 200.0 } else { 0.0 };
        assert!(trace.of(rank, "issue")[0].ts + LATENESS < issued.ts + slack, "{:?}", trace.events());
        let lag = if is_estimated { LATENESS / 2.0 } else { 0.0 };
        assert!(call.ts + LATENESS < issued.ts + slack + lag && issued.ts < call.end() + slack, "{call:?} {issued:?}");
        assert!(trace.of(rank, "wait").iter().map(|wait| wait.dur).sum::<f64>() > LATENESS / 2.0);
    }
    // Its neighbour names it.
    assert!(trace.of(last - 1, "wait").iter().any(|wait| wait.name == format!("waiting for rank {last}")));
}

#[test]
fn a_straggler_is_plain_among_threads_processes_and_hosts() {
    let test: fn() = || {
        let trace = Trace::new();
        straggle(job(4, &trace.config()), &trace, ON_GPU);
        trace.discard();
    };
    limited(test);
    Layout::processes("aaaa").run(test);
    Layout::processes("aabb").run(test);
}

#[test]
fn every_call_of_every_schedule_is_a_slice_that_its_phases_fill() {
    limited(|| {
        let layouts = SCHEDULES.into_iter().chain([Algorithm::Auto]).flat_map(|it| [(it, "aaa"), (it, "aab")]);
        for (algorithm, hosts) in layouts {
            let trace = Trace::new();
            let comms = posing(hosts, |_| crowded(algorithm).trace(&trace.0).testing_counters_start(100));
            [1, 20_000].into_iter().for_each(|count| assert_sums(&comms, count));
            at_once(&comms, |comm| {
                let [mut first, mut second, outgoing, mut incoming] =
                    [2, 3, 9, 9].map(|len| comm.buffer::<u8>(len).unwrap());
                let mut group = Group::new();
                group.on(comm).all_reduce_in_place(&mut first, Op::Max).unwrap();
                group.on(comm).broadcast_in_place(&mut second, 1).unwrap();
                group.on(comm).send(&outgoing, (comm.rank() + 1) % 3).unwrap();
                group.on(comm).recv(&mut incoming, (comm.rank() + 2) % 3).unwrap();
                group.end().and_then(|()| comm.barrier()).and_then(|()| comm.synchronize()).unwrap();
            });
            drop(comms);
            for rank in 0..3 {
                let (calls, issued) = (trace.of(rank, "call"), trace.of(rank, "issue"));
                let describe = |it: &Event| format!("{} {} {}", it.name, it.args["call"], it.args["after_call"]);
                let described = |events: &[Event]| Vec::from_iter(events.iter().map(describe));
                assert_eq!((calls.len(), described(&calls)), (6, described(&issued)), "{algorithm} on {hosts}");
                assert_eq!((&calls[0].args["call"], &calls[4].args["after_call"]), (&101.into(), &104.into()));
                let time = |category| trace.of(rank, category).iter().map(|event| event.dur).sum::<f64>();
                assert!((time("call") - time("wait") - time("move")).abs() < 0.01 && time("move") > 0.0);
            }
            trace.discard();
        }
    });
}

#[test]
fn kernels_time_the_wait_for_each_rank_and_the_flight_record_agrees() {
    limited(|| {
        for algorithm in SCHEDULES {
            let trace = Trace::new();
            let comms = job(3, &crowded(algorithm).trace(&trace.0));
            let sum_once_awaited = |rank, awaited: &[usize]| {
                eventually(|| comms[0].flight_record().awaited() == awaited);
                settle();
                sum_ramp(&comms[rank], 1000).unwrap()
            };
            let _sums = [sum_once_awaited(0, &[]), sum_once_awaited(2, &[1, 2]), sum_once_awaited(1, &[1])];
            comms.synchronize();
            eventually(|| trace.of(0, "call").len() == 1);
            let (record, waits) = (comms[0].flight_record(), trace.of(0, "wait"));
            let times = [1, 2].map(|rank| {
                let names_it = |wait: &&Event| wait.args["ranks"].as_array().unwrap().contains(&rank.into());
                let time = waits.iter().filter(names_it).map(|wait| wait.dur).sum::<f64>();
                assert!((record.waited_for(rank).as_secs_f64() * 1e6 - time).abs() < 0.01, "{record} {waits:?}");
                time
            });
            assert!(times[0] > times[1] && times[1] > 0.0, "{algorithm}: {waits:?}");
            drop(comms);
            trace.discard();
        }
    });
}

/// Rank 0 makes `call`, and rank 1 makes it only once that waits. Returns what rank 0's timeline says of it.
fn args_of_a_late_call(config: Config, call: impl Fn(&Communicator) + Sync) -> Value {
    let trace = Trace::new();
    let comms = job(2, &config.trace(&trace.0));
    at_once(&comms, |comm| {
        if comm.rank() == 1 {
            eventually(|| comms[0].flight_record().awaited() == [1]);
        }
        call(comm);
    });
    drop(comms);
    let [call] = &trace.of(0, "call")[..] else { panic!("{:?}", trace.events()) };
    assert!(trace.of(0, "wait").iter().any(|wait| wait.name == "waiting for rank 1"), "{:?}", trace.events());
    trace.discard();
    call.args.clone()
}

#[test]
fn the_specialised_kernels_are_traced_and_name_a_late_rank() {
    limited(|| {
        let kernel_of_sum = |config: Config, count| {
            let sum = |comm: &Communicator| drop(sum_ramp(comm, count).unwrap().to_vec().unwrap());
            args_of_a_late_call(config, sum)["kernel"].clone()
        };
        assert_eq!(kernel_of_sum(crowded(Algorithm::OneShot), 2), "ncclDevKernel_quoit_small_all_reduce_2");
        assert_eq!(kernel_of_sum(crowded(Algorithm::TwoShot), 8), "ncclDevKernel_quoit_ll128_2");
        for waits_in_one_warp in ["await_bytes=0", "await_bytes=1G"] {
            let config = crowded(Algorithm::Staged).knobs(waits_in_one_warp);
            assert_eq!(kernel_of_sum(config, 4096), "ncclDevKernel_quoit_staged_aligned");
        }
        let fused = args_of_a_late_call(crowded(Algorithm::Auto), |comm| {
            let mut buffers = [(); 3].map(|()| comm.buffer::<f32>(2).unwrap());
            let mut group = Group::new();
            for buffer in &mut buffers {
                group.on(comm).all_reduce_in_place(buffer, Op::Sum).unwrap();
            }
            group.end().and_then(|()| comm.synchronize()).unwrap();
        });
        assert_eq!((&fused["kernel"], &fused["fused_calls"]), (&"ncclDevKernel_quoit_fused_group".into(), &3.into()));
        let message = args_of_a_late_call(crowded(Algorithm::Auto), |comm| {
            let mut buffer = comm.buffer::<u8>(5).unwrap();
            let queued = if comm.rank() == 0 { comm.recv(&mut buffer, 1) } else { comm.send(&buffer, 0) };
            queued.and_then(|()| comm.synchronize()).unwrap();
        });
        assert_eq!(message["kernel"], "ncclDevKernel_quoit_small_messages");
    });
}

#[test]
fn a_receive_names_its_peer_on_this_host_or_another() {
    limited(|| {
        let trace = Trace::new();
        let comms = posing("aab", |_| trace.config());
        for peer in [1, 2] {
            let (outgoing, mut incoming) = (comms[peer].buffer::<u8>(5).unwrap(), comms[0].buffer::<u8>(5).unwrap());
            comms[0].recv(&mut incoming, peer).unwrap();
            eventually(|| comms[0].flight_record().awaited() == [peer]);
            comms[peer].send(&outgoing, 0).unwrap();
            comms.synchronize();
        }
        drop(comms);
        let mut names: Vec<_> = trace.of(0, "wait").into_iter().map(|wait| wait.name).collect();
        names.retain(|name| name != "waiting");
        names.dedup();
        assert_eq!(names, ["waiting for rank 1", "waiting for rank 2"]);
        trace.discard();
    });
}

#[test]
#[cfg(feature = "cuda")]
fn each_replay_of_a_call_is_a_slice() {
    limited(|| {
        let trace = Trace::new();
        let comms = job(2, &trace.config());
        let callers = Caller::for_each(&comms, 1000);
        let graphs = comms.map(|comm| callers[comm.rank()].stream.capture(|| callers[comm.rank()].sum(comm).unwrap()));
        for _ in 0..5 {
            graphs.iter().zip(callers.iter()).for_each(|(graph, caller)| graph.replay(&caller.stream));
        }
        callers.iter().for_each(|caller| caller.stream.synchronize());
        drop((graphs, comms));
        assert!(trace.of(1, "call").iter().map(|call| call.args["call"].as_u64().unwrap()).eq(1..=5));
        assert!(trace.of(1, "issue").is_empty());
        trace.discard();
    });
}

#[test]
fn machines_whose_clocks_are_hours_apart_share_one() {
    Layout::posing("a").run(|| {
        let (trace, hour) = (Trace::new(), 3_600_000_000_000);
        let config = |rank: usize| trace.config().testing_clock_skew([1, 5, 0, 2, 2][rank] * hour);
        straggle(posing("abcdd", config), &trace, true);
        let errors = (0..5).map(|rank| trace.of(rank, "start")[0].args["clock_error_ns"].as_u64().unwrap());
        let errors: Vec<_> = errors.collect();
        assert!(errors[0] == 0 && errors[1] > 0 && errors[3] > errors[1] && errors[4] == errors[3], "{errors:?}");
        trace.discard();
    });
}

#[test]
fn communicators_and_processes_that_share_a_file_lose_nothing() {
    Layout::processes("abb").run(|| {
        const CALLS: usize = if ON_GPU { 20 } else { 300 };
        let trace = Trace::new();
        let (first, second) = (job(3, &trace.config()), job(3, &trace.config()));
        let child = own(&first).split(Some(0), 0).unwrap().unwrap();
        for comm in [own(&first), own(&second), &child] {
            (0..CALLS).for_each(|_| drop(sum_ramp(comm, 10).unwrap()));
            comm.synchronize().unwrap();
        }
        drop((first, second, child));
        together();
        let mut calls = BTreeMap::<_, Vec<_>>::new();
        for event in trace.events().into_iter().filter(|event| event.cat == "issue") {
            calls.entry((event.pid, event.rank())).or_default().push(event.args["call"].as_u64().unwrap() as usize);
        }
        assert!(calls.len() == 9 && calls.values().all(|numbers| numbers.iter().copied().eq(1..=CALLS)), "{calls:?}");
        trace.discard();
    });
}

#[test]
fn the_work_of_both_kinds_of_proxy_is_there() {
    limited(|| {
        let trace = Trace::new();
        let comms = posing("ab", |_| trace.config());
        assert_sums(&comms, 100_000);
        at_once(&comms, |comm| {
            let device = comm.device_communicator(&Requirements::default().proxy_contexts(1).signals(1)).unwrap();
            let channel = device.host_channel(0, 1 - comm.rank()).unwrap();
            channel.signal(0, 1).and_then(|()| channel.wait(0, 1)).and_then(|_| channel.flush()).unwrap();
        });
        drop(comms);
        for events in [0, 1].map(|rank| trace.of(rank, "proxy")) {
            let sent: u64 = events.iter().filter_map(|event| event.args["bytes"].as_u64()).sum();
            assert!((400_000..401_000).contains(&sent), "{sent}");
            assert!(events.iter().any(|event| event.name == "carry"));
        }
        trace.discard();
    });
}

#[test]
fn a_fault_is_in_the_file_before_its_caller_can_vanish() {
    Layout::processes("aaa").run(|| {
        let trace = Trace::new();
        let comms = job(3, &trace.config());
        assert_sums(&comms, 10);
        let error = sum_ramp(own(&comms), 10 + usize::from(comms.holds(0))).and_then(|sum| sum.to_vec()).unwrap_err();
        if comms.holds(1) {
            vanish();
        }
        together();
        assert_eq!(trace.of(1, "fault")[0].args["error"], error.to_string());
        assert_eq!((trace.of(1, "issue").len(), trace.of(1, "call").len()), (2, 1));
        assert_eq!(trace.of(1, "unfinished")[0].args["call"], 2);
        assert_eq!(trace.of(1, "unfinished")[0].name, "unfinished all_reduce(10 x f32, sum)");
        drop(comms);
        trace.discard();
    });
}

#[test]
fn ranks_that_exit_or_are_killed_in_a_wait_leave_their_calls() {
    Layout::processes("aaa").run(|| {
        let trace = Trace::new();
        let comms = job(3, &trace.config());
        assert_sums(&comms, 10);
        if comms.holds(1) {
            let mut incoming = own(&comms).buffer::<u8>(1).unwrap();
            own(&comms).recv(&mut incoming, 0).unwrap();
            eventually(|| !trace.of(1, "stall").is_empty());
            die();
        } else if comms.holds(2) {
            exit();
        }
        together();
        eventually(|| trace.of(2, "call").len() == 1);
        assert_eq!(trace.of(1, "stall")[0].name, "still waiting for rank 0");
        assert_eq!(trace.of(1, "issue")[1].name, "recv(1 x u8) from rank 0");
        drop(comms);
        trace.discard();
    });
}

#[test]
fn an_abort_leaves_the_call_that_it_ended() {
    limited(|| {
        let trace = Trace::new();
        let comms = job(2, &trace.config());
        let sum = sum_ramp(&comms[0], 10).unwrap();
        eventually(|| comms[0].flight_record().awaited() == [1]);
        comms[0].abort();
        sum.to_vec().unwrap_err();
        drop(comms);
        for rank in [0, 1] {
            assert!(trace.of(rank, "fault")[0].args["error"].as_str().unwrap().contains("rank 0 was aborted"));
        }
        assert_eq!(trace.of(0, "unfinished").len(), 1);
        trace.discard();
    });
}

#[test]
fn start_up_refuses_another_kind_of_file() {
    limited(|| {
        let trace = Trace::new();
        fs::write(&trace.0, "weights").unwrap();
        let refusal = Communicator::local(&devices(2), &trace.config()).unwrap_err();
        assert!(matches!(refusal, Error::InvalidSetting { variable: "QUOIT_TRACE", .. }), "{refusal}");
        assert_eq!(fs::read(&trace.0).unwrap(), b"weights");
        trace.discard();
    });
}

#[test]
fn a_rank_may_be_traced_alone() {
    limited(|| {
        let trace = Trace::new();
        let comms = posing("ab", |rank| if rank == 1 { trace.config() } else { config() });
        assert_sums(&comms, 1000);
        drop(comms);
        eventually(|| fs::read_to_string(&trace.0).unwrap().contains("all_reduce"));
        trace.discard();
    });
}
