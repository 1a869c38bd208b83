// SPDX-License-Identifier: Apache-2.0
//! Keeping threads, and so the pages that they first touch, on the NUMA node of a GPU.

use std::fs;
use std::path::Path;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The NUMA node of a PCI device.
#[derive(Clone, Copy)]
pub(crate) struct NumaNode {
    pub(crate) number: usize,
    cpus: CpuSet,
}

/// The number of the node of the `device` with this folder. The file has -1 if there is none.
pub(super) fn node_of(device: &Path) -> Option<usize> {
    fs::read_to_string(device.join("numa_node")).ok()?.trim().parse().ok()
}

impl NumaNode {
    /// That of the `device` with this folder.
    pub(crate) fn of(device: &Path) -> Option<NumaNode> {
        let (number, mut cpus) = (node_of(device)?, CpuSet::new());
        for range in fs::read_to_string(device.join("local_cpulist")).ok()?.trim().split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            (first.parse().ok()?..=last.parse::<usize>().ok()?.min(CpuSet::MAX_CPU - 1)).for_each(|cpu| cpus.set(cpu));
        }
        Some(NumaNode { number, cpus })
    }

    /// Confines the calling thread to those of its CPUs that are on this node, and returns all that it had. If none is, a
    /// launcher has put it elsewhere, and it stays there.
    pub(crate) fn confine_thread(&self) -> Option<CpuSet> {
        let (allowed, mut local) = (sched_getaffinity(None).ok()?, CpuSet::new());
        (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu) && self.cpus.is_set(cpu)).for_each(|cpu| local.set(cpu));
        // The kernel refuses an empty set.
        sched_setaffinity(None, &local).ok().map(|()| allowed)
    }

    /// Does `work` on the node of `device`, if that has one. Unlike a memory policy, this is allowed in containers.
    #[cfg(any(feature = "cuda", test))]
    pub(crate) fn visit<T>(device: Option<&Path>, work: impl FnOnce() -> T) -> T {
        let before = device.and_then(NumaNode::of).and_then(|node| node.confine_thread());
        let outcome = work();
        // It fails only if all of those CPUs have been taken from the process meanwhile.
        let _ = before.map(|before| sched_setaffinity(None, &before));
        outcome
    }
}

#[test]
fn a_visit_keeps_to_the_node_s_cpus_unless_the_thread_may_use_none_of_them() {
    let cpus = || Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&cpu| sched_getaffinity(None).unwrap().is_set(cpu)));
    let (all, device) = (cpus(), tempfile::tempdir().unwrap());
    let last = all[all.len() - 1];
    for (node, list, expected) in [
        ("1\n", format!("{last}-{},99999\n", last + 3), vec![last]),
        ("1\n", format!("{}\n", last + 1), all.clone()),
        ("-1\n", format!("{last}\n"), all.clone()),
        ("0\n", "\n".into(), all.clone()),
    ] {
        fs::write(device.path().join("numa_node"), node).unwrap();
        fs::write(device.path().join("local_cpulist"), &list).unwrap();
        assert_eq!((NumaNode::visit(Some(device.path()), cpus), cpus()), (expected, all.clone()), "{list}");
    }
}
