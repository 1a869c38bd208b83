// SPDX-License-Identifier: Apache-2.0
//! Tests the links between hosts. In each round the hosts pair off, and each pair tries its rails one after another.

mod analysis;
mod blame;
mod probe;
mod schedule;

use std::time::Instant;

use anyhow::{Result, ensure};
use quoit::{Communicator, Config, Device, UniqueId};

use super::findings::{Check, Link};
use super::output;
use super::session::{STAGE_TIMEOUTS, Session};
use schedule::Pairing;

pub(super) use analysis::judge;

/// The ranks of each.
pub(super) fn hosts(comm: &Communicator) -> Vec<Vec<usize>> {
    comm.properties().hosts().map(<[usize]>::to_vec).collect()
}

/// Adds this rank's links to the report. An error is that of the `control` communicator.
pub(super) fn test(session: &Session, control: &Communicator, device: Device) -> Result<()> {
    let hosts = hosts(control);
    let rank = session.rank();
    let timeout = session.options.timeout;
    let own = hosts.iter().position(|ranks| ranks.contains(&rank)).unwrap_or_default();
    let partners = schedule::partners(own, hosts.len(), session.options.rounds.into());
    // Idle ranks wait for a rail, which is given up after one timeout.
    let config = Config::default().join_timeout(timeout).timeout(2 * timeout);
    for (round, partner) in partners.iter().enumerate() {
        session.begin(
            Check::Links,
            format!("testing links, in round {} of {}", round + 1, partners.len()),
            STAGE_TIMEOUTS,
        );
        let pairing = partner.map(|other| Pairing::new(&hosts[own.min(other)], &hosts[own.max(other)]));
        let pairing = pairing.filter(|pairing| pairing.members.contains(&rank));

        // An id's deadline runs from its making.
        control.bootstrap().barrier()?;
        let leads = pairing.as_ref().is_some_and(|pairing| pairing.members[0] == rank);
        let own_id = leads.then(|| UniqueId::new(&config)).transpose().unwrap_or_else(|error| {
            session.add(Check::Links.error(format_args!("it cannot listen for another host: {error}")));
            None
        });
        let ids = control.bootstrap().all_gather(&own_id.map_or(Vec::new(), |id| id.to_bytes().into()))?;

        if let Some(pairing) = pairing
            && let Ok(id) = UniqueId::from_bytes(&ids[pairing.members[0]])
        {
            PairTest { session, pairing }.run(&id, device, &config);
        }
    }
    Ok(())
}

/// One rank's part in the test of two hosts. They have a communicator of their own, in which each rank has the place on
/// its host, and so the NIC, that it has in the job.
struct PairTest<'a> {
    session: &'a Session,
    pairing: Pairing,
}

impl PairTest<'_> {
    fn run(&self, id: &UniqueId, device: Device, config: &Config) {
        let members = &self.pairing.members;
        let began = Instant::now();
        let place = members.iter().position(|&rank| rank == self.session.rank()).unwrap_or_default();
        match Communicator::join(id, place, members.len(), device, config) {
            Ok(comm) => {
                let mut untested = self.pairing.rails().len();
                if let Err(error) = self.try_rails(comm, began, &mut untested) {
                    let message = format!(
                        "{} went untested: {}",
                        output::count(untested, "link"),
                        self.explain(&format!("{error:#}"))
                    );
                    let finding = Check::Links.warning(message).about(members.clone());
                    // All members know, and one is enough.
                    if place == 0 && untested > 0 {
                        self.session.report().findings.push(finding);
                    }
                }
            }
            Err(reason) => {
                let error = Some(format!("they cannot meet: {reason}"));
                for [from, to] in self.pairing.rails().filter(|ends| ends.contains(&place)) {
                    self.record(Link { from, to, error: error.clone(), ..Link::default() });
                }
            }
        }
    }

    fn try_rails(&self, mut comm: Communicator, began: Instant, untested: &mut usize) -> Result<()> {
        let timeout = self.session.options.timeout;
        for ends in self.pairing.rails() {
            let links = probe::run(&comm, ends, timeout);
            let has_failed = links.iter().any(|link| link.error.is_some());
            links.into_iter().for_each(|link| self.record(link));
            *untested -= 1;
            if *untested == 0 {
                break;
            }
            let votes = comm.bootstrap().all_gather(&[has_failed, began.elapsed() > 2 * timeout].map(u8::from))?;
            let [has_failed, is_late] = [0, 1].map(|matter| votes.iter().any(|vote| vote.get(matter) == Some(&1)));
            ensure!(!is_late, "the earlier ones took too long");
            if has_failed {
                // A communicator keeps its first error, and its child has none.
                comm = comm.split(Some(0), 0)?.unwrap_or(comm);
            }
        }
        Ok(())
    }

    /// Takes a link between places in the pair's communicator.
    fn record(&self, link: Link) {
        let [from, to] = [link.from, link.to].map(|place| self.pairing.members[place]);
        let error = link.error.as_deref().map(|error| self.explain(error));
        self.session.report().links.push(Link { from, to, error, ..link });
    }

    /// The pair's errors call ranks by their places in it.
    fn explain(&self, error: &str) -> String {
        let members = &self.pairing.members;
        if !error.contains("rank") || members.iter().copied().eq(0..members.len()) {
            return error.into();
        }
        format!("{error} (there, ranks 0-{} stand for {})", members.len() - 1, output::ranks(members))
    }
}
