//! Reads what was found of a job's output or logs, and makes messages of it.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Buf;
use futures::{StreamExt, TryStreamExt};
use gangway_common::plan::Plan;
use gangway_common::protocol::{Stream, log_note};
use gangway_common::{JobId, TaskId, Time};
use gangway_lifecycle::Job;
use gangway_proto::v1;
use rustc_hash::FxHashSet;
use tonic::{Code, Status};

use super::paging::Answers;
use super::status::JobStatus;
use super::{Api, find};
use crate::core::Core;
use crate::driver::Handle;
use crate::holds::Hold;
use crate::output::{DISCARDED, Order, Part, Piece, Writer};
use crate::reader::Reader;

/// Roughly. It keeps a message well under gRPC's usual 4 MiB.
const LIST_BYTES: usize = 1 << 20;
const CHUNK_COST: usize = 32;
const OUTPUT_CUT: &str = "the output of failed attempts was deleted here, to free the scheduler's disk";
pub const LOG_CUT: &str = "lines of this log were cut here";

pub struct Found {
    pub plan: Arc<Plan>,
    /// It tells one run of the job from the next.
    pub queued_at: Time,
    pub passages: Vec<Passage>,
    /// With the last of the output: the job as it was when that was all.
    pub end: Option<JobStatus>,
    /// The client is being given the output before this task's, which must then not change.
    pub delivered: Option<TaskId>,
    pub _hold: Option<Arc<Hold>>,
}

/// What is read at once.
pub struct Passage {
    pub parts: Vec<Part>,
    /// The client has what lies before this position.
    pub from: u64,
}

impl Found {
    pub fn of(job: &Job) -> Found {
        Found {
            plan: job.plan().clone(),
            queued_at: job.queued_at(),
            passages: Vec::new(),
            end: None,
            delivered: None,
            _hold: None,
        }
    }
}

pub fn discarded(id: JobId) -> Status {
    Status::data_loss(format!("job {id} failed: {DISCARDED}"))
}

/// Where a call that broke off goes on.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub queued_at: Time,
    /// On the tape, or for output in task order how many bytes were sent.
    pub position: u64,
}

impl Cursor {
    pub fn parse(text: &str, skip_bytes: u64) -> Result<Option<Cursor>, Status> {
        let numbers = text.split_once('-').and_then(|(time, at)| time.parse().ok().zip(at.parse().ok()));
        match numbers {
            _ if text.is_empty() => Ok(None),
            Some(_) if skip_bytes > 0 => {
                Err(Status::invalid_argument("give `cursor` or `skip_bytes`, not both"))
            }
            Some((time, position)) => Ok(Some(Cursor { queued_at: Time(time), position })),
            None => Err(Status::invalid_argument("`cursor` must be that of a ChunkList")),
        }
    }

    fn text(self) -> String {
        format!("{}-{}", self.queued_at.0, self.position)
    }
}

pub struct Sending {
    handle: Handle,
    reader: Reader,
    job: JobId,
    order: Order,
    /// What the mark of a cut says.
    cut: &'static str,
    /// How many more bytes the client has already.
    skip: u64,
    /// How many bytes were sent or skipped.
    passed: u64,
    /// The attempts whose last piece was a cut. One mark serves for cuts in a row.
    marked: FxHashSet<Writer>,
    /// Messages that are ready, and then what is still to be read, last first.
    lists: VecDeque<v1::ChunkList>,
    found: Option<Found>,
}

impl Sending {
    pub fn new(api: &Api, job: JobId, stream: Stream, order: Order, skip: u64) -> Sending {
        let cut = if stream == Stream::Stdout { OUTPUT_CUT } else { LOG_CUT };
        let (handle, reader) = (api.handle.clone(), api.output.clone());
        Sending {
            handle,
            reader,
            job,
            order,
            cut,
            skip,
            passed: 0,
            marked: FxHashSet::default(),
            lists: VecDeque::new(),
            found: None,
        }
    }

