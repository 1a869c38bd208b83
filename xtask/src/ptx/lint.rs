// SPDX-License-Identifier: Apache-2.0
//! The rules for built PTX. Tests on one GPU would miss most breaches: they cost speed, change
//! a last bit, or show only between GPUs.

use std::fmt;

use super::parse::{self, Statement};
use super::ptxas::Function;

const MAX_COMPRESSED_BYTES: usize = 2_000_000;
const FLOAT_TYPES: [&str; 7] = ["f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64"];

/// A statement that breaks a rule, standing for its repeats in the same function.
pub(super) struct Finding<'a> {
    first: Statement<'a>,
    count: usize,
    reason: &'static str,
}

impl fmt::Display for Finding<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Statement { line, function, opcode, .. } = self.first;
        write!(f, "{line}: `{opcode}` in {function}")?;
        if self.count > 1 {
            write!(f, " ({} times)", self.count)?;
        }
        write!(f, ": {}", self.reason)
    }
}

/// Applies the rules that need only the text.
pub(super) fn instructions(ptx: &str) -> Vec<Finding<'_>> {
    let mut findings = apply(&[local_memory, generic_address, stray_trap, counting_barrier, rounding, scope], ptx);
    findings.extend(divided_rows(ptx));
    findings
}

/// Applies those that a user's kernels must keep.
pub(super) fn scopes(ptx: &str) -> Vec<Finding<'_>> {
    apply(&[scope], ptx)
}

/// Applies those that a user's kernels do well to keep. Their plain pointers give generic addresses.
pub(super) fn advice(ptx: &str) -> Vec<Finding<'_>> {
    apply(&[local_memory, stray_trap, counting_barrier, rounding], ptx)
}

type Rule = fn(&Statement) -> Option<&'static str>;

fn apply<'a>(rules: &[Rule], ptx: &'a str) -> Vec<Finding<'a>> {
    let mut findings: Vec<Finding> = Vec::new();
    for statement in parse::statements(ptx) {
        let Some(reason) = rules.iter().find_map(|rule| rule(&statement)) else {
            continue;
        };
        let earlier = findings
            .iter_mut()
            .find(|Finding { first, .. }| (first.function, first.opcode) == (statement.function, statement.opcode));
        match earlier {
            Some(finding) => finding.count += 1,
            None => findings.push(Finding { first: statement, count: 1, reason }),
        }
    }
    findings
}

/// An LL128 tile's stamps vouch for their lines only if a warp accesses a row as one.
fn divided_rows(ptx: &str) -> impl Iterator<Item = Finding<'_>> {
    let mut has_converged = false;
    let is_divided = move |statement: &Statement| {
        if statement.is_labelled || matches!(statement.operation(), "bra" | "brx" | "call") {
            has_converged = false;
        }
        has_converged |= statement.opcode == "bar.warp.sync";
        statement.comment == "row" && !has_converged
    };
    let reason = "a branch lies between this row and its warp's barrier";
    parse::statements(ptx).into_iter().filter(is_divided).map(move |first| Finding { first, count: 1, reason })
}

/// Applies the rules that need ptxas.
pub(super) fn resources(function: &Function) -> Option<String> {
    let name = &function.name;
    match (function.spill_bytes, function.stack_bytes) {
        (0, 0) => None,
        (0, stack) => Some(format!("{name} has a stack frame of {stack} bytes")),
        (spills, _) => Some(format!("{name} spills registers ({spills} bytes of stores and loads)")),
    }
}

/// Limits what all variants together add to the crate.
pub(super) fn size(compressed_bytes: usize) -> Option<String> {
    (compressed_bytes > MAX_COMPRESSED_BYTES)
        .then(|| format!("{compressed_bytes} bytes compressed is over the limit of {MAX_COMPRESSED_BYTES}"))
}

fn local_memory(statement: &Statement) -> Option<&'static str> {
    (statement.opcode == ".local").then_some("local memory; a value does not stay in registers")
}

