// SPDX-License-Identifier: Apache-2.0
//! The table, after that of nccl-tests: a row for each size, and a `#` before every other line.

use super::row::{Row, wrong_elements};
use crate::perf::against::Against;
use crate::perf::environment;
use crate::perf::job::{Job, Location};
use crate::perf::options::{Buffers, Options};
use crate::perf::peer::Peer;
use crate::text::grouped;

/// Title, unit and width.
type Column = (&'static str, &'static str, usize);

const COLUMNS: [Column; 11] = [
    ("size", "(B)", 12),
    ("count", "(elements)", 12),
    ("type", "", 6),
    ("redop", "", 10),
    ("algorithm", "", 12),
    ("time", "(us)", 9),
    ("algbw", "(GB/s)", 7),
    ("busbw", "(GB/s)", 7),
    ("#wrong", "", 6),
    ("eager", "(us)", 9),
    ("copy", "(us)", 9),
];
/// The peer's label takes the place of `*`.
const PEER_COLUMNS: [Column; 4] = [("*", "(us)", 9), ("*-eager", "(us)", 12), ("*-wrong", "", 12), ("ratio", "", 6)];

pub(super) fn head(options: &Options, job: &Job, locations: &[Location], peer: Option<&Peer>) -> String {
    let mut title = format!("# quoit {}: ranks {}", env!("CARGO_PKG_VERSION"), job.ranks);
    title.extend(job.launcher().map(|launcher| format!(" from {launcher}")));
    title += if options.in_place { ", in place" } else { ", out of place" };
    title.extend((options.buffers == Some(Buffers::Staged)).then_some(", staged"));
    title.extend((options.buffers == Some(Buffers::Window)).then_some(", windows"));
    title.extend((options.offset != 0).then(|| format!(", offset {}", options.offset)));
    title.extend(options.max_blocks.map(|blocks| format!(", max blocks {blocks}")));
    title.extend(options.group.map(|calls| format!(", groups of {calls}")));
    title.extend(options.method.describe().map(|flag| format!(", {flag}")));
    title.extend(peer.map(|peer| format!(", against {}", peer.title)));

    let mut lines = vec![title];
    for (rank, Location { device, host, cores }) in locations.iter().enumerate() {
        let mut line = format!("#   rank {rank:>2} on {device}");
        line.extend(job.is_spread().then(|| format!(", host {}", host.escape_debug())));
        line.extend(job.launcher().and(cores.as_ref()).map(|cores| format!(", cores {cores}")));
        lines.push(line);
    }
    lines.extend(environment::settings().iter().map(|setting| format!("#   {}", setting.escape_debug())));
    lines.push("#".into());
    let columns = || COLUMNS.iter().chain(peer.map_or(&[][..], |_| &PEER_COLUMNS));
    let label = options.against.as_ref().map_or("", Against::label);
    let titles = columns().map(|column| column.0.replace('*', label));
    for heading in [align(titles), align(columns().map(|column| column.1.into()))] {
        lines.push(format!("#{}", heading[1..].trim_end()));
    }
    lines.join("\n")
}

/// The line above a collective's first row.
pub(super) fn section(row: &Row) -> String {
    let mut line = format!("# {}", row.collective);
    line.extend(row.root.map(|root| format!(", root {root}")));
    line.extend((!row.knobs.is_empty()).then(|| format!(", {}", row.knobs.escape_debug())));
    line
}

pub(super) fn line(row: &Row) -> String {
    let figure = |value: f64| format!("{value:.2}");
    let if_taken = |value: Option<f64>| value.map_or("-".into(), figure);
    let if_counted = |count: Option<usize>| count.map_or("-".into(), |count| count.to_string());
    let mut cells = vec![row.bytes.to_string(), row.count.to_string()];
    cells.extend([&row.r#type, &row.op, &row.algorithm].map(String::clone));
    cells.extend([row.time_us, row.algbw_gbs, row.busbw_gbs].map(figure));
    cells.extend([if_counted(row.wrong), if_taken(row.eager_us), if_taken(row.copy_us)]);
    if let Some(peer) = &row.peer {
        cells.extend([figure(peer.peer_time_us), if_taken(peer.peer_eager_us)]);
        cells.extend([if_counted(peer.peer_wrong), figure(peer.ratio)]);
    }
    align(cells.into_iter())
}

pub(super) fn foot(rows: &[Row], peer_name: &str) -> String {
    let (quoit, peer) = wrong_elements(rows);
    let status = if quoit + peer == 0 { "OK" } else { "FAILED" };
    let is_checked = rows.iter().all(|row| row.wrong.is_some());
    let verdict = if is_checked { format!("{} {status}", quoit + peer) } else { "not checked".into() };
    let mut lines = vec![format!("# Out of bounds values : {verdict}")];

    let empty_kernel = rows.iter().filter_map(|row| row.empty_us).min_by(f64::total_cmp);
    lines.extend(empty_kernel.map(|time| format!("# Empty kernel         : {time:.2} us")));
    if rows.iter().any(|row| row.knobs != rows[0].knobs) {
        lines.extend(fastest(rows));
        return lines.join("\n");
    }

    let with_data = rows.iter().filter(|row| row.series.collective.has_data());
    for (collective, rows) in grouped(with_data, |row| row.collective) {
        let mean = mean(rows.iter().map(|row| row.busbw_gbs));
        lines.extend(mean.map(|mean| format!("# Avg bus bandwidth    : {mean:.2} ({collective})")));
    }
    // A peer does nothing for an empty call, so that ratio says nothing.
    let launched = rows.iter().filter(|row| row.bytes != 0 || !row.series.collective.has_data());
    for (label, rows) in grouped(launched, |row| format!("{}, {}", row.series, row.algorithm)) {
        let ratio = mean(rows.iter().filter_map(|row| Some(row.peer.as_ref()?.ratio.ln()))).map(f64::exp);
        lines
            .extend(ratio.map(|ratio| {
                format!("# Geometric mean ratio : {ratio:.2} ({peer_name}'s time over quoit's; {label})")
            }));
    }
    lines.join("\n")
}

/// The best setting of the knobs for each series and size.
fn fastest(rows: &[Row]) -> impl Iterator<Item = String> {
    grouped(rows.iter(), |row| format!("{} B of {}", row.bytes, row.series)).into_iter().filter_map(|(label, rows)| {
        let Row { time_us, algorithm, knobs, .. } = rows.into_iter().min_by(|a, b| a.time_us.total_cmp(&b.time_us))?;
        Some(format!("# Fastest              : {time_us:.2} us ({label}; {algorithm}, {})", knobs.escape_debug()))
    })
}

fn align(cells: impl Iterator<Item = String>) -> String {
    let columns = COLUMNS.iter().chain(&PEER_COLUMNS);
    cells.zip(columns).map(|(cell, &(_, _, width))| format!("{cell:>width$}")).collect::<Vec<_>>().join("  ")
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}
