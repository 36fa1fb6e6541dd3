//! Orders of events that real processes cannot be made to keep.

mod growth;
mod pools;
mod reruns;
mod world;
