//! What every provider can do.

use std::collections::BTreeMap;

use super::pace::Pauses;

/// One executor, from when it is asked for until nothing is left of it.
#[derive(Clone)]
pub struct Launch {
    pub name: String,
    pub slot: u32,
}

pub enum Progress {
    /// With what it waits for, if that is known.
    Underway(Option<String>),
    Ended(String),
}

/// Launches go by name, so a scheduler that restarts needs nothing else to find them again.
#[tonic::async_trait]
pub trait Provider: Send + Sync {
    async fn start(&self, launch: &Launch) -> anyhow::Result<()>;

    /// It must also succeed for a launch that has ended, or that was never started.
    async fn stop(&self, launch: &Launch) -> anyhow::Result<()>;

    /// Every launch of this pool that exists.
    async fn list(&self) -> anyhow::Result<BTreeMap<String, Progress>>;

    /// Between two calls of `list`.
    fn pauses(&self) -> Pauses {
        Pauses::SHARED
    }
}
