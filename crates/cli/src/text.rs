// SPDX-License-Identifier: Apache-2.0
//! Figures and tables, as they are shown.

use std::collections::HashMap;
use std::hash::Hash;

/// Three digits, or all those before the point.
pub fn figure(value: f64) -> String {
    match value.abs() {
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}

pub fn figure_if(value: Option<f64>) -> String {
    value.map_or("-".into(), figure)
}

/// In the largest unit that divides it.
pub fn size(bytes: u64) -> String {
    let unit = if bytes == 0 { 0 } else { (bytes.trailing_zeros() / 10).min(4) };
    format!("{} {}", bytes >> (10 * unit), ["B", "KiB", "MiB", "GiB", "TiB"][unit as usize])
}

/// A Markdown table.
pub fn table(titles: &[impl AsRef<str>], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    fn line(cells: &[impl AsRef<str>]) -> String {
        let cells: Vec<_> = cells.iter().map(|cell| cell.as_ref().replace('|', "\\|").replace('\n', " ")).collect();
        format!("| {} |\n", cells.join(" | "))
    }
    let head = format!("{}{}|\n", line(titles), "|---".repeat(titles.len()));
    rows.into_iter().fold(head, |text, row| text + &line(&row))
}

/// The items of each key, in the order of their first.
pub fn grouped<T, K: Clone + Eq + Hash>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<(K, Vec<T>)> {
    let mut groups = Vec::new();
    let mut places = HashMap::new();
    for item in items {
        let place = *places.entry(key(&item)).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(item);
    }
    groups
}