/// The kernel compiler can take a shared variable's offset for a generic address, which then faults.
fn generic_address(statement: &Statement) -> Option<&'static str> {
    let names_space = statement.has_any(&["global", "shared", "param", "const", "local"]);
    let is_plain = !statement.has_any(&["relaxed", "acquire", "release", "volatile"]);
    (matches!(statement.operation(), "ld" | "st") && is_plain && !names_space).then_some("it names no state space")
}

fn stray_trap(statement: &Statement) -> Option<&'static str> {
    (statement.opcode == "trap" && statement.comment != "deliberate")
        .then_some("a possible panic, or an atomic load or store from `core`")
}

fn counting_barrier(statement: &Statement) -> Option<&'static str> {
    (matches!(statement.operation(), "bar" | "barrier") && statement.has_any(&["red"]))
        .then_some("CUDA 13.0 gets its result wrong if a warp's threads arrive from different places")
}

/// The GPU must give the bits that the CPU device gives.
fn rounding(statement: &Statement) -> Option<&'static str> {
    if statement.has_any(&["ftz"]) {
        return Some("flushes subnormals to zero");
    }
    if !statement.has_any(&FLOAT_TYPES) {
        return None;
    }
    match statement.operation() {
        "fma" | "mad" => Some("a fused multiply-add rounds once where the CPU rounds twice"),
        "add" | "sub" | "mul" if !statement.has_any(&["rn"]) => {
            Some("without `.rn`, ptxas may fuse it into a multiply-add")
        }
        _ => None,
    }
}

