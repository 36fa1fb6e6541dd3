//! The index that journals of formats 1 and 2 hold: an entry for each write, with no checksum.

use gangway_common::protocol::Stream;
use serde::{Deserialize, Serialize};

use super::{Extent, Writer};

/// A stored format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Chunk {
    pub writer: Writer,
    pub stream: Stream,
    pub extent: Extent,
}
