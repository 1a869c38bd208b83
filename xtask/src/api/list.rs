// SPDX-License-Identifier: Apache-2.0
//! One file of the folder `api`.

use std::collections::BTreeSet;

/// Each line stands alone, so that their order does not matter.
pub(super) struct List {
    pub(super) name: &'static str,
    pub(super) lines: Vec<String>,
}

impl List {
    pub(super) fn differences_from(&self, stored: &str) -> Vec<String> {
        let old: BTreeSet<&str> = stored.lines().collect();
        let new: BTreeSet<&str> = self.lines.iter().map(String::as_str).collect();
        let gone = old.difference(&new).map(|line| format!("gone or changed: {line}"));
        gone.chain(new.difference(&old).map(|line| format!("new: {line}"))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_that_goes_comes_or_changes_is_named() {
        let list = List { name: "example", lines: ["fn a()", "fn b(u8)"].map(String::from).into() };
        let differences = |stored| list.differences_from(stored);
        assert_eq!(differences("fn b(u8)\r\nfn a()"), [""; 0]);
        assert_eq!(differences("fn a()\nfn b(u8)\nfn c()\n"), ["gone or changed: fn c()"]);
        assert_eq!(differences("fn a()\n"), ["new: fn b(u8)"]);
        assert_eq!(differences("fn a()\nfn b(u16)\n"), ["gone or changed: fn b(u16)", "new: fn b(u8)"]);
    }
}
