// SPDX-License-Identifier: Apache-2.0
//! What the `quoit` command needs of the library's insides, and the plumbing that the command, libnccl and the Python
//! package share with the library. It is no part of the API, and may change in any release. An error is a reason, to be put in context.

mod fit;
pub mod nccl;
mod setup;

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;
use std::{fs, thread};

use quoit_kernels::abi::{Collective, Schedule};

use crate::base::topology::{Link, Topology};
use crate::base::tuning::{Knobs, Links, Path, TuningFile};
use crate::device::Capacity;
use crate::monitor::Event;
use crate::plan::{self, Planner, Shape};
use crate::{Algorithm, Communicator, Config, Error};

use fit::Measurement;
pub use quoit_transport::Thread;
pub use quoit_transport::fork::PerProcess;
pub use quoit_transport::ports::{Kind as PortKind, Port, Unfit};
pub use setup::{Interface, Pick, Setup, parse_file, parse_size, parse_time};

pub use crate::base::stderr::{LineWriter, notice};
pub use crate::base::text_file::TextFile;
pub use crate::base::topology::{Nearness, Offer, fitted_gpus};

pub use crate::monitor::Refused;
pub use crate::plan::Transcript;

/// Has the ranks that wait for a call learn that `function` refused it, unless it is made again in time.
pub fn note_refusal(comm: &Communicator, what: Refused, function: &str, reason: &str) {
    comm.comm().note_refusal(what, function, reason);
}

/// Has the ranks that wait for any later call learn that this one will make none.
pub fn note_finalized(comm: &Communicator) {
    comm.comm().monitor.handle(Event::Refused(Refused::Everything, "it has finalized the communicator".into()));
}

/// Whether a failed call, a replayed one too, is keeping a caller's stream waiting. It takes no lock.
pub fn is_holding_stream(comm: &Communicator) -> bool {
    comm.comm().monitor.is_holding()
}

/// Revokes all of `comms`, and lets no held stream go on before their queued kernels are sure to do nothing. So a call of one
/// that is queued behind a failed call of another cannot pass its result to a healthy rank.
///
/// That takes milliseconds. If the GPU will not take the order, it goes on after two seconds.
pub fn revoke_together<'a>(comms: impl Iterator<Item = &'a Communicator> + Clone) {
    let on_gpus = comms.clone().filter(|comm| comm.device().is_cuda() && !comm.comm().is_inherited());
    // A kernel reads the order to stop only once it has waited a while. It is for a caller who waits that the monitor has
    // those that have yet to begin leave at once.
    for comm in on_gpus.clone() {
        comm.comm().monitor.handle(Event::Stop(Error::Revoked { rank: comm.rank(), call: None }));
        comm.comm().monitor.handle(Event::CallerWaits);
    }
    for monitor in on_gpus.map(|comm| &comm.comm().monitor) {
        while !monitor.is_holding() && !monitor.is_drain_overdue() {
            thread::sleep(Duration::from_millis(1));
        }
        monitor.handle(Event::CallerReturns);
    }
    comms.for_each(Communicator::revoke);
}

/// The first rank that died or fell silent, and the signs of that, whether or not a call needed it.
pub fn first_lost_rank(comm: &Communicator) -> Option<(usize, String)> {
    comm.comm().refuse_if_inherited().ok().and_then(|()| comm.comm().job.mesh.first_lost())
}

/// The address of this machine by which other ranks are likeliest to reach it.
pub fn own_address(comm: &Communicator) -> IpAddr {
    let mut addresses = comm.comm().job.mesh.addresses().iter().copied();
    addresses.find(|address| !address.is_loopback()).unwrap_or(Ipv4Addr::LOCALHOST.into())
}

/// Says what is wrong with a value for [`Config::knobs`].
pub fn check_knobs(text: &str) -> Result<(), String> {
    text.parse::<Knobs>().map(drop)
}

/// Makes `i8` and `u8` match as many bytes of any type, in messages and in the collectives that only move data. Programs
/// that are written for NCCL use them for the types that it lacks.
pub fn with_untyped_bytes(mut config: Config) -> Config {
    config.untyped_bytes = true;
    config
}

/// A call, with the size of its count in bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Call {
    AllReduce(u64),
    AllGather(u64),
}

impl Call {
    fn shape(self) -> Shape {
        match self {
            Call::AllReduce(bytes) => Shape { collective: Collective::AllReduce, bytes },
            Call::AllGather(bytes) => Shape { collective: Collective::AllGather, bytes },
        }
    }
}

/// A job, as the planner sees it.
pub struct Machine {
    planner: Planner,
    links: Links,
}

impl Machine {
    pub fn of(comm: &Communicator) -> Machine {
        Machine { planner: comm.comm().planner, links: comm.comm().job.settings.tuned.links }
    }

