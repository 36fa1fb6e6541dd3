//! Decides what of tasks' writes is kept, and who gives way when the disk is full.

use bytesize::ByteSize;
use gangway_common::protocol::{Failure, Output, Stream};
use gangway_lifecycle::{Cluster, Job};

use super::tape::SMALL_BYTES;
use super::{Index, Tape, Writer};
use crate::disk::Disk;

/// Logs that keep less than this are not cut to make room.
const MODEST_LOG_BYTES: u64 = 16 << 20;

pub const DISCARDED: &str = "the scheduler's disk was full, and of the running jobs this one's output took the \
    most, so it was deleted; write large results to files, with `output`, and submit the job again";

pub struct Intake {
    disk: Disk,
    output_quota: u64,
    /// In PostgreSQL, output takes no room in the state folder.
    output_is_on_disk: bool,
}

/// What can be given up, from the dearest to the cheapest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Loss {
    /// The output of a job that has not finished, or the older half of its logs.
    Unfinished,
    /// What the failed attempts of a finished job wrote, if that is all its output.
    Worthless,
}

impl Intake {
    pub fn new(disk: Disk, output_quota: u64, output_is_on_disk: bool) -> Intake {
        Intake { disk, output_quota, output_is_on_disk }
    }

    pub fn keep(&mut self, cluster: &mut Cluster, index: &mut Index, Output { id, stream, bytes }: Output) {
        let running = cluster.job(id.job).and_then(|job| cluster.attempts().running_task(job, id.task));
        let (Some(running), len @ 1..) = (running, bytes.len() as u64) else { return };
        let writer = Writer { task: id.task, attempt: id.attempt, number: running.dispatched.number };
        let total = index.tape(id.job, stream).map_or(0, Tape::bytes) + len;
        let room = match stream {
            Stream::Stdout if index.is_spoiled(id.job) => return,
            Stream::Stdout if total > self.output_quota => Err(format!(
                "the job's output passed its quota of {}; write large results to files, or raise the \
                 scheduler's --output-quota",
                ByteSize(self.output_quota)
            )),
            _ if self.output_is_on_disk => self.make_room(cluster, index, len, total),
            _ => Ok(()),
        };
        match (room, stream) {
            (_, Stream::Stdout) if index.is_spoiled(id.job) => {}
            (Ok(()), _) => index.append(id.job, stream, writer, bytes),
            (Err(cause), Stream::Stdout) => {
                index.note_overflow(id.job);
                cluster.fail_task(id, Failure::Other(cause));
            }
            (Err(_), Stream::Stderr) => index.mark_log(
                id.job,
                writer,
                "the scheduler's disk is full, so lines of this log were cut here",
            ),
        }
    }

    /// Finds room for `bytes` more of something that then has `total`. Only what is larger gives way.
    pub fn make_room(
        &mut self,
        cluster: &mut Cluster,
        index: &mut Index,
        bytes: u64,
        total: u64,
    ) -> Result<(), String> {
        while !self.disk.take(bytes, total <= SMALL_BYTES, index.unsettled_bytes(), cluster.now()) {
            let largest = index.large_tapes().map(|(.., tape)| tape.bytes()).max();
            let tapes = index.large_tapes().filter(|_| self.output_is_on_disk);
            let losses = tapes.filter_map(|(id, stream, tape)| {
                let loss = self.loss(cluster.job(id)?, stream, tape, Some(tape.bytes()) == largest)?;
                (loss == Loss::Worthless || tape.bytes() + bytes >= total).then_some((loss, id, stream, tape))
            });
            match losses.max_by_key(|&(loss, .., tape)| (loss, tape.bytes())) {
                None => return Err(self.describe_full_disk(index)),
                Some((_, id, Stream::Stderr, _)) => {
                    tracing::warn!(job = %id, "the disk is full, so the older half of a job's logs is cut");
                    index.halve_logs(id);
                }
                Some((loss, id, Stream::Stdout, _)) => {
                    tracing::warn!(job = %id, "the disk is full, so a job's output is deleted");
                    index.discard_output(id, loss == Loss::Unfinished);
                    cluster.fail(id, DISCARDED.into());
                }
            }
        }
        Ok(())
    }

    /// Results of a finished job are never given up, and neither are its logs.
    fn loss(&self, job: &Job, stream: Stream, tape: &Tape, is_largest: bool) -> Option<Loss> {
        let is_to_blame = match stream {
            Stream::Stdout if job.is_finished() => {
                return tape.is_worthless(job).then_some(Loss::Worthless);
            }
            // Where something else has filled the disk, no job should lose its work for a little room.
            Stream::Stdout => {
                tape.bytes() > self.disk.reserve().max(SMALL_BYTES) && (is_largest || tape.is_worthless(job))
            }
            Stream::Stderr => !job.is_finished() && tape.cuttable_bytes() > MODEST_LOG_BYTES,
        };
        is_to_blame.then_some(Loss::Unfinished)
    }

    fn describe_full_disk(&self, index: &Index) -> String {
        let largest = index.large_tapes().map(|(id, _, tape)| (tape.bytes(), id)).max();
        match largest.filter(|&(bytes, _)| self.output_is_on_disk && bytes > SMALL_BYTES) {
            Some((bytes, id)) => format!(
                "the scheduler's disk is full; job {id} keeps the most, {}, which `gangway delete {id}` frees",
                ByteSize(bytes)
            ),
            None => "the scheduler's disk is full; `gangway delete` frees what finished jobs keep".into(),
        }
    }
}
