//! Where each job's output and logs lie.

use std::collections::{BTreeMap, BTreeSet};

use gangway_common::protocol::Stream;
use gangway_common::{AttemptId, JobId, TaskId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Extent;

/// A piece of what one attempt wrote. A stored format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Chunk {
    pub task: TaskId,
    pub attempt: AttemptId,
    /// For people. It can repeat, if an attempt and the scheduler were lost together.
    pub number: u32,
    pub stream: Stream,
    pub extent: Extent,
}

#[derive(Default)]
pub struct JobOutput {
    /// In order of arrival.
    pub stdout: Vec<Chunk>,
    pub stderr: Vec<Chunk>,
    /// The positions in `stdout`, by task.
    by_task: BTreeSet<(TaskId, u32)>,
    pub stdout_bytes: u64,
    pub stderr_bytes: u64,
    segments: Vec<u32>,
}

impl JobOutput {
    pub fn stdout_of(&self, task: TaskId, attempt: AttemptId) -> impl Iterator<Item = Chunk> {
        let positions = self.by_task.range((task, 0)..=(task, u32::MAX));
        positions
            .map(|&(_, position)| self.stdout[position as usize])
            .filter(move |chunk| chunk.attempt == attempt)
    }
}

#[derive(Default)]
pub struct Index {
    jobs: FxHashMap<JobId, JobOutput>,
    /// How many jobs have bytes in each segment.
    users: BTreeMap<u32, u32>,
    last: Extent,
}

impl Index {
    pub fn get(&self, job: JobId) -> Option<&JobOutput> {
        self.jobs.get(&job)
    }

    pub fn last_extent(&self) -> Extent {
        self.last
    }

    pub fn next_extent(&self, len: u32) -> Extent {
        self.last.next(len)
    }

    pub fn add(&mut self, job: JobId, chunk: Chunk) {
        let (output, extent) = (self.jobs.entry(job).or_default(), chunk.extent);
        match chunk.stream {
            Stream::Stdout => {
                output.by_task.insert((chunk.task, output.stdout.len() as u32));
                output.stdout.push(chunk);
                output.stdout_bytes += u64::from(extent.len);
            }
            Stream::Stderr => {
                output.stderr.push(chunk);
                output.stderr_bytes += u64::from(extent.len);
            }
        }
        if output.segments.last() != Some(&extent.segment) {
            output.segments.push(extent.segment);
            *self.users.entry(extent.segment).or_default() += 1;
        }
        if (extent.segment, extent.offset) >= (self.last.segment, self.last.offset) {
            self.last = extent;
        }
    }

    /// Returns the segments that are no longer needed.
    pub fn remove(&mut self, job: JobId) -> Vec<u32> {
        let mut segments = self.jobs.remove(&job).map(|output| output.segments).unwrap_or_default();
        segments.retain(|segment| {
            self.users.entry(*segment).and_modify(|users| *users -= 1);
            self.users.get(segment) == Some(&0) && self.users.remove(segment).is_some()
        });
        if segments.contains(&self.last.segment) {
            self.start_segment(self.last.segment + 1);
        }
        segments
    }

    pub fn start_segment(&mut self, segment: u32) {
        self.last = Extent { segment, offset: 0, len: 0 };
    }

    pub fn segments(&self) -> impl Iterator<Item = u32> {
        self.users.keys().copied()
    }

    pub fn uses(&self, segment: u32) -> bool {
        self.users.contains_key(&segment)
    }
}
