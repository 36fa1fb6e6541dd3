//! Materialized output: one indexed file for each task.
//!
//! The file is a series of [runs](super::run), so neither writing nor reading needs memory that grows with
//! the data. No byte of it is passed on before it has been checked.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use gangway_common::{AttemptId, ExecutorId, JobId, StageId, TaskAttempt, TaskId};
use gangway_proto::executor::{Block, Piece, Run};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::watch;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::files::{Disk, ScratchFile, read_range};
use super::run;
use crate::saved::{self, Packer, Unpacker};
use crate::work_dir::WorkDir;

const RUN_BYTES: usize = 4 << 20;

type StageOutputs = FxHashMap<(u32, AttemptId), Arc<Stored>>;
type Moves = FxHashMap<(StageId, u32, AttemptId), (Duration, ExecutorId)>;

/// All that one job keeps on this executor.
pub struct JobStore {
    pub disk: Arc<Disk>,
    outputs: Mutex<FxHashMap<StageId, StageOutputs>>,
    /// The uptime when output last moved, and where to. It is news only to tasks that were dispatched before then.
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

    pub fn save(&self, JobId(job): JobId, packer: &Packer) -> saved::Store {
        let JobStore { disk: _, outputs, moved } = self;
        let mut saved = saved::Store { job, outputs: Vec::new(), moves: Vec::new() };
        for (&StageId(stage), outputs) in &*outputs.lock() {
            for (&(task, AttemptId(attempt)), stored) in outputs {
                saved.outputs.push(saved::StoredOutput { stage, task, attempt, stored: stored.save(packer) });
            }
        }
        for (&(StageId(stage), task, AttemptId(attempt)), &(at, ExecutorId(to))) in &*moved.borrow() {
            saved.moves.push(saved::Move { stage, task, attempt, at_nanos: saved::nanos(at), to });
        }
        saved
    }

    pub fn restore(
        &self,
        saved::Store { job, outputs, moves }: saved::Store,
        unpacker: &Unpacker,
    ) -> io::Result<()> {
        for saved::StoredOutput { stage, task: index, attempt, stored } in outputs {
            let task = TaskId { stage: StageId(stage), index };
            let id = TaskAttempt { job: JobId(job), attempt: AttemptId(attempt), task };
            self.keep(id, Stored::restore(stored, self.disk.clone(), unpacker)?);
        }
        let entry = |saved::Move { stage, task, attempt, at_nanos, to }| {
            ((StageId(stage), task, AttemptId(attempt)), (Duration::from_nanos(at_nanos), ExecutorId(to)))
        };
        self.moved.send_replace(moves.into_iter().map(entry).collect());
        Ok(())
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

    pub fn save(&self, packer: &Packer) -> saved::Stored {
        let Stored { file, runs } = self;
        saved::Stored { file: file.save(packer), runs: runs.clone() }
    }

    pub fn restore(
        saved::Stored { file, runs }: saved::Stored,
        disk: Arc<Disk>,
        unpacker: &Unpacker,
    ) -> io::Result<Self> {
        Ok(Stored { file: ScratchFile::restore(file, disk, unpacker)?, runs })
    }
}

/// Gathers one outlet's next run.
pub struct RunWriter {
    outlet: u32,
    partitions: u32,
    seed: u64,
    pieces: Vec<Piece>,
    bytes: usize,
}

impl RunWriter {
    pub fn new(id: TaskAttempt, outlet: u32, partitions: u32) -> Self {
        let task = u64::from(id.task.stage.0) << 32 | u64::from(id.task.index);
        let seed = xxh3_64_with_seed(&task.to_le_bytes(), id.attempt.0);
        RunWriter { outlet, partitions, seed, pieces: Vec::new(), bytes: 0 }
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
        let RunWriter { outlet, partitions, seed, .. } = *self;
        let run = Run { outlet, partitions, offset: stored.file.len(), seed };
        let bytes = run::encode(run, &self.pieces);
        self.pieces.clear();
        self.bytes = 0;
        stored.file.append(bytes.into()).await?;
        stored.runs.push(run);
        Ok(())
    }
}

/// One task's file, wherever it lies.
pub trait Indexed: Send + Sync + 'static {
    type Open: Send;
    /// How many blocks are worth reading at once.
    const BLOCKS_AT_ONCE: u64;

    fn name(&self) -> String;
    fn runs(&self) -> &[Run];
    fn open(&self) -> io::Result<Self::Open>;
    fn read(file: &Self::Open, range: Range<u64>) -> io::Result<Bytes>;
}

impl Indexed for Stored {
    type Open = File;
    const BLOCKS_AT_ONCE: u64 = 1;

    fn name(&self) -> String {
        self.file.name()
    }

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

    /// About one read's worth of bytes, which can come from many small files.
    pub fn next_blocks(&mut self) -> io::Result<Vec<Block>> {
        self.read_blocks().map_err(|error| {
            let name = self.producers.front().map(|stored| stored.name()).unwrap_or_default();
            tracing::warn!("cannot read {name}, so it will be made again: {error}");
            io::Error::new(error.kind(), format!("{name}: {error}"))
        })
    }

    fn read_blocks(&mut self) -> io::Result<Vec<Block>> {
        let (mut blocks, mut bytes, most) = (Vec::new(), 0, F::BLOCKS_AT_ONCE * run::BLOCK_BYTES);
        while let Some(stored) = self.producers.front().filter(|_| bytes < most) {
            if let Some(file) = self.file.as_ref().filter(|_| !self.left.is_empty()) {
                let range = self.left.start..self.left.end.min(self.left.start + most);
                (bytes, self.left.start) = (bytes + range.end - range.start, range.end);
                let (mut read, seed) = (F::read(file, range.clone())?, stored.runs()[self.run - 1].seed);
                for start in range.step_by(run::BLOCK_BYTES as usize) {
                    let block = read.split_to(read.len().min(run::BLOCK_BYTES as usize));
                    let data = run::unseal(block, seed ^ start)?;
                    let skipped = self.skip.min(data.len() as u64);
                    self.skip -= skipped;
                    blocks.push(Block { data: data.slice(skipped as usize..), last: false });
                }
            } else if let Some(&run) = stored.runs().get(self.run) {
                self.run += 1;
                if run.outlet == self.outlet && self.partition < run.partitions {
                    let file = self.file.take().map_or_else(|| stored.open(), Ok)?;
                    let entry = F::read(self.file.insert(file), run::entry(run, self.partition))?;
                    self.left = run::bounds(run, self.partition, entry)?;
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
