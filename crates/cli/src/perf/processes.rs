// SPDX-License-Identifier: Apache-2.0
//! `--processes`: starts this command again for each rank, as a launcher would, and waits for them all.

use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt, parent_id};
use std::process::{self, Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail};

use crate::variable::variable;

/// How long ranks get to notice that another has failed, and end. Under MPS, killing one can wedge other clients.
const GRACE_PERIOD: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// If ranks fail, the error is that of the first, since the others only report its loss.
pub(super) fn run(ranks: usize) -> Result<()> {
    // One pipe for all keeps their errors in the order in which they were written.
    let (reader, writer) = io::pipe().context("cannot make a pipe")?;
    let name = random_word()?;
    let secret = variable("QUOIT_SECRET").map_or_else(random_word, Ok)?;
    let start = |rank| start(rank, ranks, &name, &secret, &writer).with_context(|| format!("cannot start rank {rank}"));
    let children = (0..ranks).map(start).collect::<Result<Vec<_>>>()?;
    drop(writer);
    let listener = thread::Builder::new().spawn(|| pass_on(reader)).context("cannot start a thread")?;
    let failures = wait(children)?;

    if let Some((rank, status)) = failures.iter().find(|(_, status)| status.signal().is_some()) {
        bail!("the process of rank {rank} was ended by {status}");
    }
    match (failures.first(), listener.join().ok().flatten()) {
        (None, _) => Ok(()),
        (Some(_), Some(error)) => bail!(error),
        (Some((rank, status)), None) => bail!("the process of rank {rank} ended with {status}"),
    }
}

fn random_word() -> Result<String> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom").and_then(|mut file| file.read_exact(&mut bytes)).context("cannot read /dev/urandom")?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

/// It must be called on the main thread, whose end is what kills the child.
fn start(rank: usize, ranks: usize, name: &str, secret: &str, stderr: &PipeWriter) -> io::Result<Child> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["perf", "--child"]).args(env::args_os().skip(2)).stderr(stderr.try_clone()?);
    // These are torchrun's variables, which count before those of any launcher that started this process.
    command.envs(["RANK", "LOCAL_RANK"].map(|variable| (variable, rank.to_string())));
    command.envs(["WORLD_SIZE", "LOCAL_WORLD_SIZE"].map(|variable| (variable, ranks.to_string())));
    command.env("TORCHELASTIC_RUN_ID", name).env("QUOIT_SECRET", secret);
    let parent = process::id();
    let die_with_parent = move || {
        // SAFETY: it takes only integers.
        let is_set = unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) } == 0;
        // The parent may have ended before that.
        if is_set && parent_id() == parent { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    // SAFETY: it makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(die_with_parent) }.spawn()
}

/// Copies the ranks' stderr to this process's, except for their errors, of which it returns the first.
fn pass_on(stderr: PipeReader) -> Option<String> {
    let mut first = None;
    for line in BufReader::new(stderr).split(b'\n').map_while(Result::ok) {
        match line.strip_prefix(b"error: ") {
            Some(error) => _ = first.get_or_insert_with(|| String::from_utf8_lossy(error).into_owned()),
            // A closed stderr is no reason to stop the ranks.
            None => _ = io::stderr().write_all(&[&line[..], b"\n"].concat()),
        }
    }
    first
}

/// Returns the ranks that failed by themselves, in the order in which that was seen.
fn wait(children: Vec<Child>) -> Result<Vec<(usize, ExitStatus)>> {
    let mut running: Vec<_> = children.into_iter().enumerate().collect();
    let mut failures = Vec::new();
    let mut deadline = None;
    while !running.is_empty() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
        thread::sleep(POLL_INTERVAL);
        for (rank, mut child) in std::mem::take(&mut running) {
            match child.try_wait().with_context(|| format!("cannot wait for rank {rank}"))? {
                None => running.push((rank, child)),
                Some(status) if status.success() => {}
                Some(status) => {
                    failures.push((rank, status));
                    deadline.get_or_insert(Instant::now() + GRACE_PERIOD);
                }
            }
        }
    }
    for (rank, mut child) in running {
        child.kill().and_then(|()| child.wait()).with_context(|| format!("cannot end rank {rank}"))?;
    }
    Ok(failures)
}
