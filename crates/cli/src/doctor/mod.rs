// SPDX-License-Identifier: Apache-2.0
//! `quoit doctor`. Each process checks its own machine. Under a launcher they then test the links between them, and
//! rank 0 prints what all have found.

mod all_reduce;
mod findings;
mod job;
mod links;
mod machine;
mod output;
mod session;
mod settings;
mod tree;

use std::process::ExitCode;
use std::time::Duration;

use quoit::Launcher;

use findings::Check;
use session::Session;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Prints one JSON object in place of the text.
    #[arg(long)]
    json: bool,
    /// Exits with status 1 on a warning too.
    #[arg(long)]
    strict: bool,
    /// How long the driver, an all-reduce or a link may take before it counts as broken, from 1 s to 1 h.
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = timeout)]
    timeout: Duration,
    /// Against how many other hosts each is tested. The time grows with this, and not with the job.
    #[arg(long, value_name = "COUNT", default_value_t = 7)]
    rounds: u8,
    /// Counts a link as slow below so many Gbit/s, as well as when it is far slower than the others.
    #[arg(long, value_name = "RATE", value_parser = rate)]
    min_gbps: Option<f64>,
}

fn timeout(text: &str) -> Result<Duration, String> {
    let time = quoit::tools::parse_time(text)?;
    let is_allowed = (Duration::from_secs(1)..=Duration::from_secs(3600)).contains(&time);
    is_allowed.then_some(time).ok_or_else(|| "it must be from 1 s to 1 h".into())
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.trim().parse().ok().filter(|rate: &f64| rate.is_finite() && *rate > 0.0);
    rate.ok_or("it must be a number above 0, such as 50 or 2.5")
}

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
        None => all_reduce::check_machine(session, &setup),
    }
    session.publish().into()
}
