//! Records that have to be understood, and not only counted off: CSV, JSON Lines, and those with keys.

mod header;
mod key;
mod splitter;

pub use header::{Columns, Headers, announce};
pub use key::Key;
pub use splitter::Splitter;

pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The start of a record, for a message.
fn excerpt(record: &[u8]) -> String {
    String::from_utf8_lossy(&record[..record.len().min(100)]).escape_debug().to_string().replace("\\\"", "\"")
}
