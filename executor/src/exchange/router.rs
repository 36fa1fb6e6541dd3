//! Decides which reader gets each record. It gives the same answers in both modes, and on a rerun.

use std::io;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use gangway_common::plan::{Edge, Partition};
use gangway_proto::executor::Piece;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::files::{Disk, ScratchFile};
use super::framer::{Frame, Framer};

const REPLAY_BYTES: u64 = 256 << 10;

pub struct Router {
    framer: Framer,
    delimiter: Option<u8>,
    rule: Rule,
    disk: Arc<Disk>,
    /// What is framed and not yet routed, last first.
    frames: Vec<Frame>,
    /// Records on their way to each reader, and the readers that have some.
    buckets: Vec<Vec<u8>>,
    filled: Vec<u32>,
    long: Option<Box<LongRecord>>,
}

enum Rule {
    /// Every reader that this writer meets gets everything.
    All,
    Hash,
    /// The next record's reader.
    Spread(u32),
}

/// A long record waits on disk until its hash, and so its reader, is known.
struct LongRecord {
    file: ScratchFile,
    hash: Xxh3Default,
    /// Its reader, and how much has been passed on.
    replay: Option<(u32, u64)>,
}

impl Router {
    pub fn new(edge: Edge, writer: u32, readers: u32, disk: Arc<Disk>) -> Self {
        let rule = match edge.partition {
            Partition::Hash if readers > 1 => Rule::Hash,
            Partition::Spread if readers > 1 => Rule::Spread(writer % readers),
            _ => Rule::All,
        };
        let buckets = vec![Vec::new(); if matches!(rule, Rule::All) { 1 } else { readers as usize }];
        let delimiter = edge.records.delimiter();
        Router {
            framer: Framer::new(delimiter),
            delimiter,
            rule,
            disk,
            frames: Vec::new(),
            buckets,
            filled: Vec::new(),
            long: None,
        }
    }

    pub fn partitions(&self) -> u32 {
        self.buckets.len() as u32
    }

    /// Takes the next chunk of stdout, or `None` at its end. Call [`Self::next_pieces`] until it is empty.
    pub fn push(&mut self, chunk: Option<Bytes>) {
        self.frames = match chunk {
            Some(chunk) => self.framer.push(chunk),
            None => self.framer.finish().into_iter().collect(),
        };
        self.frames.reverse();
    }

    pub async fn next_pieces(&mut self) -> io::Result<Vec<Piece>> {
        let mut pieces = Vec::new();
        loop {
            if let Some(piece) = self.replay().await? {
                pieces.push(piece);
                return Ok(pieces);
            }
            match (self.frames.pop(), &self.rule) {
                (None, _) => break,
                (Some(Frame::Whole(data)), Rule::All) => {
                    pieces.push(Piece { reader: None, data, partial: false })
                }
                (Some(Frame::Part { data, last }), Rule::All) => {
                    pieces.push(Piece { reader: None, data, partial: !last })
                }
                (Some(Frame::Whole(records)), _) => self.sort(&records),
                (Some(Frame::Part { data, last }), &Rule::Spread(reader)) => {
                    self.empty_buckets(&mut pieces);
                    pieces.push(Piece { reader: Some(reader), data, partial: !last });
                    self.rule = Rule::Spread((reader + u32::from(last)) % self.partitions());
                }
                (Some(Frame::Part { data, last }), Rule::Hash) => {
                    self.empty_buckets(&mut pieces);
                    self.hold(data, last).await?;
                }
            }
        }
        self.empty_buckets(&mut pieces);
        Ok(pieces)
    }

    fn sort(&mut self, records: &[u8]) {
        let (readers, mut start) = (self.partitions(), 0);
        for end in memchr::memchr_iter(self.delimiter.unwrap_or_default(), records) {
            let reader = match &mut self.rule {
                Rule::Spread(next) => {
                    std::mem::replace(next, if *next + 1 == readers { 0 } else { *next + 1 })
                }
                _ => reader_of(xxh3_64(&records[start..end]), readers),
            };
            let bucket = &mut self.buckets[reader as usize];
            if bucket.is_empty() {
                self.filled.push(reader);
            }
            bucket.extend_from_slice(&records[start..=end]);
            start = end + 1;
        }
    }

    fn empty_buckets(&mut self, pieces: &mut Vec<Piece>) {
        let total = self.filled.iter().map(|&reader| self.buckets[reader as usize].len()).sum();
        let (mut shared, fair_share) = (BytesMut::with_capacity(total), total / self.buckets.len());
        for reader in self.filled.drain(..) {
            let bucket = &mut self.buckets[reader as usize];
            shared.extend_from_slice(bucket);
            bucket.clear();
            // Or sorted input would leave every bucket as large as a whole chunk.
            bucket.shrink_to(4 * fair_share);
            pieces.push(Piece { reader: Some(reader), data: shared.split().freeze(), partial: false });
        }
    }

    async fn hold(&mut self, data: Bytes, last: bool) -> io::Result<()> {
        let readers = self.partitions();
        let fresh = || {
            Box::new(LongRecord {
                file: ScratchFile::new(self.disk.clone()),
                hash: Xxh3Default::new(),
                replay: None,
            })
        };
        let long = self.long.get_or_insert_with(fresh);
        long.hash.update(&data[..data.len() - usize::from(last && self.delimiter.is_some())]);
        long.replay = last.then(|| (reader_of(long.hash.digest(), readers), 0));
        long.file.append(data).await.map(drop)
    }

    async fn replay(&mut self) -> io::Result<Option<Piece>> {
        let Some(LongRecord { file, replay: Some((reader, start)), .. }) = self.long.as_deref_mut() else {
            return Ok(None);
        };
        let end = file.len().min(*start + REPLAY_BYTES);
        let data = file.read(std::mem::replace(start, end)..end).await?;
        let piece = Piece { reader: Some(*reader), data, partial: end < file.len() };
        self.long.take_if(|_| !piece.partial);
        Ok(Some(piece))
    }
}

fn reader_of(hash: u64, readers: u32) -> u32 {
    ((u128::from(hash) * u128::from(readers)) >> 64) as u32
}
