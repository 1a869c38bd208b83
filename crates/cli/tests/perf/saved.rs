// SPDX-License-Identifier: Apache-2.0
//! A folder to run in.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::command::quoit;

pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Folder {
        Folder(tempfile::tempdir().unwrap())
    }

    pub(crate) fn quoit(&self, arguments: &str) -> Command {
        let mut command = quoit(arguments);
        command.current_dir(&self.0);
        command
    }

    /// Runs a shell's `script` there, in which `"$0"` is the command.
    pub(crate) fn shell(&self, script: &str) -> Command {
        // Ending the shell would not end a command that hangs.
        let (mut shell, script) = (Command::new("sh"), script.replace(r#""$0""#, r#"timeout 60 "$0""#));
        shell.args(["-ec", &script]).arg(quoit("").get_program()).current_dir(&self.0);
        shell
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    pub(crate) fn files(&self) -> usize {
        fs::read_dir(&self.0).unwrap().count()
    }
}
