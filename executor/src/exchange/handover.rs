//! Copies materialized output from an executor that is to go.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::Stream;
use gangway_common::protocol::Handover;
use gangway_common::{ExecutorId, TaskAttempt, TaskId};
use gangway_proto::executor::{Copied, CopyRequest, Producer};
use gangway_proto::time::uptime;
use tonic::Status;

use super::Exchange;
use super::files::{is_damage, read_range};
use super::store::Stored;
use crate::off_loop::off_loop;

const PIECE_BYTES: u64 = 1 << 20;
const FILES_AT_ONCE: usize = 10_000;

/// Nothing is kept unless all of it is.
pub async fn copy_from_peer(
    exchange: &Exchange,
    Handover { job, stage, from, outputs }: &Handover,
) -> Result<(), String> {
    let (peer, store, mut copies) = (exchange.peers.get(*from)?, exchange.stores.of(*job), Vec::new());
    let describe = |status| peer.describe(&status);
    for some in outputs.chunks(FILES_AT_ONCE) {
        let producers = some.iter().map(|&(task, attempt)| Producer { task, attempt: attempt.0 }).collect();
        let request = CopyRequest { job: job.0, stage: stage.0, producers };
        let mut pieces =
            peer.unless_gone(peer.client.clone().copy(request)).await.map_err(describe)?.into_inner();
        let mut copy = Stored::new(store.disk.clone());
        while let Some(Copied { data, runs, last }) =
            peer.unless_gone(pieces.message()).await.map_err(describe)?
        {
            if !data.is_empty() {
                copy.file.append(data).await.map_err(|error| error.to_string())?;
            }
            if last {
                copy.runs = runs;
                copy.file.close();
                copies.push(std::mem::replace(&mut copy, Stored::new(store.disk.clone())));
            }
        }
    }
    if copies.len() != outputs.len() {
        return Err("the stream stopped short".into());
    }
    for (&(index, attempt), copy) in outputs.iter().zip(copies) {
        store.keep(TaskAttempt { job: *job, attempt, task: TaskId { stage: *stage, index } }, copy);
    }
    Ok(())
}

pub fn note_move(exchange: &Exchange, Handover { job, stage, from, outputs }: Handover, to: ExecutorId) {
    let store = exchange.stores.of(job);
    store.moved.send_modify(|moved| {
        moved.extend(outputs.iter().map(|&(task, attempt)| ((stage, task, attempt), (uptime(), to))))
    });
    if from == exchange.id() {
        let files: Vec<_> = outputs.iter().map(|&(task, attempt)| store.take(stage, task, attempt)).collect();
        tokio::task::spawn_blocking(|| drop(files));
    }
}

/// Files are copied with their checksums, and one that is missing or cut short is copied as far as it goes.
/// So damage holds no executor back from leaving, and a reader that meets it has the output made again.
pub(super) fn pieces(files: VecDeque<Arc<Stored>>) -> impl Stream<Item = Result<Copied, Status>> {
    futures::stream::try_unfold((files, 0), |(mut files, start)| async move {
        let Some(stored) = files.front().cloned() else { return Ok(None) };
        let len = stored.file.len();
        let end = len.min(start + PIECE_BYTES);
        let read = move || {
            if start == end { Ok(Default::default()) } else { read_range(&stored.file.open()?, start..end) }
        };
        let (data, last) = match off_loop(read).await {
            Ok(data) => (data, end == len),
            Err(error) if is_damage(&error) => (Default::default(), true),
            Err(error) => return Err(Status::data_loss(error.to_string())),
        };
        let runs = files.pop_front_if(|_| last).map(|stored| stored.runs.clone()).unwrap_or_default();
        Ok(Some((Copied { data, runs, last }, (files, if last { 0 } else { end }))))
    })
}
