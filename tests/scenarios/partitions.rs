// SPDX-License-Identifier: Apache-2.0
//! Of two hosts that cannot reach each other only one goes on, however they are cut apart and however they shrink.

use quoit::{Communicator, Error, Result};
use quoit_tests::*;

use crate::silence::watchful;
use crate::survivors::*;

/// A form of shrink, given the error of the last call.
type Shrink = fn(&Communicator, Error) -> Result<Communicator>;

const TO_SURVIVORS: Shrink = |comm, _| comm.shrink_to_survivors();
const BY_NAME: Shrink = |comm, error| leave_out_the_named(error, |excluded| comm.shrink(excluded));
const WITH_CONFIG: Shrink = |comm, error| {
    let config = watchful().host_id(comm.properties().host()[0].to_string());
    leave_out_the_named(error, |excluded| comm.shrink_with(excluded, &config))
};

/// Shrinks away whomever each error names, until a shrink succeeds or names nobody.
fn leave_out_the_named(mut error: Error, shrink: impl Fn(&[usize]) -> Result<Communicator>) -> Result<Communicator> {
    let mut excluded = Vec::new();
    loop {
        match error {
            Error::PeerLost { rank, .. } => excluded.push(rank),
            Error::Bootstrap { missing, .. } if !missing.is_empty() => excluded.extend(missing),
            _ => return Err(error),
        }
        match shrink(&excluded) {
            Err(next) => error = next,
            child => return child,
        }
    }
}

/// The `losers` are the smaller host, or of two equal ones that without rank 0.
fn cut_off(losers: &[usize], cut: fn()) {
    let forms = [[TO_SURVIVORS; 2], [BY_NAME; 2], [TO_SURVIVORS, WITH_CONFIG], [WITH_CONFIG, TO_SURVIVORS]];
    let jobs = forms.map(|_| job(4, &watchful()));
    let winners = Vec::from_iter((0..4).filter(|rank| !losers.contains(rank)));
    jobs.iter().for_each(|comms| assert_sums(comms, COUNT));
    together();
    cut();
    together();
    for (comms, [of_winners, of_losers]) in jobs.iter().zip(forms) {
        let comm = own(comms);
        let (error, has_won) = (sum_until_it_fails(comm), winners.contains(&comm.rank()));
        if has_won {
            assert_lost(&error, losers);
            let child = of_winners(comm, error.clone()).unwrap();
            assert_eq!((child.lineage().unwrap().parent_ranks(), checked_sum(&child)), (&winners[..], Ok(())));
        } else {
            let refusal = of_losers(comm, error.clone()).unwrap_err();
            assert!(matches!(refusal, Error::Minority { size: 4, .. } | Error::Expelled { .. }), "{refusal:?}");
        }
        assert!(all_alike(has_won.then_some(&error).as_slice()), "{error:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn when_packets_are_lost_only_the_majority_or_the_side_of_rank_0_in_a_tie_carries_on() {
    Layout::processes("aaab").in_namespaces(ONE_NIC).run(|| cut_off(&[3], cut_the_link));
    Layout::processes("abbb").in_namespaces(ONE_NIC).run(|| cut_off(&[0], cut_the_link));
    Layout::processes("baab").in_namespaces(ONE_NIC).run(|| cut_off(&[1, 2], cut_the_link));
}

#[test]
#[ignore = "needs root"]
fn a_firewall_that_resets_connections_feigns_no_deaths() {
    Layout::processes("aaab").in_namespaces(ONE_NIC).run(|| cut_off(&[3], reset_connections));
    Layout::processes("abbb").in_namespaces(ONE_NIC).run(|| cut_off(&[0], reset_connections));
    Layout::processes("baab").in_namespaces(ONE_NIC).run(|| cut_off(&[1, 2], reset_connections));
}

#[test]
#[ignore = "needs root"]
fn a_host_that_is_cut_off_is_lost_even_where_pauses_are_allowed() {
    Layout::processes("aab").in_namespaces(ONE_NIC).run(|| {
        let comms = job(3, &watchful().allow_pauses(true));
        assert_sums(&comms, COUNT);
        together();
        cut_the_link();
        assert_lost(&sum_until_it_fails(own(&comms)), if comms.holds(2) { &[0, 1] } else { &[2] });
    });
}
