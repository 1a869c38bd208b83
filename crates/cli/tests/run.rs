// SPDX-License-Identifier: Apache-2.0
//! `quoit run`, from folders that are laid out as an installed one is. `tests/packages/wheel` has the real libnccl.

#[allow(dead_code, reason = "the tests of `quoit perf` use the rest")]
mod command;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::command::{assert_fails, finish, quoit, stdout};

/// Any library can stand in for libnccl, and every Rust program has this one.
static STAND_IN: LazyLock<PathBuf> = LazyLock::new(|| {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let line = maps.lines().find(|line| line.contains("/libgcc_s")).unwrap();
    line[line.find('/').unwrap()..].into()
});

/// A folder with `bin/quoit` and the library, and a home beside it.
struct Prefix {
    path: PathBuf,
    /// Its own path has no space, wherever the checkout is.
    scratch: TempDir,
}

impl Prefix {
    fn new(name: impl AsRef<Path>) -> Self {
        let scratch = TempDir::new().unwrap();
        let path = scratch.path().canonicalize().unwrap().join(name);
        let prefix = Self { path, scratch };
        for folder in [prefix.path.join("bin"), prefix.folder()] {
            fs::create_dir_all(folder).unwrap();
        }
        // Were this process to write the copy, another test's fork could hold it open, and so keep it from running.
        let mut copy = Command::new("cp");
        copy.arg(quoit("run").get_program()).arg(prefix.path.join("bin"));
        stdout(copy);
        fs::copy(&*STAND_IN, prefix.library()).unwrap();
        prefix
    }

    fn folder(&self) -> PathBuf {
        self.path.join("libexec/quoit")
    }

    fn library(&self) -> PathBuf {
        self.folder().join("libnccl.so.2")
    }

    fn run(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.path.join("bin/quoit"));
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.scratch.path().join("home"));
        command.arg("run").args(arguments);
        command
    }

    /// The command must start a child that has the library mapped, with no warning from the loader.
    fn assert_preloads(&self, mut command: Command) {
        command.args(["--", "sh", "-c", "cd / && cat /proc/self/maps && ls \"$LD_LIBRARY_PATH\"/libnccl.so.2"]);
        let output = finish(command);
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        let library = self.library();
        assert!(output.stdout.split(|&byte| byte == b'\n').any(|line| line.ends_with(library.as_os_str().as_bytes())));
    }
}

fn assert_ends(command: Command, status: i32, message: &str) {
    let output = finish(command);
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains(message), "{message}: {output:?}");
}

#[test]
fn each_caller_is_pointed_to_the_library() {
    let prefix = Prefix::new("prefix");
    let mut command = prefix.run(&["env"]);
    command.env("VLLM_NCCL_SO_PATH", "/nvidia/libnccl.so.2").env("LD_PRELOAD", "").env("LD_LIBRARY_PATH", "");
    command.env("QUOIT_LOG", "for the library to judge").env_remove("HOME");
    let text = stdout(command);
    let mut lines = Vec::from_iter(text.lines());
    lines.sort_unstable();
    let (folder, library) = (prefix.folder(), prefix.library());
    let (folder, library) = (folder.display(), library.display());
    let expected = [
        "EP_SUPPRESS_NCCL_CHECK=1".into(),
        format!("LD_LIBRARY_PATH={folder}"),
        format!("LD_PRELOAD={library}"),
        "PATH=/usr/bin:/bin".into(),
        "QUOIT_LOG=for the library to judge".into(),
        format!("SGLANG_DIFFUSION_NCCL_SO_PATH={library}"),
        format!("SGLANG_NCCL_SO_PATH={library}"),
        format!("VLLM_NCCL_SO_PATH={library}"),
    ];
    assert_eq!(lines, expected);
}

#[test]
fn the_users_own_libraries_and_paths_stay() {
    let prefix = Prefix::new("prefix");
    let (theirs, ours) = (prefix.path.join("libnccl.so.2.30.4"), prefix.library());
    fs::copy(&*STAND_IN, &theirs).unwrap();
    let (theirs, ours) = (theirs.display(), ours.display());
    let mut command = prefix.run(&["printenv", "LD_PRELOAD", "LD_LIBRARY_PATH"]);
    command.env("LD_PRELOAD", format!("{theirs} libm.so.6:{ours}:libdl.so.2")).env("LD_LIBRARY_PATH", "/a b::/c");
    let expected = format!("libm.so.6:libdl.so.2:{ours}:{theirs}\n{}:/a b::/c\n", prefix.folder().display());
    assert_eq!(stdout(command), expected);
}

