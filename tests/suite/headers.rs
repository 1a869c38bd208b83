// SPDX-License-Identifier: Apache-2.0
//! Ranks that disagree about a call all fail, say what differed, and write nothing.

use quoit::{Algorithm, DataType, Error, OnFault};

use crate::support::call::Collective::{AllReduce, AllToAllV, Barrier};
use crate::support::call::{COLLECTIVES, Call, Operator};
use crate::support::*;

/// For each pair, the last of three ranks makes the second call and the others the first.
fn assert_mismatches(algorithm: Algorithm, pairs: &[(Call, Call)]) {
    let config = crowded(algorithm).on_fault(OnFault::Continue);
    let room = pairs.iter().map(|(usual, odd)| 3 * usual.count.max(odd.count)).max().unwrap();
    let mut callers = None;
    for &(usual, odd) in pairs {
        let comms = job(3, &config);
        let callers = callers.get_or_insert_with(|| Caller::for_each(&comms, room.max(1)));
        for ((comm, caller), call) in comms.iter().zip(&*callers).zip([usual, usual, odd]) {
            call.issue_raw(comm, caller).unwrap();
        }
        let errors = errors(&comms);
        comms.iter().zip(&*callers).for_each(|(comm, caller)| caller.stream.finish(comm));

        let (message, context) = (errors[0].to_string(), format!("{algorithm}, {usual} and {odd}: {errors:?}"));
        let is_the_mismatch = |error: &Error| matches!(error, Error::Mismatch { call: 1, .. }) && *error == errors[0];
        assert!(errors.iter().all(is_the_mismatch), "{context}");
        assert!(message.contains(&format!("rank 2 gave {odd}")), "{context}");
        assert!(message.contains(&format!("gave {usual}")), "{context}");
        assert!(callers.iter().all(|caller| caller.holds(&[])), "{context}");
    }
}

/// Tries every collective that `spoil` changes, on every schedule.
fn assert_noticed(spoil: fn(Call) -> Option<Call>) {
    limited(move || {
        let usual = COLLECTIVES.map(|collective| Call::new(collective, 1500));
        let pairs: Vec<_> = usual.into_iter().filter_map(|usual| Some((usual, spoil(usual)?))).collect();
        SCHEDULES.into_iter().for_each(|algorithm| assert_mismatches(algorithm, &pairs));
    });
}

#[test]
fn different_counts() {
    // The counts of an all-to-all with routing are not in its header, and `routing` tests them.
    assert_noticed(|call| {
        (!matches!(call.collective, AllToAllV | Barrier)).then_some(Call { count: call.count + 1, ..call })
    });
}

#[test]
fn different_types_of_one_size() {
    assert_noticed(|call| (call.collective != Barrier).then_some(Call { data_type: DataType::U32, ..call }));
}

#[test]
fn different_operators() {
    assert_noticed(|call| call.collective.reduces().then_some(Call { operator: Operator::Average, ..call }));
}

#[test]
fn different_roots() {
    assert_noticed(|call| call.collective.has_a_root().then_some(Call { root: 2, ..call }));
}

#[test]
fn different_collectives() {
    assert_noticed(|call| {
        Some(Call { collective: COLLECTIVES[(call.collective as usize + 1) % COLLECTIVES.len()], ..call })
    });
}

#[test]
fn counts_that_put_ranks_on_different_schedules() {
    limited(|| {
        let counted = COLLECTIVES.into_iter().filter(|collective| !matches!(collective, AllToAllV | Barrier));
        let pairs: Vec<_> =
            counted.map(|collective| (Call::new(collective, 8), Call::new(collective, 1 << 19))).collect();
        assert_mismatches(Algorithm::Auto, &pairs);
    });
}

#[test]
fn calls_with_no_elements() {
    limited(|| {
        let [sum, barrier] = [AllReduce, Barrier].map(|collective| Call::new(collective, 0));
        let rooted = COLLECTIVES.into_iter().filter(|collective| collective.has_a_root());
        let mut pairs = vec![(Call { count: 1, ..sum }, sum), (sum, barrier)];
        pairs.extend(rooted.map(|collective| Call::new(collective, 0)).map(|call| (call, Call { root: 1, ..call })));
        assert_mismatches(Algorithm::Auto, &pairs);
    });
}
