// SPDX-License-Identifier: Apache-2.0
//! A report as text, and as JSON.

use std::collections::BTreeSet;

use quoit::{Launcher, TransportKind};
use serde::Serialize;
use serde_json::json;

use super::findings::{Check, Finding, Report, Status};

/// Of the JSON. Fields may be added within a version.
const FORMAT: u32 = 1;
/// The text cuts longer lists of ranks and hosts short.
const MOST_LISTED: usize = 6;

pub(super) fn build() -> String {
    let features = features();
    let features = if features.is_empty() { "neither cuda nor ib".into() } else { features.join(" and ") };
    format!("{} with {features}", env!("CARGO_PKG_VERSION"))
}

fn features() -> Vec<&'static str> {
    let all = [("cuda", cfg!(feature = "cuda")), ("ib", cfg!(feature = "ib"))];
    all.into_iter().filter_map(|(name, is_on)| is_on.then_some(name)).collect()
}

pub(super) fn json(report: &Report, launcher: Option<&Launcher>) -> String {
    let object = json!({
        "format": FORMAT,
        "version": env!("CARGO_PKG_VERSION"),
        "features": features(),
        "launcher": launcher.map(Launcher::name),
        "hosts": Vec::from_iter((0..launcher.map_or(1, Launcher::size)).map(|rank| report.hosts.get(&rank))),
        "status": report.status(),
        "findings": report.findings,
        "links": report.links,
        "bandwidths": report.bandwidths,
        "properties": report.properties,
        "kernel": sysinfo::System::kernel_version(),
    });
    format!("{object}\n")
}

pub(super) fn text(report: &Report, launcher: Option<&Launcher>) -> String {
    let size = launcher.map_or(1, Launcher::size);
    let mut text = match launcher {
        Some(launcher) => format!("quoit {}, as {} from {}\n\n", build(), count(size, "rank"), launcher.name()),
        None => format!("quoit {}, on {}\n\n", build(), printable(&report.hosts[&0])),
    };
    for alike in report.findings.chunk_by(|a, b| (a.check, a.status) == (b.check, b.status)) {
        let (check, status) = (alike[0].check, alike[0].status);
        // A large job has a finding for each host, and those that call for no change are only samples.
        let most = if status < Status::Warning && size > 1 { 4 } else { 16 };
        let head = format!("{:<9}{:<13}", name(status), name(check));
        for finding in alike.iter().take(most) {
            let is_general = finding.ranks.is_empty() || finding.ranks.len() == size && check != Check::Links;
            let place = if is_general { String::new() } else { format!("{}: ", place(report, &finding.ranks)) };
            text += &format!("{head}{}\n", printable(&(place + &finding.message)));
            text.extend(finding.advice.iter().map(|advice| format!("{:22}-> {}\n", "", printable(advice))));
        }
        if alike.len() > most {
            text += &format!("{head}and {} more, which --json lists\n", alike.len() - most);
        }
    }
    let [errors, warnings] = [Status::Error, Status::Warning].map(|status| count(report.count(status), &name(status)));
    text + &format!("\n{errors}, {warnings}\n")
}

/// For a rank whose findings have not reached rank 0.
pub(super) fn errors(report: &Report) -> String {
    let line = |finding: &Finding| {
        let advice = finding.advice.as_ref().map_or(String::new(), |advice| format!(" -> {advice}"));
        printable(&format!("error: {}: {}{advice}", place(report, &finding.ranks), finding.message)) + "\n"
    };
    report.findings.iter().filter(|finding| finding.status == Status::Error).map(line).collect()
}

pub(super) fn transport(transport: TransportKind) -> &'static str {
    if transport == TransportKind::Ib { "RDMA" } else { "TCP" }
}

pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Such as `ranks 0-3, 8`.
pub(super) fn ranks(ranks: &[usize]) -> String {
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, list(runs.collect()))
}

fn place(report: &Report, members: &[usize]) -> String {
    let mut seen = BTreeSet::new();
    let hosts = members.iter().filter_map(|rank| report.hosts.get(rank)).filter(|host| seen.insert(*host));
    match Vec::from_iter(hosts.cloned()) {
        hosts if hosts.is_empty() => ranks(members),
        hosts => format!("{} on {}", ranks(members), list(hosts)),
    }
}

pub(super) fn list(items: Vec<String>) -> String {
    match items.split_at_checked(MOST_LISTED) {
        Some((shown, rest)) if !rest.is_empty() => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => items.join(", "),
    }
}

/// As the JSON has it.
fn name(variant: impl Serialize) -> String {
    json!(variant).as_str().unwrap_or_default().into()
}

/// Values of variables are quoted, and must neither break a line nor steer the terminal.
fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_in_a_large_job_fits_on_a_line() {
        let hosts = (0..4096).map(|rank| (rank, format!("n{}", rank / 8))).collect();
        let report = Report { hosts, ..Report::default() };
        assert_eq!(place(&report, &[9]), "rank 9 on n1");
        assert_eq!(place(&report, &[6, 7, 8, 20]), "ranks 6-8, 20 on n0, n1, n2");
        assert_eq!(place(&report, &Vec::from_iter(8..4096)), "ranks 8-4095 on n1, n2, n3, n4, n5, n6 and 505 more");
    }
}
