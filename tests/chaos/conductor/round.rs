// SPDX-License-Identifier: Apache-2.0
//! Carries out a round's plan, and waits until every rank has come to an end.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use rand::RngExt;
use rand::rngs::SmallRng;
use rustix::process::Signal;

use crate::fault::Fault;
use crate::messages::{Cause, Order, Report, Shift, now};
use crate::options::Options;
use crate::plan::{Plan, Strike};
use crate::pool::{Pool, Process};

fn is_final(report: &Report) -> bool {
    matches!(report, Report::Finished { .. } | Report::Out(_) | Report::Dropped)
}

/// Returns when the first fault struck. A short stop that this process was too late to end becomes a close one.
pub(super) fn play(
    ranks: &mut [Process],
    plan: &mut Plan,
    pool: &Pool,
    options: &Options,
    random: &mut SmallRng,
) -> Result<Duration> {
    let seed = random.random();
    let is_silent = plan.strikes.iter().any(|strike| strike.fault.is_silence());
    let has_window = options.windows || !options.kills_only && (is_silent || random.random_ratio(1, 4));
    for (rank, process) in ranks.iter_mut().enumerate() {
        process.assign(&Order::Work(Shift { seed, rests: plan.resting.contains(&rank), has_window }))?;
    }
    for process in ranks.iter_mut() {
        process.until("begin its work", |report| matches!(report, Report::Working).then_some(()))?;
    }

    let witness = (0..ranks.len()).rfind(|&rank| plan.fate_of(rank).is_none()).expect("some rank is spared");
    let mut times = Vec::new();
    for strike in &plan.strikes {
        if strike.is_in_recovery {
            ranks[witness].until("get an error", |report| matches!(report, Report::Failed { .. }).then_some(()))?;
        }
        thread::sleep(strike.delay);
        times.push(now());
        inflict(strike, &ranks[strike.victims[0]], pool)?;
        if times.len() == 1 {
            plan.resting.iter().for_each(|&rank| ranks[rank].tell(&Order::Proceed));
        }
    }
    for (strike, &began) in plan.strikes.iter_mut().zip(&times) {
        if matches!(strike.fault, Fault::ShortStop | Fault::CloseStop) {
            thread::sleep((began + strike.length).saturating_sub(now()));
            ranks[strike.victims[0]].signal(Signal::CONT)?;
            if now() - began > options.heartbeat_timeout / 2 {
                strike.fault = Fault::CloseStop;
                // An alarm that is on its way must not meet the last vote, which could then pass on only some ranks.
                thread::sleep(options.heartbeat_timeout / 2);
            }
        }
    }

    let may_finish = |&rank: &usize| !plan.fate_of(rank).is_some_and(Fault::is_fatal);
    (0..ranks.len()).filter(may_finish).for_each(|rank| ranks[rank].tell(&Order::Finish));
    for strike in plan.strikes.iter().filter(|strike| matches!(strike.fault, Fault::LongStop | Fault::Partition)) {
        let victim = strike.victims[0];
        let is_given_up = |report: &Report| match report {
            Report::Failed { error, .. } => strike.fault == Fault::LongStop && error.cause == Cause::Lost(victim),
            Report::Shrunk { members, .. } => !members.contains(&victim),
            _ => false,
        };
        let is_time = |report: &Report| (is_final(report) || plan.mends_early && is_given_up(report)).then_some(());
        ranks[witness].until("give up on a silent rank", is_time)?;
        match &pool.network {
            Some(network) if strike.fault == Fault::Partition => {
                if !plan.mends_early {
                    strike.victims.iter().try_for_each(|&rank| await_end(&mut ranks[rank], None))?;
                }
                network.mend();
            }
            _ => ranks[victim].signal(Signal::CONT)?,
        }
    }
    ranks.iter_mut().enumerate().try_for_each(|(rank, process)| await_end(process, plan.fate_of(rank)))?;
    Ok(times[0])
}

fn inflict(strike: &Strike, victim: &Process, pool: &Pool) -> Result<()> {
    match strike.fault {
        Fault::Kill => victim.signal(Signal::KILL)?,
        Fault::ShortStop | Fault::CloseStop | Fault::LongStop => victim.signal(Signal::STOP)?,
        Fault::Exit => victim.tell(&Order::Exit),
        Fault::Abort => victim.tell(&Order::Abort),
        Fault::Drop => victim.tell(&Order::Drop),
        Fault::Revoke => victim.tell(&Order::Revoke),
        Fault::Partition => pool.network.iter().for_each(|network| network.cut()),
    }
    Ok(())
}

fn await_end(process: &mut Process, fate: Option<Fault>) -> Result<()> {
    if fate.is_some_and(Fault::ends_the_process) {
        process.until("end", |report| matches!(report, Report::Ended).then_some(()))
    } else {
        process.until("finish the round", |report| is_final(report).then_some(()))
    }
}
