// SPDX-License-Identifier: Apache-2.0
//! `ptx-builder CRATE_DIR ARCH OUT.ptx [cargo args...]`, where ARCH is such as `90`.

use cuda_builder::{CudaBuilder, NvvmOption};
use std::process::exit;

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    if args.len() < 3 {
        eprintln!("usage: ptx-builder CRATE_DIR ARCH OUT.ptx [cargo args...]");
        exit(2);
    }
    let arch = match format!("-arch=compute_{}", args[1]).parse() {
        Ok(NvvmOption::Arch(arch)) => arch,
        _ => {
            eprintln!("unknown architecture {}", args[1]);
            exit(2);
        }
    };
    let built = CudaBuilder::new(&args[0])
        .arch(arch)
        // A fused multiply-add rounds once where the CPU device rounds twice.
        .fma_contraction(false)
        .build_args(&args[3..])
        .copy_to(&args[2])
        .build();
    if let Err(e) = built {
        eprintln!("{e}");
        exit(1);
    }
}
