use std::process::ExitCode;
use std::time::Duration;

use bytesize::ByteSize;
use gangway_client::{Client, v1};
use gangway_common::units::{brief, count};
use serde::Serialize;

use crate::print;
use crate::task_args::TaskArgs;

/// Show a job and its stages, or with a filter its tasks
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: TaskArgs,
    /// List every task that has been started
    #[arg(long)]
    tasks: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Status {
    #[serde(flatten)]
    job: v1::Job,
    #[serde(skip_serializing_if = "Option::is_none")]
    tasks: Option<Vec<v1::Task>>,
}

impl Args {
    pub async fn run(self, client: Client) -> anyhow::Result<ExitCode> {
        let TaskArgs { job, stage, task, item, failed } = &self.which;
        let job = client.job(job).await?;
        let lists_tasks = self.tasks || stage.is_some() || task.is_some() || item.is_some() || *failed;
        let tasks = if lists_tasks { Some(client.tasks(self.which.filter()).await?) } else { None };
        if self.json {
            return print::json(&Status { job, tasks });
        }
        print::result([vec![headline(&job)], print::last_words(&job)].concat().join("\n") + "\n")?;
        match tasks {
            Some(tasks) => print_tasks(&tasks)?,
            None => print_stages(&job)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub fn headline(job: &v1::Job) -> String {
    let waited = print::span(job.queued_at, job.started_at.or(job.finished_at));
    let ran = print::span(job.started_at, job.finished_at);
    let times = match (job.started_at, job.is_finished()) {
        (None, false) => format!(" for {waited}"),
        (None, true) => format!(" after waiting {waited}"),
        (Some(_), false) => {
            format!(" for {ran} on {}, after waiting {waited}", count(job.num_executors, "executor"))
        }
        (Some(_), true) => format!(" in {ran}, after waiting {waited}"),
    };
    let error = job.error.as_ref().map(|error| format!("\n{error}")).unwrap_or_default();
    format!("job {} ({}, {}): {}{times}{error}", job.id, job.name, job.mode(), job.state())
}

fn usage(peak_memory: u64, cpu_seconds: f64) -> [String; 2] {
    if peak_memory == 0 {
        return Default::default();
    }
    [ByteSize(peak_memory).to_string(), brief(Duration::try_from_secs_f64(cpu_seconds).unwrap_or_default())]
}

fn print_stages(job: &v1::Job) -> std::io::Result<()> {
    let any_cancelled = print::total(job, |stage| stage.cancelled) > 0;
    let row = |stage: &v1::Stage| {
        let v1::Stage { tasks, running, paused, succeeded, failed, skipped, cancelled, .. } = *stage;
        let admitted = match (stage.gang, stage.fell_back) {
            (true, _) => "as a gang",
            (false, true) => "task by task (fell back)",
            (false, false) => "task by task",
        };
        let [tasks, running, paused, succeeded, failed, skipped] =
            [tasks, running, paused, succeeded, failed, skipped].map(|count| count.to_string());
        let tasks = if stage.uncounted { "?".into() } else { tasks };
        let cancelled = if any_cancelled { cancelled.to_string() } else { String::new() };
        let [memory, cpu] = usage(stage.peak_memory_bytes, stage.cpu_seconds);
        [
            stage.name.clone(),
            tasks,
            running,
            paused,
            succeeded,
            failed,
            skipped,
            cancelled,
            memory,
            cpu,
            admitted.into(),
        ]
    };
    print::table(
        [
            "STAGE",
            "TASKS",
            "RUNNING",
            "PAUSED",
            "SUCCEEDED",
            "FAILED",
            "SKIPPED",
            "CANCELLED",
            "PEAK MEMORY",
            "CPU",
            "ADMITTED",
        ],
        job.stages.iter().map(row),
    )
}

fn print_tasks(tasks: &[v1::Task]) -> std::io::Result<()> {
    let row = |task: &v1::Task| {
        let [memory, cpu] = usage(task.peak_memory_bytes(), task.cpu_seconds());
        [
            task.stage.clone(),
            task.task.to_string(),
            task.item().to_owned(),
            task.state().to_string(),
            task.attempts.to_string(),
            task.executor.clone(),
            print::span(task.started_at, task.finished_at),
            memory,
            cpu,
            task.error().to_owned(),
        ]
    };
    print::table(
        ["STAGE", "TASK", "ITEM", "STATE", "ATTEMPTS", "EXECUTOR", "TIME", "PEAK MEMORY", "CPU", "ERROR"],
        tasks.iter().map(row),
    )
}
