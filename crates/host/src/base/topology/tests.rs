// SPDX-License-Identifier: Apache-2.0
//! Machines described rather than discovered. The planner's tests use them too.

use super::*;

/// Machines of these sizes, with ranks in order, and the links between two GPUs of each.
pub(crate) fn machines(sizes: &[usize], nics: usize, link: impl Fn(usize, usize) -> Option<Link>) -> Topology {
    let places: Vec<_> =
        (0..sizes.len()).flat_map(|machine| (0..sizes[machine]).map(move |gpu| (machine, gpu))).collect();
    let neighbourhoods = neighbourhoods(&places.iter().map(|place| place.0).collect::<Vec<_>>());
    let link =
        |rank: usize, peer| if places[rank].1 == peer { Some(Link::SameGpu) } else { link(places[rank].1, peer) };
    Topology::new(&neighbourhoods, link, |rank| places[rank].1 * nics / sizes[places[rank].0])
}

pub(crate) fn on_a_switch(_: usize, _: usize) -> Option<Link> {
    Some(Link::Nvlink)
}

/// GPU g is bridged to GPU g + 2.
pub(crate) fn bridged_pairs(a: usize, b: usize) -> Option<Link> {
    Some(if a % 2 == b % 2 { Link::Nvlink } else { Link::Pcie })
}

/// Peer access stops at the socket.
pub(crate) fn two_sockets(a: usize, b: usize) -> Option<Link> {
    (a / 4 == b / 4).then_some(Link::Pcie)
}

pub(crate) fn no_peer_access(_: usize, _: usize) -> Option<Link> {
    None
}

fn hosts(topology: &Topology) -> Vec<Vec<usize>> {
    topology.hosts.iter().map(|host| host.ranks.clone()).collect()
}

#[test]
fn a_ring_keeps_bridged_pairs_together() {
    let topology = machines(&[4], 1, bridged_pairs);
    let places =
        [0, 1, 2, 3].map(|rank| topology.hosts[0].ring(rank)).map(|ring| (ring.position, ring.previous, ring.next));
    assert_eq!(places, [(0, 3, 2), (2, 2, 3), (1, 0, 1), (3, 1, 0)]);
    assert_eq!(topology.worst_link(), Link::Pcie);
    assert_eq!(machines(&[4, 4], 1, bridged_pairs).rings(8), [[0, 2, 1, 3, 4, 6, 5, 7]]);
}

#[test]
fn a_lone_rank_is_its_own_neighbour() {
    assert_eq!(
        machines(&[1], 1, on_a_switch).hosts[0].ring(0),
        Ring { position: 0, previous: 0, next: 0, order: [0; 64] }
    );
}

#[test]
fn a_machine_is_split_where_memory_cannot_be_shared() {
    assert_eq!(hosts(&machines(&[8], 1, on_a_switch)), [[0, 1, 2, 3, 4, 5, 6, 7]]);
    assert_eq!(hosts(&machines(&[8], 1, two_sockets)), [[0, 1, 2, 3], [4, 5, 6, 7]]);
    assert_eq!(hosts(&machines(&[3], 1, no_peer_access)), [[0], [1], [2]]);
    let one_way = |a, b| ((a, b) != (2, 0)).then_some(Link::Pcie);
    assert_eq!(hosts(&machines(&[3], 1, one_way)), [vec![0, 1], vec![2]]);
}

#[test]
fn hosts_that_share_host_memory_are_joined_whole_or_not_at_all() {
    let joined = |topology: Topology| {
        topology.hosts.iter().map(|host| (host.ranks.clone(), host.is_through_host())).collect::<Vec<_>>()
    };
    let (sockets, same_machine) = (machines(&[8, 2], 1, two_sockets), |a, b| a / 8 == b / 8);
    let [first, second, other] = [(0..4), (4..8), (8..10)].map(|ranks| (Vec::from_iter(ranks), false));
    assert_eq!(joined(sockets.through_host(same_machine, |_| false)), [(Vec::from_iter(0..8), true), other.clone()]);
    let with_a_gap = |a, b| same_machine(a, b) && (a, b) != (5, 2);
    assert_eq!(joined(sockets.through_host(with_a_gap, |_| false)), [first, second, other]);

    let pair = machines(&[2], 1, bridged_pairs);
    assert_eq!(joined(pair.through_host(|_, _| true, |_| true)), [(vec![0, 1], true)]);
    assert_eq!(joined(pair.through_host(|a, _| a == 0, |_| true)), [(vec![0, 1], false)]);
}

#[test]
fn ranks_are_grouped_by_machine_in_any_order() {
    assert_eq!(neighbourhoods(&["b", "a", "b", "a", "b"]), [vec![1, 3], vec![0, 2, 4]]);
    let sizes = |ranks| neighbourhoods(&vec![(); ranks]).iter().map(Vec::len).collect::<Vec<_>>();
    assert_eq!((sizes(64), sizes(65)), (vec![64], vec![32, 32, 1]));
}

#[test]
fn there_is_a_ring_for_each_nic_and_each_crosses_every_host_once() {
    for (sizes, nics) in [(&[8, 8, 8, 8][..], 8), (&[8, 8], 2), (&[8, 3, 1], 4)] {
        let topology = machines(sizes, nics, on_a_switch);
        let rings = topology.rings(8);
        assert_eq!((rings.len(), topology.rings(1).len()), (nics, 1));
        for (number, ring) in rings.iter().enumerate() {
            let legs: Vec<_> = ring.chunk_by(|&a, &b| topology.find(a).0 == topology.find(b).0).collect();
            assert_eq!(legs.len(), sizes.len());
            for (leg, host) in legs.iter().zip(&topology.hosts) {
                assert!(leg.len() == host.ranks.len() && host.ranks.iter().all(|rank| leg.contains(rank)));
                assert!(host.ranks.len() < nics || host.nics[topology.find(leg[0]).1] == number);
            }
        }
    }
}
