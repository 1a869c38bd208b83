// SPDX-License-Identifier: Apache-2.0
//! Judges the driver, the GPUs and the access between them.

use std::env;
use std::path::Path;

use quoit::tools::fitted_gpus;
use quoit_cuda_sys::codes;
use quoit_cuda_sys::driver::Error;

use super::driver::{Access, DriverInfo, Failure, Gpu, OLDEST};
use super::sysfs::attribute;
use crate::doctor::findings::{Check, Finding, Status};
use crate::doctor::output::{count, list};
use crate::text::grouped;

/// Nothing is an error unless a rank `needs_gpu`.
pub(super) fn judge(info: &Result<DriverInfo, Failure>, needs_gpu: bool, sysfs: &Path) -> Vec<Finding> {
    let mut findings = match info {
        Ok(info) if info.gpus.is_empty() => vec![no_gpu("the driver sees no GPU", needs_gpu, sysfs)],
        Ok(info) => {
            let driver = Check::Driver.ok(format_args!("it is for CUDA {}", info.version));
            [vec![driver], judge_gpus(&info.gpus), judge_access(info, sysfs)].concat()
        }
        Err(failure) => vec![judge_failure(failure, needs_gpu, sysfs)],
    };
    if !needs_gpu {
        findings.iter_mut().for_each(|finding| finding.status = finding.status.min(Status::Warning));
    }
    findings
}

fn judge_failure(failure: &Failure, needs_gpu: bool, sysfs: &Path) -> Finding {
    let (error, code) = match failure {
        Failure::Driver(Error::NotLoaded(error)) => {
            return no_gpu(&format!("there is no CUDA driver ({error})"), needs_gpu, sysfs);
        }
        Failure::TooOld(version) => {
            let finding = Check::Driver.error(format_args!("it is for CUDA {version}, and quoit needs {OLDEST}"));
            return finding.advise("install driver 550 or later");
        }
        Failure::Driver(Error::Failed { code: codes::NO_DEVICE, .. }) => {
            return no_gpu("the driver sees no GPU", needs_gpu, sysfs);
        }
        Failure::Driver(error @ Error::Failed { code, .. }) => (error, code),
    };
    Check::Driver.error(error).advise(match *code {
        codes::STUB_LIBRARY => "this libcuda is a toolkit's stub: take its folder out of LD_LIBRARY_PATH",
        codes::SYSTEM_NOT_READY => "on a machine with NVSwitch, start nvidia-fabricmanager, in the driver's version",
        codes::SYSTEM_DRIVER_MISMATCH => {
            "libcuda and the kernel module differ in version: reboot, or remove the stale libcuda"
        }
        codes::COMPAT_NOT_SUPPORTED_ON_DEVICE => {
            "take CUDA's compat folder out of the library path, as this GPU cannot use it"
        }
        _ => "see what `nvidia-smi` and `dmesg` say",
    })
}

fn no_gpu(cause: &str, needs_gpu: bool, sysfs: &Path) -> Finding {
    let fitted = fitted_gpus(sysfs).len();
    if fitted == 0 && !needs_gpu {
        return Check::Driver.note(format_args!("{cause}, so ranks run on the CPU"));
    }
    let finding = Check::Driver.error(format_args!("{cause}; the PCI bus has {}", count(fitted, "NVIDIA GPU")));
    match env::var_os("CUDA_VISIBLE_DEVICES") {
        _ if fitted == 0 => finding.advise("set QUOIT_DEVICE=cpu, or use a machine with a GPU"),
        Some(value) => finding.advise(format_args!("check the driver, and CUDA_VISIBLE_DEVICES, which is {value:?}")),
        None => finding.advise("install NVIDIA's driver or, in a container, pass the GPUs in"),
    }
}

