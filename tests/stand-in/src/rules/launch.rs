// SPDX-License-Identifier: Apache-2.0
//! The memory that one of quoit's kernels will touch. A real GPU would fault where this refuses the launch.

use quoit_kernels::abi::{Header, Launch};

use super::memory::{Access, Memory};
use super::refusal::{INVALID_VALUE, Verdict, fault};
use crate::machine::Gpu;

/// The addresses in a launch.
#[derive(Default)]
pub(crate) struct Addresses {
    /// What only this rank uses, by name.
    pub(super) own: Vec<(&'static str, u64)>,
    /// That of each rank of its host.
    pub(super) scratches: Vec<u64>,
    /// The buffers that it invites those ranks to use.
    pub(super) offered: Vec<u64>,
    /// Tables that say where a window's parts are.
    pub(super) windows: Vec<u64>,
}

impl Addresses {
    pub(crate) fn of(launch: &Launch) -> Addresses {
        // SAFETY: a header is four words.
        let [_, _, offers @ ..] = unsafe { std::mem::transmute::<Header, [u64; 4]>(launch.header) };
        let mut own = vec![("the input", launch.input), ("the output", launch.output), ("the state", launch.state)];
        own.extend(launch.scalar.on_device.then_some(("the scalar", launch.scalar.word)));
        Addresses {
            own,
            scratches: launch.table.iter().copied().take(launch.ranks as usize).collect(),
            // Any other kind of offer has one of its top bits set, and so is nobody's address.
            offered: offers.into(),
            windows: launch.windows.into(),
        }
    }

    pub(crate) fn check(&self, gpu: Gpu, memory: &Memory) -> Verdict {
        for &(what, address) in &self.own {
            memory.require(gpu, Access::Read, address, what)?;
        }
        for (rank, &scratch) in self.scratches.iter().enumerate() {
            memory.require(gpu, Access::Write, scratch, &format!("the scratch of local rank {rank}"))?;
            let Some(peer) = memory.home(scratch).flatten() else { continue };
            if memory.machine.loses_writes(gpu, peer) {
                return fault(
                    INVALID_VALUE,
                    format!("the kernel would hang, as the writes of {gpu} to {peer} are lost"),
                );
            }
            for &buffer in &self.offered {
                memory.require(peer, Access::Read, buffer, &format!("the buffer that {gpu} offers its peers"))?;
            }
        }
        for parts in self.windows.iter().filter_map(|table| memory.tables.get(table)) {
            for (rank, &part) in parts.iter().enumerate() {
                memory.require(gpu, Access::Read, part, &format!("local rank {rank}'s part of a window"))?;
            }
        }
        Ok(())
    }
}
