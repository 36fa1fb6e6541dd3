//! Finds the ends of records in a task's stdout.

use bytes::{Bytes, BytesMut};
use memchr::{memchr, memrchr};

/// A record longer than this is passed on in parts, so that it is never held whole.
const LONG_RECORD: usize = 1 << 20;

#[derive(Debug, PartialEq)]
pub enum Frame {
    /// One or more records, each with its delimiter.
    Whole(Bytes),
    /// The next part of one long record.
    Part { data: Bytes, last: bool },
}

pub struct Framer {
    /// With none, all the output is one record.
    delimiter: Option<u8>,
    /// The start of a record whose end has not come.
    carried: BytesMut,
    in_long_record: bool,
}

impl Framer {
    pub fn new(delimiter: Option<u8>) -> Self {
        Framer { delimiter, carried: BytesMut::new(), in_long_record: false }
    }

    pub fn push(&mut self, mut chunk: Bytes) -> Vec<Frame> {
        let mut frames = Vec::new();
        if let Some(delimiter) = self.delimiter {
            if self.is_in_record()
                && let Some(end) = memchr(delimiter, &chunk)
            {
                frames.push(self.end_record(chunk.split_to(end + 1)));
            }
            frames.extend(memrchr(delimiter, &chunk).map(|end| Frame::Whole(chunk.split_to(end + 1))));
        }
        if !self.in_long_record && self.delimiter.is_some() {
            self.carried.extend_from_slice(&chunk);
            if self.carried.len() <= LONG_RECORD {
                return frames;
            }
            chunk = std::mem::take(&mut self.carried).freeze();
        }
        self.in_long_record = true;
        frames.push(Frame::Part { data: chunk, last: false });
        frames
    }

    /// Ends a last record that has no delimiter, so that it is not glued to another task's.
    pub fn finish(&mut self) -> Option<Frame> {
        self.is_in_record().then(|| self.end_record(self.delimiter.into_iter().collect()))
    }

    fn is_in_record(&self) -> bool {
        self.in_long_record || !self.carried.is_empty()
    }

    fn end_record(&mut self, end: Bytes) -> Frame {
        if std::mem::take(&mut self.in_long_record) {
            return Frame::Part { data: end, last: true };
        }
        self.carried.extend_from_slice(&end);
        Frame::Whole(self.carried.split().freeze())
    }

    /// The start of a record whose end has not come, and whether some of that record has been passed on.
    pub fn save(&self) -> (Vec<u8>, bool) {
        let Framer { delimiter: _, carried, in_long_record } = self;
        (carried.to_vec(), *in_long_record)
    }

    pub fn restore(&mut self, carried: &[u8], in_long_record: bool) {
        (self.carried, self.in_long_record) = (carried.into(), in_long_record);
    }
}
