// SPDX-License-Identifier: Apache-2.0
//! `quoit plot`: time and bus bandwidth against size, as SVG.

mod axis;
mod lines;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use axis::{Axis, round_number};
use clap::Args;
use lines::{Line, Panel, Point};
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::record::Record;
use crate::{files, text};

const CHART: (u32, u32) = (380, 235);
const MARGIN: i32 = 16;
const TEXT_LINE: i32 = 22;
const INK: RGBColor = RGBColor(0x24, 0x29, 0x2f);
const FAINT_INK: RGBColor = RGBColor(0x57, 0x60, 0x6a);
const GRID: RGBColor = RGBColor(0xe6, 0xe9, 0xed);
/// Okabe and Ito's, which the colour-blind can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x56, 0xb4, 0xe9),
];

/// The grid has a place for each collective with each number of ranks, so it could grow as the square of the input.
const MOST_CHARTS: usize = 1024;
const MOST_LINES: usize = 4096;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

#[derive(Args)]
pub struct Options {
    /// Files of lines from `quoit perf --json`
    #[arg(value_name = "JSON", required = true)]
    inputs: Vec<PathBuf>,

    /// Where the picture goes
    #[arg(short, long, value_name = "FILE.svg")]
    output: PathBuf,

    /// Its heading
    #[arg(long)]
    title: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    check_target(&options.output)?;
    let records = options.inputs.iter().map(|path| Record::load(path)).collect::<Result<Vec<_>>>()?;
    files::write(&options.output, &draw(records.iter().flatten(), options.title.as_deref())?)
}

/// The ending keeps a slip from replacing the measurements.
pub fn check_target(path: &Path) -> Result<()> {
    let is_svg = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("svg"));
    ensure!(is_svg, "a plot is SVG, so {} must end in .svg", path.display());
    files::check_writable(path)
}

pub fn draw<'a>(records: impl IntoIterator<Item = &'a Record>, title: Option<&str>) -> Result<String> {
    let records: Vec<_> = records.into_iter().filter(|record| record.bytes > 0).collect();
    ensure!(!records.is_empty(), "there is nothing to plot: no call moved any bytes");
    let collectives = lines::arrange(&records);
    let lines = || collectives.iter().flat_map(|(_, panels)| panels).flat_map(|panel| &panel.lines);
    ensure!(lines().count() <= MOST_LINES, "the plot would have over {MOST_LINES} lines; give it fewer runs");
    let legend = Legend::of(lines());
    // One number of ranks has its two charts side by side. Several have a column each.
    let columns = collectives.iter().map(|(_, panels)| panels.len()).max().unwrap_or(1);
    let grid = if columns == 1 { (collectives.len(), 2) } else { (2 * collectives.len(), columns) };
    ensure!(grid.0 * grid.1 <= MOST_CHARTS, "the plot would have over {MOST_CHARTS} charts; give it fewer runs");
    let width = CHART.0 * grid.1 as u32;

    let is_shared = records.iter().any(|record| record.shares_a_gpu());
    let note = is_shared.then_some("The ranks shared one GPU, so this measures no link between GPUs.");
    let headings: Vec<_> = [(title, 18, INK), (note, 13, FAINT_INK)].into_iter().filter(|it| it.0.is_some()).collect();
    let places = legend.places(width as i32, MARGIN + TEXT_LINE / 2 + TEXT_LINE * headings.len() as i32);
    let head_height = places.last().map_or(0, |&(_, y)| y + TEXT_LINE / 2) as u32;

    let mut svg = String::new();
    {
        let size = (width, head_height + CHART.1 * grid.0 as u32 + MARGIN as u32 / 2);
        let root = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        root.fill(&WHITE)?;
        for (y, (heading, size, colour)) in (MARGIN + 4..).step_by(TEXT_LINE as usize).zip(headings) {
            write(&root, heading.unwrap_or_default(), size, colour, (MARGIN, y))?;
        }
        legend.draw(&root, &places)?;
        let cells = root.margin(head_height, MARGIN / 2, 0, 0).split_evenly(grid);
        for (row, (collective, panels)) in collectives.iter().enumerate() {
            for (column, panel) in panels.iter().enumerate() {
                let first = 2 * row * columns + column;
                chart(&cells[first], collective, panel, Quantity::Time, &legend)?;
                chart(&cells[first + columns], collective, panel, Quantity::Bandwidth, &legend)?;
            }
        }
        root.present()?;
    }
    Ok(svg)
}

/// plotters escapes markup, but XML has no way to hold these.
fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}")
}

fn font(size: u32, colour: RGBColor) -> TextStyle<'static> {
    // plotters' SVG shrinks every font by this much.
    ("sans-serif", f64::from(size) * 1.24).into_font().color(&colour)
}