fn judge_gpus(gpus: &[Gpu]) -> Vec<Finding> {
    let model = |gpu: &Gpu| {
        let gib = gpu.bytes as f64 / f64::from(1 << 30);
        let [major, minor] = gpu.capability;
        format!("{}, {gib:.0} GiB, compute capability {major}.{minor}", gpu.name)
    };
    let models = grouped(gpus, |gpu| model(gpu));
    let mut findings =
        Vec::from_iter(models.iter().map(|(model, all)| Check::Gpus.ok(format!("{} x {model}", all.len()))));
    let mut rule = |is_at_fault: fn(&Gpu) -> bool, status, fault: &str, advice: &str| {
        let names: Vec<_> =
            (0..gpus.len()).filter(|&gpu| is_at_fault(&gpus[gpu])).map(|gpu| format!("cuda:{gpu}")).collect();
        if !names.is_empty() {
            findings.push(Check::Gpus.finds(status, format_args!("{}: {fault}", list(names))).advise(advice));
        }
    };
    let hide = "use another GPU, by CUDA_VISIBLE_DEVICES";
    rule(|gpu| gpu.capability[0] < 7, Status::Error, "quoit needs compute capability 7.0 or later", hide);
    rule(|gpu| !gpu.has_pools, Status::Error, "quoit needs stream-ordered memory pools", hide);
    rule(|gpu| gpu.is_prohibited, Status::Error, "the compute mode allows no context", "run `nvidia-smi -c DEFAULT`");
    let (fault, advice) = ("memory cannot be shared, so processes use TCP", "run the ranks as threads of one process");
    rule(|gpu| !gpu.shares_memory, Status::Warning, fault, advice);
    let fault = "kernels have a time limit, which one that waits for a late rank will pass";
    rule(|gpu| gpu.limits_run_time, Status::Warning, fault, "move the display to another GPU");
    let fault = "multi-node NVLink is unsupported, so data between machines goes by the network";
    rule(|gpu| gpu.is_in_cluster, Status::Warning, fault, "keep the ranks that exchange the most on one machine");
    if !cfg!(feature = "cuda") {
        let finding = Check::Gpus.warning("this build lacks the `cuda` feature, so its ranks run on the CPU");
        findings.push(finding.advise("build with `--features cuda`"));
    }
    findings
}

fn judge_access(info: &DriverInfo, sysfs: &Path) -> Vec<Finding> {
    let with = |wanted| info.pairs.iter().filter(move |(_, access)| *access == wanted).map(|(pair, _)| *pair);
    let [none, pcie, nvlink] = [Access::None, Access::Pcie, Access::Nvlink].map(|access| with(access).count());
    let mut findings = Vec::new();
    if none > 0 {
        let pairs = list(with(Access::None).map(|[one, other]| format!("cuda:{one}/cuda:{other}")).collect());
        let finding = Check::PeerAccess
            .warning(format_args!("there is none for {pairs}, so their data goes through host memory"));
        findings.push(finding.advise("see `nvidia-smi topo -p2p r`, and choose GPUs that have it"));
    }
    if pcie + nvlink > 0 {
        findings.push(Check::PeerAccess.ok(format_args!("{} by NVLink, and {pcie} by PCIe", count(nvlink, "pair"))));
    }
    let group = |gpu: usize| sysfs.join("bus/pci/devices").join(&info.gpus[gpu].pci_address).join("iommu_group");
    if with(Access::Pcie).flatten().any(|gpu| attribute(&group(gpu), "type").starts_with("DMA")) {
        let finding =
            Check::PeerAccess.warning("the IOMMU translates addresses, which can slow or lose writes over PCIe");
        findings.push(finding.advise("boot with `iommu=pt`"));
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::super::sysfs::sysfs_with;
    use super::*;
    use crate::doctor::findings::assert_has;

    #[test]
    fn an_unseen_gpu_matters_if_it_is_fitted_or_needed() {
        let unseen = Err(Failure::Driver(Error::Failed { function: "cuInit", code: codes::NO_DEVICE }));
        let bus = |class| sysfs_with([("bus/pci/devices/0/vendor", "0x10de"), ("bus/pci/devices/0/class", class)]);
        let (with_gpu, with_bridge) = (bus("0x030200"), bus("0x068000"));
        assert_has(&judge(&unseen, false, with_bridge.path()), Status::Note, "ranks run on the CPU");
        assert_has(&judge(&unseen, true, with_bridge.path()), Status::Error, "QUOIT_DEVICE=cpu");
        assert_has(&judge(&unseen, false, with_gpu.path()), Status::Warning, "has 1 NVIDIA GPU");
        assert_has(&judge(&unseen, true, with_gpu.path()), Status::Error, "has 1 NVIDIA GPU");
    }

    #[test]
    fn nvlink_that_spans_machines_is_said_to_be_unsupported() {
        let gpus = [false, true].map(|is_in_cluster| Gpu { is_in_cluster, ..Gpu::default() });
        assert_has(&judge_gpus(&gpus), Status::Warning, "cuda:1: multi-node NVLink is unsupported");
    }

    #[test]
    fn a_translating_iommu_matters_only_over_pcie() {
        let gpus = vec![Gpu { pci_address: "0000:0a:00.0".into(), ..Gpu::default() }; 2];
        for (access, mode, warnings) in
            [(Access::Pcie, "DMA-FQ", 1), (Access::Pcie, "identity", 0), (Access::Nvlink, "DMA", 0)]
        {
            let sysfs = sysfs_with([("bus/pci/devices/0000:0a:00.0/iommu_group/type", mode)]);
            let findings = judge_access(
                &DriverInfo { version: OLDEST, gpus: gpus.clone(), pairs: vec![([0, 1], access)] },
                sysfs.path(),
            );
            assert_eq!(findings.iter().filter(|finding| finding.message.contains("IOMMU")).count(), warnings, "{mode}");
        }
    }
}
