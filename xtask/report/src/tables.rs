// SPDX-License-Identifier: Apache-2.0
//! The records of `quoit perf` as Markdown.

use quoit_cli::record::Record;
use quoit_cli::text::{figure, figure_if, grouped, size, table};

use crate::sections::{COLD, GRID, WARM};
use crate::steps::{self, Step};

/// The geometric mean of the peer's time over quoit's.
fn mean_ratio<'a>(records: impl IntoIterator<Item = &'a Record>) -> Option<f64> {
    let logarithms: Vec<_> = records.into_iter().filter_map(Record::ratio).map(f64::ln).collect();
    (!logarithms.is_empty()).then(|| (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp())
}

/// The collective, and its type and operator unless they are the usual f32 and sum.
fn call(record: &Record) -> String {
    let Record { collective, r#type, op, .. } = record;
    match (r#type.as_str(), op.as_str()) {
        ("f32", "sum" | "none") => format!("`{collective}`"),
        (_, "none") => format!("`{collective}`, {type}"),
        _ => format!("`{collective}`, {type} {op}"),
    }
}

fn ranks(record: &Record) -> String {
    format!("{} {}", record.ranks, if record.launcher.is_some() { "processes" } else { "threads" })
}

fn sizes(records: &[&Record]) -> Vec<u64> {
    let mut sizes: Vec<_> = records.iter().map(|record| record.bytes).collect();
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

/// Sizes that are not the grid's get a table of their own, so that the means are those of the grid.
pub(crate) fn grid(records: &[&Record]) -> String {
    let (on, off): (Vec<_>, Vec<_>) = records.iter().partition(|record| GRID.contains(&record.bytes));
    let parts = [on, off].into_iter().filter(|part| !part.is_empty());
    parts.map(|part| by_size(&part)).collect::<Vec<_>>().join("\n")
}

/// A column for each size, and a row for each call and number of ranks.
fn by_size(records: &[&Record]) -> String {
    let sizes = sizes(records);
    let has_peer = mean_ratio(records.iter().copied()).is_some();
    let mut titles = vec!["call".to_owned(), "ranks".into()];
    titles.extend(sizes.iter().copied().map(size).chain(has_peer.then(|| "mean ratio".into())));
    let times = |it: &Record| {
        figure(it.time_us) + &it.peer_time_us.map(|peer| format!(" / {}", figure(peer))).unwrap_or_default()
    };
    let mut rows = Vec::new();
    for ((call, _), records) in grouped(records.iter().copied(), |record| (call(record), record.max_blocks)) {
        let mut once = Some((call, format!("**{}**", figure_if(mean_ratio(records.iter().copied())))));
        for (ranks, records) in grouped(records, |record| record.ranks) {
            let (call, mean) = once.take().unwrap_or_default();
            let at = |&bytes: &u64| records.iter().copied().find(|it| it.bytes == bytes).map_or("-".into(), times);
            let cells = [call, ranks.to_string()].into_iter().chain(sizes.iter().map(at));
            rows.push(cells.chain(has_peer.then_some(mean)).collect());
        }
    }
    table(&titles, rows)
}

/// A row for each value of `row`, a column for each of `column`, and in each cell what `show` makes of its records.
fn crossed(
    records: &[&Record],
    corner: &str,
    [row, column]: [fn(&Record) -> String; 2],
    show: impl Fn(&[&Record]) -> String,
) -> String {
    let columns: Vec<_> = grouped(records, |record| column(record)).into_iter().map(|(title, _)| title).collect();
    let line = |(name, records): (String, Vec<&Record>)| {
        let cell =
            |title: &String| show(&records.iter().copied().filter(|it| column(it) == *title).collect::<Vec<_>>());
        [name].into_iter().chain(columns.iter().map(cell)).collect()
    };
    let titles: Vec<_> = [corner].into_iter().chain(columns.iter().map(String::as_str)).collect();
    table(&titles, grouped(records.iter().copied(), |record| row(record)).into_iter().map(line))
}

pub(crate) fn types(records: &[&Record]) -> String {
    let sizes = sizes(records);
    let ratios = |cell: &[&Record]| {
        let at = |&bytes: &u64| figure_if(cell.iter().find(|it| it.bytes == bytes).and_then(|it| it.ratio()));
        sizes.iter().map(at).collect::<Vec<_>>().join(" / ")
    };
    let corner = format!("ratios at {}", sizes.iter().copied().map(size).collect::<Vec<_>>().join(" / "));
    crossed(records, &corner, [|it| format!("`{}`", it.r#type), |it| format!("`{}`", it.op)], ratios)
}

pub(crate) fn threads(records: &[&Record]) -> String {
    crossed(records, "mean ratio", [call, |it| format!("{} buffers", it.buffers)], |cell| {
        figure_if(mean_ratio(cell.iter().copied()))
    })
}

/// Every cell in which NCCL is faster, the worst first. None if nothing was timed beside it.
pub(crate) fn losses(steps: &[Step], records: &[&Record]) -> Option<String> {
    let of_step = |Step { quoit, nccl }: &Step| {
        let (name, ranks) = (steps::title(&quoit.workload), format!("{} processes", quoit.processes));
        Some((format!("{name} step"), ranks, String::new(), [quoit.time_ms, nccl.as_ref()?.time_ms].map(|ms| 1e3 * ms)))
    };
    let of_call = |it: &&Record| {
        let mut ranks = ranks(it);
        ranks.extend((it.buffers != "plain").then(|| format!(", {} buffers", it.buffers)));
        ranks.extend(it.max_blocks.map(|blocks| format!(", {blocks} blocks")));
        Some((call(it), ranks, size(it.bytes), [it.time_us, it.peer_time_us?]))
    };
    let mut cells: Vec<_> = steps.iter().filter_map(of_step).chain(records.iter().filter_map(of_call)).collect();
    let (all, ratio) = (cells.len(), |[own, peer]: [f64; 2]| peer / own);
    cells.retain(|cell| ratio(cell.3) < 1.0);
    cells.sort_by(|a, b| ratio(a.3).total_cmp(&ratio(b.3)));
    if cells.is_empty() {
        return (all > 0).then(|| format!("None of the {all} cells is slower than NCCL.\n"));
    }
    let count = cells.len();
    let verb = if cells.len() == 1 { "is" } else { "are" };
    let rows = cells.into_iter().map(|(work, ranks, size, times)| {
        vec![work, ranks, size, figure(times[0]), figure(times[1]), format!("{:.3}", ratio(times))]
    });
    let table = table(&["work", "ranks", "size", "quoit, µs", "NCCL, µs", "ratio"], rows);
    Some(format!("Of the {all} cells, {count} {verb} slower than NCCL:\n\n{table}"))
}

pub(crate) fn overheads(records: &[&Record]) -> String {
    let row = |it: &&Record| {
        let figures = [Some(it.issue_us?), it.peer_issue_us, it.empty_issue_us].map(figure_if);
        Some([ranks(it)].into_iter().chain(figures).collect())
    };
    let creation =
        |run| figure_if(records.iter().find(|it| it.run.as_deref() == Some(run)).and_then(|it| it.create_ms));
    let titles = ["µs to issue", "quoit's 1 KiB all-reduce", "NCCL's", "a bare launch"];
    let issued = records.iter().filter(|it| !matches!(it.run.as_deref(), Some(WARM | COLD)));
    format!(
        "{}\nA process's first communicator, of 8 ranks, takes {} ms to make, and {} ms with the driver's cache off.\n",
        table(&titles, issued.filter_map(row)),
        creation(WARM),
        creation(COLD)
    )
}
