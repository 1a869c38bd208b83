// SPDX-License-Identifier: Apache-2.0
//! A wire to a remote rank. Rank 0 is a kernel, and rank 1 stands in for its proxy and all beyond that.

use super::rank::{read, write, Rank};
use super::search::TWO_PREEMPTIONS;
use crate::abi::{FifoId, Network, NetworkState, ProxyRegion, Request, NETWORK_SLOTS};
use crate::arch;
use crate::channel::{RemoteChannel, Wire};
use core::sync::atomic::Ordering::Release;

/// More than there are slots.
const TILES: u64 = NETWORK_SLOTS as u64 + 1;
const TRACK: FifoId = FifoId::Pair(1);

fn network() -> Network {
    // SAFETY: model memory holds zeroes at every address.
    let (region, state) = unsafe { (ProxyRegion::new(2, 1, 0, 0).at(8 << 32), NetworkState::at(9 << 32, 2, 1)) };
    Network { region, state, ..Network::default() }
}

fn run_kernel(mut rank: Rank, receives: bool) {
    rank.network = network();
    rank.run(|block| {
        let wire = Wire::of_far_pair(block.launch, 1, receives);
        for tile in 1..=TILES {
            wire.wait(block)?;
            if receives {
                assert_eq!(read(wire.slot()), tile);
            } else {
                write(wire.slot(), tile);
            }
            wire.advance(block, 8)?;
        }
        RemoteChannel::flush(block)
    });
}

fn await_request(port: ProxyRegion, ticket: u64) -> Request {
    loop {
        match port.request(ticket) {
            Some(request) => return request,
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
        let port = network().region;
        for tile in 1..=TILES {
            let request = await_request(port, tile - 1);
            assert_eq!((request.value, read(request.source)), (tile, tile));
            // One answer is enough to free a slot.
            if tile == 1 {
                port.flag(port.peer_tiles(TRACK, false)).store(tile, Release);
            }
        }
        port.sent().store(TILES, Release);
    });
}

#[test]
fn the_proxy_refills_a_slot_only_after_it_is_read() {
    TWO_PREEMPTIONS.ranks(|rank| {
        if rank.index == 0 {
            return run_kernel(rank, true);
        }
        let (port, slots) = (network().region, u64::from(NETWORK_SLOTS));
        let fill = |tile: u64| {
            write(port.address_of(port.slots(TRACK, true) + (tile - 1) % slots * u64::from(port.pool_tile)), tile)
        };
        (1..=slots).for_each(fill);
        port.flag(port.peer_tiles(TRACK, true)).store(slots, Release);
        assert_eq!(await_request(port, 0).value, slots / 2);
        fill(TILES);
        port.flag(port.peer_tiles(TRACK, true)).store(TILES, Release);
        assert_eq!(await_request(port, 1).value, slots);
        port.sent().store(2, Release);
    });
}
