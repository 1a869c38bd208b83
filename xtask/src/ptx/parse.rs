// SPDX-License-Identifier: Apache-2.0
//! As much PTX syntax as the lints need.

use std::collections::HashMap;

/// An instruction or a directive.
pub(super) struct Statement<'a> {
    pub(super) line: usize,
    pub(super) function: &'a str,
    /// With its modifiers, such as `ld.acquire.sys.u32` or `.local`.
    pub(super) opcode: &'a str,
    /// The `//` comment that follows this statement directly.
    pub(super) comment: &'a str,
    /// Whether a label on a line of its own comes just before it.
    pub(super) is_labelled: bool,
}

impl Statement<'_> {
    /// The opcode without its modifiers.
    pub(super) fn operation(&self) -> &str {
        self.opcode.split('.').next().unwrap_or_default()
    }

    /// Whether the opcode has one of `modifiers`. `shared::cta` counts as `shared`.
    pub(super) fn has_any(&self, modifiers: &[&str]) -> bool {
        self.opcode
            .split('.')
            .skip(1)
            .filter_map(|modifier| modifier.split("::").next())
            .any(|modifier| modifiers.contains(&modifier))
    }
}

/// Every statement, those that share a line of inline assembly included.
pub(super) fn statements(ptx: &str) -> Vec<Statement<'_>> {
    let mut statements = Vec::new();
    let mut is_labelled = false;
    for (index, (function, line)) in lines_by_function(ptx).enumerate() {
        let (code, comment) = line.split_once("//").unwrap_or((line, ""));
        is_labelled |= code.trim_end().ends_with(':');
        let mut opcodes = code.split(';').filter_map(opcode).peekable();
        while let Some(opcode) = opcodes.next() {
            let is_last = opcodes.peek().is_none();
            statements.push(Statement {
                line: index + 1,
                function,
                opcode,
                comment: if is_last { comment.trim() } else { "" },
                is_labelled: std::mem::take(&mut is_labelled),
            });
        }
    }
    statements
}

/// The bytes of text in each kernel and function.
pub(super) fn function_sizes(ptx: &str) -> HashMap<&str, usize> {
    let mut sizes = HashMap::new();
    for (function, line) in lines_by_function(ptx) {
        *sizes.entry(function).or_default() += line.len() + 1;
    }
    sizes
}

/// Pairs each line with the function that was opened last.
fn lines_by_function(ptx: &str) -> impl Iterator<Item = (&str, &str)> {
    ptx.lines().scan("the module", |function, line| {
        *function = function_name(line).unwrap_or(function);
        Some((*function, line))
    })
}

/// The name in `.visible .entry name(` or `.func (.param .b32 result) name(`.
fn function_name(line: &str) -> Option<&str> {
    let (_, rest) = line.split_once(".entry ").or_else(|| line.split_once(".func "))?;
    let rest = match rest.trim_start().strip_prefix('(') {
        Some(result) => result.split_once(')')?.1,
        None => rest,
    };
    rest.split('(').next().map(str::trim)
}

/// The first word after any braces, labels and guard predicate.
fn opcode(statement: &str) -> Option<&str> {
    statement
        .split(|c: char| c.is_whitespace() || matches!(c, '{' | '}' | '['))
        .map(|word| match word.split_once(':') {
            Some((label, rest)) if !label.contains('.') => rest,
            _ => word,
        })
        .find(|word| !word.is_empty() && !word.starts_with('@'))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = "\
.func  (.param .b32 func_retval0) helper(
\t{ .reg .pred p; again:@!p ld.global.L1::no_allocate.u32 %r1, [%rd1]; } // why
.visible .entry kernel(
$L__BB0_1:
\t@%p1 trap;
";

    #[test]
    fn finds_opcodes_behind_braces_labels_and_guards() {
        let found: Vec<_> = statements(PTX).iter().map(|s| (s.line, s.function, s.opcode, s.comment)).collect();
        let expected = [
            (1, "helper", ".func", ""),
            (2, "helper", ".reg", ""),
            (2, "helper", "ld.global.L1::no_allocate.u32", "why"),
            (3, "kernel", ".visible", ""),
            (5, "kernel", "trap", ""),
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn sizes_cover_each_function() {
        let sizes = function_sizes(PTX);
        assert_eq!(sizes["helper"], PTX.find(".visible").unwrap());
        assert_eq!(sizes["helper"] + sizes["kernel"], PTX.len());
    }
}
