// SPDX-License-Identifier: Apache-2.0
//! A simulated rank's all-gather, which takes its pieces from what the overlay has delivered, as a mesh's mailbox would.

use std::iter;

use crate::base::{Error, Result};
use crate::membership::{Delivery, Gather, News};
use crate::wire::Message;

#[derive(Default)]
pub(super) struct Calls {
    gather: Option<(u64, Gather)>,
    /// The places of the deliveries that it has taken.
    taken: Vec<usize>,
}

type Parts = Vec<Vec<u8>>;

impl Calls {
    pub(super) fn begin_gather(&mut self, rank: usize, size: usize, number: u64, bytes: &[u8]) {
        self.gather = Some((number, Gather::new(rank, size, Some(bytes))));
        self.taken.clear();
    }

    /// Returns the messages to send, and the outcome once there is one.
    pub(super) fn poll_gather(
        &mut self,
        delivered: &[Delivery],
        interruption: Option<Error>,
    ) -> (Vec<(usize, Message)>, Option<Result<Parts>>) {
        let Some((number, gather)) = &mut self.gather else { return (Vec::new(), None) };
        let outcome = loop {
            let Some(peer) = gather.awaited() else {
                break Some(gather.parts().map(|parts| parts.into_iter().map(<[u8]>::to_vec).collect()));
            };
            let next = delivered.iter().enumerate().find_map(|(place, delivery)| match delivery {
                Delivery::Message { from, message: Message::Piece { call, piece, .. } }
                    if (*from, *call) == (peer, *number) && !self.taken.contains(&place) =>
                {
                    Some(Ok((place, piece.clone())))
                }
                Delivery::Drained { rank, reason } if *rank == peer => {
                    Some(Err(Error::Gone { rank: peer, reason: reason.clone() }))
                }
                Delivery::News(News::Expelled { reason }) => Some(Err(Error::Expelled(reason.clone()))),
                _ => None,
            });
            let Some(next) = next.or_else(|| interruption.clone().map(Err)) else { break None };
            let handled = next.and_then(|(place, piece)| {
                self.taken.push(place);
                gather.handle(piece)
            });
            if let Err(error) = handled {
                break Some(Err(gather.abandon(error)));
            }
        };
        let pieces = iter::from_fn(|| gather.poll_piece());
        (pieces.map(|(peer, piece)| (peer, Message::Piece { channel: 0, call: *number, piece })).collect(), outcome)
    }
}