    /// Hosts whose GPUs share NVLink and have a NIC each, with the tuning and the scratch that the variables give.
    pub fn imagine(hosts: usize, gpus_each: usize) -> crate::Result<Machine> {
        let tunes = |name: &std::ffi::OsStr| name == "QUOIT_TUNING" || name == "QUOIT_KNOBS" || name == "QUOIT_SCRATCH";
        let settings = Config::default().resolve(std::env::vars_os().filter(|(name, _)| tunes(name)))?;
        let members: Vec<_> = (0..hosts).map(|host| (host * gpus_each..(host + 1) * gpus_each).collect()).collect();
        let topology = Topology::new(&members, |_, _| Some(Link::Nvlink), |rank| rank % gpus_each);
        Ok(Machine { planner: Planner::agree(&topology, &settings, true, Capacity::ANY)?, links: settings.tuned.links })
    }

    /// The slowest link within a node, as a tuning file names it.
    pub fn link(&self) -> &'static str {
        Path::Within(self.planner.link).name()
    }

    /// How many sets of ranks there are between which the built-in calls use the network.
    pub fn nodes(&self) -> usize {
        self.planner.hosts.map_or(1, |hosts| hosts.count as usize)
    }

    /// The most blocks that any call takes.
    pub fn most_blocks(&self) -> u32 {
        self.planner.max_blocks.max(self.planner.max_short_blocks)
    }

    /// What would be planned, and the microseconds that it should take.
    pub fn forecast(&self, call: Call) -> (&'static str, f64) {
        let schedule = self.planner.choices.get(call.shape());
        let name = match schedule {
            Schedule::OneShot => "one-shot",
            Schedule::TwoShot => "two-shot",
            Schedule::Doubling => "doubling",
            Schedule::Hierarchical => "hierarchical",
            Schedule::RingLl | Schedule::RingSimple => "ring",
            _ => "direct",
        };
        let replayed = plan::forecast(&self.planner, &self.links, schedule, call.shape());
        (name, replayed.unwrap_or_else(|| self.planner.model.time(&self.links, schedule, call.shape())))
    }

    /// What that forecast is made from, if the job spans hosts.
    pub fn transcribe(&self, call: Call) -> Option<Transcript> {
        plan::transcribe(&self.planner, &self.links, self.planner.choices.get(call.shape()), call.shape())
    }

    /// The algorithms among whose schedules the planner chooses for `call`.
    pub fn algorithms(&self, call: Call) -> impl Iterator<Item = Algorithm> + use<> {
        self.planner.model.candidates(call.shape()).map(asking_for)
    }
}

/// Recursive doubling has no name of its own, and needs the knob `doubling_bytes` to be sure.
fn asking_for(schedule: Schedule) -> Algorithm {
    match schedule {
        Schedule::OneShot => Algorithm::OneShot,
        Schedule::TwoShot => Algorithm::TwoShot,
        Schedule::RingLl => Algorithm::RingLl,
        Schedule::RingSimple => Algorithm::Ring,
        Schedule::Hierarchical => Algorithm::Hierarchical,
        Schedule::Doubling => Algorithm::Auto,
        _ => Algorithm::Direct,
    }
}

/// A tuning file in the making.
pub struct Tuner {
    file: TuningFile,
    links: Links,
    measurements: Vec<Measurement>,
}

/// One link's new figures, and how well they do.
pub struct Outcome {
    pub link: &'static str,
    /// The typical ratio between the model's times and the measured ones, less one.
    pub error: f64,
    /// How much longer the planned schedules took than the best ones, in the mean: before and after.
    pub regrets: [f64; 2],
}

impl Tuner {
    /// Starts from what `path` holds, if anything.
    pub fn open(path: &std::path::Path) -> Result<Tuner, String> {
        let is_blank = fs::metadata(path).map_or(true, |file| file.is_file() && file.len() == 0);
        let (file, links) = if is_blank { Default::default() } else { TuningFile::load(path)? };
        Ok(Tuner { file, links, measurements: Vec::new() })
    }

    /// Takes the microseconds that `call` took under each algorithm, and keeps those that could be planned.
    pub fn add(&mut self, machine: &Machine, call: Call, times: &[(Algorithm, f64)]) {
        let (model, shape) = (machine.planner.model, call.shape());
        let time_of = |schedule| times.iter().find(|(algorithm, _)| *algorithm == asking_for(schedule));
        let times: Vec<_> = model.candidates(shape).filter_map(|it| Some((it, time_of(it)?.1))).collect();
        if !times.is_empty() {
            self.measurements.push(Measurement { model, shape, times });
        }
    }

    /// Fits each link that has times, and returns the file's text.
    pub fn finish(mut self, source: &str) -> (String, Vec<Outcome>) {
        let mut outcomes = Vec::new();
        // Links within a host come first, as the network's times include theirs.
        self.measurements.sort_by_key(|contest| contest.model.path());
        for measurements in self.measurements.chunk_by(|a, b| a.model.path() == b.model.path()) {
            let (path, before) = (measurements[0].model.path(), fit::misfit(measurements, &self.links));
            self.links[path] = fit::fit(measurements, self.links, path);
            self.file.set(path, self.links[path], source);
            let after = fit::misfit(measurements, &self.links);
            let regrets = [before.regret, after.regret].map(f64::exp_m1);
            outcomes.push(Outcome { link: path.name(), error: after.error.sqrt().exp_m1(), regrets });
        }
        (self.file.text(), outcomes)
    }
}
