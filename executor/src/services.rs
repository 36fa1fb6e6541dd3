//! What all work on this executor shares: its tasks, its answers to questions, and its copies.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Config;
use crate::artifacts::Cache;
use crate::exchange::Exchange;
use crate::gpus::Gpus;
use crate::health::Health;
use crate::outbox::Outbox;
use crate::sandbox::Sandbox;
use crate::saved::{self, Packer, Unpacker};
use crate::shares::Shares;
use crate::work_dir::WorkDir;

pub struct Services {
    pub name: String,
    pub kill_grace: Duration,
    pub secrets_dir: Option<PathBuf>,
    pub work_dir: Arc<WorkDir>,
    pub sandbox: Arc<Sandbox>,
    pub cache: Cache,
    pub gpus: Arc<Gpus>,
    pub outbox: Outbox,
    pub health: Health,
    pub exchange: Arc<Exchange>,
    pub shares: Shares,
    pub tasks: TaskTracker,
    /// Answers and copies that are under way.
    pub errands: TaskTracker,
    /// Drops every task where it stands, which makes its keeper kill it.
    pub killed: CancellationToken,
    /// Cancelled once the report that it is leaving is on its way.
    pub leaving: CancellationToken,
}

impl Services {
    pub fn new(config: &Config, work_dir: Arc<WorkDir>, sandbox: Arc<Sandbox>) -> Services {
        Services {
            name: config.name.clone(),
            kill_grace: config.kill_grace,
            secrets_dir: config.secrets_dir.clone(),
            sandbox,
            cache: Cache::new(work_dir.clone()),
            gpus: Arc::new(Gpus::new(config.gpus.clone())),
            outbox: Outbox::new(),
            health: Health::new(config.health_check.clone(), config.name.clone()),
            exchange: Arc::new(Exchange::new(work_dir.clone())),
            work_dir,
            shares: Shares::default(),
            tasks: TaskTracker::new(),
            errands: TaskTracker::new(),
            killed: CancellationToken::new(),
            leaving: CancellationToken::new(),
        }
    }

    /// Runs the work of one or more tasks, which keeps the executor from leaving.
    pub fn track(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.killed.clone().run_until_cancelled_owned(work));
    }

    /// For when every task stands still, and no errand is under way.
    pub fn save(&self, packer: &Packer) -> saved::Services {
        let Services {
            cache,
            outbox,
            health,
            exchange,
            shares,
            // These come from the flags.
            name: _,
            kill_grace: _,
            secrets_dir: _,
            // These are saved by the executor, and by each task.
            work_dir: _,
            sandbox: _,
            gpus: _,
            tasks: _,
            errands: _,
            killed: _,
            leaving: _,
        } = self;
        saved::Services {
            outbox: outbox.save(),
            unhealthy: health.save(),
            cache: cache.save(packer),
            exchange: exchange.save(packer),
            shares: shares.save(),
        }
    }

    /// Fills one that is new.
    pub fn restore(&mut self, saved: saved::Services, unpacker: &Unpacker) -> io::Result<()> {
        let saved::Services { outbox, unhealthy, cache, exchange, shares } = saved;
        self.outbox.restore(outbox);
        self.health.restore(unhealthy);
        self.shares.restore(shares);
        self.cache.restore(cache, unpacker)?;
        self.exchange.restore(exchange, unpacker)
    }
}
