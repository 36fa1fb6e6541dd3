//! Logs in the Standard Workload Format. Each job is a gang of one-vcore tasks on one large executor.

use anyhow::{Context, ensure};
use gangway_common::limits;
use gangway_common::plan::Mode;

use super::model::{Job, MOST_TASKS, Workload};

const FIELDS: usize = 18;
/// These statuses mark the parts of a job that was swapped out. The job also has a row of its own.
const PARTIAL: [f64; 3] = [2.0, 3.0, 4.0];

pub fn read(
    lines: impl Iterator<Item = anyhow::Result<(usize, String)>>,
    vcores: Option<u32>,
) -> anyhow::Result<Workload> {
    let (mut processors, mut nodes) = (vcores, None);
    let (mut workload, mut tasks) = (Workload::default(), 0);
    for line in lines {
        let (number, text) = line?;
        let (row, comment) = text.split_once(';').unwrap_or((&text, ""));
        processors = processors.or(header(comment, "MaxProcs"));
        nodes = nodes.or(header(comment, "MaxNodes"));
        if row.is_empty() {
            continue;
        }
        match read_row(row).with_context(|| format!("line {number}"))? {
            Some(job) => {
                tasks += job.seconds.len();
                ensure!(tasks <= MOST_TASKS, "line {number}: a workload may have at most {MOST_TASKS} tasks");
                workload.jobs.push(job);
            }
            None => workload.skipped += 1,
        }
    }
    // A node can have several processors, so a job that is wider shows that there are more.
    let widest = workload.jobs.iter().map(|job| job.seconds.len() as u32).max();
    workload.executors = vec![processors.or(nodes.max(widest)).unwrap_or(1)];
    workload.is_size_guessed = processors.is_none();
    let all = std::mem::take(&mut workload.jobs);
    let (fit, unfit): (Vec<_>, Vec<_>) = all.into_iter().partition(|job| workload.check(job).is_ok());
    Ok(Workload { jobs: fit, skipped: workload.skipped + unfit.len(), ..workload })
}

fn header(comment: &str, name: &str) -> Option<u32> {
    let (_, value) = comment.split_once(':').filter(|(key, _)| key.trim().eq_ignore_ascii_case(name))?;
    value.split_whitespace().next()?.parse().ok().filter(|&count| count > 0)
}

/// `None` for a job that never ran.
fn read_row(row: &str) -> anyhow::Result<Option<Job>> {
    let fields: Vec<&str> = row.split_whitespace().collect();
    ensure!(fields.len() >= FIELDS, "a row has {FIELDS} fields, and this one has {}", fields.len());
    let field = |index: usize| {
        let number = fields[index].parse::<f64>().ok().filter(|number| number.is_finite());
        number
            .with_context(|| format!("field {} is `{:.40}`, which is not a number", index + 1, fields[index]))
    };
    let positive = |number: f64| Some(number).filter(|&number| number > 0.0);
    let (submit, run, status) = (field(1)?, field(3)?, field(10)?);
    let width =
        positive(field(7)?).or(positive(field(4)?)).filter(|&width| width <= limits::GANG_TASKS as f64);
    // A job that ran past its request keeps both: the scheduler knew only the request.
    let time_limit = positive(field(8)?);
    let job = |width: f64| Job {
        name: fields[0].to_owned(),
        submit,
        mode: Mode::Pipelined,
        seconds: vec![run; width.ceil() as usize],
        time_limit,
        ..Job::default()
    };
    Ok(width.filter(|_| run >= 0.0 && submit >= 0.0 && !PARTIAL.contains(&status)).map(job))
}
