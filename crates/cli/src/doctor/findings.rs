// SPDX-License-Identifier: Apache-2.0
//! What the checks find, and how the findings of many ranks become one report.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::mem;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Ok,
    /// Worth knowing, and no fault.
    Note,
    /// A job runs, but slowly or not as meant.
    Warning,
    /// A job fails.
    Error,
}

/// In the order of the report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Check {
    Settings,
    Driver,
    Gpus,
    PeerAccess,
    Interfaces,
    Rdma,
    Limits,
    Job,
    Links,
    AllReduce,
    Schedules,
    Stress,
    Bandwidth,
    Abort,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Finding {
    pub(super) check: Check,
    pub(super) status: Status,
    pub(super) message: String,
    pub(super) advice: Option<String>,
    /// Those that it is about, rising.
    pub(super) ranks: Vec<usize>,
}

impl Check {
    pub(super) fn finds(self, status: Status, message: impl Display) -> Finding {
        Finding { check: self, status, message: message.to_string(), advice: None, ranks: Vec::new() }
    }

    pub(super) fn ok(self, message: impl Display) -> Finding {
        self.finds(Status::Ok, message)
    }

    pub(super) fn note(self, message: impl Display) -> Finding {
        self.finds(Status::Note, message)
    }

    pub(super) fn warning(self, message: impl Display) -> Finding {
        self.finds(Status::Warning, message)
    }

    pub(super) fn error(self, message: impl Display) -> Finding {
        self.finds(Status::Error, message)
    }
}

impl Finding {
    pub(super) fn advise(self, advice: impl Display) -> Finding {
        Finding { advice: Some(advice.to_string()), ..self }
    }

    pub(super) fn about(self, ranks: impl IntoIterator<Item = usize>) -> Finding {
        Finding { ranks: ranks.into_iter().collect(), ..self }
    }
}

/// One direction between two ranks. It has figures or an error.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Link {
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) transport: Option<String>,
    pub(super) gbps: Option<f64>,
    pub(super) round_trip_us: Option<f64>,
    pub(super) error: Option<String>,
}

/// What a large all-reduce has reached.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Bandwidth {
    /// The settings and the links, in words.
    pub(super) way: String,
    pub(super) bytes: usize,
    pub(super) bus_gbs: f64,
    /// What the rates of the links allow, if those are known.
    pub(super) limit_gbs: Option<f64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Report {
    pub(super) findings: Vec<Finding>,
    /// What should be the same on all ranks: for each name, the ranks that have each value.
    pub(super) properties: BTreeMap<String, BTreeMap<String, Vec<usize>>>,
    pub(super) links: Vec<Link>,
    /// Only rank 0 keeps them, as all have the same.
    pub(super) bandwidths: Vec<Bandwidth>,
    /// The name of each rank's host, as far as this rank has learnt them.
    #[serde(skip)]
    pub(super) hosts: BTreeMap<usize, String>,
}

impl Report {
    pub(super) fn absorb(&mut self, other: Report) {
        self.findings.extend(other.findings);
        self.links.extend(other.links);
        for (name, values) in other.properties {
            let own = self.properties.entry(name).or_default();
            values.into_iter().for_each(|(value, ranks)| own.entry(value).or_default().extend(ranks));
        }
        self.tidy();
    }

    /// Makes one finding of those that differ only in their ranks, and puts each check's worst first.
    pub(super) fn tidy(&mut self) {
        let mut places = BTreeMap::new();
        for finding in mem::take(&mut self.findings) {
            let key = (finding.check, finding.status, finding.message.clone(), finding.advice.clone());
            let place = *places.entry(key).or_insert(self.findings.len());
            match self.findings.get_mut(place) {
                Some(same) => same.ranks.extend(finding.ranks),
                None => self.findings.push(finding),
            }
        }
        for finding in &mut self.findings {
            finding.ranks.sort_unstable();
            finding.ranks.dedup();
        }
        self.findings.sort_by_key(|finding| (finding.check, std::cmp::Reverse(finding.status)));
    }

    /// Warns of the ranks that differ from the most.
    pub(super) fn compare_properties(&mut self) {
        for (name, values) in &self.properties {
            // Of equally large groups, the one with the lowest rank.
            let weight = |ranks: &[usize]| (ranks.len(), std::cmp::Reverse(ranks.iter().min().copied()));
            let Some((usual, _)) = values.iter().max_by_key(|(_, ranks)| weight(ranks)) else { continue };
            for (value, ranks) in values.iter().filter(|(value, _)| *value != usual) {
                let finding = Check::Job.warning(format_args!("{name} is {value}, where others have {usual}"));
                self.findings.push(finding.advise("make the hosts alike, unless this is meant").about(ranks.clone()));
            }
        }
    }

    pub(super) fn count(&self, status: Status) -> usize {
        self.findings.iter().filter(|finding| finding.status == status).count()
    }

    /// A note leaves it `Ok`.
    pub(super) fn status(&self) -> Status {
        [Status::Error, Status::Warning].into_iter().find(|&status| self.count(status) > 0).unwrap_or(Status::Ok)
    }
}

/// Asserts that exactly one of `findings` has `status` and holds `text` in its message or its advice.
#[cfg(test)]
#[track_caller]
pub(super) fn assert_has(findings: &[Finding], status: Status, text: &str) {
    let holds = |it: &Finding| it.message.contains(text) || it.advice.as_ref().is_some_and(|it| it.contains(text));
    assert_eq!(findings.iter().filter(|it| it.status == status && holds(it)).count(), 1, "{text}: {findings:#?}");
}
