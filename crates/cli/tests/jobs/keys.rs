// SPDX-License-Identifier: Apache-2.0
//! Under a launcher that gives no random number, a job's secret comes from a key file of the user's own.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use tempfile::tempdir;

use super::command::finish;
use super::{MPICH, OPEN_MPI, SLURM, TORCHRUN, assert_all_fail, job, printed};

const BARRIER: &str = "barrier --brief";

/// Gives the ranks `homes` in turn.
fn living_in(homes: &[&Path], mut ranks: Vec<Command>) -> Vec<Command> {
    ranks.iter_mut().zip(homes.iter().cycle()).for_each(|(rank, home)| _ = rank.env("HOME", home));
    ranks
}

fn only_file_in(folder: &Path) -> PathBuf {
    let files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(files.len(), 1, "{files:?}");
    files[0].clone()
}

#[test]
fn ranks_that_first_use_a_home_together_make_one_private_key_and_keep_it() {
    let keys = [TORCHRUN, SLURM].map(|launcher| {
        let home = tempdir().unwrap();
        printed(living_in(&[home.path()], job(launcher, 6, BARRIER)));
        let (file, key) = (only_file_in(home.path()), fs::read_to_string(only_file_in(home.path())).unwrap());
        assert_eq!((fs::metadata(&file).unwrap().mode() & 0o777, key.trim().len()), (0o600, 64));
        printed(living_in(&[home.path()], job(launcher, 2, BARRIER)));
        assert_eq!(fs::read_to_string(file).unwrap(), key);
        key
    });
    assert_ne!(keys[0], keys[1]);
}

#[test]
fn ranks_with_different_keys_all_fail_long_before_the_deadline_and_say_what_to_set() {
    let mut half_told = job(SLURM, 2, BARRIER);
    half_told[0].env("QUOIT_SECRET", "what the launcher did not pass on");
    let homes = [tempdir().unwrap(), tempdir().unwrap()];
    let apart = |launcher| living_in(&[homes[0].path(), homes[1].path()], job(launcher, 3, BARRIER));
    // A run's id stands on torchrun's command line, for all users to see.
    let random_id = TORCHRUN.replace("{job}", &format!("{:08x}-78d7-452c-8c9b-bedcc55ee369", std::process::id()));
    thread::scope(|scope| {
        for ranks in [half_told, apart(SLURM), apart(MPICH), apart(OPEN_MPI), apart(&random_id)] {
            scope.spawn(|| assert_all_fail(ranks, "set QUOIT_SECRET"));
        }
    });
}

#[test]
fn a_secret_or_a_random_number_from_the_launcher_needs_no_file() {
    let home = tempdir().unwrap();
    for secret in ["QUOIT_SECRET={job}", "OMPI_MCA_orte_precondition_transports=448c282078d7d52c-4c9bbedcc55ee369"] {
        printed(living_in(&[home.path()], job(&format!("{OPEN_MPI} {secret}"), 2, BARRIER)));
    }
    assert_eq!(fs::read_dir(&home).unwrap().count(), 0);
}

#[test]
fn a_stranger_who_knows_the_job_number_neither_joins_nor_fails_the_job() {
    let [home, elsewhere] = [tempdir().unwrap(), tempdir().unwrap()];
    let mut ranks = living_in(&[home.path()], job(SLURM, 2, BARRIER));
    let mut stranger = Command::new(ranks[1].get_program());
    stranger.args(ranks[1].get_args()).envs(ranks[1].get_envs().filter_map(|(name, value)| Some((name, value?))));
    stranger.env("HOME", elsewhere.path());
    let first = ranks.remove(0);
    let first = thread::spawn(|| finish(first));
    assert_all_fail(vec![stranger], "set QUOIT_SECRET");
    for output in [finish(ranks.remove(0)), first.join().unwrap()] {
        assert!(output.status.success(), "{output:?}");
    }
}

#[test]
fn with_no_home_to_write_to_the_key_is_kept_in_the_temporary_folder() {
    let temporary = tempdir().unwrap();
    let homeless = |home: &str, temporary: &Path| {
        let mut ranks = living_in(&[Path::new(home)], job(TORCHRUN, 3, BARRIER));
        ranks.iter_mut().for_each(|rank| _ = rank.env("TMPDIR", temporary));
        ranks
    };
    // Not even root can make a file in /proc.
    for home in ["/nowhere", "/proc"] {
        printed(homeless(home, temporary.path()));
        only_file_in(temporary.path());
    }
    assert_all_fail(homeless("/nowhere", Path::new("/proc")), "set QUOIT_SECRET");
}

#[test]
fn a_key_that_others_could_know_or_that_is_no_key_is_refused() {
    let home = tempdir().unwrap();
    let ranks = || living_in(&[home.path()], job(TORCHRUN, 2, BARRIER));
    printed(ranks());
    let file = only_file_in(home.path());
    for (mode, text, cause) in [
        (0o640, "a".repeat(64), "other users may read or write it"),
        (0o600, "\n".into(), "fewer than 32 characters"),
        (0o600, "a".repeat(5000), "it is over 4 KiB"),
    ] {
        fs::write(&file, text).and_then(|()| fs::set_permissions(&file, Permissions::from_mode(mode))).unwrap();
        assert_all_fail(ranks(), cause);
    }
    fs::remove_file(&file).unwrap();
    assert!(Command::new("mkfifo").args(["-m", "600"]).arg(&file).status().unwrap().success());
    assert_all_fail(ranks(), "it is not a regular file");
}

#[test]
#[ignore = "needs root"]
fn a_key_that_another_user_has_planted_is_refused() {
    let home = tempdir().unwrap();
    printed(living_in(&[home.path()], job(TORCHRUN, 2, BARRIER)));
    std::os::unix::fs::chown(only_file_in(home.path()), Some(12345), None).unwrap();
    assert_all_fail(living_in(&[home.path()], job(TORCHRUN, 2, BARRIER)), "it belongs to another user");
}
