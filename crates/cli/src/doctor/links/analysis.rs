// SPDX-License-Identifier: Apache-2.0
//! Says which links are slow or broken.

use std::collections::BTreeSet;

use super::blame::{Fault, Rails, Severity, blame};
use crate::doctor::findings::{Check, Finding, Link};
use crate::doctor::output::count;
use crate::text::figure;

/// What a good link of this job does. A quartile, as one bad host of three spoils most links.
struct Usual {
    gbps: f64,
    round_trip_us: f64,
}

/// It also leaves `links` in order, with one for each direction. `hosts` has the ranks of each.
pub(crate) fn judge(links: &mut Vec<Link>, hosts: &[Vec<usize>], min_gbps: Option<f64>) -> Vec<Finding> {
    links.sort_by_key(|link| (link.from, link.to, link.error.is_none()));
    links.dedup_by_key(|link| (link.from, link.to));
    if links.is_empty() {
        return Vec::from_iter((hosts.len() > 1).then(|| Check::Links.note("none was tested")));
    }
    let [rates, trips] = [|link: &Link| link.gbps, |link: &Link| link.round_trip_us].map(|field| {
        let mut values: Vec<_> = links.iter().filter_map(field).collect();
        values.sort_by(f64::total_cmp);
        values
    });
    let quartile = rates.len().saturating_sub(1) / 4;
    let usual =
        rates.iter().rev().zip(&trips).nth(quartile).map(|(&gbps, &round_trip_us)| Usual { gbps, round_trip_us });

    let mut rails = Rails::new();
    for link in links.iter() {
        let worst = rails.entry([link.from.min(link.to), link.from.max(link.to)]).or_default();
        *worst = worst.take().max(fault(link, usual.as_ref(), min_gbps));
    }
    let mut findings = blame(&rails, hosts);
    if let Some(usual) = usual.filter(|_| rails.values().any(Option::is_none)) {
        let good = rails.values().filter(|fault| fault.is_none()).count();
        let tested = count(rails.len(), "link");
        let transports = BTreeSet::from_iter(links.iter().filter_map(|link| link.transport.as_deref()));
        findings.push(Check::Links.ok(format_args!(
            "{good} of {tested} tested {} sound: about {} Gbit/s by {}, and {} µs there and back",
            if good == 1 { "is" } else { "are" },
            rate(usual.gbps),
            Vec::from_iter(transports).join(" or "),
            figure(usual.round_trip_us),
        )));
    }
    findings
}

fn rate(gbps: f64) -> String {
    if gbps < 0.1 { format!("{gbps:.4}") } else { figure(gbps) }
}

fn fault(link: &Link, usual: Option<&Usual>, min_gbps: Option<f64>) -> Option<Fault> {
    let way = format!("from rank {} to rank {}", link.from, link.to);
    if let Some(error) = &link.error {
        return Some(Fault { severity: Severity::Broken, detail: format!("{way}, {error}") });
    }
    let (gbps, trip, usual) = (link.gbps?, link.round_trip_us?, usual?);
    let carried = format!("{way}, {} carries {} Gbit/s", link.transport.as_deref().unwrap_or("it"), rate(gbps));
    let detail = match min_gbps {
        _ if gbps < usual.gbps / 2.0 => format!("{carried}, where {} is usual", rate(usual.gbps)),
        Some(least) if gbps < least => format!("{carried}, where {least} is asked for"),
        _ if trip > (5.0 * usual.round_trip_us).max(usual.round_trip_us + 500.0) => {
            format!("{way} and back takes {} µs, where {} is usual", figure(trip), figure(usual.round_trip_us))
        }
        _ => return None,
    };
    Some(Fault { severity: if gbps < usual.gbps / 10.0 { Severity::VerySlow } else { Severity::Slow }, detail })
}

#[cfg(test)]
mod tests {
    use super::super::schedule::{Pairing, partners};
    use super::*;
    use crate::doctor::findings::Status;

    /// The status and the ranks of each fault in a job of equal hosts. A rate of zero is a broken link.
    fn faults(hosts: usize, each: usize, gbps: impl Fn(usize, usize) -> f64) -> Vec<(Status, Vec<usize>)> {
        let hosts: Vec<Vec<_>> = (0..hosts).map(|host| (host * each..(host + 1) * each).collect()).collect();
        let mut links = Vec::new();
        for host in 0..hosts.len() {
            for other in partners(host, hosts.len(), 7).into_iter().flatten() {
                let pairing = Pairing::new(&hosts[host], &hosts[other]);
                links.extend(pairing.rails().map(|ends| ends.map(|end| pairing.members[end])).map(|[from, to]| {
                    match gbps(from, to) {
                        0.0 => Link { from, to, error: Some("it is cut".into()), ..Link::default() },
                        gbps => Link { from, to, gbps: Some(gbps), round_trip_us: Some(20.0), ..Link::default() },
                    }
                }));
            }
        }
        let findings = judge(&mut links, &hosts, None).into_iter();
        findings.filter(|it| it.status > Status::Note).map(|it| (it.status, it.ranks)).collect()
    }

    #[test]
    fn the_blame_falls_on_what_the_bad_links_share() {
        assert_eq!(faults(5, 2, |from, to| 60.0 + (from + 3 * to) as f64), []);
        assert_eq!(
            faults(3, 1, |from, to| if from == 2 || to == 2 { 1.0 } else { 90.0 }),
            [(Status::Warning, vec![2])]
        );
        assert_eq!(faults(4, 2, |from, _| if from / 2 == 1 { 0.0 } else { 90.0 }), [(Status::Error, vec![2, 3])]);
        assert_eq!(faults(4, 2, |_, to| if to == 5 { 9.0 } else { 90.0 }), [(Status::Warning, vec![5])]);
        assert_eq!(
            faults(4, 2, |from, to| if (from, to) == (7, 1) { 0.0 } else { 90.0 }),
            [(Status::Error, vec![1, 7])]
        );
        assert_eq!(faults(2, 1, |from, _| if from == 1 { 9.0 } else { 90.0 }), [(Status::Warning, vec![0, 1])]);
        assert_eq!(faults(4, 2, |_, _| 0.0), [(Status::Error, vec![])]);
    }

    #[test]
    fn milder_faults_all_round_do_not_hide_a_grave_one() {
        for (bad, status) in [(0.0, Status::Error), (1.0, Status::Warning)] {
            let gbps = |from, to| {
                if to == 5 {
                    bad
                } else if from < to {
                    30.0
                } else {
                    90.0
                }
            };
            assert_eq!(faults(3, 2, gbps), [(status, vec![5]), (Status::Warning, vec![])]);
        }
    }

    #[test]
    fn one_bad_nic_and_one_bad_host_are_found_among_16384_ranks() {
        let gbps = |from, to| {
            if from / 8 == 1000 {
                0.0
            } else if to == 77 {
                100.0
            } else {
                400.0
            }
        };
        assert_eq!(faults(2048, 8, gbps), [(Status::Error, Vec::from_iter(8000..8008)), (Status::Warning, vec![77])]);
    }

    #[test]
    fn a_long_round_trip_is_slow_unless_the_difference_is_slight() {
        let usual = Usual { gbps: 90.0, round_trip_us: 20.0 };
        let is_slow = |us| {
            fault(&Link { gbps: Some(90.0), round_trip_us: Some(us), ..Link::default() }, Some(&usual), None).is_some()
        };
        assert_eq!([400.0, 600.0].map(is_slow), [false, true]);
    }
}
