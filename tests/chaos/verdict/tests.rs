// SPDX-License-Identifier: Apache-2.0
//! Each check fails when a good round is doctored.

use std::time::Duration;

use super::*;
use crate::plan::Strike;

fn failed(cause: Cause, text: &str) -> Report {
    Report::Failed { error: Complaint { cause, text: text.into() }, at: Duration::ZERO }
}

fn out(cause: Cause) -> Report {
    Report::Out(Complaint { cause, text: String::new() })
}

fn shrunk(members: &[usize], completed: u64, agreed: u64) -> Report {
    Report::Shrunk { members: members.into(), completed, agreed }
}

/// Judges a round in which rank 2 of 3 fell silent, once `doctor` has changed the ranks' reports.
fn judged(fault: Fault, doctor: impl FnOnce(&mut [Vec<Report>; 3])) -> Result<Vec<usize>> {
    let survivor = |completed| {
        vec![failed(Cause::Lost(2), "silent"), shrunk(&[0, 1], completed, 7), Report::Finished { members: vec![0, 1] }]
    };
    let mut journals = [survivor(7), survivor(8), vec![out(Cause::Expelled(2))]];
    doctor(&mut journals);
    let strike =
        Strike { fault, victims: vec![2], is_in_recovery: false, delay: Duration::ZERO, length: Duration::ZERO };
    let plan = Plan { strikes: vec![strike], resting: Vec::new(), mends_early: false };
    judge(&plan, &journals.each_ref().map(Vec::as_slice))
}

#[track_caller]
fn assert_caught(fault: Fault, reason: &str, doctor: impl FnOnce(&mut [Vec<Report>; 3])) {
    let message = judged(fault, doctor).unwrap_err().to_string();
    assert!(message.contains(reason), "{message}");
}

#[test]
fn a_good_round_passes() {
    for fault in [Fault::CloseStop, Fault::LongStop, Fault::Partition] {
        assert_eq!(judged(fault, |_| {}).unwrap(), [0, 1]);
    }
}

#[test]
fn errors_must_be_fair_and_alike() {
    assert_caught(Fault::ShortStop, "a false alarm", |_| {});
    assert_caught(Fault::LongStop, "the wrong culprit", |ranks| ranks[0][0] = failed(Cause::Lost(1), "silent"));
    assert_caught(Fault::LongStop, "the wrong culprit", |ranks| ranks[0][0] = failed(Cause::Aborted(2), "silent"));
    assert_caught(Fault::LongStop, "reads differently", |ranks| ranks[0][0] = failed(Cause::Lost(2), "killed"));
    assert_caught(Fault::LongStop, "0 errors", |ranks| ranks[..2].iter_mut().for_each(|rank| _ = rank.remove(0)));
}

#[test]
fn an_error_of_set_up_must_be_fair_too() {
    let setback = |cause| Report::Setback(Complaint { cause, text: String::new() });
    assert!(judged(Fault::LongStop, |ranks| ranks[0].insert(0, setback(Cause::Named(2)))).is_ok());
    let of_other_faults = [Cause::Refused(2), Cause::Network([0, 2]), Cause::OutOfDescriptors];
    for cause in [Cause::Named(1), Cause::Other].into_iter().chain(of_other_faults) {
        assert_caught(Fault::LongStop, "the wrong culprit", |ranks| ranks[0].insert(0, setback(cause)));
    }
}

#[test]
fn survivors_must_agree() {
    assert_caught(Fault::LongStop, "who survived", |ranks| ranks[1][1] = shrunk(&[1], 8, 7));
    assert_caught(Fault::LongStop, "differ on the last call", |ranks| ranks[1][1] = shrunk(&[0, 1], 8, 8));
    assert_caught(Fault::LongStop, "is 6, not 7", |ranks| ranks[1][1] = shrunk(&[0, 1], 6, 7));
    assert_caught(Fault::LongStop, "is 8, not 7", |ranks| ranks[0][1] = shrunk(&[0, 1], 8, 7));
}

#[test]
fn only_the_right_ranks_carry_on() {
    assert_caught(Fault::Partition, "[0, 1, 2] finished", |ranks| ranks[2][0] = Report::Finished { members: vec![2] });
    assert_caught(Fault::Partition, "rank 2 carried on", |ranks| {
        ranks.iter_mut().for_each(|rank| rank.push(Report::Finished { members: vec![0, 1, 2] }));
    });
    assert_caught(Fault::LongStop, "did not learn", |ranks| ranks[2][0] = out(Cause::Minority));
    assert_caught(Fault::LongStop, "rank 0 was left out", |ranks| ranks[0][2] = out(Cause::Minority));
}
