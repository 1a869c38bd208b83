// SPDX-License-Identifier: Apache-2.0
//! Unpacks the checked-in PTX of the tests' kernels.

use std::fs::File;
use std::io;
use std::path::PathBuf;

fn main() -> io::Result<()> {
    let out = PathBuf::from(std::env::var_os("OUT_DIR").ok_or_else(|| io::Error::other("OUT_DIR is not set"))?);
    for (packed, name) in [("kernels/ptx/sm_70.ptx.gz", "kernels.ptx"), ("frozen/version_1.ptx.gz", "version_1.ptx")] {
        println!("cargo::rerun-if-changed={packed}");
        io::copy(&mut flate2::read::GzDecoder::new(File::open(packed)?), &mut File::create(out.join(name))?)?;
    }
    Ok(())
}
