// SPDX-License-Identifier: Apache-2.0
//! Unpacks the checked-in PTX and, if `ptxas` is at hand, assembles it, which spares the program
//! the driver's compile time.

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=ptx");
    #[cfg(feature = "cuda")]
    kernels::prepare()?;
    Ok(())
}

#[cfg(feature = "cuda")]
mod kernels {
    use std::path::{Path, PathBuf};
    use std::process::Command;
    use std::{env, fs, io, thread};

    /// Each kind of GPU that gets machine code, the PTX that it is made from, and the build of the kernels.
    const CUBINS: [(u32, u32, &str); 9] = [
        (70, 70, ""),
        (80, 70, ""),
        (90, 90, ""),
        (100, 90, ""),
        (120, 90, ""),
        (80, 70, "_through_host"),
        (90, 90, "_through_host"),
        (100, 90, "_through_host"),
        (120, 90, "_through_host"),
    ];

    pub(crate) fn prepare() -> io::Result<()> {
        let out = PathBuf::from(env::var_os("OUT_DIR").ok_or_else(|| io::Error::other("OUT_DIR is not set"))?);
        let (assemblers, chosen) = (assemblers(), chosen_generations());
        let packed = fs::read("ptx/kernels.lzma")?;
        let all = io::read_to_string(lzma_rust2::LzmaReader::new_mem_limit(&packed[..], u32::MAX, None)?)?;
        for (name, ptx) in all.split_terminator('\0').filter_map(|file| file.split_once('\n')) {
            fs::write(out.join(name), ptx)?;
        }
        let build = |(target, source, kind): (u32, u32, &str)| {
            let ptx = out.join(format!("sm_{source}{kind}.ptx"));
            let cubin = out.join(format!("sm_{target}{kind}.cubin"));
            if chosen.is_empty() || chosen.contains(&(target / 10)) {
                if assemblers.iter().any(|ptxas| assemble(ptxas, &ptx, target, &cubin)) {
                    return Ok(());
                }
                println!(
                    "cargo::warning=no ptxas assembled for sm_{target}{kind}, so first use there will take seconds"
                );
            }
            // An empty file leaves the work to the driver.
            fs::write(cubin, [])
        };
        // Each takes up to half a minute.
        thread::scope(|scope| {
            let builds = CUBINS.map(|cubin| scope.spawn(move || build(cubin)));
            builds
                .into_iter()
                .try_for_each(|build| build.join().map_err(|_| io::Error::other("assembling panicked"))?)
        })
    }

    /// The major versions in CMake's variable, as in `86;90a-real`. Its `all` and `native` name none, and so exclude none.
    fn chosen_generations() -> Vec<u32> {
        println!("cargo::rerun-if-env-changed=CUDAARCHS");
        let text = env::var("CUDAARCHS").unwrap_or_default();
        let numbers = text.split(|letter: char| !letter.is_ascii_digit()).filter_map(|number| number.parse().ok());
        numbers.filter(|&arch: &u32| arch >= 10).map(|arch| arch / 10).collect()
    }

    fn assemblers() -> Vec<PathBuf> {
        let in_toolkit = |variable| {
            println!("cargo::rerun-if-env-changed={variable}");
            let toolkits = env::var_os(variable).unwrap_or_default();
            Vec::from_iter(env::split_paths(&toolkits).map(|root| root.join("bin/ptxas")))
        };
        let usual = ["ptxas", "/usr/local/cuda/bin/ptxas"].map(PathBuf::from);
        ["CUDA_LIBRARY_PATH", "CUDA_PATH"].into_iter().flat_map(in_toolkit).chain(usual).collect()
    }

    fn assemble(ptxas: &Path, ptx: &Path, target: u32, cubin: &Path) -> bool {
        let run = Command::new(ptxas).arg(format!("-arch=sm_{target}")).arg(ptx).arg("-o").arg(cubin).output();
        run.is_ok_and(|output| output.status.success())
    }
}
