//! Reads one version of an object, in ranges.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use futures::StreamExt;
use futures::stream::BoxStream;
use gangway_common::questions::ObjectVersion;
use object_store::GetOptions;
use tokio_util::task::AbortOnDropHandle;

use crate::place::Place;
use crate::transfers::{TRANSFERS, wait};

/// Ranges start small, since many readers want only a header or the end of a line.
const FIRST_RANGE: u64 = 64 << 10;
const LARGEST_RANGE: u64 = 8 << 20;
const RANGES_AT_ONCE: usize = 3;

/// If the object is replaced, this is read all the same where the bucket keeps versions. Elsewhere reads fail.
#[derive(Clone)]
pub struct Pinned {
    pub place: Place,
    pub version: ObjectVersion,
}

impl Pinned {
    /// The object as it is now.
    pub async fn latest(place: Place) -> io::Result<Pinned> {
        Ok(Pinned { version: place.version().await?, place })
    }

    /// It blocks.
    pub fn read_from(&self, offset: u64) -> impl Read + Send + use<> {
        Reader {
            pinned: self.clone(),
            next: offset,
            range_bytes: FIRST_RANGE,
            block: Bytes::new(),
            ahead: None,
        }
    }

    /// In ranges, so that a fault costs only one of them.
    pub fn stream(self) -> BoxStream<'static, io::Result<Bytes>> {
        let starts = (0..self.version.size).step_by(LARGEST_RANGE as usize);
        let requests = starts.filter_map(move |start| self.request(start, LARGEST_RANGE));
        futures::stream::iter(requests).buffered(RANGES_AT_ONCE).map(|read| read?).boxed()
    }

    /// `None` past the end.
    fn request(&self, start: u64, bytes: u64) -> Option<Request> {
        let Pinned { place, version: ObjectVersion { size, e_tag, id } } = self.clone();
        let range = Some(start..size.min(start + bytes)).filter(|range| !range.is_empty())?;
        // Some stores compare the tag with that of the latest version, whichever is asked for.
        let if_match = e_tag.filter(|_| id.is_none());
        let options =
            GetOptions { range: Some(range.into()), if_match, version: id, ..GetOptions::default() };
        Some(AbortOnDropHandle::new(TRANSFERS.spawn(async move { place.get(options).await })))
    }
}

type Request = AbortOnDropHandle<io::Result<Bytes>>;

struct Reader {
    pinned: Pinned,
    next: u64,
    range_bytes: u64,
    block: Bytes,
    ahead: Option<Request>,
}

impl Reader {
    fn request(&mut self) -> Option<Request> {
        let request = self.pinned.request(self.next, self.range_bytes)?;
        (self.next, self.range_bytes) =
            (self.next + self.range_bytes, LARGEST_RANGE.min(4 * self.range_bytes));
        Some(request)
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.is_empty()
            && let Some(request) = self.ahead.take().or_else(|| self.request())
        {
            self.block = wait(request)??;
            if self.range_bytes == LARGEST_RANGE {
                self.ahead = self.request();
            }
        }
        (&mut self.block).reader().read(buffer)
    }
}
