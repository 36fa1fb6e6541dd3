//! Gives blocks their places in segments, and knows when a segment is no longer needed.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::{Extent, SegmentEdit};

/// Small jobs share segments, so that one sync serves them all.
const SHARED_SEGMENT_BYTES: u32 = 4 << 20;

#[derive(Default)]
pub struct Space {
    segments: FxHashMap<u64, Segment>,
    next_segment: u64,
    shared: Option<u64>,
    edits: Vec<SegmentEdit>,
    unused: Vec<(u64, u32)>,
    /// By how many bytes the edits that are not yet made will change what the disk holds.
    unsettled: Arc<AtomicI64>,
    /// The part of that which is due to `edits`.
    growth: i64,
}

#[derive(Default)]
struct Segment {
    len: u32,
    blocks: u32,
    growing: bool,
}

/// To be dropped once the edits that it came with are made.
pub struct Settling(Arc<AtomicI64>, i64);

impl Drop for Settling {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::SeqCst);
    }
}

impl Space {
    pub fn restore(&mut self, extent: Extent) {
        if extent.len == 0 {
            return;
        }
        let segment = self.segments.entry(extent.segment).or_default();
        (segment.len, segment.blocks) = (segment.len.max(extent.offset + extent.len), segment.blocks + 1);
        self.start_after(extent.segment);
    }

    pub fn start_after(&mut self, segment: u64) {
        self.next_segment = self.next_segment.max(segment + 1);
    }

    pub fn put_shared(&mut self, bytes: Bytes) -> Extent {
        let mut shared = self.shared;
        let extent = self.put(&mut shared, SHARED_SEGMENT_BYTES, bytes);
        self.shared = shared;
        extent
    }

    /// Appends to the segment `open`, or to a new one. A segment is closed once it has `most` bytes.
    pub fn put(&mut self, open: &mut Option<u64>, most: u32, bytes: Bytes) -> Extent {
        let number = open.filter(|&open| self.uses(open)).unwrap_or(self.next_segment);
        self.start_after(number);
        let segment = self.segments.entry(number).or_default();
        let extent = Extent { segment: number, offset: segment.len, len: bytes.len() as u32 };
        (segment.len, segment.blocks) = (segment.len + extent.len, segment.blocks + 1);
        segment.growing = segment.len < most;
        *open = segment.growing.then_some(number);
        self.edit(SegmentEdit::Write(extent, bytes), extent.len.into());
        extent
    }

    pub fn close(&mut self, open: Option<u64>) {
        if let Some(segment) = open.and_then(|open| self.segments.get_mut(&open)) {
            segment.growing = false;
        }
    }

    pub fn release(&mut self, extent: Extent) {
        let Some(segment) = self.segments.get_mut(&extent.segment).filter(|_| extent.len > 0) else { return };
        segment.blocks -= 1;
        if segment.blocks == 0 {
            self.unused.push((extent.segment, segment.len));
            self.segments.remove(&extent.segment);
        }
    }

    /// Has the segments that `release` leaves unused deleted without waiting for the commit.
    pub fn in_haste(&mut self, release: impl FnOnce(&mut Space)) {
        let before = self.unused.len();
        release(self);
        for (segment, len) in self.unused.split_off(before) {
            self.edit(SegmentEdit::RemoveNow(segment), -i64::from(len));
        }
    }

    fn edit(&mut self, edit: SegmentEdit, growth: i64) {
        self.edits.push(edit);
        self.growth += growth;
        self.unsettled.fetch_add(growth, Ordering::SeqCst);
    }

    pub fn unsettled(&self) -> i64 {
        self.unsettled.load(Ordering::SeqCst)
    }

    pub fn take_edits(&mut self) -> Option<(Vec<SegmentEdit>, Settling)> {
        let settling = |growth| Settling(self.unsettled.clone(), growth);
        (!self.edits.is_empty())
            .then(|| (std::mem::take(&mut self.edits), settling(std::mem::take(&mut self.growth))))
    }

    pub fn take_unused(&mut self) -> impl Iterator<Item = u64> {
        self.unused.drain(..).map(|(segment, _)| segment)
    }

    pub fn uses(&self, segment: u64) -> bool {
        self.segments.contains_key(&segment)
    }

    /// Each with whether it may still grow.
    pub fn segments(&self) -> impl Iterator<Item = (u64, bool)> {
        self.segments.iter().map(|(&number, segment)| (number, segment.growing))
    }
}
