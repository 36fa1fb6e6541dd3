//! Materialized output: one indexed file for each task.
//!
//! The file is a series of runs. A run holds a few megabytes for one reading stage: first where each
//! partition's bytes begin and end, then those bytes. So neither writing nor reading needs memory that
//! grows with the data.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use bytes::{Buf, Bytes};
use gangway_common::{AttemptId, ExecutorId, StageId, TaskAttempt};
use gangway_proto::executor::{Block, Piece, Run};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::watch;

use super::files::{Disk, ScratchFile, read_range};
use crate::work_dir::WorkDir;

const RUN_BYTES: usize = 4 << 20;
const BOUND_BYTES: u64 = size_of::<u32>() as u64;

type StageOutputs = FxHashMap<(u32, AttemptId), Arc<Stored>>;
type Moves = FxHashMap<(StageId, u32, AttemptId), (Instant, ExecutorId)>;

/// All that one job keeps on this executor.
pub struct JobStore {
    pub disk: Arc<Disk>,
    outputs: Mutex<FxHashMap<StageId, StageOutputs>>,
    /// When output last moved, and where to. It is news only to tasks that were launched before then.
    pub moved: watch::Sender<Moves>,
}

impl JobStore {
    pub fn new(work_dir: Arc<WorkDir>) -> Self {
        JobStore {
            disk: Arc::new(Disk::new(work_dir)),
            outputs: Mutex::default(),
            moved: watch::Sender::default(),
        }
    }

    pub fn keep(&self, id: TaskAttempt, mut stored: Stored) {
        stored.file.close();
        self.outputs
            .lock()
            .entry(id.task.stage)
            .or_default()
            .insert((id.task.index, id.attempt), Arc::new(stored));
    }

    pub fn get(&self, stage: StageId, task: u32, attempt: AttemptId) -> Option<Arc<Stored>> {
        self.outputs.lock().get(&stage)?.get(&(task, attempt)).cloned()
    }

    pub fn take(&self, stage: StageId, task: u32, attempt: AttemptId) -> Option<Arc<Stored>> {
        self.outputs.lock().get_mut(&stage)?.remove(&(task, attempt))
    }

    pub fn take_stage(&self, stage: StageId) -> Option<StageOutputs> {
        self.outputs.lock().remove(&stage)
    }

    pub fn is_empty(&self) -> bool {
        self.outputs.lock().values().all(FxHashMap::is_empty)
    }
}

pub struct Stored {
    pub(super) file: ScratchFile,
    pub(super) runs: Vec<Run>,
}

impl Stored {
    pub fn new(disk: Arc<Disk>) -> Self {
        Stored { file: ScratchFile::new(disk), runs: Vec::new() }
    }
}

/// Gathers one outlet's next run.
pub struct RunWriter {
    outlet: u32,
    partitions: u32,
    pieces: Vec<Piece>,
    bytes: usize,
}

impl RunWriter {
    pub fn new(outlet: u32, partitions: u32) -> Self {
        RunWriter { outlet, partitions, pieces: Vec::new(), bytes: 0 }
    }

    /// Returns whether the run is full.
    pub fn add(&mut self, pieces: Vec<Piece>) -> bool {
        self.bytes += pieces.iter().map(|piece| size_of::<Piece>() + piece.data.len()).sum::<usize>();
        self.pieces.extend(pieces);
        self.bytes >= RUN_BYTES
    }

    pub async fn flush(&mut self, stored: &mut Stored) -> io::Result<()> {
        if self.pieces.is_empty() {
            return Ok(());
        }
        self.pieces.sort_by_key(|piece| piece.reader);
        let mut sizes = vec![0; self.partitions as usize + 1];
        self.pieces.iter().for_each(|piece| sizes[piece.reader() as usize + 1] += piece.data.len() as u32);
        let mut run =
            Vec::with_capacity(sizes.len() * BOUND_BYTES as usize + std::mem::take(&mut self.bytes));
        let mut bound = sizes.len() as u32 * BOUND_BYTES as u32;
        for size in sizes {
            bound += size;
            run.extend(bound.to_le_bytes());
        }
        self.pieces.drain(..).for_each(|piece| run.extend_from_slice(&piece.data));
        let offset = stored.file.append(run.into()).await?.start;
        stored.runs.push(Run { outlet: self.outlet, partitions: self.partitions, offset });
        Ok(())
    }
}

/// One task's file, wherever it lies.
pub trait Indexed: Send + Sync + 'static {
    type Open: Send;
    /// How much is worth reading at once.
    const BLOCK_BYTES: u64;

    fn runs(&self) -> &[Run];
    fn open(&self) -> io::Result<Self::Open>;
    fn read(file: &Self::Open, range: Range<u64>) -> io::Result<Bytes>;
}

impl Indexed for Stored {
    type Open = File;
    const BLOCK_BYTES: u64 = 256 << 10;

    fn runs(&self) -> &[Run] {
        &self.runs
    }

    fn open(&self) -> io::Result<File> {
        self.file.open()
    }

    fn read(file: &File, range: Range<u64>) -> io::Result<Bytes> {
        read_range(file, range)
    }
}

/// Reads one partition of several tasks' files, one after another.
pub struct PartitionReader<F: Indexed> {
    outlet: u32,
    partition: u32,
    producers: VecDeque<Arc<F>>,
    /// Of the first producer: its open file, its next run, and what is left of the run before.
    file: Option<F::Open>,
    run: usize,
    left: Range<u64>,
    skip: u64,
}

impl<F: Indexed> PartitionReader<F> {
    pub fn new(outlet: u32, partition: u32, skip: u64, producers: VecDeque<Arc<F>>) -> Self {
        PartitionReader { outlet, partition, producers, file: None, run: 0, left: 0..0, skip }
    }

    pub fn is_done(&self) -> bool {
        self.producers.is_empty()
    }

    /// About one block's worth of bytes, which can come from many small files.
    pub fn next_blocks(&mut self) -> io::Result<Vec<Block>> {
        let (mut blocks, mut bytes) = (Vec::new(), 0);
        while let Some(stored) = self.producers.front().filter(|_| bytes < F::BLOCK_BYTES) {
            if let Some(file) = self.file.as_ref().filter(|_| !self.left.is_empty()) {
                let range = self.left.start..self.left.end.min(self.left.start + F::BLOCK_BYTES);
                (bytes, self.left.start) = (bytes + range.end - range.start, range.end);
                blocks.push(Block { data: F::read(file, range)?, last: false });
            } else if let Some(&run) = stored.runs().get(self.run) {
                self.run += 1;
                if run.outlet == self.outlet && self.partition < run.partitions {
                    let file = self.file.take().map_or_else(|| stored.open(), Ok)?;
                    let at = run.offset + u64::from(self.partition) * BOUND_BYTES;
                    let mut bounds = F::read(self.file.insert(file), at..at + 2 * BOUND_BYTES)?;
                    let mut bound = || run.offset + u64::from(bounds.get_u32_le());
                    let (start, end) = (bound(), bound());
                    let skipped = self.skip.min(end.saturating_sub(start));
                    (self.left, self.skip) = (start + skipped..end, self.skip - skipped);
                }
            } else {
                blocks.push(Block { last: true, ..Block::default() });
                self.producers.pop_front();
                (self.file, self.run, bytes) = (None, 0, bytes + size_of::<Block>() as u64);
            }
        }
        Ok(blocks)
    }
}
