//! Follows a job to its end, with a progress bar on terminals and a word on why it waits.

use std::convert::Infallible;
use std::time::Duration;

use futures::TryStreamExt;
use gangway_client::Client;
use gangway_client::v1::{self, WaitReason};
use indicatif::{ProgressBar, ProgressStyle};

use crate::print::{self, tasks_done, total};

const EXPLAIN_EVERY: Duration = Duration::from_secs(2);

/// It is hidden when stderr is not a terminal.
pub fn progress_bar() -> ProgressBar {
    let style =
        ProgressStyle::with_template("{elapsed:>4} [{bar:24}] {human_pos}/{human_len} tasks  {wide_msg}");
    let style = style.expect("the template is valid").progress_chars("=> ");
    ProgressBar::no_length().with_style(style)
}

pub async fn to_end(client: &Client, id: &str, bar: &ProgressBar) -> anyhow::Result<v1::Job> {
    let watch = async {
        let mut updates = client.watch(id);
        while let Some(job) = updates.try_next().await? {
            if job.is_finished() {
                return Ok(job);
            }
            show(&job, bar);
        }
        anyhow::bail!("the scheduler stopped reporting on job {id}")
    };
    let job = tokio::select! {
        job = watch => job,
        never = explain_waits(client, id, bar) => match never {},
    };
    bar.finish_and_clear();
    job
}

fn show(job: &v1::Job, bar: &ProgressBar) {
    let (done, tasks) = tasks_done(job);
    let counts = [
        (total(job, |stage| stage.running), "running"),
        (total(job, |stage| stage.paused), "paused"),
        (total(job, |stage| stage.failed), "failed"),
    ];
    let counts: Vec<_> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"))
        .collect();
    bar.set_length(tasks);
    bar.set_position(done);
    bar.set_message(if counts.is_empty() { "waiting".into() } else { counts.join(", ") });
}

/// Says so, once for each reason, when nothing of the job runs.
async fn explain_waits(client: &Client, id: &str, bar: &ProgressBar) -> Infallible {
    let mut said = None;
    loop {
        tokio::time::sleep(EXPLAIN_EVERY).await;
        bar.tick();
        let Ok(explanation) = client.why(id).await else { continue };
        let idle = explanation.job.is_some_and(|job| total(&job, |stage| stage.running) == 0);
        let wait = explanation.waits.into_iter().find(|wait| idle && wait.reason() != WaitReason::Upstream);
        if let Some(wait) = wait.filter(|wait| said != Some(wait.reason)) {
            said = Some(wait.reason);
            bar.suspend(|| {
                print::note(format_args!("job {id} is waiting: {} (see `gangway why {id}`)", wait.summary))
            });
        }
    }
}