    pub fn send(self, pages: Answers<Found>) -> Answers<v1::ChunkList> {
        let step = |(mut sending, mut pages): (Sending, Answers<Found>)| async move {
            Ok(sending.next(&mut pages).await?.map(|list| (list, (sending, pages))))
        };
        futures::stream::try_unfold((self, pages), step).boxed()
    }

    async fn next(&mut self, pages: &mut Answers<Found>) -> Result<Option<v1::ChunkList>, Status> {
        while self.lists.is_empty() {
            let Some(mut found) = self.found.take() else {
                let Some(mut found) = pages.try_next().await? else { return Ok(None) };
                found.passages.reverse();
                self.found = Some(found);
                continue;
            };
            if let Some(passage) = found.passages.pop() {
                let pieces = self.read(passage).await?;
                self.list(&found, pieces);
                self.found = Some(found);
            } else if let Some(end) = found.end {
                let job = Some(end.read(self.reader.clone()).await);
                self.lists.push_back(v1::ChunkList { job, ..Default::default() });
            }
        }
        Ok(self.lists.pop_front())
    }

    /// Gives only what the client lacks of a passage's positions.
    async fn read(&mut self, Passage { mut parts, from }: Passage) -> Result<Vec<Piece>, Status> {
        let bytes = parts.iter().map(Part::bytes).sum();
        if self.order == Order::Given && self.skip >= bytes {
            (self.skip, self.passed) = (self.skip - bytes, self.passed + bytes);
            return Ok(Vec::new());
        }
        let mut pieces = loop {
            match self.reader.read(&parts, self.order).await {
                Err(status) if status.code() == Code::DataLoss => {
                    let job = self.job;
                    parts = self.handle.read(move |core| cut_since(core, job, parts)?.ok_or(status)).await?;
                }
                read => break read?,
            }
        };
        pieces.retain_mut(|piece| {
            let (is_cut, known) = (piece.data.is_empty(), from.saturating_sub(piece.at));
            piece.data.advance(piece.data.len().min(known as usize));
            piece.at += known;
            is_cut || !piece.data.is_empty()
        });
        if self.order == Order::Given && pieces.iter().any(|piece| piece.data.is_empty()) {
            return Err(discarded(self.job));
        }
        Ok(pieces)
    }

    fn list(&mut self, found: &Found, pieces: Vec<Piece>) {
        let (mut chunks, mut bytes, mut pieces) = (Vec::new(), 0, pieces.into_iter().peekable());
        while let Some(Piece { writer, at, mut data }) = pieces.next() {
            let len = data.len() as u64;
            if len > 0 {
                self.marked.remove(&writer);
            } else if self.marked.insert(writer) {
                // A count of bytes says nothing past a cut, and to repeat lines is better than to drop them.
                (data, self.skip) = (log_note(self.cut).into(), 0);
            }
            let skipped = self.skip.min(len);
            data.advance(skipped as usize);
            (self.skip, self.passed) = (self.skip - skipped, self.passed + len);
            if !data.is_empty() {
                let stage = found.plan[writer.task.stage].name.clone();
                bytes += CHUNK_COST + stage.len() + data.len();
                chunks.push(v1::Chunk { stage, task: writer.task.index, attempt: writer.number, data });
            }
            if !chunks.is_empty() && (bytes >= LIST_BYTES || pieces.peek().is_none()) {
                let position = if self.order == Order::Given { self.passed } else { at + len };
                let cursor = Cursor { queued_at: found.queued_at, position }.text();
                self.lists.push_back(v1::ChunkList {
                    chunks: std::mem::take(&mut chunks),
                    cursor,
                    job: None,
                });
                bytes = 0;
            }
        }
    }
}

/// The parts as they are now, if any has been cut since it was found. Its file is then missing for a reason.
fn cut_since(core: &Core, job: JobId, mut parts: Vec<Part>) -> Result<Option<Vec<Part>>, Status> {
    find(core, job)?;
    let mut any = false;
    for part in &mut parts {
        if let Part::Stored(block) = part
            && !block.is_cut()
            && !core.output.uses(block.extent.segment)
        {
            (*block, any) = (block.cut(), true);
        }
    }
    Ok(any.then_some(parts))
}
