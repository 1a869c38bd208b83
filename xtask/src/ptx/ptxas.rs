// SPDX-License-Identifier: Apache-2.0
//! Runs NVIDIA's assembler and reads its report.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::parse;
use crate::process;

/// What a kernel, or a function that was not inlined, uses.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Function {
    pub(super) name: String,
    /// Reported for kernels only.
    pub(super) registers: Option<u32>,
    pub(super) stack_bytes: u32,
    /// Stores and loads together.
    pub(super) spill_bytes: u32,
}

/// Assembles `ptx` for `sm_{arch}`, leaving the machine code beside it, and lists its functions.
pub(super) fn assemble(ptxas: &Path, ptx: &Path, arch: u32) -> Result<Vec<Function>> {
    let output = process::capture(
        Command::new(ptxas)
            .args(["--verbose", &format!("--gpu-name=sm_{arch}")])
            .arg(ptx)
            .arg("--output-file")
            .arg(ptx.with_extension(format!("sm_{arch}.cubin"))),
    )?;
    let report = String::from_utf8_lossy(&output.stderr);
    for warning in report.lines().filter(|line| line.contains("warning")) {
        eprintln!("{warning}");
    }
    parse_report(&report).with_context(|| format!("unexpected report from ptxas:\n{report}"))
}

/// Fails on what it cannot read, so that a new format never passes for "no spills".
fn parse_report(report: &str) -> Result<Vec<Function>> {
    let mut functions: Vec<Function> = Vec::new();
    let mut kernel = None;
    let mut lines = report.lines();
    while let Some(line) = lines.next() {
        if line.contains("Compiling entry function") {
            kernel = line.split('\'').nth(1);
        } else if let Some((_, name)) = line.split_once("Function properties for ") {
            let frame = lines.next().unwrap_or_default();
            functions.push(Function {
                name: name.trim().to_owned(),
                registers: None,
                stack_bytes: number_before(frame, " bytes stack frame")?,
                spill_bytes: number_before(frame, " bytes spill stores")? + number_before(frame, " bytes spill loads")?,
            });
        } else if line.contains(": Used ") {
            let function = functions.iter_mut().find(|f| Some(&*f.name) == kernel);
            function.context("registers of no kernel")?.registers = Some(number_before(line, " registers")?);
        }
    }
    ensure!(functions.iter().any(|f| f.registers.is_some()), "no kernels");
    // A function is listed once for each kernel that calls it.
    functions.sort_by(|a, b| a.name.cmp(&b.name));
    functions.dedup();
    Ok(functions)
}

fn number_before(line: &str, unit: &str) -> Result<u32> {
    line.split_once(unit)
        .and_then(|(before, _)| before.split_whitespace().next_back()?.parse().ok())
        .with_context(|| format!("no count of{unit} in `{line}`"))
}

pub(super) fn print_kernels(arch: u32, functions: &[Function], ptx: &str) {
    let sizes = parse::function_sizes(ptx);
    let kernels: Vec<_> = functions.iter().filter_map(|function| Some((function, function.registers?))).collect();
    let names = kernels.iter().map(|(kernel, _)| kernel.name.len());
    let width = names.fold(24, usize::max);
    let title = format!("sm_{arch}");
    println!("{title:width$}  registers  stack  PTX bytes");
    for (kernel, registers) in kernels {
        let (name, stack) = (kernel.name.as_str(), kernel.stack_bytes);
        let size = sizes.get(name).unwrap_or(&0);
        println!("{name:width$}  {registers:9}  {stack:5}  {size:9}");
    }
    println!();
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPORT: &str = "\
ptxas info    : 0 bytes gmem
ptxas info    : Compiling entry function 'kernel' for 'sm_90'
ptxas info    : Function properties for kernel
    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 40 registers, 16 bytes smem
ptxas info    : Function properties for helper
    24 bytes stack frame, 8 bytes spill stores, 4 bytes spill loads
";

    #[test]
    fn reads_kernels_and_functions() {
        let helper = Function { name: "helper".into(), registers: None, stack_bytes: 24, spill_bytes: 12 };
        let kernel = Function { name: "kernel".into(), registers: Some(40), ..Function::default() };
        assert_eq!(parse_report(REPORT).unwrap(), [helper, kernel]);
    }

    #[test]
    fn refuses_a_report_that_it_cannot_read() {
        assert!(parse_report("").is_err());
        assert!(parse_report(&REPORT.replace("spill stores", "spilled")).is_err());
    }
}
