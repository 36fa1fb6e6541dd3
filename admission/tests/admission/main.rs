//! Admission on a virtual clock.

mod fairness;
mod gangs;
mod harness;
mod placement;
mod properties;
