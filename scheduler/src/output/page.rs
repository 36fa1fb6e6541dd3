//! Pages and their blocks: the stored form of a stretch of a tape.

use bytes::Bytes;
use gangway_common::{AttemptId, TaskId};
use xxhash_rust::xxh3::xxh3_64;

use super::Extent;

/// One attempt of one task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Writer {
    pub task: TaskId,
    pub attempt: AttemptId,
    /// For people. It can repeat, if an attempt and the scheduler were lost together.
    pub number: u32,
}

/// The positions from `start` to `end`.
#[derive(Clone, Debug)]
pub struct Page {
    pub start: u64,
    pub end: u64,
    /// In order of position.
    pub blocks: Vec<Block>,
}

/// What one attempt wrote within a page.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub writer: Writer,
    /// The position of its first byte.
    pub at: u64,
    /// Empty once it has been cut. The block then stays, as the mark of the cut.
    pub extent: Extent,
    /// Where others wrote in between, the extent starts with this many bytes that say where.
    pub order_bytes: u32,
    /// What formats 1 and 2 stored has none.
    pub checksum: Option<u64>,
    /// Whether it is of a log, and past that log's head.
    pub in_tail: bool,
}

/// Bytes that follow each other on a tape. With none, it marks a cut.
#[derive(Clone, Debug)]
pub struct Piece {
    pub writer: Writer,
    pub at: u64,
    pub data: Bytes,
}

/// What a reader is pointed to.
#[derive(Clone, Debug)]
pub enum Part {
    Stored(Block),
    Held(Piece),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// That of the parts, with a piece for each.
    Given,
    /// That of their positions.
    Arrival,
}

impl Block {
    /// Makes one block of one writer's pieces, of which there must be some. `store` gives it its place.
    pub fn of(pieces: Vec<Piece>, in_tail: bool, store: impl FnOnce(Bytes) -> Extent) -> Block {
        // Each stretch of its own, after a gap of others' bytes. Segments hold this list, so its encoding is frozen.
        let (Piece { writer, at, .. }, mut order) = (pieces[0].clone(), Vec::<(u64, u64)>::new());
        let mut end = at;
        for piece in &pieces {
            let (gap, len) = (piece.at - end, piece.data.len() as u64);
            match order.last_mut().filter(|_| gap == 0) {
                Some((_, stretch)) => *stretch += len,
                None => order.push((gap, len)),
            }
            end = piece.at + len;
        }
        let mut bytes = match order.len() {
            1 => Vec::new(),
            _ => postcard::to_stdvec(&order).expect("numbers can be encoded"),
        };
        let order_bytes = bytes.len() as u32;
        let bytes = match &pieces[..] {
            [only] => only.data.clone(),
            _ => {
                pieces.iter().for_each(|piece| bytes.extend_from_slice(&piece.data));
                bytes.into()
            }
        };
        Block { writer, at, order_bytes, checksum: Some(xxh3_64(&bytes)), extent: store(bytes), in_tail }
    }

    pub fn is_cut(&self) -> bool {
        self.extent.len == 0
    }

    pub fn cut(self) -> Block {
        Block { extent: Extent::default(), order_bytes: 0, checksum: None, ..self }
    }

    pub fn is_intact(&self, bytes: &[u8]) -> bool {
        self.checksum.is_none_or(|checksum| checksum == xxh3_64(bytes))
    }

    /// All that was written, from the intact bytes of its extent.
    pub fn joined(&self, bytes: Bytes) -> Piece {
        Piece { writer: self.writer, at: self.at, data: bytes.slice(self.order_bytes as usize..) }
    }

    /// The same, with each stretch at its own position.
    pub fn pieces(&self, bytes: Bytes) -> Vec<Piece> {
        let order = postcard::from_bytes::<Vec<(u64, u64)>>(&bytes[..self.order_bytes as usize]);
        let mut rest = self.joined(bytes);
        let Ok(order) = order else { return vec![rest] };
        let next = |(gap, len): (u64, u64)| {
            rest.at += gap + len;
            Piece { writer: rest.writer, at: rest.at - len, data: rest.data.split_to(len as usize) }
        };
        order.into_iter().map(next).collect()
    }
}

impl Part {
    /// What must be loaded to read `parts`.
    pub fn extents(parts: &[Part]) -> Vec<Extent> {
        let extent = |part: &Part| match part {
            Part::Stored(block) if !block.is_cut() => Some(block.extent),
            _ => None,
        };
        parts.iter().filter_map(extent).collect()
    }

    /// `loaded` has the bytes of [`Self::extents`]. The error is the first of those that is damaged.
    pub fn pieces(parts: &[Part], loaded: Vec<Bytes>, order: Order) -> Result<Vec<Piece>, Extent> {
        let (mut loaded, mut pieces) = (loaded.into_iter(), Vec::new());
        for part in parts {
            let block = match part {
                Part::Stored(block) => block,
                Part::Held(piece) => {
                    pieces.push(piece.clone());
                    continue;
                }
            };
            let bytes = if block.is_cut() { Bytes::new() } else { loaded.next().unwrap_or_default() };
            if !block.is_intact(&bytes) {
                return Err(block.extent);
            }
            match order {
                Order::Given => pieces.push(block.joined(bytes)),
                Order::Arrival => pieces.extend(block.pieces(bytes)),
            }
        }
        if order == Order::Arrival {
            pieces.sort_by_key(|piece| piece.at);
        }
        Ok(pieces)
    }

    /// Takes enough of `newest_first` to have `bytes`, and puts them oldest first.
    pub fn newest(newest_first: impl Iterator<Item = Part>, mut bytes: u64) -> Vec<Part> {
        let is_needed = |part: &Part| {
            let wanted = bytes;
            bytes = wanted.saturating_sub(part.bytes());
            wanted > 0
        };
        let mut parts: Vec<_> = newest_first.take_while(is_needed).collect();
        parts.reverse();
        parts
    }

    pub fn writer(&self) -> Writer {
        match self {
            Part::Stored(block) => block.writer,
            Part::Held(piece) => piece.writer,
        }
    }

    /// How many bytes its task wrote. None for a cut.
    pub fn bytes(&self) -> u64 {
        match self {
            Part::Stored(block) => (block.extent.len - block.order_bytes).into(),
            Part::Held(piece) => piece.data.len() as u64,
        }
    }
}
