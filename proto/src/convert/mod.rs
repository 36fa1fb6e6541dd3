//! Between the core's types and the wire's, with a file for each `.proto` file.
//!
//! Every conversion names every field of both sides, with no `..`, so a new field does not compile until it is
//! carried. What arrives is checked here, so that the core can rely on it.

mod basics;
mod hello;
mod orders;
mod plan;
mod questions;
mod reports;

pub use basics::Unreadable;
pub(crate) use basics::{nanos, required};
