// SPDX-License-Identifier: Apache-2.0
//! The workers' processes, with spares that are started before they are needed.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use quoit_tests::{Child, Network, ON_GPU, ONE_NIC, Output, this_program};
use rustix::process::{Pid, Signal, kill_process};

use crate::messages::{Order, Report, send};
use crate::options::Options;

/// Starting CUDA takes a second or two.
const SPARES: usize = if ON_GPU { 6 } else { 2 };

pub(crate) struct Process {
    child: Child,
    timeout: Duration,
    /// Fixed if it is in a namespace, and otherwise chosen as it joins.
    pub(crate) host: char,
    /// The elder's process is never ended, so that leaks add up in it.
    pub(crate) is_elder: bool,
    is_ready: bool,
    /// What it has said since its last task began.
    pub(crate) journal: Vec<Report>,
}

impl Process {
    /// An order that the process does not answer.
    pub(crate) fn tell(&self, order: &Order) {
        // A process that has ended is found out by the next wait.
        let _ = send(self.child.socket(), order);
    }

    /// Gives an order that begins a task, once the process has started.
    pub(crate) fn assign(&mut self, order: &Order) -> Result<()> {
        self.await_start()?;
        self.journal.clear();
        self.tell(order);
        Ok(())
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child.process), signal)?)
    }

    fn await_start(&mut self) -> Result<()> {
        if !self.is_ready {
            self.until("start", |report| matches!(report, Report::Ready).then_some(()))?;
            self.is_ready = true;
        }
        Ok(())
    }

    /// Waits until `pick` accepts something in the journal, which shows that the process has done `deed`.
    pub(crate) fn until<T>(&mut self, deed: &str, pick: impl Fn(&Report) -> Option<T>) -> Result<T> {
        let id = self.child.process.id();
        loop {
            for report in &self.journal {
                match (pick(report), report) {
                    (_, Report::Wrong(what)) => bail!("process {id}: {what}"),
                    (Some(picked), _) => return Ok(picked),
                    (None, Report::Ended) => {
                        bail!("process {id} did not {deed}, but ended with {}", self.child.process.wait()?)
                    }
                    _ => {}
                }
            }
            if !self.receive(self.timeout)? {
                bail!("a hang: process {id} did not {deed} within {:?}", self.timeout);
            }
        }
    }

    /// Adds a report to the journal, if one comes in time.
    fn receive(&mut self, timeout: Duration) -> Result<bool> {
        let report = match self.child.read_line(timeout) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            line => line?.map_or(Ok(Report::Ended), |text| serde_json::from_str(&text))?,
        };
        self.journal.push(report);
        Ok(true)
    }

    /// All that it has said, for a failure's report.
    pub(crate) fn describe(&mut self) -> String {
        while !matches!(self.journal.last(), Some(Report::Ended))
            && self.receive(Duration::from_millis(1)).is_ok_and(|more| more)
        {}
        let lines = self.journal.iter().map(|report| format!("\n    {report:?}"));
        format!("process {} on host {}:{}", self.child.process.id(), self.host, String::from_iter(lines))
    }
}

pub(crate) struct Pool {
    /// The longest started first.
    spares: VecDeque<Process>,
    started: usize,
    timeout: Duration,
    /// What all workers write.
    pub(crate) output: Output,
    pub(crate) network: Option<Network>,
}

impl Pool {
    /// It begins with the elder alone.
    pub(crate) fn new(options: &Options) -> Result<Pool> {
        let output = Output::new()?;
        let network = options.partitions.then(|| Network::new(ONE_NIC));
        let mut pool = Pool { spares: VecDeque::new(), started: 0, timeout: options.patience, output, network };
        pool.start_spare()?;
        Ok(pool)
    }

    fn start_spare(&mut self) -> Result<()> {
        let host = ['a', 'b'][self.started % 2];
        let mut command = this_program(self.network.as_ref(), host);
        command.args(std::env::args_os().skip(1)).arg("--worker").env("CUDA_DEVICE_MAX_CONNECTIONS", "32");
        self.spares.push_back(Process {
            child: Child::start(command, &self.output).context("cannot start a worker")?,
            timeout: self.timeout,
            host,
            is_elder: self.started == 0,
            is_ready: false,
            journal: Vec::new(),
        });
        self.started += 1;
        Ok(())
    }

    /// Takes `count` processes, the elder first if it is here, and starts others in their place.
    pub(crate) fn take(&mut self, count: usize) -> Result<Vec<Process>> {
        while self.spares.len() < count + SPARES {
            self.start_spare()?;
        }
        Ok(self.spares.drain(..count).collect())
    }

    /// Takes back a process that holds no rank.
    pub(crate) fn put_back(&mut self, process: Process) {
        let behind_elder = self.spares.front().is_some_and(|first| first.is_elder);
        self.spares.insert(behind_elder.into(), process);
    }

    /// Waits until no process is busy starting.
    pub(crate) fn settle(&mut self) -> Result<()> {
        self.spares.iter_mut().try_for_each(Process::await_start)
    }

    /// The elder must hold no rank.
    pub(crate) fn elder(&mut self) -> &mut Process {
        self.spares.front_mut().filter(|first| first.is_elder).expect("the elder has been put back")
    }

    pub(crate) fn dismiss_all_but_the_elder(&mut self) {
        self.spares.truncate(1);
    }
}
