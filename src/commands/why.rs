use std::process::ExitCode;

use gangway_client::{Client, v1};
use gangway_common::units::{brief, count};
use gangway_proto::time::{from_timestamp, now};

use super::status::headline;
use crate::print;

/// Say why a job is waiting, and what would help
#[derive(clap::Args)]
pub struct Args {
    /// The job's id
    job: String,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self, client: Client) -> anyhow::Result<ExitCode> {
        let explanation = client.why(&self.job).await?;
        if self.json {
            return print::json(&explanation);
        }
        let job = explanation.job.unwrap_or_default();
        print::result(headline(&job))?;
        if explanation.waits.is_empty() && !job.is_finished() {
            print::result("nothing of it is waiting")?;
        }
        for wait in &explanation.waits {
            let lines: Vec<_> = describe(wait).iter().map(|line| print::printable(line)).collect();
            print::result(format_args!("\n{}", lines.join("\n  ")))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn describe(wait: &v1::Wait) -> Vec<String> {
    let mut lines = vec![match &wait.stages[..] {
        [] => wait.summary.clone(),
        [first, rest @ ..] if rest.len() >= 5 => {
            format!("{first} and {} more stages: {}", rest.len(), wait.summary)
        }
        stages => format!("{}: {}", stages.join(", "), wait.summary),
    }];
    lines.extend(wait.place.map(|place| format!("place in its queue: {place}")));
    for holder in &wait.holders {
        lines.push(format!(
            "in the way: job {} ({}) holds {}",
            holder.job,
            holder.name,
            count(holder.vcores, "vcore")
        ));
    }
    for v1::Exclusion { cause, count, executors } in &wait.excluded {
        let more = match *count as usize - executors.len() {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        lines.push(format!("not on {}{more}: {cause}", executors.join(", ")));
    }
    lines.extend(wait.pools.iter().cloned());
    lines.extend(wait.estimated_start.map(|start| {
        format!(
            "estimated start: in about {} (an estimate, not a promise)",
            brief(from_timestamp(start) - now())
        )
    }));
    lines.extend(wait.advice.iter().map(|advice| format!("hint: {advice}")));
    lines
}
