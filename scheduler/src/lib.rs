//! The scheduler service: gRPC, the journal and tasks' output, around the two pure crates.

mod api;
mod chores;
mod clock;
mod commit;
mod config;
mod control;
mod core;
mod credentials;
mod dashboard;
mod disk;
mod driver;
mod holds;
mod journal;
mod metrics;
mod output;
mod panics;
mod pools;
mod postgres;
mod reader;
mod restore;
mod secrets;
mod service;
mod sessions;
mod set_aside;
mod standby;
mod state_dir;
mod storage;
mod timeline;
mod uploads;

pub use config::Config;
pub use gangway_lifecycle::Settings;
pub use pools::{PoolConfig, read_config};
pub use postgres::{Database, migrate};
pub use service::Scheduler;
pub use standby::lead_or_stand_by;
pub use state_dir::{CLIENT_ACCESS, EXECUTOR_ACCESS, JOIN_SCRIPT};

use self::config::Schedulers;
