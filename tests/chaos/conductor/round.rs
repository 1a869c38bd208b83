// SPDX-License-Identifier: Apache-2.0
//! Carries out a round's plan, and waits until every rank has come to an end.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use rand::RngExt;
use rand::rngs::SmallRng;
use rustix::process::Signal;

use crate::complaint::Cause;
use crate::fault::Fault;
use crate::messages::{Order, Refusal, Report, Shift, now};
use crate::options::Options;
use crate::plan::{Plan, Strike};
use crate::pool::{Pool, Process};

fn is_final(report: &Report) -> bool {
    matches!(report, Report::Finished { .. } | Report::Out(_) | Report::Dropped)
}

fn is_failure(report: &Report) -> Option<()> {
    matches!(report, Report::Failed { .. }).then_some(())
}

/// Returns when the first fault struck. A short stop that this process was too late to end becomes a close one, and a
/// fault of a connection becomes a revocation if its victim has no connection.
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
    let is_held_up = plan.strikes[0].fault.comes_first() && !plan.strikes[0].fault.breaks_a_connection();
    let has_set_ups = options.set_ups || !options.kills_only && (is_held_up || random.random());
    // An id that is never used listens on, which in the elder would count as a leak.
    let inviter = ranks.iter().position(|process| !process.is_elder).expect("there are several ranks");
    for (rank, process) in ranks.iter_mut().enumerate() {
        let rests = plan.resting.contains(&rank);
        process.assign(&Order::Work(Shift { seed, rests, has_window, has_set_ups, inviter }))?;
    }
    for (rank, process) in ranks.iter_mut().enumerate() {
        let has_data_connection = process.until("begin its work", |report| match *report {
            Report::Working { has_data_connection } => Some(has_data_connection),
            _ => None,
        })?;
        let first = &mut plan.strikes[0];
        if first.fault.breaks_a_connection() && first.victims == [rank] && !has_data_connection {
            first.fault = Fault::Revoke;
        }
    }

    let witness = (0..ranks.len()).rfind(|&rank| plan.fate_of(rank).is_none()).expect("some rank is spared");
    let (mut times, first) = (Vec::new(), plan.strikes[0].clone());
    // A set-up call that is withheld fails on the others, and leaves their communicator sound.
    let is_felt = |report: &Report| match report {
        Report::Setback(_) if first.fault.withholds_a_call() => Some(()),
        _ => is_failure(report),
    };
    for strike in &plan.strikes {
        if strike.is_in_recovery {
            ranks[witness].until("get an error", is_felt)?;
        }
        // Set-up calls take longer than others.
        thread::sleep(strike.delay * if has_set_ups { 4 } else { 1 });
        times.push(now());
        inflict(strike, &ranks[strike.victims[0]], pool, random)?;
        if times.len() == 1 {
            plan.resting.iter().for_each(|&rank| ranks[rank].tell(&Order::Proceed));
        }
    }
    for (strike, &began) in plan.strikes.iter_mut().zip(&times) {
        let is_stop = matches!(strike.fault, Fault::ShortStop | Fault::CloseStop | Fault::Pause);
        if is_stop || matches!(strike.fault, Fault::OutOfDescriptors | Fault::CorrectedRefusal) {
            thread::sleep((began + strike.length).saturating_sub(now()));
            let victim = &ranks[strike.victims[0]];
            if is_stop {
                victim.signal(Signal::CONT)?
            } else {
                victim.tell(&Order::Relent)
            }
            if now() - began > options.heartbeat_timeout / 2 {
                strike.fault = if strike.fault == Fault::ShortStop { Fault::CloseStop } else { strike.fault };
                // An alarm that is on its way must not meet the last vote, which could then pass on only some ranks.
                thread::sleep(options.heartbeat_timeout / 2);
            }
        }
    }
    if first.fault.withholds_a_call() || first.fault.breaks_a_connection() {
        ranks[witness].until("get an error", is_felt)?;
        ranks[first.victims[0]].tell(&Order::Relent);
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

fn inflict(strike: &Strike, victim: &Process, pool: &Pool, random: &mut SmallRng) -> Result<()> {
    match strike.fault {
        Fault::Kill => victim.signal(Signal::KILL)?,
        Fault::ShortStop | Fault::CloseStop | Fault::LongStop | Fault::Pause => victim.signal(Signal::STOP)?,
        Fault::Exit => victim.tell(&Order::Exit),
        Fault::Abort => victim.tell(&Order::Abort),
        Fault::Drop => victim.tell(&Order::Drop),
        Fault::Revoke => victim.tell(&Order::Revoke),
        Fault::CorrectedRefusal | Fault::Refusal | Fault::OutOfMemory => victim.tell(&Order::Refuse(Refusal {
            is_shortage: strike.fault == Fault::OutOfMemory,
            is_of_set_up: random.random(),
            correction: (strike.fault == Fault::CorrectedRefusal).then_some(strike.length),
        })),
        Fault::OutOfDescriptors => victim.tell(&Order::TakeDescriptors(random.random_range(0..16))),
        Fault::Reset => victim.tell(&Order::ResetConnection),
        Fault::LargePacketLoss => victim.tell(&Order::LoseLargePackets),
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
