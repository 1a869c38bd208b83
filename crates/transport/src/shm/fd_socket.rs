// SPDX-License-Identifier: Apache-2.0
//! Passes descriptors between the processes of one machine.

use std::collections::BTreeMap;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer};
use rustix::net::{SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType};

use crate::base::Secret;

/// How long a peer whose socket can be reached gets to use this one, while both run.
const TIMEOUT: Duration = Duration::from_secs(20);

/// A Unix socket with an abstract name, so nothing is left on a file system. Processes in another
/// network namespace cannot reach it.
#[derive(Debug)]
pub struct FdSocket {
    socket: OwnedFd,
    name: u128,
}

fn address(name: u128) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(format!("quoit-{name:032x}").as_bytes())?)
}

fn label(from: u128, to: u128) -> Vec<u8> {
    [&b"socket"[..], &from.to_le_bytes(), &to.to_le_bytes()].concat()
}

impl FdSocket {
    /// `name` must be random.
    pub fn open(name: u128) -> io::Result<FdSocket> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None)?;
        net::bind(&socket, &address(name)?)?;
        Ok(FdSocket { socket, name })
    }

    /// Gives `own` to the sockets named `peers`, which do the same. Returns what came from each, or why nothing did.
    pub fn swap(
        &self,
        own: BorrowedFd,
        peers: &[u128],
        secret: &Secret,
        is_in_vain: impl Fn() -> bool,
        is_any_paused: impl Fn() -> bool,
    ) -> BTreeMap<u128, io::Result<OwnedFd>> {
        let mut unsent = peers.to_vec();
        let mut outcomes = BTreeMap::new();
        let (mut waited, mut looked) = (Duration::ZERO, Instant::now());
        loop {
            unsent.retain(|&peer| match self.give(own, peer, secret) {
                Ok(()) => false,
                // The peer's queue is full, or too many descriptors are in flight.
                Err(error) if [Errno::AGAIN, Errno::TOOMANYREFS].map(Some).contains(&Errno::from_io_error(&error)) => {
                    true
                }
                Err(error) => {
                    outcomes.entry(peer).or_insert(Err(error));
                    false
                }
            });
            // Bounded, so that a stranger's flood cannot keep this from its own sends and its deadline.
            for _ in 0..256 {
                match self.take(secret) {
                    Ok(Some((peer, descriptor))) if peers.contains(&peer) => drop(outcomes.insert(peer, descriptor)),
                    Ok(_) => {}
                    Err(_) => break,
                }
            }
            // A longer turn shows that this process was paused itself.
            let turn = std::mem::replace(&mut looked, Instant::now()).elapsed().min(Duration::from_secs(1));
            waited = if is_any_paused() { Duration::ZERO } else { waited + turn };
            if unsent.is_empty() && outcomes.len() == peers.len() || is_in_vain() || waited > TIMEOUT {
                for &peer in peers {
                    outcomes.entry(peer).or_insert_with(|| Err(io::ErrorKind::TimedOut.into()));
                }
                return outcomes;
            }
            let sleep = Timespec { tv_sec: 0, tv_nsec: if unsent.is_empty() { 5_000_000 } else { 100_000 } };
            // An interruption only shortens the sleep.
            let _ = poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&sleep));
        }
    }

    fn give(&self, own: BorrowedFd, peer: u128, secret: &Secret) -> io::Result<()> {
        let (mut room, descriptors) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [own]);
        let mut rights = SendAncillaryBuffer::new(&mut room);
        rights.push(SendAncillaryMessage::ScmRights(&descriptors));
        let name = self.name.to_le_bytes();
        let proof = secret.tag(&[&label(self.name, peer)]);
        let message = [IoSlice::new(&name), IoSlice::new(&proof)];
        net::sendmsg_addr(&self.socket, &address(peer)?, &message, &mut rights, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// Reads one message, and returns nothing if it was a stranger's.
    fn take(&self, secret: &Secret) -> io::Result<Option<(u128, io::Result<OwnedFd>)>> {
        let (mut room, mut name, mut proof) =
            ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [0; 16], [0; 32]);
        let mut rights = RecvAncillaryBuffer::new(&mut room);
        let mut message = [IoSliceMut::new(&mut name), IoSliceMut::new(&mut proof)];
        net::recvmsg(&self.socket, &mut message, &mut rights, RecvFlags::CMSG_CLOEXEC)?;
        let descriptor = rights.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        let peer = u128::from_le_bytes(name);
        // The kernel drops one for which this process has no room.
        let descriptor = descriptor.ok_or_else(|| Errno::MFILE.into());
        Ok(secret.verify(&[&label(peer, self.name)], &proof).then_some((peer, descriptor)))
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;
    use crate::shm::region::Region;

    fn random_name() -> u128 {
        u128::from_le_bytes(Secret::random().unwrap().tag(&[])[..16].try_into().unwrap())
    }

    #[test]
    fn every_peer_gets_each_descriptor_and_none_from_a_stranger() {
        let (secret, names): (_, Vec<_>) = (Secret::random().unwrap(), (0..14).map(|_| random_name()).collect());
        let sockets: Vec<_> = names.iter().map(|&name| FdSocket::open(name).unwrap()).collect();
        let (_, forged) = Region::shareable(4096).unwrap();
        sockets[1].give(forged.as_fd(), names[0], &Secret::random().unwrap()).unwrap();
        let absent = random_name();
        std::thread::scope(|scope| {
            for (index, socket) in sockets.iter().enumerate() {
                let names = &names;
                scope.spawn(move || {
                    let peers: Vec<_> =
                        names.iter().copied().filter(|&name| name != socket.name).chain([absent]).collect();
                    let (_, own) = Region::shareable(index + 1).unwrap();
                    for (name, got) in socket.swap(own.as_fd(), &peers, &secret, || false, || false) {
                        let size =
                            got.ok().map(|descriptor| rustix::fs::fstat(descriptor).unwrap().st_size as usize - 1);
                        assert_eq!(size, names.iter().position(|&known| known == name));
                    }
                });
            }
        });
    }
}
