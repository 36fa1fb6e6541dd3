//! The flags that pick tasks out of a job.

use gangway_client::v1;

/// A job, and which of its tasks.
#[derive(clap::Args)]
pub struct TaskArgs {
    /// The job's id
    pub job: String,
    /// Only this stage
    #[arg(long, value_name = "NAME")]
    pub stage: Option<String>,
    /// Only this task, counted from 0
    #[arg(long, value_name = "N")]
    pub task: Option<u32>,
    /// Only the tasks of this item of `each`
    #[arg(long, value_name = "ITEM", allow_hyphen_values = true)]
    pub item: Option<String>,
    /// Only tasks that have failed
    #[arg(long)]
    pub failed: bool,
}

impl TaskArgs {
    pub fn filter(&self) -> v1::TaskFilter {
        v1::TaskFilter {
            job: self.job.clone(),
            stage: self.stage.clone(),
            task: self.task,
            failed: self.failed,
            item: self.item.clone(),
        }
    }
}
