// SPDX-License-Identifier: Apache-2.0
//! Listening on several addresses with one port.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use mio::net::TcpListener;
use socket2::{Domain, Socket, Type};

use crate::base::{Error, Result};
use crate::wire::ListenAddress;

pub(crate) struct Listeners {
    pub(super) sockets: Vec<TcpListener>,
    /// The port, and the addresses by which this host reaches it.
    pub(crate) address: ListenAddress,
}

impl Listeners {
    /// Listens on a free port, and returns the address for peers. If `anywhere`, and the addresses are not
    /// just loopback, it listens on all that the host has.
    pub(crate) fn offering(addresses: Vec<IpAddr>, anywhere: bool) -> Result<(Listeners, ListenAddress)> {
        let cannot = Error::cannot(format!("listen on {addresses:?}"));
        if anywhere && !addresses.iter().all(IpAddr::is_loopback) {
            let listeners = Listeners::everywhere(0).map_err(cannot)?;
            let address = ListenAddress::new(listeners.address.port, addresses);
            return Ok((listeners, address));
        }
        // The port that the first address gets may be taken on another.
        let is_taken = |result: &io::Result<_>| result.as_ref().is_err_and(|it| it.kind() == ErrorKind::AddrInUse);
        let found = (0..32).map(|_| Listeners::at(&addresses, 0)).find(|result| !is_taken(result));
        let listeners = found.unwrap_or_else(|| Err(ErrorKind::AddrInUse.into())).map_err(cannot)?;
        let address = ListenAddress::new(listeners.address.port, listeners.address.addresses.clone());
        Ok((listeners, address))
    }

    pub(crate) fn everywhere(port: u16) -> io::Result<Listeners> {
        let socket = match listen((Ipv6Addr::UNSPECIFIED, port).into()) {
            Err(error) if error.kind() != ErrorKind::AddrInUse => listen((Ipv4Addr::UNSPECIFIED, port).into()),
            both_families => both_families,
        }?;
        let address = ListenAddress { port: socket.local_addr()?.port(), addresses: vec![Ipv4Addr::LOCALHOST.into()] };
        Ok(Listeners { sockets: vec![socket], address })
    }

    /// Listens on those of `addresses` that this host has.
    pub(crate) fn at(addresses: &[IpAddr], port: u16) -> io::Result<Listeners> {
        let mut listeners = Listeners { sockets: Vec::new(), address: ListenAddress { port, addresses: Vec::new() } };
        let mut failure = io::Error::from(ErrorKind::AddrNotAvailable);
        for &ip in addresses {
            if listeners.address.addresses.contains(&ip) {
                continue;
            }
            match listen((ip, listeners.address.port).into()) {
                Ok(socket) => {
                    listeners.address.port = socket.local_addr()?.port();
                    listeners.address.addresses.push(ip);
                    listeners.sockets.push(socket);
                }
                Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(error),
                Err(error) => failure = error,
            }
        }
        if listeners.sockets.is_empty() { Err(failure) } else { Ok(listeners) }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    // The kernel lowers this to the most that it allows.
    socket.listen(i32::MAX)?;
    Ok(TcpListener::from_std(socket.into()))
}
