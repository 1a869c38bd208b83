// SPDX-License-Identifier: Apache-2.0
//! `quoit doctor`. Each process checks its own machine. Under a launcher they then test the links between them, and
//! rank 0 prints what all have found.

mod all_reduce;
mod findings;
mod full;
mod job;
mod links;
mod machine;
mod options;
mod output;
mod session;
mod settings;
mod tree;

use std::process::ExitCode;

use quoit::tools::Setup;
use quoit::{Device, Launcher};

use findings::Check;
use full::RankGroup;
use machine::{Machine, hardware_queues};
pub(crate) use options::Options;
use session::Session;

/// # Safety
/// The process has no other thread.
pub(crate) unsafe fn run(options: Options) -> ExitCode {
    let launcher = Launcher::detect();
    let session = match Session::new(options, launcher.clone().unwrap_or_default()) {
        Ok(session) => session,
        Err(error) => return crate::exit::failure(&error),
    };
    if let Err(error) = launcher {
        session.add(Check::Job.error(error).advise("correct the launcher's variables, or unset them"));
    }
    // SAFETY: the only other thread is the session's watchdog, which reads no variable.
    let Some((setup, can_meet)) = (unsafe { settings::check(session) }) else { return session.publish().into() };
    let machine = machine::check(session, &setup);
    match session.launcher() {
        Some(launcher) if can_meet && machine.has_interface => {
            return job::check(session, launcher, &setup, &machine).into();
        }
        Some(_) => session.add(Check::Job.error("it did not join the job, as it cannot tell which network to use")),
        None => check_alone(session, &setup, &machine),
    }
    session.publish().into()
}

/// With no launcher: a rank on each GPU, or several on a lone device.
fn check_alone(session: &Session, setup: &Setup, machine: &Machine) {
    let devices = match setup.named_device() {
        Some(device) => vec![device],
        // The driver's check has said why there is no GPU.
        None => Device::all_cuda().unwrap_or_else(|_| vec![Device::cpu()]),
    };
    let group = |most: usize| match devices[..] {
        [device] => vec![device; if device.is_cuda() { most.min(hardware_queues()) } else { most }],
        _ => devices.clone(),
    };
    let works = all_reduce::check_machine(session, &devices, &group(2));
    // Four can pose as two hosts that each have a link within.
    if let Err(error) = full::check(session, &RankGroup::Threads(group(4)), machine, works) {
        session.add(Check::Job.error(format_args!("the checks were cut short: {error:#}")));
    }
}
