// SPDX-License-Identifier: Apache-2.0
//! Which Linux a wheel's programs run on. maturin looks only at the extension.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::process;

/// The part of manylinux's list that Rust's standard library links.
const ALLOWED: [&str; 9] = [
    "ld-linux-aarch64.so.1",
    "ld-linux-x86-64.so.2",
    "libc.so.6",
    "libdl.so.2",
    "libgcc_s.so.1",
    "libm.so.6",
    "libpthread.so.0",
    "librt.so.1",
    "libutil.so.1",
];
/// Rust itself needs glibc 2.17.
const OLDEST_GLIBC: u32 = 17;

/// The tag of the oldest glibc that all of `files` run on. It fails if one links a library that a machine may lack.
pub(super) fn tag(files: &[&Path]) -> Result<String> {
    let mut minor = OLDEST_GLIBC;
    for file in files {
        let dump = process::capture(Command::new("objdump").arg("--private-headers").arg(file))?.stdout;
        let needed = glibc_needed(&String::from_utf8_lossy(&dump));
        minor = minor.max(needed.with_context(|| format!("{} is not fit for a wheel", file.display()))?);
    }
    Ok(format!("manylinux_2_{minor}"))
}

/// The minor version of glibc 2, from what `objdump --private-headers` printed.
fn glibc_needed(dump: &str) -> Result<u32> {
    let mut minor = None;
    for line in dump.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["NEEDED", library] if !ALLOWED.contains(&library) => bail!("it links {library}"),
            [.., version] => {
                let number = version.strip_prefix("GLIBC_2.").and_then(|rest| rest.split('.').next()?.parse().ok());
                minor = minor.max(number);
            }
            [] => {}
        }
    }
    minor.context("it does not link glibc")
}

#[cfg(test)]
mod tests {
    use super::*;

    const DUMP: &str = "Dynamic Section:\n  NEEDED     libc.so.6\n\nVersion References:\n  required from libc.so.6:\n    \
                        0x09691a75 0x00 03 GLIBC_2.2.5\n    0x06969188 0x00 04 GLIBC_2.28\n    0x0d696919 0x00 05 GLIBC_2.9\n";

    #[test]
    fn the_latest_version_is_found_by_number() {
        assert_eq!(glibc_needed(DUMP).unwrap(), 28);
    }

    #[test]
    fn a_library_that_a_machine_may_lack_is_named() {
        let error = glibc_needed(&format!("{DUMP}  NEEDED     libcuda.so.1\n")).unwrap_err();
        assert_eq!(error.to_string(), "it links libcuda.so.1");
    }
}
