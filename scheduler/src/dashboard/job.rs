//! The data of one job's page, cut to what a page can show.

use gangway_common::plan::Mode;
use gangway_common::{JobId, TaskId};
use gangway_lifecycle::Job;
use gangway_proto::v1;
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::Status;

use crate::api::tasks::{self, Filter};
use crate::api::{find, job_id, why};
use crate::core::Core;
use crate::driver::Handle;
use crate::output::{Chunk, Reader};

const STAGES: usize = 200;
const FAILURES: usize = 50;
const LOG_BYTES: u32 = 64 << 10;
const LOG_CHUNKS: usize = 500;

/// Whose logs to show.
#[derive(Deserialize)]
pub struct Logs {
    stage: Option<String>,
    task: Option<u32>,
}

pub async fn of(
    handle: Handle,
    output: Reader,
    id: String,
    Logs { stage, task }: Logs,
) -> Result<Value, Status> {
    let (id, filter) = (job_id(&id)?, v1::TaskFilter { stage, task, ..v1::TaskFilter::default() });
    let look = move |core: &mut Core| {
        let job = find(core, id)?;
        Ok((describe(core, job), job.plan.clone(), log_tail(core, id, job, &Filter::new(job, &filter)?)))
    };
    let (mut page, plan, chunks) = handle.ask(look).await?;
    let pieces = output.read(chunks.iter().map(|chunk| chunk.extent).collect()).await?;
    let logs: Vec<_> = chunks.iter().zip(pieces).collect();
    // Joined first, since a chunk can end in the middle of a character.
    let runs = logs.chunk_by(|(one, _), (next, _)| one.task == next.task).map(|run| {
        let (task, bytes) =
            (run[0].0.task, run.iter().flat_map(|(_, piece)| piece).copied().collect::<Vec<_>>());
        json!({ "stage": plan[task.stage].name, "task": task.index, "text": String::from_utf8_lossy(&bytes) })
    });
    page["logs"] = runs.collect();
    Ok(page)
}

fn describe(core: &Core, job: &Job) -> Value {
    let mut explanation = why::explain(&core.cluster, job);
    explanation.job.iter_mut().for_each(|job| job.stages.truncate(STAGES));
    let mut edges = Vec::new();
    for (index, stage) in job.plan.stages.iter().enumerate().take(STAGES) {
        let kind = |writer, materialize: bool| {
            let streams = job.plan.mode == Mode::Pipelined && !materialize && !job[writer].fell_back;
            if streams { "stream" } else { "file" }
        };
        let data = stage.from.iter().map(|edge| (edge.writer, kind(edge.writer, edge.materialize)));
        let order = stage.after.iter().chain(&stage.after_each).map(|&earlier| (earlier, "after"));
        edges.extend(
            data.chain(order)
                .filter(|(earlier, _)| earlier.index() < STAGES)
                .map(|(earlier, kind)| (earlier, index, kind)),
        );
    }
    let failed = job
        .plan
        .stage_ids()
        .flat_map(|stage| job[stage].notes.keys().map(move |&index| TaskId { stage, index }));
    let failures: Vec<_> = failed.take(FAILURES).map(|task| tasks::view(&core.cluster, job, task)).collect();
    json!({ "job": explanation.job, "waits": explanation.waits, "stage_count": job.plan.stages.len(), "edges": edges, "failures": failures })
}

fn log_tail(core: &Core, id: JobId, job: &Job, filter: &Filter) -> Vec<Chunk> {
    let (all, mut room) = (core.output.get(id).map_or(&[][..], |output| &output.stderr), LOG_BYTES);
    let cut = |&chunk: &Chunk| {
        let (mut chunk, len) = (chunk, chunk.extent.len.min(room));
        (chunk.extent.offset, chunk.extent.len, room) =
            (chunk.extent.offset + chunk.extent.len - len, len, room - len);
        (len > 0).then_some(chunk)
    };
    let mut tail: Vec<_> = all
        .iter()
        .rev()
        .filter(|chunk| filter.matches(job, chunk.task))
        .take(LOG_CHUNKS)
        .map_while(cut)
        .collect();
    tail.reverse();
    tail
}
