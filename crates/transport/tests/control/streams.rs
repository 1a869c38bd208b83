// SPDX-License-Identifier: Apache-2.0
//! Streams for the data plane.

use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use quoit_transport::control::{Mesh, StreamEvent};
use quoit_transport::data::{StreamChannel, StreamMux};
use rustix::event::{PollFd, PollFlags, poll};

use crate::job::*;

/// A channel that tries the address `first` for every rank.
fn channel(mesh: &Mesh, first: Option<&str>) -> StreamChannel {
    StreamMux::new(mesh, vec![first.map(|address| address.parse().unwrap()); mesh.size()]).channel(3).unwrap()
}

fn is_readable(channel: &StreamChannel, timeout: Duration) -> bool {
    poll(&mut [PollFd::new(&channel.poller(), PollFlags::IN)], Some(&timeout.try_into().unwrap())).unwrap() == 1
}

#[test]
fn a_stream_is_accepted_before_it_is_open_and_is_clean() {
    let meshes = join(3);
    // Nobody listens at the last of these, so that stream takes another address.
    for (first, reached) in [(None, "127.0.0.1"), (Some("::1"), "::1"), (Some("127.0.0.9"), "127.0.0.1")] {
        let dialer = channel(&meshes[2], first);
        dialer.open(1);
        assert!(is_readable(&dialer, LONG));
        let Some(StreamEvent::Opened { peer: 1, index: 0, stream: mut opened }) = dialer.next() else {
            panic!("not opened")
        };
        let acceptor = channel(&meshes[1], None);
        assert!(is_readable(&acceptor, Duration::ZERO) && !is_readable(&dialer, Duration::ZERO));
        let accepted = acceptor.next();
        let Some(StreamEvent::Accepted { peer: 2, index: 0, stream: mut accepted }) = accepted else {
            panic!("not accepted")
        };
        assert_eq!(opened.peer_addr().unwrap().ip().to_string(), reached);
        for mut stream in [&opened, &accepted] {
            assert!(stream.nodelay().unwrap());
            assert!(rustix::io::fcntl_getfd(stream).unwrap().contains(rustix::io::FdFlags::CLOEXEC));
            assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        }
        opened.write_all(b"payload").unwrap();
        drop(opened);
        accepted.set_nonblocking(false).unwrap();
        accepted.set_read_timeout(Some(LONG)).unwrap();
        assert_eq!(std::io::read_to_string(&mut accepted).unwrap(), "payload");
    }
}

#[test]
fn a_stream_that_cannot_be_made_says_why() {
    let meshes = join(2);
    let streams = channel(&meshes[0], None);
    let failure = |peer| {
        streams.open(peer);
        assert!(is_readable(&streams, LONG));
        let Some(StreamEvent::Failed { reason, .. }) = streams.next() else { panic!("no failure") };
        reason
    };
    assert_eq!(failure(2), "no such rank");
    meshes[1].close("done");
    assert!(failure(1).contains("127.0.0.1"));
    meshes[0].close("done");
    assert!(failure(1).contains("no open connections"));
}
