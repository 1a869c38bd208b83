// SPDX-License-Identifier: Apache-2.0
//! Ranks that disagree about a call all fail, say what differed, and write nothing.

use quoit::{Algorithm, DataType, Error, OnFault, Op};

use quoit_tests::call::Collective::{AllGather, AllReduce, AllToAll, AllToAllV, Barrier, Broadcast, ReduceScatter};
use quoit_tests::call::{COLLECTIVES, Call, Operator};
use quoit_tests::*;

/// For each pair, the last of three ranks makes the second call and the others the first.
fn assert_mismatches(algorithm: Algorithm, pairs: &[(Call, Call)]) {
    let config = crowded(algorithm).on_fault(OnFault::Continue);
    let room = pairs.iter().map(|(usual, odd)| 3 * usual.count.max(odd.count)).max().unwrap();
    let mut callers = None;
    for &(usual, odd) in share_of(pairs) {
        let comms = job(3, &config);
        let callers = callers.get_or_insert_with(|| Caller::for_each(&comms, room.max(1)));
        comms.in_turn(|comm| [usual, usual, odd][comm.rank()].issue_raw(comm, &callers[comm.rank()]).unwrap());
        let errors = errors(&comms);
        comms.iter().zip(callers.iter()).for_each(|(comm, caller)| caller.stream.finish(comm));

        let context = format!("{algorithm}, {usual} and {odd}: {errors:?}");
        for error in &errors {
            assert!(matches!(error, Error::Mismatch { call: 1, .. }), "{context}");
            assert!(error.to_string().contains(&format!("rank 2 gave {odd}")), "{context}");
            assert!(error.to_string().contains(&format!("gave {usual}")), "{context}");
        }
        assert!(all_alike(&errors), "{context}");
        assert!(callers.iter().all(|caller| caller.holds(&[])), "{context}");
    }
}

/// Tries every collective that `spoil` changes, on every schedule.
fn assert_noticed(spoil: fn(Call) -> Option<Call>) {
    let usual = COLLECTIVES.map(|collective| Call::new(collective, 1500));
    let pairs: Vec<_> = usual.into_iter().filter_map(|usual| Some((usual, spoil(usual)?))).collect();
    SCHEDULES.into_iter().for_each(|algorithm| assert_mismatches(algorithm, &pairs));
}

#[test]
fn different_counts() {
    // The counts of an all-to-all with routing are not in its header, and `routing` tests them.
    anywhere(|| {
        assert_noticed(|call| {
            (!matches!(call.collective, AllToAllV | Barrier)).then_some(Call { count: call.count + 1, ..call })
        })
    });
}

#[test]
fn different_types_of_one_size() {
    anywhere(|| {
        assert_noticed(|call| (call.collective != Barrier).then_some(Call { data_type: DataType::U32, ..call }))
    });
}

#[test]
fn different_operators() {
    anywhere(|| {
        assert_noticed(|call| call.collective.reduces().then_some(Call { operator: Operator::Average, ..call }))
    });
}

#[test]
fn different_roots() {
    anywhere(|| assert_noticed(|call| call.collective.has_a_root().then_some(Call { root: 2, ..call })));
}

#[test]
fn different_collectives() {
    anywhere(|| {
        assert_noticed(|call| {
            Some(Call { collective: COLLECTIVES[(call.collective as usize + 1) % COLLECTIVES.len()], ..call })
        })
    });
}

#[test]
fn counts_that_put_ranks_on_different_schedules() {
    sampled(|| {
        let counted = COLLECTIVES.into_iter().filter(|collective| !matches!(collective, AllToAllV | Barrier));
        let pairs: Vec<_> =
            counted.map(|collective| (Call::new(collective, 8), Call::new(collective, 1 << 19))).collect();
        assert_mismatches(Algorithm::Auto, &pairs);
    });
}

/// The odd host rides with the headers while the others fill their FIFOs, or the other way round. Rank 1 is no gateway.
#[test]
fn a_host_on_another_schedule_is_named_wherever_it_is_in_the_tree() {
    limited(|| {
        let hosts = "aabcde";
        let collectives = [AllReduce, AllGather, ReduceScatter, Broadcast, AllToAll];
        for (index, odd_host) in (0..10).zip("abcde".chars().cycle()) {
            let counts = if index < 5 { [8, 1 << 17] } else { [1 << 17, 8] };
            let [usual, odd] = counts.map(|count| Call::new(collectives[(index + index / 5) % 5], count));
            let comms = posing(hosts, |_| config().on_fault(OnFault::Continue));
            let callers = Caller::for_each(&comms, hosts.len() << 17);
            let call_of = |rank: usize| if hosts[rank..].starts_with(odd_host) { odd } else { usual };
            comms.in_turn(|comm| call_of(comm.rank()).issue_raw(comm, &callers[comm.rank()]).unwrap());
            let errors = errors(&comms);
            comms.iter().zip(callers.iter()).for_each(|(comm, caller)| caller.stream.finish(comm));

            let (message, context) = (errors[0].to_string(), format!("{odd_host}, {usual} and {odd}: {errors:?}"));
            assert!(matches!(errors[0], Error::Mismatch { call: 1, .. }) && all_alike(&errors), "{context}");
            assert!(
                message.contains(&format!("gave {odd}")) && message.contains(&format!("gave {usual}")),
                "{context}"
            );
            assert!(callers.iter().all(|caller| caller.holds(&[])), "{context}");
        }
    });
}

#[test]
fn calls_with_no_elements() {
    anywhere(|| {
        let [sum, barrier] = [AllReduce, Barrier].map(|collective| Call::new(collective, 0));
        let rooted = COLLECTIVES.into_iter().filter(|collective| collective.has_a_root());
        let mut pairs = vec![(Call { count: 1, ..sum }, sum), (sum, barrier)];
        pairs.extend(rooted.map(|collective| Call::new(collective, 0)).map(|call| (call, Call { root: 1, ..call })));
        assert_mismatches(Algorithm::Auto, &pairs);
    });
}

#[test]
fn the_message_shows_what_every_rank_gave() {
    sampled(|| {
        // The last rank comes late, and a machine that stalls for a second leaves it out.
        let messages = || {
            let comms = job(4, &config());
            assert_sums(&comms, 1);
            comms.in_turn(|comm| {
                let op = if comm.rank() == 2 { Op::Max } else { Op::Sum };
                settle();
                comm.all_reduce_in_place(&mut comm.buffer::<f32>(1024).unwrap(), op)
            });
            gather(errors(&comms).iter().map(Error::to_string))
        };
        let expected =
            ["call 2: rank 2 gave all_reduce(1024 x f32, max), ranks 0-1, 3 gave all_reduce(1024 x f32, sum)"; 4];
        assert_eq!(Some(messages()).filter(|got| *got == expected).unwrap_or_else(messages), expected);
    });
}

#[test]
fn ranks_that_never_come_do_not_hide_a_mismatch_within_a_host() {
    anywhere(|| {
        let comms = job(4, &config());
        let _results = [0, 1].map(|rank| comms.on(rank, |comm| sum_ramp(comm, rank + 1).unwrap()));
        for error in errors(&comms[..2]) {
            assert!(matches!(error, Error::Mismatch { call: 1, .. }), "{error}");
        }
    });
}
