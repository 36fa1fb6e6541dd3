//! Starts each epoch from the journal, and keeps what must outlive one.

use std::time::Duration;

use anyhow::Context;
use gangway_lifecycle::Change;

use super::epoch::Epoch;
use super::suspects::Suspects;
use crate::clock::Clock;
use crate::config::Config;
use crate::core::Core;
use crate::journal::Journal;
use crate::metrics::Metrics;
use crate::panics::Panic;
use crate::restore::{Restored, restore};
use crate::storage::Storage;

pub struct Starter {
    config: Config,
    storage: Storage,
    clock: Clock,
    metrics: Metrics,
    suspects: Suspects,
    /// What executors were last told of standbys.
    pub schedulers: Vec<String>,
}

impl Starter {
    pub fn new(config: Config, storage: Storage) -> Starter {
        #[cfg(debug_assertions)]
        gangway_lifecycle::BEFORE_EACH_RECORD
            .get_or_init(|| |plan, record| crate::panics::trap::pass(format_args!("{record:?}"), Some(plan)));
        let (clock, metrics) = (Clock::starting_at(storage.now()), Metrics::default());
        Starter { config, storage, clock, metrics, suspects: Suspects::default(), schedulers: Vec::new() }
    }

    pub fn is_shared(&self) -> bool {
        self.storage.is_shared()
    }

    /// Reads the journal, and claims a new epoch in it. It blocks.
    pub fn start(&mut self) -> anyhow::Result<Epoch> {
        let name = self.storage.journal_name(&self.config.state_dir);
        let (mut journal, mut restored) = self.read().with_context(|| format!("cannot open {name}"))?;
        journal.begin().with_context(|| format!("cannot write {name}"))?;
        self.storage.begin(&self.config.state_dir, &journal, &mut restored.output)?;
        let set_aside = restored.changes.iter().filter_map(Change::job);
        self.suspects.note_start(&set_aside.collect::<Vec<_>>());
        self.clock = self.clock.not_before(restored.cluster.now());
        let mut core =
            Core::new(restored, &self.config, &self.storage, journal.cluster_id(), self.metrics.clone());
        core.sessions.announce(self.schedulers.clone());
        Epoch::begin(core, journal, self.storage.clone(), self.clock)
    }

    /// Tries again for as long as its panics lead to a job.
    fn read(&mut self) -> anyhow::Result<(Journal, Restored)> {
        loop {
            let mut journal = self.storage.open_journal(&self.config.state_dir)?;
            match restore(&mut journal, &self.config, self.suspects.guilty(), || self.clock.now()) {
                Ok(restored) => return Ok((journal, restored)),
                Err(error) if error.downcast_ref().is_some_and(|panic| self.note_panic(panic)) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Returns whether it brings a job nearer to being set aside.
    pub fn note_panic(&mut self, panic: &Panic) -> bool {
        self.metrics.panics.inc();
        match panic.job {
            Some(job) => tracing::error!(%job, "starting again from the journal, because {panic}"),
            None => tracing::error!("starting again from the journal, with no job to blame, because {panic}"),
        }
        self.suspects.note(panic, self.clock.now())
    }

    /// Before the start that follows a panic.
    pub fn pause(&self) -> Duration {
        self.suspects.pause()
    }
}
