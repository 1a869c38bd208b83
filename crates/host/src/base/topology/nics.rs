// SPDX-License-Identifier: Apache-2.0
//! Which of a machine's NICs a rank takes, for TCP and for RDMA alike.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Distance, PciPlace, numa};

/// An interface, or a port.
#[derive(Clone, Copy)]
pub(crate) struct Nic<'a> {
    /// Its folder in the PCI tree.
    pub(crate) path: Option<&'a Path>,
    pub(crate) mbps: Option<u32>,
}

/// What a NIC is to a GPU, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Nearness {
    /// They are under one PCIe switch.
    Switch,
    /// They are on one socket, or nothing is known.
    Socket,
    /// They are on different ones.
    AcrossSockets,
    /// It is under no switch with the GPU, and has less than half the rate of another such NIC. So it is for management.
    Slow,
}

/// Where a rank is on its machine.
pub(crate) struct Position<'a> {
    sysfs: &'a Path,
    /// None for a rank on the CPU, or if sysfs does not show its GPU.
    gpu: Option<PciDevice>,
    /// All of the machine's, in the order of their addresses, whether or not the job has them.
    gpus: Vec<PciDevice>,
    /// Its place among the machine's ranks.
    index: usize,
}

/// What falls to a rank.
pub(crate) struct Share {
    /// The indices of all NICs: its own, then those of other GPUs, and then the rest, each with the best first.
    pub(crate) order: Vec<usize>,
    /// How many are its own, which is at least one.
    pub(crate) own: usize,
    /// Their rates together, divided among the GPUs that have the same.
    pub(crate) mbps: u32,
}

#[derive(Clone)]
struct PciDevice {
    path: PathBuf,
    place: PciPlace,
    numa_node: Option<usize>,
}

/// The least is the best: by nearness, then by rate, then on the GPU's NUMA node, and then under more of its switches.
type Merit = (Nearness, Reverse<u32>, bool, Reverse<usize>);

/// The folders of the machine's NVIDIA GPUs, in the order of their addresses.
pub fn fitted_gpus(sysfs: &Path) -> Vec<PathBuf> {
    let begins = |path: &Path, file, text| fs::read_to_string(path.join(file)).is_ok_and(|it| it.starts_with(text));
    let all = fs::read_dir(sysfs.join("bus/pci/devices")).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut gpus = Vec::from_iter(all.filter(|path| begins(path, "class", "0x03") && begins(path, "vendor", "0x10de")));
    gpus.sort();
    gpus.iter().filter_map(|path| fs::canonicalize(path).ok()).collect()
}

