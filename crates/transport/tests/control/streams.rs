// SPDX-License-Identifier: Apache-2.0
//! Streams for the data plane.

use std::io::{ErrorKind, Read, Write};

use crossbeam::channel::{Receiver, unbounded};
use quoit_transport::control::{Mesh, StreamEvent, Streams};

use crate::job::*;

fn watch(mesh: &Mesh) -> (Streams, Receiver<()>) {
    let (wake, woken) = unbounded();
    (mesh.streams(Box::new(move || _ = wake.send(()))), woken)
}

#[test]
fn a_stream_is_accepted_before_it_is_open_and_is_clean() {
    let meshes = join(3);
    let (dialer, woken) = watch(&meshes[2]);
    // Nobody listens at the last of these, so that stream takes another address.
    for (first, reached) in [(None, "127.0.0.1"), (Some("::1"), "::1"), (Some("127.0.0.9"), "127.0.0.1")] {
        dialer.open(1, first.map(|address| address.parse().unwrap()));
        woken.recv_timeout(LONG).unwrap();
        let Some(StreamEvent::Opened { peer: 1, stream: mut near }) = dialer.next() else { panic!("not opened") };
        let accepted = watch(&meshes[1]).0.next();
        let Some(StreamEvent::Accepted { peer: 2, stream: mut far }) = accepted else { panic!("not accepted") };
        assert_eq!(near.peer_addr().unwrap().ip().to_string(), reached);
        for mut stream in [&near, &far] {
            assert!(stream.nodelay().unwrap());
            assert!(rustix::io::fcntl_getfd(stream).unwrap().contains(rustix::io::FdFlags::CLOEXEC));
            assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        }
        near.write_all(b"payload").unwrap();
        drop(near);
        far.set_nonblocking(false).unwrap();
        far.set_read_timeout(Some(LONG)).unwrap();
        assert_eq!(std::io::read_to_string(&mut far).unwrap(), "payload");
    }
}

#[test]
fn a_stream_that_cannot_be_made_says_why() {
    let meshes = join(2);
    let (streams, woken) = watch(&meshes[0]);
    let failure = |peer| {
        streams.open(peer, None);
        woken.recv_timeout(LONG).unwrap();
        let Some(StreamEvent::Failed { reason, .. }) = streams.next() else { panic!("no failure") };
        reason
    };
    assert_eq!(failure(2), "no such rank");
    meshes[1].close("done");
    assert!(failure(1).contains("127.0.0.1"));
    meshes[0].close("done");
    assert!(failure(1).contains("no open connections"));
}
