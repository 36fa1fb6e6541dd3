//! Tasks' output and logs: bytes in a few large files, and an index of them by job.

mod index;
mod segments;

pub use index::{Chunk, Index, JobOutput};
pub use segments::{Extent, SegmentWriter, Segments};
