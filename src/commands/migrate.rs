use std::path::PathBuf;
use std::process::ExitCode;

use gangway_common::units::count;
use gangway_scheduler::Database;

use crate::{daemon, print};

/// Move a stopped scheduler's cluster from its state folder to an empty PostgreSQL database
#[derive(clap::Args)]
pub struct Args {
    /// The scheduler's state folder
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// postgres://USER@HOST/DATABASE
    #[arg(long, value_name = "URL", env = "GANGWAY_STORE", hide_env_values = true)]
    store: String,
    /// A folder in an object store for output and uploads, which otherwise go into the database
    #[arg(long, value_name = "URI", env = "GANGWAY_OBJECTS")]
    objects: Option<String>,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let (database, objects) = (Database::new(&self.store)?, daemon::objects(self.objects)?);
        let migrate = move || gangway_scheduler::migrate(&self.state_dir, &database, objects);
        let jobs = tokio::task::spawn_blocking(migrate).await??;
        print::note(format_args!(
            "Moved {}. Start the scheduler as before, with this --store and any --objects.",
            count(jobs, "job")
        ));
        Ok(ExitCode::SUCCESS)
    }
}
