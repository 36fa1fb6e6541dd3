//! The data of one job's page, cut to what a page can show.

use gangway_common::plan::Mode;
use gangway_common::protocol::{Stream, log_note};
use gangway_common::{JobId, TaskId};
use gangway_lifecycle::Job;
use gangway_proto::v1;
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::Status;

use crate::api::tasks::{self, Filter};
use crate::api::{LOG_CUT, find, job_id, why};
use crate::core::Core;
use crate::driver::Handle;
use crate::output::{Order, Part, Piece};
use crate::reader::Reader;

const STAGES: usize = 200;
const FAILURES: usize = 50;
const LOG_BYTES: usize = 64 << 10;
const LOG_PARTS: usize = 500;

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
    let look = move |core: &Core| {
        let job = find(core, id)?;
        Ok((describe(core, job), job.plan().clone(), log_tail(core, id, job, &Filter::new(job, &filter)?)))
    };
    let (mut page, plan, parts) = handle.read(look).await?;
    // The rest of the page is still worth showing.
    let pieces = output.read(&parts, Order::Arrival).await.unwrap_or_else(|status| {
        let note =
            |part: &Part| Piece { writer: part.writer(), at: 0, data: log_note(status.message()).into() };
        parts.iter().take(1).map(note).collect()
    });
    // Joined first, since a piece can end in the middle of a character.
    let pieces = last_bytes(pieces);
    let runs = pieces.chunk_by(|one, next| one.writer.task == next.writer.task).map(|run| {
        let (task, bytes) =
            (run[0].writer.task, run.iter().flat_map(|piece| &piece.data).copied().collect::<Vec<_>>());
        json!({ "stage": plan[task.stage].name, "task": task.index, "text": String::from_utf8_lossy(&bytes) })
    });
    page["logs"] = runs.collect();
    Ok(page)
}

fn describe(core: &Core, job: &Job) -> Value {
    let mut explanation = why::explain(&core.cluster, job);
    explanation.job.iter_mut().for_each(|job| job.stages.truncate(STAGES));
    let mut edges = Vec::new();
    for (index, stage) in job.plan().stages.iter().enumerate().take(STAGES) {
        let kind = |writer, materialize: bool| {
            let streams = job.plan().mode == Mode::Pipelined && !materialize && !job.has_fallen_back(writer);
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
        .plan()
        .stage_ids()
        .flat_map(|stage| job[stage].notes().keys().map(move |&index| TaskId { stage, index }));
    let failures: Vec<_> = failed.take(FAILURES).map(|task| tasks::view(&core.cluster, job, task)).collect();
    json!({ "job": explanation.job, "waits": explanation.waits, "stage_count": job.plan().stages.len(), "edges": edges, "failures": failures })
}

fn log_tail(core: &Core, id: JobId, job: &Job, filter: &Filter) -> Vec<Part> {
    let parts = core.output.tape(id, Stream::Stderr).into_iter().flat_map(|tape| tape.parts().rev());
    Part::newest(
        parts.filter(|part| filter.matches(job, part.writer().task)).take(LOG_PARTS),
        LOG_BYTES as u64,
    )
}

fn last_bytes(pieces: Vec<Piece>) -> Vec<Piece> {
    let mut room = LOG_BYTES;
    let cut = |piece: Piece| {
        let data = if piece.data.is_empty() { log_note(LOG_CUT).into() } else { piece.data };
        let len = data.len().min(room);
        room -= len;
        (len > 0).then(|| Piece { data: data.slice(data.len() - len..), ..piece })
    };
    let mut tail: Vec<_> = pieces.into_iter().rev().map_while(cut).collect();
    tail.reverse();
    tail
}
