// SPDX-License-Identifier: Apache-2.0
//! FIFOs over proxy links. Rank 0 is a kernel, and rank 1 stands in for its proxy and all beyond that.

use super::rank::{read, write, Rank};
use super::search::TWO_PREEMPTIONS;
use crate::abi::{FifoId, Network, NetworkState, Pool, ProxyRegion, ProxyRequest, NETWORK_SLOTS};
use crate::arch;
use crate::channel::pool::{self, Demand};
use crate::channel::{flush, Fifo, RemoteEnd};
use core::sync::atomic::Ordering::Release;

/// More than there are slots.
const TILES: u64 = NETWORK_SLOTS as u64 + 1;
const PAIR: FifoId = FifoId::Pair(1);
const RANKS: u32 = 3;

fn network(pool_fifos: u32) -> Network {
    let pool = Pool { fifos: pool_fifos as u8, stripes: 1, has_one_for_each_rank: pool_fifos == RANKS };
    // SAFETY: model memory holds zeroes at every address.
    let region = unsafe { ProxyRegion::new(RANKS, RANKS, 1, pool, 0, 0).at(8 << 32, 10 << 32) };
    // SAFETY: likewise.
    let state = unsafe { NetworkState::at(9 << 32, RANKS, 1) };
    Network { region, state, ..Network::default() }
}

fn run_kernel(mut rank: Rank, receives: bool) {
    rank.network = network(RANKS);
    rank.run(|block| {
        let fifo = Fifo::of_remote_pair(block.launch, RemoteEnd { peer: 1, receives, stripe: 0 });
        for step in 0..TILES {
            fifo.wait(block, step)?;
            if receives {
                assert_eq!(read(fifo.slot(step)), step + 1);
            } else {
                write(fifo.slot(step), step + 1);
            }
            fifo.advance(block, step, 8)?;
        }
        flush(block)
    });
}

fn await_request(network: &Network, ticket: u64) -> ProxyRequest {
    loop {
        match network.queue().read(ticket) {
            Some((_, request)) => return request,
            None => arch::pause(0),
        }
    }
}

#[test]
fn the_proxy_reads_a_tile_after_it_is_written_and_before_it_is_refilled() {
    TWO_PREEMPTIONS.ranks(|rank| {
        if rank.index == 0 {
            return run_kernel(rank, false);
        }
        let network = network(RANKS);
        for tile in 1..=TILES {
            let request = await_request(&network, tile - 1);
            assert_eq!((request.amount, read(request.source.address)), (tile, tile));
            // One credit is enough to free a slot.
            if tile == 1 {
                network.region.flag(network.region.peer_count(PAIR, false)).store(tile, Release);
            }
        }
        network.queue().done().store(TILES, Release);
    });
}

#[test]
fn the_proxy_refills_a_slot_only_after_it_is_read() {
    TWO_PREEMPTIONS.ranks(|rank| {
        if rank.index == 0 {
            return run_kernel(rank, true);
        }
        let network = network(RANKS);
        let (region, slots) = (network.region, u64::from(NETWORK_SLOTS));
        let first_slot = region.slot_at(region.pool_slots(1, true));
        let fill = |tile: u64| write(first_slot + (tile - 1) % slots * u64::from(region.pool_tile), tile);
        (1..=slots).for_each(fill);
        region.flag(region.peer_count(PAIR, true)).store(slots, Release);
        assert_eq!(await_request(&network, 0).amount, slots / 2);
        fill(TILES);
        region.flag(region.peer_count(PAIR, true)).store(TILES, Release);
        assert_eq!(await_request(&network, 1).amount, slots);
        network.queue().done().store(2, Release);
    });
}

/// Two peers get a tile each, through a pool of one FIFO. No credit comes, so only the proxy can free the slot.
#[test]
fn borrowed_slots_are_not_refilled_while_the_proxy_sends_from_them() {
    TWO_PREEMPTIONS.ranks(|mut rank| {
        let network = network(1);
        if rank.index == 1 {
            for (ticket, peer) in [(0, 1), (1, 2)] {
                let request = await_request(&network, ticket);
                assert_eq!((request.peer, read(request.source.address)), (peer, peer.into()));
                network.queue().done().store(ticket + 1, Release);
            }
            return;
        }
        rank.network = network;
        rank.run(|block| {
            for peer in [1, 2] {
                // The peer's first FIFO, for message 0.
                network.region.flag(network.region.grant(peer)).store(1, Release);
                let end = RemoteEnd { peer, receives: false, stripe: 0 };
                while !pool::acquire(block, end, Demand { message: 0, is_matched: true, deserves_keeping: true })? {
                    arch::pause(0);
                }
                let fifo = Fifo::of_remote_pair(block.launch, end);
                write(fifo.slot(0), peer.into());
                fifo.advance(block, 0, 8)?;
                pool::release(&network, end);
            }
            flush(block)
        });
    });
}
