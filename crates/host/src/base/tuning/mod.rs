// SPDX-License-Identifier: Apache-2.0
//! What plans depend on besides the call and the topology: what links cost, and the knobs that shape a launch.

mod depth;
mod file;
mod knobs;
mod links;
#[cfg(test)]
mod tests;

pub(crate) use file::TuningFile;
#[cfg(test)]
pub(crate) use knobs::KNOBS;
pub(crate) use knobs::Knobs;
#[cfg(test)]
pub(crate) use links::FIELDS;
pub(crate) use links::{Figures, Links, Path};

#[derive(Clone, Debug, Default)]
pub(crate) struct Tuning {
    pub(crate) links: Links,
    pub(crate) knobs: Knobs,
}

impl Tuning {
    /// What is not at its default, for ranks to compare.
    pub(crate) fn terms(&self) -> impl Iterator<Item = (String, String)> {
        let links = self.links.changed().map(|(name, value)| (format!("{name} in QUOIT_TUNING"), value.to_string()));
        links.chain(self.knobs.changed().map(|(name, value)| (format!("{name} in QUOIT_KNOBS"), value.to_string())))
    }
}
