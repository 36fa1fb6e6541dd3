//! PostgreSQL, through which several schedulers share one cluster: who leads, the journal, and files.

mod database;
mod files;
mod journal;
mod migrate;
mod receipts;
pub mod secrets;
mod term;

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

pub use database::{Database, Refusal};
pub use files::{Files, UPLOADS};
pub use journal::Shared;
pub use migrate::migrate;
pub use receipts::Receipts;
pub use term::Term;

/// Marks a state folder whose cluster is in PostgreSQL.
pub const MARKER: &str = "uses-postgres";

/// Connections run here, so that a busy core cannot cost the lease.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("postgres").enable_all().build();
    runtime.expect("the system has threads to spare")
});
