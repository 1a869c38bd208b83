// SPDX-License-Identifier: Apache-2.0
//! Running the program in a folder of its own.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;
use std::{env, fs};

pub(crate) struct Folder(tempfile::TempDir);

impl Folder {
    pub(crate) fn new() -> Folder {
        Folder(tempfile::tempdir().unwrap())
    }

    pub(crate) fn report(&self, arguments: &str) -> Command {
        let mut command = self.command(&program());
        command.args(arguments.split(' '));
        command
    }

    /// Runs a shell's `script` there, in which `"$0"` is the program.
    pub(crate) fn shell(&self, script: &str) -> Command {
        let mut shell = self.command(Path::new("sh"));
        // Ending the shell would not end a program that hangs.
        shell.args(["-ec", &script.replace(r#""$0""#, r#"timeout 60 "$0""#)]).arg(program());
        shell
    }

    /// It sees none of quoit's variables, nor those of a launcher that may have started the tests.
    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        let kept = env::vars_os().filter(|(name, _)| name == "PATH" || name == "LD_LIBRARY_PATH");
        command.env_clear().envs(kept).env("HOME", self.0.path()).current_dir(&self.0);
        command
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}

fn program() -> PathBuf {
    let bundled = env::var_os("BUNDLED_QUOIT").map(|quoit| Path::new(&quoit).with_file_name("report"));
    bundled.unwrap_or_else(|| env!("CARGO_BIN_EXE_report").into())
}

fn finish(command: Command) -> Output {
    assert_cmd::Command::from_std(command).timeout(Duration::from_secs(120)).output().unwrap()
}

pub(crate) fn stdout(command: Command) -> String {
    let output = finish(command);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) fn assert_fails(command: Command, message: &str) {
    let output = finish(command);
    assert!(matches!(output.status.code(), Some(1 | 2)), "{message}: {output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains(message), "{message}: {output:?}");
}
