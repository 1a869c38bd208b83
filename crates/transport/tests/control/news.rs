// SPDX-License-Identifier: Apache-2.0
//! News, and ranks that leave, over sockets and within a process alike.

use crossbeam::channel::TryRecvError;
use quoit_transport::control::{Abort, MAX_MESSAGE, Mesh, News};
use quoit_transport::event_loop::{Context, MONITOR_THREAD, Next};

use crate::job::*;

#[test]
fn those_that_remain_hear_of_all_that_left_and_still_hear_each_other() {
    for mut meshes in both_kinds(16) {
        // No link joins these two at first.
        let pair = [meshes.remove(5), meshes.remove(0)];
        each(meshes, |mesh| {
            (0..2).for_each(|number| mesh.announce(vec![number]));
            mesh.close("done");
        });
        each(&pair, |mesh| {
            let mut heard = [0; 16];
            for _ in 0..14 * 3 {
                match hear(mesh) {
                    News::Announced { rank, bytes } if bytes == [heard[rank]] => heard[rank] += 1,
                    News::Left { rank, reason } if reason == "done" && heard[rank] == 2 => heard[rank] += 1,
                    other => panic!("{other:?} after {heard:?}"),
                }
            }
        });
        each(&pair, |mesh| {
            let other = 5 - mesh.rank();
            mesh.announce(vec![7; MAX_MESSAGE]);
            assert!(hear(mesh) == News::Announced { rank: other, bytes: vec![7; MAX_MESSAGE] });
            mesh.send(0, other, b"still here", LONG).unwrap();
            assert_eq!(mesh.recv(0, other, LONG).unwrap(), b"still here");
        });
    }
}

#[test]
fn leaving_straight_after_a_barrier_spoils_nothing_and_is_no_loss() {
    for meshes in (0..40).flat_map(|_| both_kinds(9)) {
        each(meshes, |mesh| {
            mesh.barrier(0, LONG).unwrap();
            let news = mesh.news();
            drop(mesh);
            assert!(news.try_iter().all(|news| matches!(news, News::Left { .. })));
            assert_eq!(news.try_recv(), Err(TryRecvError::Disconnected));
        });
    }
}

#[test]
fn a_long_reason_is_cut_short() {
    for meshes in both_kinds(2) {
        meshes[1].close(&"€".repeat(100_000));
        meshes[1].close("again");
        assert_eq!(hear(&meshes[0]), News::Left { rank: 1, reason: "€".repeat(1365) });
    }
}

#[test]
fn what_is_told_reaches_one_rank_in_order() {
    for meshes in both_kinds(9) {
        for (peer, byte) in [(3, 1), (3, 2), (0, 3), (9, 4)] {
            meshes[0].tell(peer, vec![byte]);
        }
        for (listener, byte) in [(3, 1), (3, 2), (0, 3)] {
            assert_eq!(hear(&meshes[listener]), News::Told { rank: 0, bytes: vec![byte] });
        }
        meshes[0].announce(vec![5]);
        each(&meshes[1..], |mesh| assert_eq!(hear(mesh), News::Announced { rank: 0, bytes: vec![5] }));
    }
}

#[test]
fn local_ranks_that_one_thread_drops_in_turn_leave_and_are_never_lost() {
    for is_reversed in [false, true] {
        let mut meshes = Mesh::local(vec![Abort::default(); 64]).unwrap();
        if is_reversed {
            meshes.reverse();
        }
        let last = meshes.pop().unwrap();
        drop(meshes);
        assert!((0..63).all(|_| matches!(hear(&last), News::Left { .. })));
    }
}

#[test]
fn only_a_local_mesh_and_its_branches_are_local() {
    for (meshes, is_local) in both_kinds(2).into_iter().zip([false, true]) {
        each(meshes, |mesh| {
            assert_eq!([mesh.is_local(), mesh.branch(&[1, 0], options()).unwrap().is_local()], [is_local; 2]);
        });
    }
}

#[test]
fn a_task_is_woken_by_news_and_may_close_the_mesh_itself() {
    for mut meshes in both_kinds(2) {
        let (mesh, (sender, heard)) = (std::sync::Arc::new(meshes.remove(1)), crossbeam::channel::unbounded());
        let own = mesh.clone();
        let task = move |_: &Context| loop {
            match own.news().try_recv() {
                Ok(news) => {
                    own.close("it has heard enough");
                    sender.send(news).unwrap();
                }
                Err(TryRecvError::Empty) => return Next::WhenWoken,
                Err(TryRecvError::Disconnected) => return Next::Done,
            }
        };
        mesh.wake_on_news(MONITOR_THREAD.spawn(task).unwrap());
        meshes[0].tell(1, vec![1]);
        assert_eq!(heard.recv_timeout(LONG), Ok(News::Told { rank: 0, bytes: vec![1] }));
        assert_eq!(hear(&meshes[0]), News::Left { rank: 1, reason: "it has heard enough".into() });
        assert!(heard.recv_timeout(LONG).unwrap_err().is_disconnected());
    }
}
