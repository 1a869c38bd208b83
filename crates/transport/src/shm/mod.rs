// SPDX-License-Identifier: Apache-2.0
//! Memory that the processes of one host share.

mod fd_socket;
mod region;

pub use fd_socket::FdSocket;
pub use region::Region;
