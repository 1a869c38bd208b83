// SPDX-License-Identifier: Apache-2.0
//! A job that takes a slower way than its machine seemed to promise says so on stderr, once and with the reason.

use std::io::{self, Read};

use quoit::{PeerAccess, TransportKind};
use quoit_tests::*;

use crate::stalls::with_stderr;

/// What the process writes there during `work`, which must be little.
pub(crate) fn stderr_of(work: impl FnOnce()) -> String {
    let mut said = Vec::new();
    with_stderr(false, |stderr| {
        work();
        rustix::io::ioctl_fionbio(stderr.get_ref(), true).unwrap();
        assert_eq!(stderr.read_to_end(&mut said).unwrap_err().kind(), io::ErrorKind::WouldBlock);
    });
    String::from_utf8(said).unwrap()
}

#[test]
fn tcp_in_place_of_the_ports_that_were_named_is_said_once() {
    Layout::posing("a").run(|| {
        let named = config().ib_devices("nosuch0");
        let expected = [("aa", named.clone()), ("ab", named.clone().transport_kind(TransportKind::Tcp))];
        assert_eq!(
            stderr_of(|| expected.iter().for_each(|(hosts, config)| drop(posing(hosts, |_| config.clone())))),
            ""
        );
        let said = stderr_of(|| ["aab", "ab"].into_iter().for_each(|hosts| drop(posing(hosts, |_| named.clone()))));
        let start = "quoit: data between hosts goes by TCP, as rank 0 cannot use InfiniBand or RoCE: it has no ";
        assert!(said.starts_with(start) && said.lines().count() == 1, "{said}");
    });
}

#[test]
fn host_memory_in_place_of_nvlink_is_said_once() {
    Layout::posing("a").run(|| {
        let lossy = config().testing_lost_peer_writes(1);
        let on_nvlink = lossy.clone().testing_has_nvlink();
        let expected = [lossy, config().testing_has_nvlink(), on_nvlink.clone().peer_access(PeerAccess::Off)];
        assert_eq!(stderr_of(|| expected.iter().for_each(|config| drop(posing("aaa", |_| config.clone())))), "");
        assert_eq!(
            stderr_of(|| ["aaa", "aa"].into_iter().for_each(|hosts| drop(posing(hosts, |_| on_nvlink.clone())))),
            "quoit: rank 1 has NVLink, but data between the GPUs of its machine goes through host memory, as its write to \
             rank 0 did not arrive\n"
        );
    });
}

#[test]
fn a_link_that_is_taken_for_pcie_for_want_of_nvml_is_said_once() {
    Layout::posing("a").run(|| {
        let blind = config().testing_unknown_links();
        assert_eq!(stderr_of(|| drop((posing("aa", |_| config()), posing("ab", |_| blind.clone())))), "");
        let said = stderr_of(|| ["baa", "aa"].into_iter().for_each(|hosts| drop(posing(hosts, |_| blind.clone()))));
        let start = "quoit: rank 1 cannot tell whether NVLink joins it to rank 2";
        assert!(said.starts_with(start) && said.lines().count() == 1, "{said}");
    });
}
