//! Finds a job's output or logs for a client, a page at a time. [`super::sending`] reads and sends them.

use gangway_common::protocol::Stream;
use gangway_common::{JobId, StageId, TaskId, Time};
use gangway_lifecycle::{Job, TaskState};
use gangway_proto::v1;
use tonic::Status;

use super::paging::{self, Answers, Page};
use super::sending::{Cursor, Found, Passage, Sending, discarded};
use super::status::JobStatus;
use super::tasks::Filter;
use super::{Api, find, job_id};
use crate::core::Core;
use crate::holds::Call;
use crate::output::{Order, Part, Tape};

/// How many parts or tasks the core looks at for one page.
const PAGE: usize = 8192;
/// Roughly how much of a job's output, in task order, is read at once.
const PASSAGE_BYTES: u64 = 1 << 20;

pub fn output(api: &Api, request: v1::ReadOutputRequest) -> Result<Answers<v1::ChunkList>, Status> {
    let (id, cursor) = (job_id(&request.job)?, Cursor::parse(&request.cursor, request.skip_bytes)?);
    let mut position = cursor.map_or(0, |cursor| cursor.position);
    if request.live {
        let found = pages(api, id, Call::Output, move |core| {
            let job = find(core, id)?;
            let tape = core.output.tape(id, Stream::Stdout);
            // Of other stages the scheduler has only the last words of failed tasks.
            Ok(as_arrived(job, tape, &mut position, true, |task| job.plan()[task.stage].is_final()))
        });
        return Ok(Sending::new(api, id, Stream::Stdout, Order::Arrival, request.skip_bytes).send(found));
    }
    let queued_at = cursor.map(|cursor| cursor.queued_at);
    let mut tasks = InTaskOrder { next: TaskId::FIRST, queued_at, has_given: cursor.is_some() };
    let found = pages(api, id, Call::Output, move |core| {
        if request.skip_bytes > 0 && core.output.was_retried(id) {
            return Err(Status::aborted(format!(
                "job {id} has been retried, so `skip_bytes` may not fit its output; continue with `cursor`"
            )));
        }
        tasks.next_page(core, id)
    });
    Ok(Sending::new(api, id, Stream::Stdout, Order::Given, request.skip_bytes.max(position)).send(found))
}

pub fn logs(api: &Api, request: v1::ReadLogsRequest) -> Result<Answers<v1::ChunkList>, Status> {
    let v1::ReadLogsRequest { filter, follow, skip_bytes, cursor } = request;
    let filter = filter.unwrap_or_default();
    if follow && filter.failed {
        return Err(Status::invalid_argument(
            "failed tasks cannot be followed: a task has failed only after its log has ended",
        ));
    }
    let id = job_id(&filter.job)?;
    let mut position = Cursor::parse(&cursor, skip_bytes)?.map_or(0, |cursor| cursor.position);
    let found = pages(api, id, Call::Logs, move |core| {
        let job = find(core, id)?;
        let (filter, tape) = (Filter::new(job, &filter)?, core.output.tape(id, Stream::Stderr));
        Ok(as_arrived(job, tape, &mut position, follow, |task| filter.matches(job, task)))
    });
    Ok(Sending::new(api, id, Stream::Stderr, Order::Arrival, skip_bytes).send(found))
}

/// Keeps the job for as long as it is read, and ends its output with its status.
fn pages<F>(api: &Api, id: JobId, call: Call, mut next: F) -> Answers<Found>
where
    F: FnMut(&Core) -> Result<Page<Found>, Status> + Send + 'static,
{
    let mut hold = None;
    paging::pages(&api.handle, move |core| {
        let has_finished = find(core, id)?.is_finished();
        let hold = hold.get_or_insert_with(|| core.holds.take(&mut core.cluster, id, call)).clone();
        let page = core.look(|core| {
            let job = find(core, id)?;
            let mut page = match call {
                Call::Output if core.output.is_spoiled(id) && has_finished => return Err(discarded(id)),
                Call::Output if core.output.is_spoiled(id) => Page::Until(Found::of(job), id),
                _ => next(core)?,
            };
            if let (Page::Last(found), Call::Output) = (&mut page, call) {
                found.end = Some(JobStatus::of(core, job));
            }
            Ok(page)
        })?;
        let (Page::More(found) | Page::Until(found, _) | Page::Last(found)) = &page;
        if let Some(end) = found.delivered {
            core.cluster.mark_delivered(id, end);
        }
        Ok(page.map(|found| Found { _hold: Some(hold), ..found }))
    })
}

fn as_arrived(
    job: &Job,
    tape: Option<&Tape>,
    position: &mut u64,
    follow: bool,
    wanted: impl Fn(TaskId) -> bool,
) -> Page<Found> {
    let (mut found, mut seen) = (Found::of(job), 0);
    while let Some(tape) = tape.filter(|tape| *position < tape.end()) {
        if seen >= PAGE {
            return Page::More(found);
        }
        let (mut parts, end) = tape.next_parts(*position);
        seen += parts.len();
        parts.retain(|part| wanted(part.writer().task));
        found.passages.push(Passage { parts, from: std::mem::replace(position, end) });
    }
    if follow { Page::following(found, job) } else { Page::Last(found) }
}

struct InTaskOrder {
    next: TaskId,
    /// Of the run of the job that `next` is about.
    queued_at: Option<Time>,
    has_given: bool,
}

impl InTaskOrder {
    /// Takes the output of the tasks from `next` up to the first that may still succeed.
    fn next_page(&mut self, core: &Core, id: JobId) -> Result<Page<Found>, Status> {
        let (job, tape) = (find(core, id)?, core.output.tape(id, Stream::Stdout));
        if self.queued_at.replace(job.queued_at()) != Some(job.queued_at()) {
            if self.has_given {
                return Err(Status::aborted(format!(
                    "job {id} was retried while its output was being read, so what was read is not all of it; \
                 read it again"
                )));
            }
            self.next = TaskId::FIRST;
        }
        let (next, mut parts, mut tasks, mut delivered) = (&mut self.next, Vec::new(), 0, None);
        let page = loop {
            let Some(stage) = job.plan().stages.get(next.stage.index()) else {
                break Page::following((), job);
            };
            let progress = &job[next.stage];
            let over = job.is_finished() || progress.is_settled();
            if !stage.is_final() || next.index == stage.tasks || over && next.index >= progress.started() {
                *next = TaskId { stage: StageId(next.stage.0 + 1), index: 0 };
                continue;
            }
            let task = progress.task(next.index);
            match task.state {
                _ if tasks + parts.len() >= PAGE => break Page::More(()),
                TaskState::Pending if !over => break Page::Until((), id),
                TaskState::Succeeded => {
                    parts.extend(tape.into_iter().flat_map(|tape| tape.parts_of(*next, task.attempt)))
                }
                _ => {}
            }
            (next.index, tasks) = (next.index + 1, tasks + 1);
            delivered = Some(*next);
        };
        self.has_given |= !parts.is_empty();
        Ok(page.map(|()| Found { passages: passages(parts), delivered, ..Found::of(job) }))
    }
}

fn passages(parts: Vec<Part>) -> Vec<Passage> {
    let (mut passages, mut bytes) = (Vec::<Passage>::new(), 0);
    for part in parts {
        let len = part.bytes();
        match passages.last_mut().filter(|_| bytes < PASSAGE_BYTES) {
            Some(passage) => passage.parts.push(part),
            None => {
                passages.push(Passage { parts: vec![part], from: 0 });
                bytes = 0;
            }
        }
        bytes += len;
    }
    passages
}
