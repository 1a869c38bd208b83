// SPDX-License-Identifier: Apache-2.0
//! The `QUOIT_*` variables.

use std::env;

use quoit::Error;
use quoit::tools::Setup;

use super::findings::{Check, Finding};
use super::output;
use super::session::Session;

/// Read by the command and the C library, and not by a communicator.
const OTHERS: [&str; 1] = ["QUOIT_LOG"];
/// Without one of these, ranks would use a network that the user meant them not to.
const NETWORK: [&str; 2] = ["QUOIT_INTERFACE", "QUOIT_ADDRESS"];

/// Reports each bad variable and unsets it, so that the other checks can run. Returns what is left, and whether that
/// is fit to meet other ranks with.
///
/// # Safety
/// No other thread reads the environment.
pub(super) unsafe fn check(session: &Session) -> Option<(Setup, bool)> {
    session.begin(Check::Settings, "reading the settings", 1);
    let (mut known, mut nccl) = (Vec::new(), Vec::new());
    let mut variables: Vec<_> = env::vars_os().collect();
    variables.sort();
    for (name, value) in variables {
        let (name, value) = (name.to_string_lossy().into_owned(), value.to_string_lossy().trim().to_owned());
        match name.as_str() {
            _ if value.is_empty() => {}
            "QUOIT_SECRET" => known.push((name, "(hidden)".into())),
            other if names().any(|it| it == other) => known.push((name, value)),
            other if other.to_uppercase().starts_with("QUOIT_") => session.add(unknown(other)),
            other if other.starts_with("NCCL_") => nccl.push(name),
            _ => {}
        }
    }
    if !nccl.is_empty() {
        let names = output::list(nccl);
        session.add(Check::Settings.note(format_args!("only libnccl reads {names}; these checks go by QUOIT_* alone")));
    }

    let mut can_meet = true;
    let all = known.len();
    let setup = loop {
        match Setup::from_env() {
            Ok(setup) => break setup,
            Err(error @ Error::InvalidSetting { variable, .. }) if known.iter().any(|(name, _)| name == variable) => {
                session.add(
                    Check::Settings.error(error).advise("correct it or unset it; the other checks ran without it"),
                );
                known.retain(|(name, _)| name != variable);
                can_meet &= !NETWORK.contains(&variable);
                // SAFETY: passed on to the caller.
                unsafe { env::remove_var(variable) };
            }
            Err(error) => {
                session.add(Check::Settings.error(error).advise("correct it, as no other check can run"));
                return None;
            }
        }
    };
    if all == 0 {
        session.add(Check::Settings.ok("all are at their defaults"));
    } else if !known.is_empty() {
        let settings: Vec<_> = known.iter().map(|(name, value)| format!("{name}={value}")).collect();
        session.add(Check::Settings.ok(settings.join(", ")));
    }
    Some((setup, can_meet))
}

fn names() -> impl Iterator<Item = &'static str> {
    Setup::VARIABLES.iter().copied().chain(OTHERS)
}

/// The value is not shown, as it may be a secret under a misspelt name.
fn unknown(name: &str) -> Finding {
    let finding = Check::Settings.warning(format_args!("{name} is not one of quoit's settings, and does nothing"));
    let capitals = name.to_uppercase();
    match names().map(|known| (strsim::damerau_levenshtein(known, &capitals), known)).min() {
        Some((..=3, nearest)) => finding.advise(format_args!("did you mean {nearest}?")),
        _ => finding.advise("unset it"),
    }
}
