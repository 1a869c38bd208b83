// SPDX-License-Identifier: Apache-2.0
//! A value for each of the ranks that this process holds.

use std::ops::{Deref, Index, IndexMut, RangeBounds, RangeFrom, RangeInclusive, RangeTo};
use std::slice;

/// It is indexed by rank. A range of ranks gives the values of those that are held.
pub struct Held<T> {
    ranks: Vec<usize>,
    values: Vec<T>,
}

impl<T> Held<T> {
    pub fn ranks(&self) -> impl Iterator<Item = usize> + use<T> {
        self.ranks.clone().into_iter()
    }

    pub fn holds(&self, rank: usize) -> bool {
        self.ranks.contains(&rank)
    }

    pub fn map<U>(&self, make: impl FnMut(&T) -> U) -> Held<U> {
        Held { ranks: self.ranks.clone(), values: self.values.iter().map(make).collect() }
    }

    pub fn iter_mut(&mut self) -> slice::IterMut<'_, T> {
        self.values.iter_mut()
    }

    pub fn take(&mut self, rank: usize) -> Option<T> {
        let index = self.ranks.binary_search(&rank).ok()?;
        self.ranks.remove(index);
        Some(self.values.remove(index))
    }

    fn position(&self, rank: usize) -> usize {
        self.ranks.binary_search(&rank).unwrap_or_else(|_| panic!("this process does not hold rank {rank}"))
    }

    fn within(&self, ranks: impl RangeBounds<usize>) -> &[T] {
        let start = self.ranks.iter().take_while(|rank| !ranks.contains(rank)).count();
        &self.values[start..][..self.ranks.iter().filter(|rank| ranks.contains(rank)).count()]
    }
}

/// The ranks must rise.
impl<T> FromIterator<(usize, T)> for Held<T> {
    fn from_iter<I: IntoIterator<Item = (usize, T)>>(entries: I) -> Held<T> {
        let (ranks, values) = entries.into_iter().unzip();
        Held { ranks, values }
    }
}

impl<T> Deref for Held<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.values
    }
}

impl<T> Index<usize> for Held<T> {
    type Output = T;

    fn index(&self, rank: usize) -> &T {
        &self.values[self.position(rank)]
    }
}

impl<T> IndexMut<usize> for Held<T> {
    fn index_mut(&mut self, rank: usize) -> &mut T {
        let position = self.position(rank);
        &mut self.values[position]
    }
}

macro_rules! index_by {
    ($($range:ident)*) => {$(
        impl<T> Index<$range<usize>> for Held<T> {
            type Output = [T];

            fn index(&self, ranks: $range<usize>) -> &[T] {
                self.within(ranks)
            }
        }
    )*};
}

index_by!(RangeTo RangeFrom RangeInclusive);
