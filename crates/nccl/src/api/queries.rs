// SPDX-License-Identifier: Apache-2.0
//! A communicator's shape, its teams, and where peers' windows are.

use std::ffi::c_int;

use quoit::Communicator;

use crate::abi::{self, Address, MAGIC, Properties, Team};
use crate::arguments;
use crate::comm::COMMS;
use crate::export::export;
use crate::failure::{Failure, Result, invalid};
use crate::handles::Handle;
use crate::pointers::{Out, Versioned};
use crate::window::WINDOWS;

export!(
    fn ncclCommCount(comm: Handle, count: Out<c_int>) -> Result<()> {
        count.set("count", Teams::world(COMMS.get(comm)?.made()?).size)
    }

    fn ncclCommUserRank(comm: Handle, rank: Out<c_int>) -> Result<()> {
        rank.set("rank", Teams::world(COMMS.get(comm)?.made()?).rank)
    }

    fn ncclCommCuDevice(comm: Handle, device: Out<c_int>) -> Result<()> {
        device.set("device", COMMS.get(comm)?.placement.ordinal)
    }

    fn ncclCommQueryProperties(comm: Handle, properties: Versioned<Properties>) -> Result<()> {
        let placement = COMMS.get(comm)?.placement;
        let Teams { world, rail, .. } = Teams::of(comm)?;
        let header = properties.header("props", MAGIC);
        let header = header.map_err(|failure| Failure::new(abi::Status::InvalidUsage, failure.message))?;
        properties.write(
            header,
            Properties {
                header,
                rank: world.rank,
                size: world.size,
                cuda_device: placement.ordinal,
                nvml_device: placement.nvml_index().unwrap_or(-1),
                has_device_api: [false; 4],
                gin_type: 0,
                lsa_teams: rail.size,
                has_host_rma: [true, false, false, false],
                railed_gin_type: [0; 2],
                hash: COMMS.get(comm)?.made()?.properties().id(),
                device_api_details: [0; 11],
            },
        );
        Ok(())
    }

    fn ncclTeamWorld(comm: Handle) -> Result<Team> {
        Ok(Teams::of(comm)?.world)
    }

    fn ncclTeamLsa(comm: Handle) -> Result<Team> {
        Ok(Teams::of(comm)?.lsa)
    }

    fn ncclTeamRail(comm: Handle) -> Result<Team> {
        Ok(Teams::of(comm)?.rail)
    }

    fn ncclTeamRankToWorld(comm: Handle, team: Team, member: c_int) -> Result<c_int> {
        Ok(translate(member, team, Teams::of(comm)?.world))
    }

    fn ncclTeamRankToLsa(comm: Handle, team: Team, member: c_int) -> Result<c_int> {
        Ok(translate(member, team, Teams::of(comm)?.lsa))
    }

    fn ncclGetLsaDevicePointer(window: Handle, offset: usize, member: c_int, pointer: Out<Address>) -> Result<()> {
        let peer = |Teams { world, lsa, .. }| {
            arguments::rank("member of the LSA team", member, lsa.size as usize)
                .map(|_| Some(translate(member, lsa, world)))
        };
        pointer.set("outPtr", locate(window, offset, peer)?)
    }

    fn ncclGetPeerDevicePointer(window: Handle, offset: usize, peer: c_int, pointer: Out<Address>) -> Result<()> {
        let peer = |Teams { world, .. }| arguments::rank("peer", peer, world.size as usize).map(|_| Some(peer));
        pointer.set("outPtr", locate(window, offset, peer)?)
    }

    // Null is NCCL's answer too where there is no multicast.
    fn ncclGetLsaMultimemDevicePointer(window: Handle, offset: usize, pointer: Out<Address>) -> Result<()> {
        pointer.set("outPtr", locate(window, offset, |_| Ok(None))?)
    }
);

/// NCCL's teams are regular, where quoit's need not be: all LSA teams are equally large, and their ranks consecutive.
struct Teams {
    world: Team,
    lsa: Team,
    rail: Team,
}

impl Teams {
    fn world(comm: &Communicator) -> Team {
        Team { size: comm.size() as c_int, rank: comm.rank() as c_int, stride: 1 }
    }

    fn of(comm: Handle) -> Result<Teams> {
        Ok(Teams::new(COMMS.get(comm)?.made()?))
    }

    fn new(comm: &Communicator) -> Teams {
        let world = Teams::world(comm);
        let size = lsa_size(comm.properties().hosts()) as c_int;
        let rail = Team { size: world.size / size, rank: world.rank / size, stride: size };
        Teams { world, lsa: Team { size, rank: world.rank % size, stride: 1 }, rail }
    }
}

/// The greatest common divisor of the runs of consecutive ranks on one host.
fn lsa_size<'a>(hosts: impl Iterator<Item = &'a [usize]>) -> usize {
    fn gcd(a: usize, b: usize) -> usize {
        if b == 0 { a } else { gcd(b, a % b) }
    }

    hosts.flat_map(|ranks| ranks.chunk_by(|a, b| a + 1 == *b)).map(<[usize]>::len).fold(0, gcd)
}

/// What `member` of one team is called in another, whose stride is 1.
fn translate(member: c_int, from: Team, to: Team) -> c_int {
    to.rank.wrapping_add(member.wrapping_sub(from.rank).wrapping_mul(from.stride))
}

/// The address of `offset` in the part of the rank that `peer` picks, or 0 if this rank has none for it.
fn locate(window: Handle, offset: usize, peer: impl FnOnce(Teams) -> Result<Option<c_int>>) -> Result<Address> {
    let window = WINDOWS.get(window)?;
    let comm = window.owner.upgrade().ok_or_else(|| invalid!("the window's communicator has been freed"))?;
    let made = window.made()?;
    let peer = peer(Teams::new(comm.made()?))?;
    let peer = peer.map(|peer| peer as usize);
    window.check_range(peer.unwrap_or(comm.made()?.rank()), offset, 1)?;
    Ok(peer.and_then(|peer| made.address_on(peer)).map_or(0, |address| address + offset as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uneven_or_interleaved_hosts_make_smaller_teams() {
        let size = |hosts: &[&[usize]]| lsa_size(hosts.iter().copied());
        assert_eq!([size(&[&[0, 1, 2]]), size(&[&[0, 1, 2, 3], &[4, 5]]), size(&[&[0, 2], &[1, 3]])], [3, 2, 1]);
    }
}
