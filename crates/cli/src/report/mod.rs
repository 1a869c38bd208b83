// SPDX-License-Identifier: Apache-2.0
//! `quoit report`: runs the sweeps behind the page on performance, and makes its tables and plots of what they saved.

mod findings;
mod measure;
mod page;
mod sections;
mod tables;
mod targets;

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use page::Block;
use quoit::tools::parse_size;
use sections::{RANKS, Section};

use crate::perf::DeviceKind;
use crate::record::Record;
use crate::{files, forecast, plot};

const MOST_PAGE_BYTES: u64 = 1 << 20;
/// A section's rows are compared in pairs, and its tables have a column for each size.
const MOST_ROWS: usize = 10_000;
const MOST_SIZES: usize = 256;

#[derive(Args)]
pub(crate) struct Options {
    /// The folder that holds each section's JSON lines
    folder: PathBuf,

    /// First measure these sections, or all, in place of what the folder has for them
    #[arg(long, value_name = "SECTIONS", num_args = 0..=1, value_delimiter = ',', ignore_case = true)]
    measure: Option<Vec<Section>>,

    /// NCCL's library, to time in the same runs
    #[arg(long, value_name = "PEER", requires = "measure")]
    against: Option<PathBuf>,

    /// Where the ranks run
    #[arg(long, ignore_case = true, default_value = DeviceKind::USUAL)]
    device: DeviceKind,

    /// Leave out sizes above this
    #[arg(long, value_name = "SIZE", value_parser = parse_size, requires = "measure")]
    largest: Option<usize>,

    /// Fill the marked blocks of this Markdown page, and put the plots beside it, in place of printing them
    #[arg(long, value_name = "FILE")]
    page: Option<PathBuf>,
}

impl Options {
    fn file_of(&self, section: Section) -> PathBuf {
        self.folder.join(format!("{section}.jsonl"))
    }
}

/// The records of each section that has been measured.
struct Results(Vec<(Section, Vec<Record>)>);

impl Results {
    fn load(options: &Options) -> Result<Results> {
        let measured = Section::value_variants().iter().filter(|&&section| options.file_of(section).exists());
        let loaded = measured.map(|&section| Ok((section, load_section(&options.file_of(section))?)));
        Ok(Results(loaded.collect::<Result<_>>()?))
    }

    /// Those that were cut short, so that their means are not of the whole grid.
    fn partial(&self) -> impl Iterator<Item = Section> {
        let lacks_a_run = |(section, records): &&(Section, Vec<Record>)| {
            (0..section.runs().len()).any(|number| records.iter().all(|record| record.whole_run != Some(number)))
        };
        self.0.iter().filter(lacks_a_run).map(|&(section, _)| section)
    }

    fn of(&self, wanted: Section) -> &[Record] {
        self.0.iter().find(|(section, _)| *section == wanted).map_or(&[], |(_, records)| records)
    }
}

fn load_section(path: &Path) -> Result<Vec<Record>> {
    let (records, path) = (Record::load(path)?, path.display());
    ensure!(records.len() <= MOST_ROWS, "{path} has over {MOST_ROWS} rows");
    let sizes: HashSet<_> = records.iter().map(|record| (record.bytes, record.group)).collect();
    ensure!(sizes.len() <= MOST_SIZES, "{path} has over {MOST_SIZES} sizes");
    Ok(records)
}

pub(crate) fn run(options: &Options) -> Result<()> {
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
    ensure!(!results.0.is_empty(), "{} holds no measurements; --measure makes them", options.folder.display());

    let home = page.as_ref().and_then(|(path, _)| path.parent()).unwrap_or(&options.folder);
    let blocks = blocks(&results)?;
    match &page {
        Some((path, text)) => {
            files::write(path, &page::fill(text, &blocks).with_context(|| format!("cannot fill {}", path.display()))?)?;
        }
        None => files::print(&page::of(&blocks))?,
    }
    for &section in Section::value_variants() {
        if let Some((name, records)) = picture(section, &results) {
            create_folder(&home.join("plots"))?;
            files::write(&home.join(name), &plot::draw(records, None)?)?;
        }
    }
    ensure!(failures == 0, "{failures} of the runs failed, and are left out");
    Ok(())
}

fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))
}

fn blocks(results: &Results) -> Result<Vec<Block>> {
    let of_section = |&section: &Section| {
        let link = picture(section, results).map(|(name, _)| format!("![Time and bandwidth against size]({name})\n\n"));
        let text = (!results.of(section).is_empty()).then(|| link.unwrap_or_default() + &tables::of(section, results));
        (section.to_string(), text)
    };
    let mut blocks = vec![("targets".into(), Some(targets::of(results)))];
    blocks.extend(Section::value_variants().iter().map(of_section));
    blocks.push(("forecast".into(), Some(forecast::table()?)));
    Ok(blocks)
}

/// The name of a section's plot, and what it shows.
fn picture(section: Section, results: &Results) -> Option<(&'static str, Vec<&Record>)> {
    let (name, collectives): (_, &[_]) = match section {
        Section::Sweep => ("plots/all-reduce.svg", &["all_reduce"]),
        Section::Staged => ("plots/staged.svg", &["all_reduce"]),
        Section::Calls => ("plots/calls.svg", &["all_gather", "all_to_all", "sendrecv"]),
        _ => return None,
    };
    let is_plain = |it: &&Record| it.r#type == "f32" && it.offset == 0 && RANKS.contains(&it.ranks);
    let shown = results.of(section).iter().filter(is_plain).filter(|it| collectives.contains(&it.collective.as_str()));
    Some((name, shown.collect::<Vec<_>>())).filter(|(_, records)| !records.is_empty())
}
