//! Decides which reader gets each record. It gives the same answers in both modes, and on a rerun.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use gangway_common::plan::{Edge, Format, Records};
use gangway_proto::executor::Piece;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::buckets::{Buckets, Rule};
use super::files::{Disk, Kept, ScratchFile};
use super::framer::{Frame, Framer};
use crate::records::{Columns, Key, Splitter, announce};
use crate::saved::{self, Packer, Unpacker};

/// Roughly the most that is passed on at once.
const BATCH_BYTES: usize = 4 << 20;

pub struct Router {
    format: Format,
    /// Records that need not be understood pass through this, and may be of any length.
    framer: Framer,
    parser: Option<Box<Parser>>,
    buckets: Buckets,
    disk: Arc<Disk>,
    /// What is framed and not yet routed, last first.
    frames: Vec<Frame>,
    routed: VecDeque<Piece>,
    long: Option<Box<LongRecord>>,
}

struct Parser {
    splitter: Splitter,
    key: Option<Key>,
    awaits_header: bool,
}

/// A long record waits on disk until its hash, and so its reader, is known.
struct LongRecord {
    file: ScratchFile,
    hash: Xxh3Default,
    /// How many of `parts` are in `hash`. After a restart, the others are read back.
    hashed: usize,
    /// What has not been passed on.
    parts: VecDeque<Kept>,
    reader: Option<u32>,
}

impl Router {
    pub fn new(edge: &Edge, writer: u32, readers: u32, disk: Arc<Disk>) -> Self {
        let format = edge.format();
        let key = edge.key.as_ref().map(|name| Key::new(name, format));
        let parses = key.is_some() || matches!(edge.records, Records::Csv | Records::Jsonl);
        let parser =
            Parser { splitter: Splitter::new(format), key, awaits_header: edge.records == Records::Csv };
        Router {
            format,
            framer: Framer::new(edge.records.delimiter()),
            parser: parses.then(|| Box::new(parser)),
            buckets: Buckets::new(edge, writer, readers),
            disk,
            frames: Vec::new(),
            routed: VecDeque::new(),
            long: None,
        }
    }

    pub fn partitions(&self) -> u32 {
        self.buckets.count()
    }

    /// Takes the next chunk of stdout, or `None` at its end. Call [`Self::next_pieces`] until it is empty.
    pub fn push(&mut self, chunk: Option<Bytes>) -> Result<(), String> {
        if let Some(parser) = &mut self.parser {
            return parser.sort(chunk.as_deref(), self.format, &mut self.buckets);
        }
        self.frames = match chunk {
            Some(chunk) => self.framer.push(chunk),
            None => self.framer.finish().into_iter().collect(),
        };
        self.frames.reverse();
        Ok(())
    }

    pub async fn next_pieces(&mut self) -> io::Result<Vec<Piece>> {
        if self.routed.is_empty() {
            self.routed = self.route().await?.into();
        }
        let (mut batch, mut bytes) = (0, 0);
        while let Some(piece) = self.routed.get(batch).filter(|_| bytes < BATCH_BYTES) {
            (batch, bytes) = (batch + 1, bytes + piece.data.len());
        }
        Ok(self.routed.drain(..batch).collect())
    }

    async fn route(&mut self) -> io::Result<Vec<Piece>> {
        let mut pieces = Vec::new();
        loop {
            if let Some(piece) = self.replay().await? {
                pieces.push(piece);
                return Ok(pieces);
            }
            match (self.frames.pop(), self.buckets.rule) {
                (None, _) => break,
                (Some(Frame::Whole(data)), Rule::All) => {
                    pieces.push(Piece { reader: None, data, partial: false })
                }
                (Some(Frame::Part { data, last }), Rule::All) => {
                    pieces.push(Piece { reader: None, data, partial: !last })
                }
                (Some(Frame::Whole(records)), _) => self.sort(&records),
                (Some(Frame::Part { data, last }), Rule::Spread) => {
                    self.buckets.empty_into(&mut pieces);
                    let reader = if last { self.buckets.choose(|| 0) } else { self.buckets.next };
                    pieces.push(Piece { reader: Some(reader), data, partial: !last });
                }
                (Some(Frame::Part { data, last }), Rule::Hash) => {
                    self.buckets.empty_into(&mut pieces);
                    self.hold(data, last).await?;
                }
            }
        }
        self.buckets.empty_into(&mut pieces);
        Ok(pieces)
    }

