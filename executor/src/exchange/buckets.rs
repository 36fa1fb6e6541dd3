//! Sorts whole records by their reader.

use bytes::BytesMut;
use gangway_common::plan::{Edge, Partition};
use gangway_proto::executor::Piece;

/// More than this goes in several pieces, so that no message is too large.
const PIECE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    /// Every reader that this writer meets gets everything.
    All,
    Hash,
    Spread,
}

pub struct Buckets {
    pub rule: Rule,
    /// The reader of the next record, under [`Rule::Spread`].
    pub next: u32,
    buckets: Vec<Vec<u8>>,
    /// The readers that have something in theirs.
    filled: Vec<u32>,
}

impl Buckets {
    pub fn new(edge: &Edge, writer: u32, readers: u32) -> Buckets {
        let rule = match edge.partition {
            Partition::Hash if readers > 1 => Rule::Hash,
            Partition::Spread if readers > 1 => Rule::Spread,
            _ => Rule::All,
        };
        let count = if rule == Rule::All { 1 } else { readers };
        Buckets { rule, next: writer % count, buckets: vec![Vec::new(); count as usize], filled: Vec::new() }
    }

    pub fn count(&self) -> u32 {
        self.buckets.len() as u32
    }

    /// The reader of the next record.
    #[inline]
    pub fn choose(&mut self, hash: impl FnOnce() -> u64) -> u32 {
        if self.rule == Rule::Hash {
            return ((u128::from(hash()) * u128::from(self.count())) >> 64) as u32;
        }
        let after = if self.next + 1 == self.count() { 0 } else { self.next + 1 };
        std::mem::replace(&mut self.next, after)
    }

    /// Something must be added to it.
    #[inline]
    pub fn of(&mut self, reader: u32) -> &mut Vec<u8> {
        let bucket = &mut self.buckets[reader as usize];
        if bucket.is_empty() {
            self.filled.push(reader);
        }
        bucket
    }

    pub fn empty_into(&mut self, pieces: &mut Vec<Piece>) {
        let total = self.filled.iter().map(|&reader| self.buckets[reader as usize].len()).sum();
        let (mut shared, fair_share) = (BytesMut::with_capacity(total), total / self.buckets.len());
        for reader in self.filled.drain(..) {
            let bucket = &mut self.buckets[reader as usize];
            shared.extend_from_slice(bucket);
            bucket.clear();
            // Or sorted input would leave every bucket as large as a whole chunk.
            bucket.shrink_to(4 * fair_share);
            while !shared.is_empty() {
                let data = shared.split_to(shared.len().min(PIECE_BYTES)).freeze();
                pieces.push(Piece {
                    reader: (self.rule != Rule::All).then_some(reader),
                    data,
                    partial: !shared.is_empty(),
                });
            }
        }
    }
}
