// SPDX-License-Identifier: Apache-2.0
//! The order of a job's reductions.

#[derive(Clone, Debug)]
pub enum Order {
    /// A ring's, which depends on the call.
    Unknown,
    /// Each of these hosts' ranks in order, and then the hosts in a tree. Rank order is that of one host.
    Tree(Vec<Vec<usize>>),
}

impl Order {
    pub fn of_ranks(ranks: usize) -> Order {
        Order::Tree(vec![(0..ranks).collect()])
    }
}
