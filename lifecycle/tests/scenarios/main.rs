//! Orders of events that real processes cannot be made to keep.

mod pools;
mod reruns;
mod world;
