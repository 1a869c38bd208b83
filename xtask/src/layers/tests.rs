// SPDX-License-Identifier: Apache-2.0
//! The check, on small made-up crates and on the workspace.

use super::check;

/// The problems of a crate of these files, the first of which is its root.
fn problems(layers: Option<&[&str]>, files: &[(&str, &str)]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs_err::create_dir_all(path.parent().unwrap()).unwrap();
        fs_err::write(path, text).unwrap();
    }
    let layers: Option<Vec<String>> = layers.map(|names| names.iter().map(ToString::to_string).collect());
    check(folder.path(), &folder.path().join(files[0].0), layers.as_deref()).unwrap()
}

fn headlines(layers: Option<&[&str]>, source: &str) -> Vec<String> {
    let problems = problems(layers, &[("lib.rs", source)]);
    problems.iter().map(|problem| problem.lines().next().unwrap().to_owned()).collect()
}

/// Whether `code` in the module `a` depends on `b`, which depends on `a`.
fn uses_b(code: &str) -> bool {
    let source = format!(
        "pub use b::{{B, B as Renamed}};
        pub use b::globbed::*;
        mod a {{ pub struct A; {code} }}
        mod b {{
            pub struct B(crate::a::A);
            pub extern crate std;
            pub fn run() {{}}
            #[macro_export] macro_rules! shout {{ () => {{}} }}
            pub mod globbed {{ pub struct Seen; define!(Made); }}
        }}"
    );
    !headlines(None, &source).is_empty()
}

#[test]
fn every_way_to_name_an_item_counts() {
    for code in [
        "use crate::b::B;",
        "use super::{b::{self, run as go}};",
        "pub use crate::b::B;",
        "use crate::B;",
        "use crate::Renamed;",
        "use crate::Seen;",
        "use crate::Made;",
        "use crate::b; fn f() { b::run() }",
        "use crate::b::*; fn f() { run() }",
        "use super::*; fn f(_: Vec<B>) {}",
        "fn f() { use crate::b::run; }",
        "fn f() { super::B::new(); }",
        "fn f() { assert!(matches!(0, 0..crate::B::MAX)); }",
        "fn f() { crate::shout!(); }",
        "fn f() { shout!(); }",
        "macro_rules! m { () => { $crate::b::run() } }",
        "macro_rules! m { () => { use $crate::b::{run, B}; } }",
        "#[cfg(any(test, unix))] use crate::B;",
        "#[cfg(not(test))] use crate::B;",
        "mod deep { mod deeper { use super::super::super::B; } }",
    ] {
        assert!(uses_b(code), "{code}");
    }
}

#[test]
fn tests_links_and_namesakes_do_not_count() {
    for code in [
        "/// See [`crate::b::B`].\nfn f() {}",
        "#[cfg(test)] mod tests { use crate::B; }",
        "#[cfg(test)] mod in_a_file_that_is_not_read;",
        "#[cfg(all(unix, test))] use crate::B;",
        "impl A { #[cfg(test)] fn f(_: crate::B) {} }",
        "fn f() { #[cfg(test)] crate::b::run(); }",
        "use crate::b::*; fn f(run: u8) { println!(\"{}\", run); }",
        "use crate::b::*; fn f() { assert!(A.run()); }",
        "use super::*; struct B; fn f(_: B) {}",
        "use super::*; use other::B; fn f(_: B) {}",
        "use ::b::B;",
        "use crate::b::std::mem;",
    ] {
        assert!(!uses_b(code), "{code}");
    }
}

#[test]
fn a_parent_may_publish_a_child_that_uses_it_but_not_use_it() {
    let source = |code| format!("mod p {{ pub use c::C; struct P; {code} mod c {{ pub struct C(super::P); }} }}");
    assert_eq!(headlines(None, &source("")), [""; 0]);
    assert_eq!(
        headlines(None, &source("fn f(_: C) {}")),
        ["a cycle in `crate::p`: (its own items) -> c -> (its own items)"]
    );
}

#[test]
fn a_cycle_among_nested_files_is_shown_with_its_lines() {
    let files = [
        ("src/lib.rs", "mod top;"),
        (
            "src/top.rs",
            "mod a; mod b;\n#[cfg_attr(unix, path = \"one.rs\")] #[cfg_attr(windows, path = \"two.rs\")] mod c;",
        ),
        ("src/top/a.rs", "\npub struct A(super::b::inner::B);"),
        ("src/top/b/mod.rs", "pub mod inner;"),
        ("src/top/b/inner.rs", "\n\npub struct B(crate::top::c::C);"),
        ("src/one.rs", "pub struct C;"),
        ("src/two.rs", "pub struct C(super::a::A);"),
    ];
    let expected = "a cycle in `crate::top`: a -> b -> c -> a
  a -> b
    src/top/a.rs:2: super::b::inner::B
  b -> c
    src/top/b/inner.rs:3: crate::top::c::C
  c -> a
    src/two.rs:1: super::a::A";
    assert_eq!(problems(None, &files), [expected]);
}

#[test]
fn the_shortest_cycle_is_shown_from_its_rarest_import() {
    let source = "mod a { pub struct A(crate::b::B); }
        mod b { pub struct B(crate::c::C, crate::d::D, super::d::D); }
        mod c { pub struct C(crate::d::D); }
        mod d { pub struct D(crate::b::B); }";
    assert_eq!(headlines(None, source), ["a cycle in `crate`: d -> b -> d"]);
}

#[test]
fn globs_that_import_each_other_end() {
    let source =
        "mod a { pub use crate::b::*; fn f(_: Unknown) {} } mod b { pub use crate::a::*; use crate::a::Made; }";
    assert_eq!(headlines(None, source), [""; 0]);
}

#[test]
fn a_glob_does_not_export_a_private_import() {
    let source =
        "pub use a::*; pub use b::*; fn f(_: A) {} mod a { use crate::B; pub struct A(B); } mod b { pub struct B; }";
    assert_eq!(headlines(None, source), [""; 0]);
}

#[test]
fn an_upward_import_fails_without_a_cycle() {
    let files = [("lib.rs", "pub use high::H;\nmod high { pub struct H; }\nmod low { use crate::H; }")];
    assert_eq!(problems(Some(&["high", "low"]), &files), [""; 0]);
    assert_eq!(
        problems(Some(&["low", "high"]), &files),
        ["`low` uses `high`, which is above it\n    lib.rs:3: crate::H"]
    );
}

#[test]
fn the_layers_must_be_the_modules() {
    let expected = ["`b` is not among `layers` in Cargo.toml", "the layer `c` in Cargo.toml is no module"];
    assert_eq!(headlines(Some(&["a", "c"]), "mod a {} mod b {} #[cfg(test)] mod tests {}"), expected);
}

#[test]
fn the_workspace_keeps_its_layers_and_has_no_cycle() -> anyhow::Result<()> {
    super::run(&crate::workspace_root(), &[])
}
