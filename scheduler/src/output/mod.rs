//! Tasks' output and logs: the bytes in segment files, and an index of them by job.
//!
//! Each stream of a job is a [`Tape`], on which every byte has a position, in order of arrival. Its newest
//! writes are a draft, in memory and in the journal. A full draft becomes a page, with one checked block for
//! each attempt that wrote. So the index grows with tasks and bytes, and not with the number of writes.

mod draft;
pub mod format_2;
mod index;
mod intake;
mod page;
mod segments;
mod space;
mod tails;
mod tape;

pub use draft::Write;
pub use index::{Index, Unsaved};
pub use intake::{DISCARDED, Intake};
pub use page::{Block, Order, Page, Part, Piece, Writer};
pub use segments::{Extent, SegmentEdit, SegmentWriter, Segments};
pub use tape::{Row, Tape};
