// SPDX-License-Identifier: Apache-2.0
//! The process's limits on open files, locked memory and the GPU's hardware queues.

use std::fs;

use crate::doctor::findings::{Check, Finding};
use crate::doctor::output::count;
use crate::variable::variable;

const QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
/// What a process is taken to need besides its connections to other ranks.
const SPARE_FILES: u64 = 128;
/// The capability that lifts the limit on locked memory.
const CAP_IPC_LOCK: u32 = 14;

pub(super) fn check(ranks: usize, uses_rdma: bool, has_gpu: bool) -> Vec<Finding> {
    let [files, locked] = [libc::RLIMIT_NOFILE, libc::RLIMIT_MEMLOCK].map(|resource| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: it writes one `rlimit`, and cannot fail for these resources.
        unsafe { libc::getrlimit(resource, &raw mut limit) };
        limit
    });
    let locked = (locked.rlim_cur != libc::RLIM_INFINITY && !may_lock_any()).then_some(locked.rlim_cur);
    let mut findings = vec![open_files(files.rlim_cur, files.rlim_max, ranks), locked_memory(locked, uses_rdma)];
    findings.extend(queues(variable(QUEUES), has_gpu));
    if variable("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value != "0") {
        let finding = Check::Limits
            .warning("CUDA_LAUNCH_BLOCKING makes every call wait, so one thread cannot drive several ranks");
        findings.push(finding.advise("unset it, unless you are debugging"));
    }
    findings
}

/// How many ranks of this process can share a GPU.
pub(crate) fn hardware_queues() -> usize {
    variable(QUEUES).and_then(|text| text.parse().ok()).filter(|&queues| queues > 0).unwrap_or(8).min(32)
}

fn may_lock_any() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let effective = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    // It counts only in the first user namespace, which maps all ids.
    let is_outermost = fs::read_to_string("/proc/self/uid_map").map_or(true, |map| map.contains("4294967295"));
    is_outermost && effective.is_some_and(|bits| bits >> CAP_IPC_LOCK & 1 != 0)
}

/// Rank 0 has a connection to each rank at the start, and raises its soft limit for that. An all-to-all takes two.
fn open_files(soft: u64, hard: u64, ranks: usize) -> Finding {
    let [to_start, for_all_pairs] = [1, 2].map(|each| each * ranks as u64 + SPARE_FILES);
    let advice = format!("raise `ulimit -n` to {for_all_pairs} or more");
    let job = count(ranks, "rank");
    if hard < to_start {
        Check::Limits
            .error(format_args!("at most {hard} open files, and rank 0 needs {to_start} to start {job}"))
            .advise(advice)
    } else if soft < for_all_pairs {
        Check::Limits
            .warning(format_args!("{soft} open files may be too few for an all-to-all of {job}"))
            .advise(advice)
    } else {
        Check::Limits.ok(format_args!("{soft} open files"))
    }
}

fn locked_memory(limit: Option<u64>, uses_rdma: bool) -> Finding {
    match limit.map(|bytes| bytes >> 10) {
        None => Check::Limits.ok("no limit on locked memory"),
        Some(kib) if uses_rdma => Check::Limits
            .warning(format_args!(
                "{kib} KiB of locked memory, against which RDMA counts its buffers once for each port"
            ))
            .advise("set `ulimit -l unlimited` where the launcher starts the ranks; for Docker, `--ulimit memlock=-1`"),
        Some(kib) => Check::Limits.ok(format_args!("{kib} KiB of locked memory, which only RDMA needs")),
    }
}

fn queues(setting: Option<String>, has_gpu: bool) -> Option<Finding> {
    let advice = format!("set {QUEUES}=32 before CUDA starts");
    let Some(text) = setting else {
        let message = format!("{QUEUES} is unset, so up to 8 ranks of a process can share a GPU");
        return has_gpu.then(|| Check::Limits.ok(message));
    };
    match text.parse::<u8>() {
        Ok(1) => Some(
            Check::Limits.note(format_args!("{QUEUES} is 1, so ranks of a process cannot share a GPU")).advise(advice),
        ),
        Ok(queues @ 2..=32) => has_gpu.then(|| Check::Limits.ok(format_args!("{QUEUES} is {queues}"))),
        _ => Some(Check::Limits.warning(format_args!("{QUEUES} is {text:?}, and not from 1 to 32")).advise(advice)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::findings::Status;

    #[test]
    fn the_need_for_files_grows_with_the_job() {
        let statuses = [448, 449, 3968, 3969].map(|ranks| open_files(1024, 4096, ranks).status);
        assert_eq!(statuses, [Status::Ok, Status::Warning, Status::Warning, Status::Error]);
    }

    #[test]
    fn a_limit_on_locked_memory_matters_only_to_rdma() {
        let statuses = [(Some(65536), true), (Some(65536), false), (None, true)]
            .map(|(limit, rdma)| locked_memory(limit, rdma).status);
        assert_eq!(statuses, [Status::Warning, Status::Ok, Status::Ok]);
    }
}