/// Flags are shared with other GPUs and the host. Read-modify-writes touch only a rank's own
/// memory, but from any of its blocks.
fn scope(statement: &Statement) -> Option<&'static str> {
    let has = |modifier| statement.has_any(&[modifier]);
    let is_ordered = statement.has_any(&["relaxed", "acquire", "release"]);
    match statement.operation() {
        "ld" | "st" if is_ordered && !has("sys") => Some("a flag access needs `.sys` scope"),
        "ld" | "st" if has("volatile") && !has("shared") => {
            Some("a volatile access names no scope; use `.relaxed.sys`")
        }
        "ld" if has("nc") => Some("the read-only cache can miss a peer's writes"),
        "multimem" if !has("sys") => Some("a multicast access needs `.sys` scope"),
        "fence" | "membar" if !has("sys") && !has("alias") => Some("a fence needs `.sys` scope"),
        "atom" | "red" if !has("sys") && !has("gpu") && !has("shared") => {
            Some("a read-modify-write must name `.sys` or `.gpu` scope")
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_rule(reason: &str, refused: &[&str], allowed: &[&str]) {
        for ptx in refused {
            let reasons: Vec<_> = instructions(ptx).iter().map(|f| f.reason).collect();
            assert!(matches!(reasons[..], [found] if found.contains(reason)), "`{ptx}` gave {reasons:?}");
        }
        for ptx in allowed {
            assert!(instructions(ptx).is_empty(), "`{ptx}` was refused");
        }
    }

    #[test]
    fn local_memory_is_refused() {
        assert_rule("local memory", &[".local .align 8 .b8 __local_depot0[32];"], &[".shared .align 8 .b8 tile[32];"]);
    }

    #[test]
    fn generic_addresses_are_refused() {
        assert_rule("state space", &["st.u64 [a], b;", "ld.v2.u32 {a, b}, [c];"], &["ld.shared.u64 a, [b];"]);
    }

    #[test]
    fn only_the_deliberate_trap_is_allowed() {
        assert_rule(
            "panic",
            &["trap;", "@%p1 trap;", "trap; trap; // deliberate"],
            &["trap; // deliberate", "// trap;", "bra trap_handler;"],
        );
    }

    #[test]
    fn a_row_must_follow_its_warps_barrier() {
        let row = |before| format!("{before}\n{{ @p st.relaxed.sys.global.v2.u64 [a], {{b, c}}; // row\n}}");
        let refused = ["", "bar.warp.sync -1;\n@p bra $L1;", "bar.warp.sync -1;\n$L1:\n"].map(row);
        let allowed = row("$L1:\nbar.warp.sync -1;\nselp.b64 a, b, c, p;");
        assert_rule("barrier", &refused.each_ref().map(String::as_str), &[&allowed]);
    }

    #[test]
    fn fused_multiply_adds_are_refused() {
        assert_rule(
            "fused",
            &["fma.rn.f32 a, b, c, d;", "fma.rn.bf16x2 a;", "mad.rn.f64 a;"],
            &["mad.lo.s32 a, b, c, d;", "mad.wide.u32 a, b, c, d;"],
        );
    }

    #[test]
    fn float_arithmetic_must_name_its_rounding() {
        assert_rule(
            "`.rn`",
            &["add.f32 a;", "sub.f16x2 a;", "mul.f64 a;", "add.rz.f32 a;"],
            &["add.rn.f32 a;", "mul.rn.bf16x2 a;", "add.s64 a;", "max.f32 a;"],
        );
    }

    #[test]
    fn flushing_subnormals_is_refused() {
        assert_rule("subnormals", &["add.rn.ftz.f32 a;", "cvt.rn.ftz.f16.f32 a;"], &["cvt.rn.f16.f32 a;"]);
    }

    #[test]
    fn flag_accesses_need_system_scope() {
        assert_rule(
            "flag access",
            &["ld.acquire.gpu.u32 a;", "st.release.cta.u32 a;", "ld.relaxed.gpu.v2.u64 a;"],
            &["ld.acquire.sys.u32 a;", "st.relaxed.sys.v2.u64 a;", "ld.global.u32 a;"],
        );
    }

    #[test]
    fn fences_need_system_scope() {
        assert_rule(
            "fence",
            &["fence.acq_rel.gpu;", "fence.sc.cta;", "membar.gl;"],
            &["fence.acq_rel.sys;", "fence.sc.sys;", "membar.sys;", "fence.proxy.alias;"],
        );
    }

    #[test]
    fn multicast_accesses_need_system_scope() {
        assert_rule(
            "multicast",
            &["multimem.st.global.v4.f32 a;", "multimem.ld_reduce.relaxed.gpu.add.f32 a;"],
            &["multimem.ld_reduce.relaxed.sys.global.add.acc::f32.v4.bf16x2 a;"],
        );
    }

    #[test]
    fn no_barrier_has_a_result() {
        assert_rule("CUDA 13.0", &["barrier.red.popc.u32 a, 0, p;", "bar.red.or.pred p, 0, p;"], &["barrier.sync 0;"]);
    }

    #[test]
    fn volatile_is_for_shared_memory_only() {
        assert_rule(
            "volatile",
            &["ld.volatile.global.u32 a;", "st.volatile.u32 a;"],
            &["ld.volatile.shared.u32 a;", "st.volatile.shared::cta.u32 a;"],
        );
    }

    #[test]
    fn the_read_only_cache_is_refused() {
        assert_rule("read-only", &["ld.global.nc.v4.u32 a;"], &["ld.global.v4.u32 a;"]);
    }

    #[test]
    fn read_modify_writes_must_name_a_wide_scope() {
        assert_rule(
            "read-modify-write",
            &["atom.global.add.u32 a;", "red.relaxed.cta.add.u32 a;"],
            &["atom.acq_rel.gpu.add.u32 a;", "red.sys.add.u32 a;", "red.relaxed.cta.shared.add.u32 a;"],
        );
    }

    #[test]
    fn a_finding_says_where_and_how_often() {
        let findings = instructions(".entry a(\ntrap;\ntrap;\n.entry b(\ntrap;");
        let lines: Vec<_> = findings.iter().map(ToString::to_string).collect();
        assert_eq!(lines.len(), 2);
        assert!(lines[0].starts_with("2: `trap` in a (2 times): "));
        assert!(lines[1].starts_with("5: `trap` in b: "));
    }

    #[test]
    fn spills_and_stack_frames_are_refused() {
        let lint = |stack_bytes, spill_bytes| resources(&Function { stack_bytes, spill_bytes, ..Function::default() });
        assert_eq!(lint(0, 0), None);
        assert!(lint(16, 0).unwrap().contains("stack frame"));
        assert!(lint(16, 8).unwrap().contains("spills"));
    }

    #[test]
    fn the_size_limit_is_two_megabytes() {
        assert!(size(2_000_000).is_none());
        assert!(size(2_000_001).is_some());
    }
}
