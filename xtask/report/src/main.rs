// SPDX-License-Identifier: Apache-2.0
//! `cargo xtask report`: runs the sweeps behind the page on performance, and makes its tables and plot of what they saved.

mod forecast;
mod measure;
mod nccl_model;
mod options;
mod page;
mod sections;
mod simgrid;
mod steps;
mod tables;

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use options::Options;
use page::Block;
use quoit_cli::record::Record;
use quoit_cli::{exit, files, plot};
use sections::Section;
use steps::Step;

const MOST_PAGE_BYTES: u64 = 1 << 20;
/// A section's tables have a column for each size, or operator.
const MOST_ROWS: usize = 10_000;
const MOST_COLUMNS: usize = 256;
const STEPS: &str = "steps.jsonl";
const PLOT: &str = "plots/all-reduce.svg";
/// Where folders of earlier releases have the rows of threads.
const EARLIER_THREADS: [&str; 3] = ["all-reduce.jsonl", "calls.jsonl", "staged.jsonl"];

/// What a folder holds.
struct Results {
    steps: Vec<Step>,
    sections: Vec<(Section, Vec<Record>)>,
}

impl Results {
    fn load(options: &Options) -> Result<Results> {
        let mut sections = Vec::new();
        for &section in Section::value_variants() {
            let mut paths = vec![options.file_of(section)];
            if section == Section::Threads && !paths[0].exists() {
                paths = EARLIER_THREADS.map(|name| options.folder.join(name)).into();
            }
            let files = paths.iter().filter(|path| path.exists()).map(|path| load_section(path));
            sections.push((section, files.collect::<Result<Vec<_>>>()?.concat()));
        }
        sections.retain(|(_, records)| !records.is_empty());
        let path = options.folder.join(STEPS);
        Ok(Results { steps: if path.exists() { steps::load(&path)? } else { Vec::new() }, sections })
    }

    fn of(&self, wanted: &[Section]) -> Vec<&Record> {
        self.sections.iter().filter(|(section, _)| wanted.contains(section)).flat_map(|(_, records)| records).collect()
    }

    /// Names those of the sections that were cut short, since their means and counts are not of the whole grid.
    fn note_on(&self, wanted: &[Section]) -> String {
        let lacks_a_run = |(section, records): &&(Section, Vec<Record>)| {
            let is_missing = |number| records.iter().all(|record| record.whole_run != Some(number));
            wanted.contains(section) && (0..section.runs(u64::MAX).len()).any(is_missing)
        };
        let names: Vec<_> = self.sections.iter().filter(lacks_a_run).map(|(it, _)| format!("`{it}`")).collect();
        match names.is_empty() {
            true => String::new(),
            false => format!("\n**Incomplete**: some runs or sizes are missing from {}.\n", names.join(", ")),
        }
    }
}

fn load_section(path: &Path) -> Result<Vec<Record>> {
    let records = Record::load(path)?;
    let path = path.display();
    ensure!(records.len() <= MOST_ROWS, "{path} has over {MOST_ROWS} rows");
    let sizes: HashSet<_> = records.iter().map(|record| record.bytes).collect();
    ensure!(sizes.len() <= MOST_COLUMNS, "{path} has over {MOST_COLUMNS} sizes");
    let kinds: HashSet<_> = records.iter().map(|record| (&record.op, &record.buffers)).collect();
    ensure!(kinds.len() <= MOST_COLUMNS, "{path} has over {MOST_COLUMNS} operators or kinds of buffer");
    Ok(records)
}

fn main() -> ExitCode {
    run(&Options::parse()).map_or_else(|error| exit::failure(&error), |()| ExitCode::SUCCESS)
}

fn run(options: &Options) -> Result<()> {
    if options.forecast {
        return files::print(&forecast::table()?);
    }
    if let Some(python) = &options.simgrid {
        return files::print(&simgrid::table(python)?);
    }
    let page =
        options.page.as_deref().map(|path| files::read(path, MOST_PAGE_BYTES).map(|text| (path, text))).transpose()?;
    let mut failures = 0;
    if let Some(sections) = &options.measure {
        create_folder(&options.folder)?;
        for &section in if sections.is_empty() { Section::value_variants() } else { sections } {
            files::check_writable(&options.file_of(section))?;
            failures += measure::section(options, section)?;
        }
    }
    let results = Results::load(options)?;
    let is_empty = results.sections.is_empty() && results.steps.is_empty();
    ensure!(!is_empty, "{} holds no measurements; --measure makes them", options.folder.display());

    let home = page.as_ref().and_then(|(path, _)| path.parent()).unwrap_or(&options.folder);
    let blocks = blocks(&results)?;
    match &page {
        Some((path, text)) => {
            files::write(path, &page::fill(text, &blocks).with_context(|| format!("cannot fill {}", path.display()))?)?;
        }
        None => files::print(&page::of(&blocks))?,
    }
    let mut shown = results.of(&[Section::Processes]);
    shown.retain(|record| record.collective == "all_reduce");
    if !shown.is_empty() {
        create_folder(&home.join("plots"))?;
        files::write(&home.join(PLOT), &plot::draw(shown, None)?)?;
    }
    ensure!(failures == 0, "{failures} of the runs failed, and their sections are incomplete");
    Ok(())
}

fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))
}

fn blocks(results: &Results) -> Result<Vec<Block>> {
    use Section::*;
    let block = |name: &str, sections: &[Section], table: fn(&[&Record]) -> String| {
        let records = results.of(sections);
        (name.to_owned(), (!records.is_empty()).then(|| table(&records) + &results.note_on(sections)))
    };
    let compared = [Processes, Blocks, Types, Threads, Windows];
    let losses = tables::losses(&results.steps, &results.of(&compared));
    Ok(vec![
        ("steps".into(), (!results.steps.is_empty()).then(|| steps::table_of(&results.steps))),
        block("processes", &[Processes], tables::grid),
        block("blocks", &[Blocks], tables::grid),
        block("types", &[Types], tables::types),
        block("threads", &[Threads, Windows], tables::threads),
        ("losses".into(), losses.map(|text| text + &results.note_on(&compared))),
        block("no-peer-access", &[NoPeerAccess], tables::grid),
        block("hosts", &[Hosts], tables::grid),
        block("overheads", &[Overheads], tables::overheads),
        ("forecast".into(), Some(forecast::table()?)),
    ])
}