fn write(area: &Area, text: &str, size: u32, colour: RGBColor, place: (i32, i32)) -> Result<()> {
    Ok(area.draw_text(&printable(text), &font(size, colour).pos(Pos::new(HPos::Left, VPos::Center)), place)?)
}

/// Each line's name, and whether it is a peer's.
struct Legend<'a>(Vec<(&'a str, bool)>);

impl<'a> Legend<'a> {
    const SAMPLE: i32 = 26;

    fn of(lines: impl Iterator<Item = &'a Line>) -> Legend<'a> {
        let names = text::grouped(lines, |line| (line.name.as_str(), line.is_peer));
        Legend(names.into_iter().map(|(name, _)| name).collect())
    }

    /// A peer is dashed: in grey, or if there are several, in the colour of quoit's line of the same number.
    fn colour(&self, name: &str, is_peer: bool) -> RGBColor {
        let kin: Vec<_> = self.0.iter().filter(|entry| entry.1 == is_peer).collect();
        let number = kin.iter().position(|entry| entry.0 == name).unwrap_or(0);
        if is_peer && kin.len() == 1 { FAINT_INK } else { COLOURS[number % COLOURS.len()] }
    }

    /// Where each entry begins. They fill rows, by a guess at their widths.
    fn places(&self, width: i32, top: i32) -> Vec<(i32, i32)> {
        let (mut x, mut y) = (MARGIN, top);
        let place = |(name, _): &(&str, _)| {
            let length = Self::SAMPLE + 26 + 7 * name.chars().count().min(1000) as i32;
            if x > MARGIN && x + length > width {
                (x, y) = (MARGIN, y + TEXT_LINE);
            }
            x += length;
            (x - length, y)
        };
        self.0.iter().map(place).collect()
    }

    fn draw(&self, area: &Area, places: &[(i32, i32)]) -> Result<()> {
        for (&(name, is_peer), &(x, y)) in self.0.iter().zip(places) {
            let stroke = self.colour(name, is_peer).stroke_width(2);
            let pieces: &[_] = if is_peer { &[(0, 6), (10, 16), (20, Self::SAMPLE)] } else { &[(0, Self::SAMPLE)] };
            for (start, end) in pieces {
                area.draw(&PathElement::new([(x + start, y), (x + end, y)], stroke))?;
            }
            write(area, name, 13, INK, (x + Self::SAMPLE + 6, y))?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Quantity {
    Time,
    Bandwidth,
}

fn chart(area: &Area, collective: &str, panel: &Panel, quantity: Quantity, legend: &Legend) -> Result<()> {
    let place = |point: &Point| match quantity {
        Quantity::Time => ((point.bytes as f64).log2(), point.time_us.log10()),
        Quantity::Bandwidth => ((point.bytes as f64).log2(), point.busbw_gbs),
    };
    let places = || panel.lines.iter().flat_map(|line| &line.points).map(place);
    let (name, heights, label): (_, _, fn(&f64) -> String) = match quantity {
        Quantity::Time => ("time, µs", Axis::times(places().map(|it| it.1)), |&y| round_number(10f64.powf(y))),
        Quantity::Bandwidth => ("bus bandwidth, GB/s", Axis::from_zero(places().map(|it| it.1)), |&y| round_number(y)),
    };
    let ranks = if panel.ranks == 1 { "rank" } else { "ranks" };
    write(area, &format!("{collective}, {} {ranks}: {name}", panel.ranks), 13, INK, (MARGIN, 20))?;
    let mut chart = ChartBuilder::on(area)
        .margin_top(40)
        .margin_right(MARGIN + 8)
        .x_label_area_size(28)
        .y_label_area_size(62)
        .build_cartesian_2d(Axis::sizes(places().map(|it| it.0)), heights)?;
    chart
        .configure_mesh()
        .bold_line_style(GRID)
        .axis_style(GRID)
        .label_style(font(11, FAINT_INK))
        .x_label_formatter(&|&x| text::size(1 << (x as u32).min(63)))
        .y_label_formatter(&label)
        .draw()?;
    // quoit's go on top.
    for line in panel.lines.iter().rev() {
        let colour = legend.colour(&line.name, line.is_peer);
        let places = line.points.iter().map(place);
        if line.is_peer {
            chart.draw_series(DashedLineSeries::new(places.clone(), 6, 4, colour.stroke_width(2)))?;
        } else {
            chart.draw_series(LineSeries::new(places.clone(), colour.stroke_width(2)))?;
        }
        chart.draw_series(places.map(|place| Circle::new(place, 2, colour.filled())))?;
    }
    Ok(())
}
