// SPDX-License-Identifier: Apache-2.0
//! A running job, for the tests of what runs on top of a mesh.

use std::time::{Duration, Instant};

use super::calls::Calls;
use super::world::{World, ticks};
use crate::base::{Error, Result};
use crate::membership::{Agreement, Delivery, News, Overlay};
use crate::wire::Message;

/// The ranks of a job that has started. Time passes only in [`Simulation::advance`], and all follows from the seed.
///
/// Calls for a rank that has left or been killed do nothing. A test makes none for a rank that it has stopped.
pub struct Simulation {
    world: World,
    /// How many of each rank's deliveries have been looked at.
    taken: Vec<usize>,
    calls: Vec<Calls>,
}

impl Simulation {
    /// `heartbeat` is the heartbeat timeout, or `Duration::MAX` for none. Each link has a latency of 0.1 to 2 ms.
    pub fn new(size: usize, seed: u64, heartbeat: Duration) -> Simulation {
        let calls = (0..size).map(|_| Calls::default()).collect();
        Simulation { world: World::started(size, 1 + seed % 20, seed, heartbeat), taken: vec![0; size], calls }
    }

    /// Has every rank wait for one that is stopped, as `MeshOptions::allows_pauses` does. All must be up.
    pub fn allow_pauses(&mut self) {
        self.world.allow_pauses();
    }

    /// The virtual time, which goes in steps of 0.1 ms.
    pub fn now(&self) -> Instant {
        self.world.now()
    }

    /// Moves to the next packet or timer and handles it, or to `until` if that is sooner. Returns whether it was not.
    pub fn advance(&mut self, until: Instant) -> bool {
        let end = self.world.tick + ticks(until.saturating_duration_since(self.now()));
        let has_stepped = self.world.step(end);
        if !has_stepped {
            self.world.tick = end;
        }
        has_stepped
    }

    /// A number below `below`.
    pub fn random(&mut self, below: u64) -> u64 {
        self.world.random(below)
    }

    /// Whether `rank` has neither been killed nor finished leaving.
    pub fn is_up(&self, rank: usize) -> bool {
        self.world.is_up(rank)
    }

    /// What `rank` has heard since the last call.
    pub fn take_news(&mut self, rank: usize) -> Vec<News> {
        let fresh = &self.world.delivered[rank][self.taken[rank]..];
        self.taken[rank] += fresh.len();
        let news = fresh.iter().filter_map(|delivery| match delivery {
            Delivery::News(news) => Some(news.clone()),
            _ => None,
        });
        news.collect()
    }

    /// Does what `Mesh::announce` does.
    pub fn announce(&mut self, rank: usize, bytes: Vec<u8>) {
        self.command(rank, |overlay, now| overlay.announce(bytes, now));
    }

    /// Does what `Mesh::tell` does.
    pub fn tell(&mut self, rank: usize, peer: usize, bytes: Vec<u8>) {
        self.command(rank, |overlay, _| overlay.post(peer, Message::Told(bytes)));
    }

    /// Does what `Mesh::resign` does.
    pub fn resign(&mut self, rank: usize, reason: &str) {
        self.command(rank, |overlay, now| overlay.resign(reason, now));
    }

    /// Begins what `Mesh::numbered_all_gather` does.
    pub fn begin_all_gather(&mut self, rank: usize, number: u64, bytes: &[u8]) {
        self.calls[rank].begin_gather(rank, self.taken.len(), number, bytes);
    }

    /// Goes on with it, and returns its outcome once it has one. It ends with `interruption`, if there is one.
    pub fn poll_all_gather(&mut self, rank: usize, interruption: Option<Error>) -> Option<Result<Vec<Vec<u8>>>> {
        let (messages, outcome) = self.calls[rank].poll_gather(&self.world.delivered[rank], interruption);
        for (peer, message) in messages {
            self.command(rank, |overlay, _| overlay.post(peer, message));
        }
        outcome
    }

    /// Begins what `Mesh::agree` does. A rank does so at most once.
    pub fn agree(&mut self, rank: usize) {
        self.command(rank, |overlay, now| overlay.agree(1, now));
    }

    /// How that has ended.
    pub fn agreement(&self, rank: usize) -> Option<Result<Agreement>> {
        self.world.delivered[rank].iter().find_map(|delivery| match delivery {
            Delivery::Agreed { outcome, .. } => Some(outcome.clone()),
            _ => None,
        })
    }

    /// Asks for consent, as the first member of a `Mesh::shrink` does. A rank does so at most once.
    pub fn claim(&mut self, rank: usize, members: &[usize]) {
        self.command(rank, |overlay, now| overlay.claim(1, members.into(), Some(Duration::from_secs(600)), now));
    }

    /// How that has ended.
    pub fn consent(&self, rank: usize) -> Option<Result<()>> {
        self.world.delivered[rank].iter().find_map(|delivery| match delivery {
            Delivery::ClaimEnded { outcome, .. } => Some(outcome.clone()),
            _ => None,
        })
    }

    /// Does what `Mesh::set_lives_on` does.
    pub fn set_lives_on(&mut self, rank: usize) {
        self.command(rank, |overlay, _| overlay.lives_on = true);
    }

    /// What ends a `Mesh::branch` of these `members` on `rank`: that one has gone, or that it has been expelled itself.
    pub fn obstacle(&self, rank: usize, members: &[usize]) -> Option<Error> {
        self.world.delivered[rank].iter().find_map(|delivery| match delivery {
            Delivery::News(News::Expelled { reason }) => Some(Error::Expelled(reason.clone())),
            Delivery::News(News::Left { rank, reason } | News::Lost { rank, reason })
            | Delivery::Resigned { rank, reason } => {
                members.contains(rank).then(|| Error::Gone { rank: *rank, reason: reason.clone() })
            }
            _ => None,
        })
    }

    /// Begins what `Mesh::close` does.
    pub fn leave(&mut self, rank: usize, reason: &str) {
        self.command(rank, |overlay, now| overlay.leave(reason, now));
    }

    /// Ends the process of `rank`. All ranks that are in touch with it can see that it is dead.
    pub fn kill(&mut self, rank: usize) {
        self.world.kill(rank);
    }

    /// Stops the process of `rank`, as `SIGSTOP` does.
    pub fn stop(&mut self, rank: usize) {
        self.world.stop(rank);
    }

    /// Lets it run again.
    pub fn wake(&mut self, rank: usize) {
        self.world.wake(rank);
    }

    /// Holds back the packets from one rank to another for which `is_cut` holds, in place of any earlier cut.
    pub fn cut(&mut self, is_cut: impl Fn(usize, usize) -> bool + 'static) {
        self.world.is_cut = Box::new(is_cut);
    }

    /// Ends the cut, and delivers what it held back.
    pub fn heal(&mut self) {
        self.world.heal();
    }

    fn command(&mut self, rank: usize, act: impl FnOnce(&mut Overlay, Instant)) {
        if self.is_up(rank) {
            self.world.with_overlay(rank, act);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_carries_news_and_finds_a_stopped_rank_silent() {
        let heartbeat = Duration::from_secs(10);
        let mut job = Simulation::new(3, 7, heartbeat);
        job.tell(0, 1, vec![1]);
        job.stop(2);
        let until = job.now() + 2 * heartbeat;
        while job.advance(until) {}
        assert_eq!(job.now(), until);
        let lost = News::Lost { rank: 2, reason: "it was silent for 10s, and it may still be alive".into() };
        assert_eq!(job.take_news(1), [News::Told { rank: 0, bytes: vec![1] }, lost]);
        assert_eq!(job.take_news(1), []);
    }
}
