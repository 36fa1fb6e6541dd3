//! What a leader keeps doing in the background, each in a task of its own that asks the core.

pub mod parking;
pub mod pool;
pub mod shared_files;
