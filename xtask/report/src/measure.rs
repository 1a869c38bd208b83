// SPDX-License-Identifier: Apache-2.0
//! Makes a section's runs. Each is a process, since CUDA and NCCL read their variables only once.

use std::env;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use quoit_cli::record::Record;
use quoit_cli::{exit, files};
use serde_json::{Map, Value};

use crate::options::{DeviceKind, Options};
use crate::sections::{Run, Section};

type Row = Map<String, Value>;

/// Goes on after a run that fails, and returns how many did. The section's file is replaced at every new row, so a
/// report that is cut short keeps what it has.
pub(crate) fn section(options: &Options, section: Section) -> Result<usize> {
    let save = |rows: &[Row]| {
        let lines = rows.iter().map(|row| Ok(serde_json::to_string(row)? + "\n"));
        files::write(&options.file_of(section), &lines.collect::<Result<String>>()?)
    };
    let (mut rows, mut failures) = (Vec::new(), 0);
    let runs = section.runs(options.largest.map_or(u64::MAX, |bytes| bytes as u64));
    for (number, (run, whole)) in runs.iter().zip(section.runs(u64::MAX)).enumerate() {
        if run.sizes.is_empty() {
            continue;
        }
        let began = Instant::now();
        let first = rows.len();
        let outcome = perf(options, run, |row| {
            rows.push(row);
            save(&rows)
        });
        if let Err(error) = outcome {
            exit::failure(&error.context(format!("{section}: {}", run.flags)));
            failures += 1;
            continue;
        }
        if *run == whole {
            for row in &mut rows[first..] {
                row.insert("whole_run".into(), number.into());
            }
            save(&rows)?;
        }
        // Progress is not worth an error.
        let _ = writeln!(io::stderr(), "{:5.1} s  {section}: {}", began.elapsed().as_secs_f64(), run.flags);
    }
    Ok(failures)
}

/// Hands over each row as it comes, unless its results were wrong.
fn perf(options: &Options, run: &Run, mut keep: impl FnMut(Row) -> Result<()>) -> Result<()> {
    let on_gpu = options.device == DeviceKind::Cuda;
    let sizes: Vec<_> = run.sizes.iter().map(u64::to_string).collect();
    // A bundle and cargo both put the two programs side by side.
    let quoit = env::current_exe().context("cannot find this program")?.with_file_name("quoit");
    let mut command = Command::new(&quoit);
    command.arg("perf").args(run.flags.split(' ').filter(|&flag| on_gpu || flag != "--empty-kernel"));
    command.args(["--json", "--sizes", &sizes.join(","), "--device", if on_gpu { "cuda" } else { "cpu" }]);
    // Threads and processes need different values, which `quoit perf` knows.
    command.env_remove("CUDA_DEVICE_MAX_CONNECTIONS").envs(run.variable);
    if let Some(peer) = options.against.as_ref().filter(|_| run.has_peer) {
        command.arg("--against").arg(peer);
    }
    let mut child =
        command.stdout(Stdio::piped()).spawn().with_context(|| format!("cannot start {}", quoit.display()))?;
    // After an error the pipe is closed, at which `quoit perf` stops.
    let read = BufReader::new(child.stdout.take().context("quoit perf has no stdout")?).lines().try_for_each(|line| {
        let line = line?;
        if let Err(error) = Record::parse(&line) {
            exit::failure(&error.context(format!("left out {line}")));
            return Ok(());
        }
        let mut row: Row = serde_json::from_str(&line)?;
        row.extend(run.name.map(|name| ("run".into(), name.into())));
        keep(row)
    });
    let status = child.wait().context("cannot wait for quoit perf")?;
    read?;
    ensure!(status.success(), "quoit perf failed ({status})");
    Ok(())
}
