//! What an executor hands to the binary that it restarts on: [`messages`], with the open files that they name.
//!
//! Each part of the executor has a `save`, which describes it and changes nothing, and a `restore`. A `save` names
//! every field of its type, with no `..`, so a new field does not compile until it is carried or passed over.

mod messages;
mod packer;
mod unpacker;

pub use messages::*;
pub use packer::Packer;
pub use unpacker::Unpacker;

/// Raise it only for a change that an older binary would get wrong, and not for a field that it may pass over.
pub const FORMAT: u32 = 1;
/// The oldest format that this binary restores.
pub const OLDEST_FORMAT: u32 = 1;

/// For times on the machine's clock of uptime, which a restart does not disturb.
pub fn nanos(time: std::time::Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}
