// SPDX-License-Identifier: Apache-2.0
//! `cargo xtask`: quoit's development tasks. `docs/toolchain.md` is the manual.

mod api;
mod bundle;
mod cargo;
mod chaos;
mod fingerprint;
mod install;
mod layers;
mod process;
mod ptx;
mod rdma;
mod report;
mod speed;
mod toolchain;
mod wheel;

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::toolchain::Toolchain;

/// quoit's development tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the kernel toolchain, unless it is in the cache, and print its folder
    Toolchain {
        /// Fetch only ptxas, which takes seconds
        #[arg(long)]
        cuda_only: bool,
    },
    /// Rebuild the checked-in PTX from the kernel sources, and lint it
    Ptx {
        /// Rebuild and compare with the checked-in PTX, without replacing it
        #[arg(long, conflicts_with = "assemble")]
        check: bool,
        /// Assemble and lint the checked-in PTX; needs no kernel compiler
        #[arg(long)]
        assemble: bool,
        /// Do that for a kernel crate of your own, whose PTX goes in PATH/ptx
        #[arg(long = "crate", value_name = "PATH")]
        user_crate: Option<PathBuf>,
    },
    /// Install `quoit`, and libnccl.so.2 with its header, pkg-config file and CMake package
    Install(install::Options),
    /// Build a wheel with the Python package, libnccl and `quoit`, and print its path
    Wheel(wheel::Options),
    /// Put the GPU tests, the examples, `quoit`, `report`, `chaos` and libnccl in a folder, with scripts that run them
    Bundle {
        /// Where to put them; other files there are left alone
        dir: PathBuf,
        /// Leave out all that the checks of libnccl do not need
        #[arg(long)]
        nccl_only: bool,
    },
    /// Run random calls on real processes while killing, stopping, aborting and dropping them
    #[command(disable_help_flag = true)]
    Chaos {
        /// `--gpu` to build for the GPU, and the options that `cargo xtask chaos --help` lists
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Test InfiniBand's transport in a virtual machine that has Soft-RoCE devices
    RdmaTest {
        /// Run only the tests whose names hold one of these
        filters: Vec<OsString>,
    },
    /// Rewrite the lists of all that is public, in the folder `api`
    Api(api::Options),
    /// Check that no import goes up a crate's layers, or in a cycle
    Layers {
        /// Check only these, by the name of the package or of its folder
        crates: Vec<String>,
    },
    /// Run the sweeps behind the page on performance, and make its tables and plot
    #[command(disable_help_flag = true)]
    Report {
        /// `--gpu` to build for the GPU, and the options that `cargo xtask report --help` lists
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Print the times that the planner's model expects on 8 to 4,096 GPUs
    Forecast,
    /// Compare a run against NCCL with the stored ratios
    Speed(speed::Options),
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    let root = workspace_root();
    match task {
        Task::Toolchain { cuda_only } => {
            let toolchain = Toolchain::locate(&root)?;
            if cuda_only {
                toolchain.install_cuda()?;
            } else {
                toolchain.install()?;
            }
            println!("{}", toolchain.dir().display());
            Ok(())
        }
        Task::Ptx { check, assemble, user_crate } => {
            let action = match (check, assemble) {
                (true, _) => ptx::Action::Check,
                (_, true) => ptx::Action::Assemble,
                _ => ptx::Action::Update,
            };
            ptx::run(&root, action, user_crate.as_deref())
        }
        Task::Install(options) => install::run(&root, &options),
        Task::Wheel(options) => wheel::run(&root, &options),
        Task::Bundle { dir, nccl_only } => bundle::create(&root, &dir, nccl_only),
        Task::Chaos { arguments } => chaos::run(&root, &arguments),
        Task::RdmaTest { filters } => rdma::test(&root, &filters),
        Task::Api(options) => api::run(&root, &options),
        Task::Layers { crates } => layers::run(&root, &crates),
        Task::Report { arguments } => report::run(&root, &arguments),
        Task::Forecast => report::run(&root, &["--forecast".into()]),
        Task::Speed(options) => speed::run(&root, &options),
    }
}

/// Asks cargo at run time first, since checkouts that share a target folder share this binary.
fn workspace_root() -> PathBuf {
    let mut dir = env::var_os("CARGO_MANIFEST_DIR").map_or_else(|| env!("CARGO_MANIFEST_DIR").into(), PathBuf::from);
    dir.pop();
    dir
}