    fn sort(&mut self, records: &[u8]) {
        let mut start = 0;
        for end in memchr::memchr_iter(self.format.records.delimiter().unwrap_or_default(), records) {
            let reader = self.buckets.choose(|| xxh3_64(&records[start..end]));
            self.buckets.of(reader).extend_from_slice(&records[start..=end]);
            start = end + 1;
        }
    }

    async fn hold(&mut self, data: Bytes, last: bool) -> io::Result<()> {
        let fresh = || {
            Box::new(LongRecord {
                file: ScratchFile::new(self.disk.clone()),
                hash: Xxh3Default::new(),
                hashed: 0,
                parts: VecDeque::new(),
                reader: None,
            })
        };
        let long = self.long.get_or_insert_with(fresh);
        for part in long.parts.range(long.hashed..) {
            long.hash.update(&long.file.read(part.clone()).await?);
        }
        long.hash.update(&data[..data.len() - usize::from(last && self.format.records != Records::Bytes)]);
        long.reader = last.then(|| self.buckets.choose(|| long.hash.digest()));
        if !data.is_empty() {
            long.parts.push_back(long.file.keep(data).await?);
        }
        long.hashed = long.parts.len();
        Ok(())
    }

    async fn replay(&mut self) -> io::Result<Option<Piece>> {
        let Some(LongRecord { file, parts, reader: Some(reader), .. }) = self.long.as_deref_mut() else {
            return Ok(None);
        };
        let data = match parts.pop_front() {
            Some(part) => file.read(part).await?,
            None => Bytes::new(),
        };
        let piece = Piece { reader: Some(*reader), data, partial: !parts.is_empty() };
        self.long.take_if(|_| !piece.partial);
        Ok(Some(piece))
    }

    /// For when [`Self::next_pieces`] has nothing more, so that only the start of one record is left here.
    pub fn save(&self, packer: &Packer) -> saved::Router {
        let Router { format: _, framer, parser, buckets, disk: _, frames: _, routed: _, long } = self;
        let (carried, in_long_record) = framer.save();
        let parser = parser.as_deref().map(|Parser { splitter, key, awaits_header }| saved::Parser {
            awaits_header: *awaits_header,
            key: key.as_ref().map(Key::save),
            ..splitter.save()
        });
        let long_record = long.as_deref().map(|LongRecord { file, hash: _, hashed: _, parts, reader: _ }| {
            saved::LongRecord { file: file.save(packer), parts: parts.iter().map(Kept::save).collect() }
        });
        saved::Router { next_reader: buckets.next, carried, in_long_record, parser, long_record }
    }

    /// For one that is new.
    pub fn restore(&mut self, saved: saved::Router, unpacker: &Unpacker) -> io::Result<()> {
        let saved::Router { next_reader, carried, in_long_record, parser, long_record } = saved;
        self.buckets.next = next_reader;
        self.framer.restore(&carried, in_long_record);
        if let (Some(parser), Some(mut saved)) = (&mut self.parser, parser) {
            parser.awaits_header = saved.awaits_header;
            parser.key.iter_mut().zip(saved.key.take()).for_each(|(key, saved)| key.restore(saved));
            parser.splitter.restore(saved);
        }
        if let Some(saved::LongRecord { file, parts }) = long_record {
            let file = ScratchFile::restore(file, self.disk.clone(), unpacker)?;
            let parts = parts.into_iter().map(Kept::restore).collect();
            self.long =
                Some(Box::new(LongRecord { file, hash: Xxh3Default::new(), hashed: 0, parts, reader: None }));
        }
        Ok(())
    }
}

impl Parser {
    fn sort(&mut self, chunk: Option<&[u8]>, format: Format, buckets: &mut Buckets) -> Result<(), String> {
        self.splitter.push(chunk, |record, _| {
            if std::mem::take(&mut self.awaits_header) {
                let (columns, announced) = (Columns::of(record, format.separator)?, announce(record));
                (0..buckets.count()).for_each(|reader| buckets.of(reader).extend_from_slice(&announced));
                return self.key.as_mut().map_or(Ok(()), |key| key.learn(&columns));
            }
            let reader = match self.key.as_mut().map(|key| key.hash(record)).transpose()? {
                Some(None) => return Ok(()),
                hash => buckets.choose(|| hash.flatten().unwrap_or_else(|| xxh3_64(record))),
            };
            let bucket = buckets.of(reader);
            bucket.extend_from_slice(record);
            bucket.extend(format.records.delimiter());
            Ok(())
        })
    }
}
