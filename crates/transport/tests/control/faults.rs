// SPDX-License-Identifier: Apache-2.0
//! Processes that are stopped, or that fork.

use std::fs::File;
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use quoit_transport::control::{Error, MAX_MESSAGE, News};
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions, setrlimit, waitpid};

use crate::children::*;
use crate::job::*;

const HEARTBEAT: Duration = Duration::from_secs(1);

/// Forks a child that keeps all sockets open until the cue.
fn fork_a_holder() {
    let input = io::stdin();
    // SAFETY: the child makes only system calls.
    if unsafe { fork() } == 0 {
        _ = rustix::io::read(&input, &mut [0]);
        _exit(0);
    }
}

#[test]
fn a_stopped_rank_is_lost_and_learns_so_when_it_wakes() {
    let (_port, job) = Job::new(4, HEARTBEAT, |mesh| {
        eprintln!("ready");
        eprintln!("{:?}", hear(&mesh));
        mesh.announce(b"unheard".to_vec());
        eprintln!("{:?}", [mesh.agree(0, LONG).map(drop), mesh.branch(&[0], options()).map(drop)]);
    });
    let mut sleeper = job.start(0);
    let meshes = each(1..4, |rank| job.join(rank));
    assert_eq!(sleeper.report(), "ready");
    sleeper.signal(Signal::STOP);
    let reason = String::from("it was silent for 1s, and it may still be alive");
    each(&meshes, |mesh| {
        assert_eq!(mesh.branch(&[0, 1, 2, 3], options()).unwrap_err(), Error::Gone { rank: 0, reason: reason.clone() });
        assert_eq!(hear(mesh), News::Lost { rank: 0, reason: reason.clone() });
        assert_eq!(mesh.agree(0, LONG).unwrap().members, [1, 2, 3]);
    });
    sleeper.signal(Signal::CONT);
    let reason = String::from("it was silent for 1s");
    assert_eq!(sleeper.report(), format!("{:?}", News::Expelled { reason: reason.clone() }));
    assert_eq!(sleeper.report(), format!("{:?}", [0; 2].map(|_| Err::<(), _>(Error::Expelled(reason.clone())))));
    each(&meshes, |mesh| assert_eq!(mesh.agree(0, LONG).unwrap().members, [1, 2, 3]));
    assert!(meshes.iter().all(|mesh| mesh.news().is_empty()));
}

#[test]
fn a_rank_that_wakes_after_the_others_have_ended_is_still_expelled() {
    let (_port, job) = Job::new(2, HEARTBEAT, |mesh| {
        eprintln!("ready");
        eprintln!("{:?}", hear(&mesh));
    });
    let mut sleeper = job.start(1);
    let mesh = job.join(0);
    assert_eq!(sleeper.report(), "ready");
    sleeper.signal(Signal::STOP);
    assert_eq!(mesh.agree(0, LONG).unwrap().members, [0]);
    drop(mesh);
    sleeper.signal(Signal::CONT);
    assert!(sleeper.report().starts_with("Expelled"));
}

#[test]
fn ranks_that_cannot_hear_the_majority_are_a_minority_until_enough_of_it_is_killed() {
    let (_port, job) = Job::new(3, HEARTBEAT, |_mesh| await_cue());
    let sleepers = [1, 2].map(|rank| job.start(rank));
    let mesh = job.join(0);
    sleepers.iter().for_each(|sleeper| sleeper.signal(Signal::STOP));
    let minority = Error::Minority { reachable: vec![0] };
    assert_eq!(mesh.agree(0, LONG).unwrap_err(), minority);
    assert_eq!(mesh.shrink(&[0], false, options()).unwrap_err(), minority);
    assert!(!mesh.has_ended(1));

    sleepers[0].signal(Signal::KILL);
    let began = Instant::now();
    while !mesh.has_ended(1) || mesh.shrink(&[0], false, options()).is_err() {
        assert!(began.elapsed() < LONG);
    }
}

#[test]
fn ranks_that_are_stopped_together_blame_nobody() {
    let (_port, job) = Job::new(3, 2 * HEARTBEAT, |mesh| {
        eprintln!("ready");
        await_cue();
        eprintln!("{:?}", mesh.agree(0, LONG).map(|agreement| agreement.members));
    });
    let mut ranks = [0, 1, 2].map(|rank| job.start(rank));
    ranks.iter_mut().for_each(|rank| assert_eq!(rank.report(), "ready"));
    for (signal, time) in [(Signal::STOP, 3 * HEARTBEAT), (Signal::CONT, HEARTBEAT)] {
        ranks.iter().for_each(|rank| rank.signal(signal));
        thread::sleep(time);
    }
    ranks.iter_mut().for_each(|rank| drop(rank.0.stdin.take()));
    ranks.iter_mut().for_each(|rank| assert_eq!(rank.report(), "Ok([0, 1, 2])"));
}