#[test]
fn the_library_is_preloaded_from_a_folder_of_any_name() {
    for name in [&b"plain"[..], b"with space", b"with:colon", b"with;semicolon", b"$ORIGIN", b"not\xffutf-8"] {
        let prefix = Prefix::new(OsStr::from_bytes(name));
        // The second finds the link that the first made.
        for _ in 0..2 {
            prefix.assert_preloads(prefix.run(&[]));
        }
    }
}

#[test]
fn a_link_to_the_program_finds_the_library() {
    let prefix = Prefix::new("prefix");
    let link = prefix.scratch.path().join("quoit");
    symlink(prefix.path.join("bin/quoit"), &link).unwrap();
    let mut command = Command::new(link);
    command.arg("run").env_remove("LD_LIBRARY_PATH");
    prefix.assert_preloads(command);
}

#[test]
fn a_home_that_cannot_hold_the_link_is_named_with_the_remedy() {
    let prefix = Prefix::new("with space");
    let at_home = |home: &Path, arguments| {
        let mut command = prefix.run(arguments);
        command.env("HOME", home);
        command
    };
    assert_ends(at_home(&prefix.path, &["true"]), 125, "set XDG_CACHE_HOME");
    assert_ends(at_home(Path::new("/dev/null"), &["true"]), 125, "cannot make /dev/null/.cache/quoit/links/");
    for variable in ["XDG_CACHE_HOME", "XDG_RUNTIME_DIR"] {
        let mut command = at_home(&prefix.path, &[]);
        command.env(variable, prefix.scratch.path().join(variable));
        prefix.assert_preloads(command);
    }
}

#[test]
fn a_link_that_leads_elsewhere_is_refused() {
    let prefix = Prefix::new("with space");
    let link = stdout(prefix.run(&["printenv", "LD_LIBRARY_PATH"]));
    fs::remove_file(link.trim_end()).unwrap();
    symlink("/usr/lib", link.trim_end()).unwrap();
    assert_ends(prefix.run(&["true"]), 125, "something else has that name");
}

#[test]
fn a_missing_or_broken_library_stops_the_command() {
    let prefix = Prefix::new("prefix");
    fs::write(prefix.library(), "no library").unwrap();
    assert_ends(prefix.run(&["true"]), 125, "cannot load quoit's libnccl");
    fs::remove_file(prefix.library()).unwrap();
    assert_ends(prefix.run(&["true"]), 125, &format!("there is no {}", prefix.library().display()));
}

#[test]
fn a_command_that_cannot_start_is_named() {
    let prefix = Prefix::new("prefix");
    assert_ends(prefix.run(&["--", "no-such-program"]), 127, "cannot run `no-such-program`: No such file");
    assert_ends(prefix.run(&["--", "/dev/null"]), 126, "cannot run `/dev/null`: Permission denied");
    assert_fails(quoit("run"), "<COMMAND>");
    assert_fails(quoit("run --"), "<COMMAND>");
    assert_fails(quoit("run --nproc-per-node 8 train.py"), "unexpected argument '--nproc-per-node'");
}

#[test]
fn arguments_arrive_as_they_were_typed() {
    let prefix = Prefix::new("prefix");
    for start in [&["--", "printf"][..], &["printf"]] {
        let mut command = prefix.run(start);
        command.args(["[%s]", "--help", "--", "", "a b", "*"]).arg(OsStr::from_bytes(b"\xff"));
        assert_eq!(finish(command).stdout, b"[--help][--][][a b][*][\xff]");
    }
}

#[test]
fn the_command_takes_the_place_of_the_process() {
    let prefix = Prefix::new("prefix");
    // So a signal to the process that was started reaches the command itself.
    assert_eq!(stdout(prefix.run(&["sh", "-c", "echo $PPID"])), format!("{}\n", std::process::id()));
    assert_eq!(finish(prefix.run(&["sh", "-c", "exit 42"])).status.code(), Some(42));
    // Rust's programs ignore SIGPIPE, which a command would inherit.
    for (name, signal) in [("TERM", libc::SIGTERM), ("PIPE", libc::SIGPIPE)] {
        assert_eq!(finish(prefix.run(&["sh", "-c", &format!("kill -{name} $$")])).status.signal(), Some(signal));
    }
}
