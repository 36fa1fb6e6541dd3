//! What ran where, and when.

use std::io::Write;

use gangway_common::Time;

use crate::Workload;

/// One unbroken run of a task.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    /// Indexes into the workload's jobs and executors.
    pub job: u32,
    pub executor: u32,
    pub task: u32,
    pub start: Time,
    pub end: Time,
    /// Whether the task had never run before.
    pub first: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Schedule {
    pub spans: Vec<Span>,
}

/// The state of the cluster from `at` until the next step, in vcores.
#[derive(Clone, Copy, Default)]
pub(crate) struct Step {
    pub at: Time,
    pub gangs: i64,
    pub blocking: i64,
    /// What blocking tasks that have not started ask for.
    pub unstarted: i64,
}

impl Step {
    /// What stands idle while blocking tasks wait to start.
    pub fn held_idle(&self, capacity: u64) -> i64 {
        self.unstarted.min(capacity as i64 - self.gangs - self.blocking).max(0)
    }
}

impl Schedule {
    pub fn write_csv(&self, workload: &Workload, out: impl Write) -> csv::Result<()> {
        let mut csv = csv::Writer::from_writer(out);
        csv.write_record(["job", "task", "executor", "start", "end"])?;
        // A spreadsheet would run such a name as a formula.
        let as_text = |name: &str| {
            if name.starts_with(['=', '+', '-', '@', '\t', '\r']) {
                format!("'{name}")
            } else {
                name.to_owned()
            }
        };
        let names: Vec<_> = workload.jobs.iter().map(|job| as_text(&job.name)).collect();
        let time = |time: Time| format!("{}.{:06}", time.0 / 1_000_000, time.0 % 1_000_000);
        for span in &self.spans {
            csv.serialize((
                &names[span.job as usize],
                span.task,
                span.executor,
                time(span.start),
                time(span.end),
            ))?;
        }
        Ok(csv.flush()?)
    }

    pub(crate) fn steps(&self, workload: &Workload) -> Vec<Step> {
        let mut steps = Vec::with_capacity(2 * self.spans.len() + workload.jobs.len());
        for job in workload.jobs.iter().filter(|job| !job.is_gang()) {
            let unstarted = job.seconds.len() as i64 * i64::from(job.vcores());
            steps.push(Step { at: job.submitted(), unstarted, ..Step::default() });
        }
        for span in &self.spans {
            let job = &workload.jobs[span.job as usize];
            let (gangs, blocking) =
                if job.is_gang() { (job.vcores().into(), 0) } else { (0, job.vcores().into()) };
            steps.push(Step {
                at: span.start,
                gangs,
                blocking,
                unstarted: if span.first { -blocking } else { 0 },
            });
            steps.push(Step { at: span.end, gangs: -gangs, blocking: -blocking, unstarted: 0 });
        }
        steps.sort_unstable_by_key(|step| step.at);
        let mut total = Step::default();
        for step in &mut steps {
            total = Step {
                at: step.at,
                gangs: total.gangs + step.gangs,
                blocking: total.blocking + step.blocking,
                unstarted: total.unstarted + step.unstarted,
            };
            *step = total;
        }
        steps
    }
}
