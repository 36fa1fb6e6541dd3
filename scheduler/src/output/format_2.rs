//! The index that journals of formats 1 and 2 hold: an entry for each write, with no checksum.

use gangway_common::protocol::Stream;

use super::{Extent, Writer};

#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    pub writer: Writer,
    pub stream: Stream,
    pub extent: Extent,
}
