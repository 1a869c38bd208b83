// SPDX-License-Identifier: Apache-2.0
//! The one error that all ranks give for a fault.
//!
//! A rank that can explain a failed call reports, and so does each rank that hears of that, once. The root cause is a
//! function of all reports, so it is the same everywhere.

use super::fault::{Fault, FaultKind};
use super::progress::Progress;
use super::ranks::RankTable;

/// The first finding, with what the other reports add to it. None if no report has a finding.
pub(super) fn root_cause(ranks: &RankTable) -> Option<Fault> {
    let mut fault = ranks.first_finding()?.fault.clone();
    let progress = |rank| ranks.report(rank).map(|report| &report.progress);
    let has_begun = |rank| progress(rank).is_some_and(|progress| progress.begun >= fault.call);
    match &mut fault.kind {
        FaultKind::Mismatch { headers, placements, set_ups } => {
            let has_set_ups = !set_ups.is_empty();
            for (rank, report) in ranks.reports() {
                if let Some(name) = report.progress.set_up.as_ref().filter(|_| has_set_ups && !has_begun(rank)) {
                    set_ups.insert(rank, name.clone());
                }
                if let Some((_, words)) = report.header.filter(|&(call, _)| call == fault.call) {
                    headers.insert(rank, words);
                    placements.extend(report.placement.map(|placement| (rank, placement)));
                }
            }
        }
        FaultKind::Timeout { missing, .. } | FaultKind::Aborted { missing, .. } if fault.is_partial => {
            *missing = (0..ranks.size).filter(|&rank| !has_begun(rank)).collect();
        }
        _ => {}
    }
    if let FaultKind::Timeout { missing, last_calls, .. } = &mut fault.kind {
        let describe = |&rank| progress(rank).map_or_else(|| ranks.describe_silence(rank), Progress::describe);
        *last_calls = missing.iter().map(describe).collect();
    }
    Some(fault)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::notice::{Finding, Report};
    use super::*;

    fn unaware(begun: u64) -> Report {
        let progress = Progress { begun, finished: begun, ..Progress::default() };
        Report { finding: None, header: None, placement: None, progress }
    }

    fn found(finder: usize, call: u64, kind: FaultKind) -> Report {
        let fault = Fault { call, kind, is_partial: true };
        Report { finding: Some(Finding { finder, call, fault }), ..unaware(call) }
    }

    #[test]
    fn the_root_cause_does_not_depend_on_the_order_of_the_reports() {
        let reports = [(5, 0), (4, 1), (4, 2)].map(|(call, rank)| found(rank, call, FaultKind::Overlap { rank }));
        for order in [[0, 1, 2], [2, 1, 0], [2, 0, 1]] {
            let mut ranks = RankTable::new(4);
            ranks.set_disconnected(3);
            for rank in order {
                assert!(!ranks.are_all_heard());
                ranks.add_report(rank, reports[rank].clone());
            }
            assert!(ranks.are_all_heard());
            assert_eq!(root_cause(&ranks), reports[1].clone().finding.map(|finding| finding.fault));
        }
    }

    #[test]
    fn a_timeout_names_the_ranks_that_are_behind_or_silent() {
        let timeout = |missing, last_calls| FaultKind::Timeout { timeout: Duration::ZERO, missing, last_calls };
        let mut ranks = RankTable::new(4);
        ranks.add_report(1, found(1, 7, timeout(Vec::new(), Vec::new())));
        ranks.add_report(0, unaware(6));
        ranks.add_report(2, unaware(7));
        let last_calls = vec!["none".into(), "unknown, as it does not answer".into()];
        assert_eq!(root_cause(&ranks).unwrap().kind, timeout(vec![0, 3], last_calls));
    }

    #[test]
    fn a_mismatch_takes_the_headers_of_its_own_call_from_all_reports() {
        let mismatch = |headers| FaultKind::Mismatch { headers, placements: [].into(), set_ups: [].into() };
        let mut ranks = RankTable::new(4);
        ranks.add_report(0, found(0, 7, mismatch([(0, [1, 0]), (1, [2, 0])].into())));
        ranks.add_report(1, unaware(7));
        ranks.add_report(2, Report { header: Some((7, [3, 0])), ..unaware(7) });
        ranks.add_report(3, Report { header: Some((6, [4, 0])), ..unaware(6) });
        assert_eq!(root_cause(&ranks).unwrap().kind, mismatch([(0, [1, 0]), (1, [2, 0]), (2, [3, 0])].into()));
    }
}
