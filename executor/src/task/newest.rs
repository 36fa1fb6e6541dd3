//! The newest bytes of a stream, and a count of those that made way for them.

use std::collections::VecDeque;

use crate::saved;

pub struct Newest {
    most: usize,
    bytes: VecDeque<u8>,
    dropped: u64,
}

impl Newest {
    pub fn new(most: usize) -> Newest {
        Newest { most, bytes: VecDeque::new(), dropped: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn push(&mut self, chunk: &[u8]) {
        let (unseen, kept) = chunk.split_at(chunk.len().saturating_sub(self.most));
        let older = (self.bytes.len() + kept.len()).saturating_sub(self.most);
        self.bytes.drain(..older);
        self.bytes.extend(kept);
        self.dropped += (unseen.len() + older) as u64;
    }

    /// How many bytes were dropped since the last call, and those that came after them.
    pub fn take(&mut self) -> (u64, Vec<u8>) {
        (std::mem::take(&mut self.dropped), std::mem::take(&mut self.bytes).into())
    }

    pub fn save(&self) -> saved::Newest {
        let Newest { most: _, bytes, dropped } = self;
        saved::Newest { bytes: bytes.clone().into(), dropped: *dropped }
    }

    pub fn restore(saved::Newest { bytes, dropped }: saved::Newest, most: usize) -> Newest {
        Newest { most, bytes: bytes.into(), dropped }
    }
}
