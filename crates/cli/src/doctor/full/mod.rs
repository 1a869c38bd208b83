// SPDX-License-Identifier: Apache-2.0
//! `--full`: puts each kind of link that the ranks have through every schedule, a stress, a measurement and an abort.

mod abort;
mod bandwidth;
mod group;
mod schedules;
mod stress;
mod values;

use anyhow::Result;
use quoit::tools::Machine as Planned;
use quoit::{Algorithm, Communicator, Config, PeerAccess, TransportKind};

use super::findings::{Check, Finding};
use super::machine::Machine;
use super::output::{self, count};
use super::session::{STAGE_TIMEOUTS, Session};
pub(super) use group::RankGroup;

/// Settings that make data take certain links.
struct Way {
    name: &'static str,
    config: Config,
    /// Whether the ranks of the one machine pose as two hosts.
    poses_as_hosts: bool,
}

/// Does nothing unless it is asked for, and the plain all-reduce `works`. An error is that of a launcher's control communicator.
pub(super) fn check(session: &Session, group: &RankGroup, machine: &Machine, works: bool) -> Result<()> {
    if !session.options.full {
        return Ok(());
    } else if group.size() < 2 || !group.all_agree(works)? {
        let cause = if group.size() < 2 { "there is only one rank" } else { "the all-reduce has failed" };
        session.add(Check::Schedules.warning(format_args!("the full tests were left out, as {cause}")));
        return Ok(());
    }
    let timeout = session.options.timeout;
    let config = Config::default().timeout(timeout).join_timeout(2 * timeout);
    let poses_as_hosts = group.machines() == 1;
    let has_ports = group.all_agree(machine.has_ports)?;
    let ways = [
        Some(("with the job's settings", config.clone(), false)),
        (group.size() > group.machines())
            .then(|| ("without peer access", config.clone().peer_access(PeerAccess::Off).through_host(true), false)),
        (has_ports && poses_as_hosts).then(|| ("over RDMA", config.clone().transport_kind(TransportKind::Ib), true)),
        (has_ports || poses_as_hosts).then(|| ("over TCP", config.transport_kind(TransportKind::Tcp), poses_as_hosts)),
    ];
    let mut sound = Vec::new();
    for (name, config, poses_as_hosts) in ways.into_iter().flatten() {
        let trial = Trial { session, group, way: Way { name, config, poses_as_hosts } };
        sound.extend(trial.run(machine)?.map(|title| (trial, title)));
    }
    // These come last, as every rank would log each of them.
    crate::log::mute();
    for (trial, title) in sound {
        if trial.step(Check::Abort, "the abort", &trial.way.config, abort::run)?.is_some() {
            session.add(Check::Abort.ok(format_args!("{title}: one rank's abort ended the call of all others")));
        }
    }
    Ok(())
}

/// The tests of one way. The first that fails is the last, as each further one might take a whole timeout to say the same.
struct Trial<'a> {
    session: &'a Session,
    group: &'a RankGroup<'a>,
    way: Way,
}

impl Trial<'_> {
    /// Runs all but the abort. If they pass, it returns what their findings call the way.
    fn run(&self, machine: &Machine) -> Result<Option<String>> {
        let Trial { session, group, way } = self;
        let verify = |comm: &Communicator| schedules::verify(comm).map(|()| route(comm));
        let Some(route) = self.step(Check::Schedules, "the planner's choice", &way.config, verify)? else {
            return Ok(None);
        };
        // The job's own demands on the order of sums would rule some out.
        let free = way.config.clone().rank_order(false).batch_invariant(false);
        let mut others = vec![("lines of 16 bytes".to_string(), free.clone().algorithm(Algorithm::Auto).ll128(false))];
        others.extend(schedules::algorithms(group.size()).map(|it| (format!("`{it}`"), free.clone().algorithm(it))));
        for (name, config) in &others {
            if self.step(Check::Schedules, name, config, schedules::verify)?.is_none() {
                return Ok(None);
            }
        }
        let title = format!("{}, by {route}", way.name);
        let (settings, ranks) = (count(1 + others.len(), "choice"), count(group.size(), "rank"));
        session.add(
            Check::Schedules.ok(format_args!("{title}: all calls are right on {ranks}, with {settings} of schedule")),
        );

        let stress = |comm: &Communicator| stress::run(comm, session.options.stress);
        let Some((calls, puts)) = self.step(Check::Stress, "the stress", &way.config, stress)? else { return Ok(None) };
        let puts = count(puts, "put");
        session
            .add(Check::Stress.ok(format_args!("{title}: no signal came before its data in {calls} calls and {puts}")));

        let is_real = !way.poses_as_hosts && !group.shares_gpus();
        let measure = |comm: &Communicator| {
            let gpu = comm.device().cuda_ordinal().and_then(|ordinal| machine.gpus.get(ordinal));
            bandwidth::measure(comm, gpu.map(|gpu| &gpu.rates).filter(|_| is_real), &title)
        };
        let Some(measured) = self.step(Check::Bandwidth, "the measurement", &way.config, measure)? else {
            return Ok(None);
        };
        session.add(bandwidth::judge(&measured));
        session.report().bandwidths.extend((session.rank() == 0).then_some(measured));
        Ok(Some(title))
    }

    /// Runs `work` on a new communicator. Returns what it gives on this process's first rank, unless it fails on any of the job's.
    fn step<T: Send>(
        &self,
        check: Check,
        what: &str,
        config: &Config,
        work: impl Fn(&Communicator) -> Result<T> + Sync,
    ) -> Result<Option<T>> {
        let Trial { session, group, way } = self;
        let for_stress = session.options.stress.div_duration_f64(session.options.timeout).ceil() as u32;
        session.begin(check, format!("testing {what} {}", way.name), STAGE_TIMEOUTS + for_stress);
        let outcome = group.run(config, way.poses_as_hosts, work)?;
        let causes = outcome.as_ref().err().filter(|error| group.is_whole_job() || !group::is_an_effect(error));
        session.add_all(Vec::from_iter(causes.map(|error| failure(check, what, way, error))));
        Ok(group.all_agree(outcome.is_ok())?.then(|| outcome.ok()).flatten())
    }
}

fn failure(check: Check, what: &str, way: &Way, error: &anyhow::Error) -> Finding {
    let finding =
        check.error(format_args!("{}, {what} failed, and the later tests were left out: {error:#}", way.name));
    finding.advise("mend any other error first; if this remains, attach the output of `--full --json` to a bug report")
}

/// The links that a communicator's data takes, such as "NVLink and RDMA".
fn route(comm: &Communicator) -> String {
    let planned = Planned::of(comm);
    let local = match planned.link() {
        "host_memory" => "shared memory",
        "same_gpu" => "one GPU's memory",
        "nvlink" => "NVLink",
        "pcie" => "PCIe",
        _ => "host memory",
    };
    let network = comm.network_stats().transport().filter(|_| planned.nodes() > 1).map(output::transport);
    Vec::from_iter((planned.nodes() < comm.size()).then_some(local).into_iter().chain(network)).join(" and ")
}