impl<'a> Position<'a> {
    /// `gpu` is the folder of the rank's, and `index` its place among the machine's ranks.
    pub(crate) fn read(sysfs: &'a Path, gpu: Option<&Path>, index: usize) -> Position<'a> {
        let mut gpus = gpu.map(|_| fitted_gpus(sysfs)).unwrap_or_default();
        gpus.extend(gpu.map(Path::to_path_buf).filter(|own| !gpus.contains(own)));
        let read = |path: &Path| PciDevice::read(sysfs, path);
        Position { sysfs, gpu: gpu.map(read), gpus: gpus.iter().map(|path| read(path)).collect(), index }
    }

    pub(crate) fn has_gpu(&self) -> bool {
        self.gpu.is_some()
    }

    /// That of each of the `nics`.
    pub(crate) fn nearness(&self, nics: &[Nic]) -> Vec<Nearness> {
        merits(self.gpu.as_ref(), &self.locate(nics)).into_iter().map(|merit| merit.0).collect()
    }

    /// GPUs whose best NICs are the same share those out, in the order of their addresses. That does not depend on the job, so
    /// communicators that each have one of a machine's GPUs take different NICs. A rank on the CPU has all of the best, and
    /// neighbours begin at different ones.
    pub(crate) fn share(&self, nics: &[Nic]) -> Option<Share> {
        let nics = self.locate(nics);
        let merits_of = |gpu| merits(gpu, &nics);
        let (own_merits, bests) =
            (merits_of(self.gpu.as_ref()), self.gpus.iter().map(|gpu| best(&merits_of(Some(gpu)))));
        let bests = Vec::from_iter(bests);
        let shares = Vec::from_iter((0..bests.len()).map(|gpu| part_of(gpu, &bests)));
        let own = match self.gpus.iter().position(|gpu| self.gpu.as_ref().is_some_and(|own| own.path == gpu.path)) {
            Some(gpu) => shares[gpu].to_vec(),
            None => {
                let mut all = best(&own_merits);
                let turn = self.index.checked_rem(all.len())?;
                all.rotate_left(turn);
                all
            }
        };
        let first = *own.first()?;
        let sharers = shares.iter().filter(|share| share.contains(&first)).count().max(1) as u32;
        let mbps = own.iter().filter_map(|&nic| nics[nic].1).fold(0, u32::saturating_add) / sharers;
        // Another GPU's NIC is on a rail, which the sender to another rail may need. The rest are often for storage.
        let mut rest = Vec::from_iter((0..nics.len()).filter(|nic| !own.contains(nic)));
        rest.sort_by_key(|nic| (!shares.iter().any(|share| share.contains(nic)), own_merits[*nic], *nic < first));
        Some(Share { own: own.len(), order: [own, rest].concat(), mbps })
    }

    fn locate(&self, nics: &[Nic]) -> Vec<(Option<PciDevice>, Option<u32>)> {
        nics.iter().map(|nic| (nic.path.map(|path| PciDevice::read(self.sysfs, path)), nic.mbps)).collect()
    }
}

impl PciDevice {
    fn read(sysfs: &Path, path: &Path) -> PciDevice {
        PciDevice { path: path.into(), place: PciPlace::read(sysfs, path), numa_node: numa::node_of(path) }
    }
}

fn merits(gpu: Option<&PciDevice>, nics: &[(Option<PciDevice>, Option<u32>)]) -> Vec<Merit> {
    let distance = |nic: &Option<PciDevice>| match gpu.zip(nic.as_ref()) {
        Some((gpu, nic)) => gpu.place.distance_to(nic.place),
        None => Distance::Socket,
    };
    let beyond_switch = nics.iter().filter(|(nic, _)| distance(nic) != Distance::Switch);
    let fastest = beyond_switch.filter_map(|(_, mbps)| *mbps).max().unwrap_or(0);
    let merit = |(nic, mbps): &(Option<PciDevice>, Option<u32>)| {
        // A virtual NIC seldom tells its rate, and is none the worse for that.
        let (mbps, pair) = (mbps.unwrap_or(fastest), gpu.zip(nic.as_ref()));
        let nearness = match distance(nic) {
            Distance::Switch => Nearness::Switch,
            _ if mbps < fastest / 2 => Nearness::Slow,
            Distance::AcrossSockets => Nearness::AcrossSockets,
            _ => Nearness::Socket,
        };
        let depth = pair.filter(|_| nearness == Nearness::Switch).map_or(0, |(gpu, nic)| {
            gpu.path.components().zip(nic.path.components()).take_while(|(one, other)| one == other).count()
        });
        (nearness, Reverse(mbps), pair.is_some_and(|(gpu, nic)| gpu.numa_node != nic.numa_node), Reverse(depth))
    };
    nics.iter().map(merit).collect()
}

fn best(merits: &[Merit]) -> Vec<usize> {
    let least = merits.iter().min();
    (0..merits.len()).filter(|&nic| Some(&merits[nic]) == least).collect()
}

/// What falls to one `gpu`, given the best NICs of each.
fn part_of(gpu: usize, bests: &[Vec<usize>]) -> &[usize] {
    let nics = &bests[gpu];
    let [turn, peers] = [&bests[..gpu], bests].map(|others| others.iter().filter(|other| *other == nics).count());
    match nics.len() {
        0 => &[],
        // In turn, so that a job with only the first few GPUs has all of the NICs.
        count if count <= peers => &nics[turn % count..][..1],
        count => &nics[turn * count / peers..(turn + 1) * count / peers],
    }
}
