// SPDX-License-Identifier: Apache-2.0
//! A user's kernel that the first release compiled keeps working. The CPU can run only today's build of it.

use std::time::Duration;

use quoit::{Communicator, Config, Error, Requirements, Result};
use quoit_test_kernels::Kernel;
use quoit_tests::kernel::Rig;
use quoit_tests::*;

fn rigs(config: &Config, ranks: usize) -> (Job, Held<Rig>) {
    let within_a_host = Requirements::default().barriers(2).channels(2).stamps(2);
    let requirements = within_a_host.proxy_contexts(2).signals(2).counters(2).proxy_barriers(2).queue_depth(4);
    let comms = job_on_two_hosts(ranks, config);
    let frozen = |comm: &Communicator| {
        let ptx = include_str!(concat!(env!("OUT_DIR"), "/version_1.ptx"));
        (comm.rank(), Rig::with_ptx(comm, &requirements, 4096, ptx, &[Kernel::Tour]))
    };
    let rigs = at_once(&comms, frozen).into_iter().collect();
    (comms, rigs)
}

fn tour(comms: &Job, rig: &Rig, awaited: Option<u64>, barrier: u64) -> Result<()> {
    rig.run(&comms[rig.rank], Kernel::Tour, (1, 3), &[awaited.map_or(0, |rank| rank + 1), barrier])
}

#[test]
fn a_kernel_of_version_1_communicates() {
    anywhere(|| {
        let (comms, mut rigs) = rigs(&with_pairs_on_hosts(&config()), 4);
        for round in 1..=3 {
            let word = |rank: usize| 100 * round + rank as u64;
            rigs.iter_mut().for_each(|rig| rig.write(0, 0, &[word(rig.rank)]));
            together();
            assert!(at_once(rigs.iter(), |rig| tour(&comms, rig, None, 1)).iter().all(Result::is_ok));
            for rig in rigs.iter() {
                let (local_peers, before) = (rig.local_peers(4), (rig.rank + 3) % 4);
                let local_peer = local_peers
                    .iter()
                    .rfind(|&&local_peer| local_peer < rig.rank)
                    .or(local_peers.last())
                    .copied()
                    .unwrap();
                assert_eq!(
                    rig.read::<u64>(1, 0, 5),
                    [word(local_peer), word(local_peer), before as u64, word(before), 5 * round]
                );
                let [stamp, rail_size, rail_rank, head, member] = rig.notes(5)[..] else { unreachable!() };
                assert_eq!((stamp, head, member), (round, local_peers[0] as u64, rail_rank));
                assert!(rail_rank < rail_size && rail_size <= 1 + u64::from(local_peers.len() < 4));
            }
        }
    });
}

#[test]
fn a_kernel_of_version_1_gives_up_and_says_why() {
    anywhere(|| {
        let error_of_rank_0 = |config: Config, awaited, barrier, first: fn(&mut Job)| {
            let (mut comms, rigs) = rigs(&config, 2);
            first(&mut comms);
            comms.on(0, |_| tour(&comms, &rigs[0], awaited, barrier).unwrap_err())
        };
        let aborted = error_of_rank_0(config(), Some(1), 1, |comms| _ = comms.on(0, Communicator::abort));
        assert!(matches!(aborted, None | Some(Error::Aborted { rank: 0, .. })), "{aborted:?}");
        let lost = error_of_rank_0(config(), Some(1), 1, |comms| comms.dismiss(1));
        assert!(matches!(lost, None | Some(Error::PeerLost { rank: 1, .. })), "{lost:?}");
        let late = error_of_rank_0(config().timeout(Duration::from_secs(2)), Some(1), 1, |_| {});
        assert!(late.iter().all(|late| matches!(late, Error::Timeout { missing, .. } if *missing == [1])), "{late:?}");
        let wrong = error_of_rank_0(config(), None, 2, |_| {});
        assert!(wrong.iter().all(|wrong| wrong.to_string().contains("used barrier 2, but there are 2")), "{wrong:?}");
    });
}
