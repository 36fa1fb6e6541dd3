//! Streams a job's output or logs.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use gangway_common::plan::Plan;
use gangway_common::{JobId, StageId, TaskId};
use gangway_lifecycle::{Job, TaskState};
use gangway_proto::v1;
use tonic::Status;

use super::paging::{self, Page};
use super::tasks::Filter;
use super::{Answers, Api, find, job_id};
use crate::core::Core;
use crate::output::{Chunk, JobOutput, Reader};

/// How many chunks or tasks the core looks at for one page.
const PAGE: usize = 8192;
/// Roughly. It keeps a message well under gRPC's usual 4 MiB.
const LIST_BYTES: usize = 1 << 20;

type Found = (Arc<Plan>, Vec<Chunk>);

pub fn output(api: &Api, request: v1::ReadOutputRequest) -> Result<Answers<v1::ChunkList>, Status> {
    let id = job_id(&request.job)?;
    let found = if request.live {
        let mut position = 0;
        paging::pages(&api.handle, move |core| {
            let chunks = core.output.get(id).map_or(&[][..], |output| &output.stdout);
            Ok(as_arrived(find(core, id)?, chunks, &mut position, true, |_| true))
        })
    } else {
        let mut next = TaskId::FIRST;
        paging::pages(&api.handle, move |core| in_task_order(core, id, &mut next))
    };
    Ok(read(api.output.clone(), found, request.skip_bytes))
}

pub fn logs(api: &Api, request: v1::ReadLogsRequest) -> Result<Answers<v1::ChunkList>, Status> {
    let v1::ReadLogsRequest { filter, follow, skip_bytes } = request;
    let filter = filter.unwrap_or_default();
    if follow && filter.failed {
        return Err(Status::invalid_argument(
            "failed tasks cannot be followed: a task has failed only after its log has ended",
        ));
    }
    let (id, mut position) = (job_id(&filter.job)?, 0);
    let found = paging::pages(&api.handle, move |core| {
        let job = find(core, id)?;
        let filter = Filter::new(job, &filter)?;
        let chunks = core.output.get(id).map_or(&[][..], |output| &output.stderr);
        Ok(as_arrived(job, chunks, &mut position, follow, |chunk| filter.matches(job, chunk.task)))
    });
    Ok(read(api.output.clone(), found, skip_bytes))
}

fn as_arrived(
    job: &Job,
    all: &[Chunk],
    position: &mut usize,
    follow: bool,
    wanted: impl Fn(&Chunk) -> bool,
) -> Page<Found> {
    let page = &all[(*position).min(all.len())..(*position + PAGE).min(all.len())];
    *position += page.len();
    let found = (job.plan.clone(), page.iter().copied().filter(wanted).collect());
    match *position < all.len() {
        true => Page::More(found),
        false if follow => Page::following(found, job),
        false => Page::Last(found),
    }
}

/// Takes the output of the tasks from `next` up to the first that may still succeed.
fn in_task_order(core: &mut Core, id: JobId, next: &mut TaskId) -> Result<Page<Found>, Status> {
    let (job, nothing) = (find(core, id)?, JobOutput::default());
    let output = core.output.get(id).unwrap_or(&nothing);
    let (mut chunks, mut tasks, mut delivered) = (Vec::new(), 0, None);
    let page = loop {
        let Some(stage) = job.plan.stages.get(next.stage.index()) else { break Page::Last(()) };
        let progress = &job[next.stage];
        let over = job.finished_at.is_some() || progress.is_settled();
        if !stage.is_final() || next.index == stage.tasks || over && next.index >= progress.started() {
            *next = TaskId { stage: StageId(next.stage.0 + 1), index: 0 };
            continue;
        }
        let (task, before) = (progress.task(next.index), chunks.len());
        match task.state {
            _ if tasks + before >= PAGE => break Page::More(()),
            TaskState::Pending if !over => break Page::Until((), id),
            TaskState::Succeeded => chunks.extend(output.stdout_of(*next, task.attempt)),
            _ => {}
        }
        (next.index, tasks) = (next.index + 1, tasks + 1);
        delivered = Some(*next);
    };
    let page = page.map(|()| (job.plan.clone(), chunks));
    delivered.inspect(|&end| core.cluster.mark_delivered(id, end));
    Ok(page)
}

fn read(output: Reader, found: Answers<Found>, mut skip: u64) -> Answers<v1::ChunkList> {
    let messages = found.map_ok(move |(plan, mut chunks)| {
        chunks.retain_mut(|Chunk { extent, .. }| {
            let skipped = skip.min(extent.len.into()) as u32;
            skip -= u64::from(skipped);
            (extent.offset, extent.len) = (extent.offset + skipped, extent.len - skipped);
            extent.len > 0
        });
        let mut messages: Vec<(usize, Vec<Chunk>)> = Vec::new();
        for chunk in chunks {
            let bytes = chunk.extent.len as usize + plan[chunk.task.stage].name.len();
            match messages.last_mut().filter(|(total, _)| *total < LIST_BYTES) {
                Some((total, message)) => {
                    *total += bytes;
                    message.push(chunk);
                }
                None => messages.push((bytes, vec![chunk])),
            }
        }
        futures::stream::iter(messages).map(move |(_, chunks)| Ok((plan.clone(), chunks)))
    });
    messages.try_flatten().and_then(move |found| load(output.clone(), found)).boxed()
}

async fn load(output: Reader, (plan, chunks): Found) -> Result<v1::ChunkList, Status> {
    let extents: Vec<_> = chunks.iter().map(|chunk| chunk.extent).collect();
    let pieces = output.read(extents).await?;
    let view = |(chunk, data): (Chunk, _)| v1::Chunk {
        stage: plan[chunk.task.stage].name.clone(),
        task: chunk.task.index,
        attempt: chunk.number,
        data,
    };
    Ok(v1::ChunkList { chunks: chunks.into_iter().zip(pieces).map(view).collect() })
}