#[test]
fn two_of_four_are_killed_while_their_children_hold_their_sockets_and_the_rest_go_on() {
    let (_port, job) = Job::new(4, Duration::MAX, |_mesh| {
        fork_a_holder();
        eprintln!("forked");
        await_cue();
    });
    let mut victims = [0, 1].map(|rank| job.start(rank));
    let meshes = each(2..4, |rank| job.join(rank));
    victims.iter_mut().for_each(|victim| assert_eq!(victim.report(), "forked"));
    victims.iter().for_each(|victim| victim.signal(Signal::KILL));
    each(meshes, |mesh| {
        assert!(matches!(hear(&mesh), News::Lost { reason, .. } if reason == "its connection closed"));
        let members = mesh.agree(0, LONG).unwrap().members;
        assert_eq!(members, [2, 3]);
        assert_eq!(mesh.branch(&members, options()).unwrap().barrier(0, LONG), Ok(()));
    });
}

#[test]
fn a_forked_child_that_drops_the_mesh_disturbs_nothing_and_a_goodbye_beats_the_exit() {
    let (_port, job) = Job::new(2, Duration::MAX, |mesh| {
        // SAFETY: the child only frees memory, which the C library allows after a fork.
        let Some(child) = Pid::from_raw(unsafe { fork() }) else { return drop(mesh) };
        assert_eq!(waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap().1.exit_status(), Some(0));
        fork_a_holder();
        mesh.barrier(0, LONG).unwrap();
        mesh.close("done");
    });
    let _parent = job.start(1);
    let mesh = job.join(0);
    assert_eq!(mesh.barrier(0, LONG), Ok(()));
    assert_eq!(hear(&mesh), News::Left { rank: 1, reason: "done".into() });
}

#[test]
fn a_close_waits_for_a_receiver_that_has_stalled() {
    let (_port, job) = Job::new(2, Duration::MAX, |mesh| {
        eprintln!("ready");
        await_cue();
        mesh.announce(b"a write that a closed socket would answer with a reset".into());
        eprintln!("{}", (0..16).all(|number| mesh.recv(0, 0, LONG).unwrap() == [number; MAX_MESSAGE]));
    });
    let mut receiver = job.start(1);
    let mesh = job.join(0);
    assert_eq!(receiver.report(), "ready");
    receiver.signal(Signal::STOP);
    drop(receiver.0.stdin.take());
    // More than the receiver's kernel takes, and less than the sender's does.
    (0..16).for_each(|number| mesh.send(0, 1, &[number; MAX_MESSAGE], LONG).unwrap());
    thread::scope(|scope| {
        scope.spawn(|| mesh.close("done"));
        thread::sleep(20 * SHORT);
        receiver.signal(Signal::CONT);
    });
    assert_eq!(receiver.report(), "true");
}

/// Of six ranks, those that are three apart have no link until one sends to the other.
#[test]
fn a_rank_with_no_descriptor_for_a_link_is_put_out_for_that_whichever_end_dials() {
    let (_port, job) = Job::new(6, 10 * HEARTBEAT, |mesh| {
        setrlimit(Resource::Nofile, Rlimit { current: Some(64), maximum: Some(64) }).unwrap();
        let _taken = Vec::from_iter(iter::from_fn(|| File::open("/dev/null").ok().filter(|_| mesh.rank() >= 3)));
        mesh.barrier(0, LONG).unwrap();
        if [0, 4].contains(&mesh.rank()) {
            mesh.send(0, (mesh.rank() + 3) % 6, b"", LONG).unwrap();
        }
        eprintln!("{:?}", hear(&mesh));
        await_cue();
    });
    for (short, other) in [(3, 0), (4, 1)] {
        let mut processes = [short, other].map(|rank| job.start(rank));
        let meshes = each((0..6).filter(|rank| ![short, other].contains(rank)), |rank| job.join(rank));
        each(&meshes, |mesh| mesh.barrier(0, LONG).unwrap());
        let reason = String::from("it has run out of file descriptors, and needs a higher `ulimit -n`");
        each(&meshes, |mesh| assert_eq!(hear(mesh), News::Lost { rank: short, reason: reason.clone() }));
        assert_eq!(processes[0].report(), format!("{:?}", News::Expelled { reason }));
    }
}
