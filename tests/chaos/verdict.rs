// SPDX-License-Identifier: Apache-2.0
//! Judges what the ranks said in a round against what was done to them.

#[cfg(test)]
mod tests;

use anyhow::{Result, bail, ensure};

use crate::complaint::{Cause, Complaint};
use crate::fault::Fault;
use crate::messages::Report;
use crate::plan::Plan;

/// Takes each rank's reports, and returns the ranks that carry on.
pub(crate) fn judge(plan: &Plan, journals: &[&[Report]]) -> Result<Vec<usize>> {
    for (rank, journal) in journals.iter().enumerate() {
        for error in errors(journal).chain(setbacks(journal)) {
            ensure!(
                is_fair(plan, rank, error.cause),
                "a false alarm, or the wrong culprit, on rank {rank}: {}",
                error.text
            );
        }
    }
    let has_finished = |&rank: &usize| matches!(journals[rank].last(), Some(Report::Finished { .. }));
    let survivors = Vec::from_iter((0..journals.len()).filter(has_finished));
    for (rank, journal) in journals.iter().enumerate() {
        check_ending(plan.fate_of(rank), rank, journal, &survivors)?;
    }
    check_shrinks(journals)?;
    if let [strike] = &plan.strikes[..] {
        let bystanders = survivors.iter().filter(|rank| !strike.victims.contains(rank));
        let accounts: Vec<Vec<_>> = bystanders.map(|&rank| errors(journals[rank]).collect()).collect();
        // A rank keeps its first error, which may be that of a set-up call that has succeeded on others.
        let has_setback = journals.iter().any(|journal| setbacks(journal).next().is_some());
        let are_alike = |pair: &[Vec<_>]| if has_setback { pair[0].len() == pair[1].len() } else { pair[0] == pair[1] };
        ensure!(accounts.windows(2).all(are_alike), "one fault reads differently on its survivors");
        let count = accounts.first().map_or(0, Vec::len);
        let may_pass = !strike.fault.is_felt() || strike.fault.withholds_a_call() && has_setback;
        ensure!(count == 1 || count == 0 && may_pass, "one fault gave its survivors {count} errors");
    }
    Ok(survivors)
}

fn errors(journal: &[Report]) -> impl Iterator<Item = &Complaint> {
    journal.iter().filter_map(|report| if let Report::Failed { error, .. } = report { Some(error) } else { None })
}

fn setbacks(journal: &[Report]) -> impl Iterator<Item = &Complaint> {
    journal.iter().filter_map(|report| if let Report::Setback(error) = report { Some(error) } else { None })
}

/// Whether the plan gives `rank` grounds for an error.
fn is_fair(plan: &Plan, rank: usize, cause: Cause) -> bool {
    use Fault::*;
    let own = plan.fate_of(rank);
    match cause {
        // Its threads run on while the library, and the driver, shut down.
        _ if own == Some(Exit) => true,
        Cause::Lost(culprit) | Cause::Named(culprit) if own == Some(Partition) => plan.fate_of(culprit).is_none(),
        Cause::Lost(culprit) => {
            culprit != rank
                && matches!(plan.fate_of(culprit), Some(Kill | Exit | Drop | CloseStop | LongStop | Partition))
        }
        Cause::Aborted(culprit) => plan.fate_of(culprit) == Some(Abort),
        Cause::Revoked(culprit) => plan.fate_of(culprit) == Some(Revoke),
        Cause::Expelled(culprit) => culprit == rank && own.is_some_and(Fault::is_silence),
        Cause::Refused(culprit) => plan.fate_of(culprit).is_some_and(Fault::withholds_a_call),
        Cause::Network(ends) => ends.iter().any(|&end| plan.fate_of(end).is_some_and(Fault::breaks_a_connection)),
        Cause::OutOfDescriptors => plan.strikes[0].fault == OutOfDescriptors,
        Cause::Named(culprit) => plan.fate_of(culprit).is_some_and(|fault| !fault.is_harmless()),
        Cause::Minority => own == Some(Partition),
        Cause::Other => false,
    }
}

fn check_ending(fate: Option<Fault>, rank: usize, journal: &[Report], survivors: &[usize]) -> Result<()> {
    use Fault::*;
    match (fate, journal.last()) {
        (Some(fault), Some(Report::Finished { .. })) if fault.is_fatal() => {
            bail!("rank {rank} carried on after its {fault:?}")
        }
        (_, Some(Report::Finished { members })) => {
            ensure!(members == survivors, "rank {rank} finished with {members:?}, but {survivors:?} finished");
        }
        (Some(Kill | Exit), Some(Report::Ended)) | (Some(Drop), Some(Report::Dropped)) => {}
        (Some(fault @ (Abort | CloseStop | LongStop | Partition)), Some(Report::Out(error))) => {
            let knows_why = match fault {
                Abort => error.cause == Cause::Aborted(rank),
                _ => error.cause == Cause::Expelled(rank) || fault == Partition && error.cause == Cause::Minority,
            };
            ensure!(knows_why, "rank {rank} did not learn that it is out after its {fault:?}: {}", error.text);
        }
        (Some(OutOfDescriptors), Some(Report::Out(error))) if error.cause == Cause::OutOfDescriptors => {}
        (_, ending) => bail!("rank {rank} was left out: {ending:?}"),
    }
    Ok(())
}

/// All ranks that came through their first, second... shrink must agree on what came of it.
fn check_shrinks(journals: &[&[Report]]) -> Result<()> {
    fn shrink(report: &Report) -> Option<(&[usize], u64, u64)> {
        if let Report::Shrunk { members, completed, agreed } = report {
            Some((members, *agreed, *completed))
        } else {
            None
        }
    }
    for generation in 0.. {
        let nth = journals.iter().filter_map(|journal| journal.iter().filter_map(shrink).nth(generation));
        let accounts = Vec::from_iter(nth);
        let Some(&(members, agreed, _)) = accounts.first() else { break };
        ensure!(accounts.iter().all(|account| account.0 == members), "ranks differ on who survived");
        ensure!(accounts.iter().all(|account| account.1 == agreed), "ranks differ on the last call that all completed");
        let least = accounts.iter().map(|account| account.2).min().unwrap_or(agreed);
        // A member that never reported may have been the one that was behind.
        let is_right = if accounts.len() == members.len() { agreed == least } else { agreed <= least };
        ensure!(is_right, "the last call that all completed is {least}, not {agreed}");
    }
    Ok(())
}
