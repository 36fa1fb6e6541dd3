//! A job's status, with the last words of the task that made it fail.

use gangway_common::limits::LAST_WORDS_BYTES;
use gangway_common::protocol::Stream;
use gangway_lifecycle::{Job, failed_task};
use gangway_proto::v1;

use super::views;
use crate::core::Core;
use crate::output::{Order, Part};
use crate::reader::Reader;

const LINES: usize = 10;

/// What the core can say at once. The last words have still to be read.
pub struct JobStatus {
    job: v1::Job,
    last_words: [Vec<Part>; 2],
}

impl JobStatus {
    pub fn of(core: &Core, job: &Job) -> JobStatus {
        let mut status = JobStatus { job: views::job(&core.cluster, job), last_words: Default::default() };
        let Some(task) = failed_task(job) else { return status };
        let attempt = job[task.stage].task(task.index).attempt;
        status.last_words = [Stream::Stdout, Stream::Stderr].map(|stream| {
            let tape = core.output.tape(job.id(), stream);
            let parts = tape.into_iter().flat_map(|tape| tape.parts_of(task, attempt).rev());
            Part::newest(parts, LAST_WORDS_BYTES as u64)
        });
        status.job.failed_task = Some(v1::FailedTask {
            stage: job.plan()[task.stage].name.clone(),
            task: task.index,
            stdout_is_kept: job.plan()[task.stage].is_final(),
            ..Default::default()
        });
        status
    }

    pub async fn read(self, reader: Reader) -> v1::Job {
        let JobStatus { mut job, last_words: [stdout, stderr] } = self;
        if let Some(failed) = &mut job.failed_task {
            (failed.stdout, failed.stderr) =
                (last_lines(&reader, stdout).await, last_lines(&reader, stderr).await);
        }
        job
    }
}

async fn last_lines(reader: &Reader, parts: Vec<Part>) -> String {
    let bytes: Vec<_> = match reader.read(&parts, Order::Given).await {
        Ok(pieces) => pieces.into_iter().map(|piece| piece.data).collect::<Vec<_>>().concat(),
        // The job's state is still worth knowing.
        Err(status) => return format!("[gangway: {}]", status.message()),
    };
    let text = String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(LAST_WORDS_BYTES)..]);
    let lines: Vec<_> = text.split(['\n', '\r']).filter(|line| !line.is_empty()).collect();
    lines[lines.len().saturating_sub(LINES)..].join("\n")
}
