//! Decides what starts, where and when. It has no I/O, clock or async.
//!
//! Tell an [`Admission`] about executors, waiting work and finished grants, then call
//! [`Admission::revive_offers`] and carry out its [`Decision`]s. Call it again after each batch of
//! changes, and at [`Admission::next_deadline`].
//!
//! # Inside
//!
//! `admission.rs` only coordinates. Each module below changes nothing but its own state, and may read
//! those above it.
//!
//! | Module | Answers |
//! |---|---|
//! | `strategy` | Which rules does the policy switch on, and how patient is each? |
//! | `fit` | Do these slots fit in these spaces? |
//! | `inventory` | Which executors are there, and what holds their resources? |
//! | `order` | What waits, and what is served next? |
//! | `reserve` | What is kept for starved gangs, and what is left open? |
//! | `place` | Where can this start now, on open or on borrowed resources? |
//! | `preempt` | What is paused or evicted so that a gang can start? |
//! | `explain` | Why does this wait, and what is each vcore doing? |
//! | `grow` | How many more executors would the waiting work use? |
//! | `agenda` | What must the next offers look at again? |
//! | `deadlines` | When must something happen, if nothing else does? |
//!
//! `inventory`, `order` and `reserve` each keep a list of their own changes. After every edit those are
//! handed down the table, so nobody who edits has to know what depends on it.

mod admission;
mod agenda;
mod deadlines;
mod explain;
mod fit;
#[cfg(test)]
mod fixtures;
mod grow;
mod inventory;
mod order;
mod place;
mod preempt;
mod request;
mod reserve;
mod resources;
mod settings;
mod strategy;

pub use admission::Admission;
pub use explain::{Depth, Exclusions, Explanation, Shortfall, Usage, Vcores, Wait, WaitingGang};
pub use grow::{Growth, Need, Prospect};
pub use inventory::TooManyNames;
pub use request::{Decision, GangRequest, GrantId, RulesId, Share, Slots, TaskRequest, WorkId};
pub use resources::{NAMES, Resources};
pub use settings::{Policy, Settings};
