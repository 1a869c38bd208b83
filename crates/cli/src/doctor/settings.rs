// SPDX-License-Identifier: Apache-2.0
//! The `QUOIT_*` variables, and what NCCL's variables and files add to them.

use std::env;

use quoit::tools::Setup;
use quoit::tools::nccl::{Effect, Variables};
use quoit::{Config, Error};

use super::findings::{Check, Finding};
use super::output;
use super::session::Session;

/// Read by the command and the C library, and not by a communicator.
const OTHERS: [&str; 1] = ["QUOIT_LOG"];
/// Without one of these, ranks would use a network that the user meant them not to.
const NETWORK: [&str; 2] = ["QUOIT_INTERFACE", "QUOIT_ADDRESS"];

/// Reports each bad variable and unsets it, so that the other checks can run, and sets those that libnccl would take from
/// elsewhere. Returns what is left, and whether that is fit to meet other ranks with.
///
/// # Safety
/// No other thread reads the environment.
pub(super) unsafe fn check(session: &Session) -> Option<(Setup, bool)> {
    session.begin(Check::Settings, "reading the settings", 1);
    let nccl = if session.options.ignore_nccl { Variables::default() } else { Variables::read_quietly() };
    session.add_all(nccl.complaints.iter().map(|complaint| Check::Settings.warning(complaint)).collect());
    for (name, value) in nccl.values.iter().filter(|(name, _)| names().any(|known| known == *name)) {
        // SAFETY: passed on to the caller. A file's line with a zero byte has been refused.
        unsafe { env::set_var(name, value) };
    }

    let mut known = Vec::new();
    let mut variables: Vec<_> = env::vars_os().collect();
    variables.sort();
    for (name, value) in variables {
        let (name, value) = (name.to_string_lossy().into_owned(), value.to_string_lossy().trim().to_owned());
        match name.as_str() {
            _ if value.is_empty() => {}
            "QUOIT_SECRET" => known.push((name, "(hidden)".into())),
            other if names().any(|it| it == other) => known.push((name, value)),
            other if other.to_uppercase().starts_with("QUOIT_") => session.add(unknown(other)),
            _ => {}
        }
    }

    let mut can_meet = true;
    let mut has_any = !known.is_empty();
    let mut untranslated = Some(nccl);
    let setup = loop {
        match Setup::from_env() {
            Ok(setup) => match untranslated.take() {
                // SAFETY: passed on to the caller.
                Some(nccl) => has_any |= unsafe { translate(session, &nccl) },
                None => break setup,
            },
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
    if !has_any {
        session.add(Check::Settings.ok("all are at their defaults"));
    } else if !known.is_empty() {
        let settings: Vec<_> = known.iter().map(|(name, value)| format!("{name}={value}")).collect();
        session.add(Check::Settings.ok(settings.join(", ")));
    }
    Some((setup, can_meet))
}

/// Sets the variables of quoit's that NCCL's come to, and tells whether there are any.
///
/// # Safety
/// No other thread reads the environment.
unsafe fn translate(session: &Session, nccl: &Variables) -> bool {
    let (mut settings, mut unknown) = (Vec::new(), Vec::new());
    let _ = nccl.apply(Config::default(), |name, text, effect| {
        let sentence = effect.describe(name, text);
        match effect {
            Effect::Sets(setting, value) => settings.push((setting, value, sentence)),
            Effect::Yields(_) => session.add(Check::Settings.note(sentence)),
            Effect::Unknown => unknown.push(name.to_owned()),
            Effect::WantsPlugin => {
                session.add(Check::Settings.warning(sentence).advise("see `rdma` for what it uses instead"))
            }
            Effect::Refused(_) => session.add(Check::Settings.warning(sentence).advise("correct it or unset it")),
        }
    });
    if !unknown.is_empty() {
        session.add(Check::Settings.note(format_args!("quoit has no setting for {}", output::list(unknown))));
    }
    for (setting, value, sentence) in &settings {
        session.add(Check::Settings.ok(sentence));
        // SAFETY: passed on to the caller.
        unsafe { env::set_var(setting, value) };
    }
    !settings.is_empty()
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
