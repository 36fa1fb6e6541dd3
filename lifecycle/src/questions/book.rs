//! Which questions about stages are open, and who is at work on them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use gangway_common::{ExecutorId, JobId, StageId};

/// An answer can be large, and holds memory on its executor until it is committed.
const AT_ONCE_FOR_A_JOB: usize = 8;
/// An error can be the fault of one executor, so it counts once this many have given one.
const OPINIONS: usize = 3;

#[derive(Default)]
pub(super) struct Book {
    /// To be asked in the next offers.
    due: BTreeSet<(JobId, StageId)>,
    /// Those that wait for other answers of their job, and those for which there was no executor.
    postponed: BTreeSet<(JobId, StageId)>,
    unanswerable: BTreeSet<(JobId, StageId)>,
    asked: BTreeMap<(JobId, StageId), ExecutorId>,
    /// The executors that have answered the present question with an error.
    errors: BTreeMap<(JobId, StageId), Vec<ExecutorId>>,
}

impl Book {
    pub fn raise(&mut self, job: JobId, stage: StageId) {
        self.due.insert((job, stage));
    }

    pub fn next_due(&mut self) -> Option<(JobId, StageId)> {
        while let Some((job, stage)) = self.due.pop_first() {
            if self.asked.range(stages_of(job)).count() >= AT_ONCE_FOR_A_JOB {
                self.postponed.insert((job, stage));
            } else if !self.is_asked(job, stage) {
                return Some((job, stage));
            }
        }
        None
    }

    /// For one from [`Self::next_due`] that is not to be asked after all.
    pub fn skip(&mut self, job: JobId) {
        if let Some(&next) = self.postponed.range(stages_of(job)).next() {
            self.postponed.remove(&next);
            self.due.insert(next);
        }
    }

    pub fn set_unanswerable(&mut self, job: JobId, stage: StageId) {
        self.unanswerable.insert((job, stage));
        self.skip(job);
    }

    pub fn executors_have_changed(&mut self) {
        self.due.append(&mut self.unanswerable);
    }

    pub fn set_asked(&mut self, job: JobId, stage: StageId, executor: ExecutorId) {
        self.asked.insert((job, stage), executor);
    }

    pub fn is_asked(&self, job: JobId, stage: StageId) -> bool {
        self.asked.contains_key(&(job, stage))
    }

    /// The job's stages from `first` to `last` that are being asked about, or are next to be.
    pub fn under_way(&self, job: JobId, first: StageId, last: StageId) -> impl Iterator<Item = StageId> {
        let stages = (job, first)..=(job, last);
        let asked = self.asked.range(stages.clone()).map(|(key, _)| key);
        asked
            .chain(self.postponed.range(stages.clone()))
            .chain(self.due.range(stages))
            .map(|&(_, stage)| stage)
    }

    /// Those that some executor has, or that none could take.
    pub fn unanswered(&self) -> impl Iterator<Item = (JobId, StageId)> {
        self.unanswerable.iter().chain(self.asked.keys()).copied()
    }

    /// Returns whether the answer of this executor was awaited.
    pub fn close(&mut self, job: JobId, stage: StageId, executor: ExecutorId) -> bool {
        let was_awaited = self.asked.get(&(job, stage)) == Some(&executor);
        if was_awaited {
            self.withdraw(job, stage);
        }
        was_awaited
    }

    pub fn withdraw(&mut self, job: JobId, stage: StageId) {
        if self.asked.remove(&(job, stage)).is_some() {
            self.skip(job);
        }
    }

    pub fn has_erred(&self, job: JobId, stage: StageId, executor: ExecutorId) -> bool {
        self.errors.get(&(job, stage)).is_some_and(|executors| executors.contains(&executor))
    }

    /// Returns whether another executor should be asked, if there is one.
    pub fn note_error(&mut self, job: JobId, stage: StageId, executor: ExecutorId) -> bool {
        let executors = self.errors.entry((job, stage)).or_default();
        executors.push(executor);
        executors.len() < OPINIONS
    }

    pub fn forget_errors(&mut self, job: JobId, stage: StageId) {
        self.errors.remove(&(job, stage));
    }

    pub fn forget_job(&mut self, job: JobId) {
        for set in [&mut self.due, &mut self.postponed, &mut self.unanswerable] {
            set.extract_if(stages_of(job), |_| true).for_each(drop);
        }
        self.asked.extract_if(stages_of(job), |_, _| true).for_each(drop);
        self.errors.extract_if(stages_of(job), |_, _| true).for_each(drop);
    }
}

fn stages_of(job: JobId) -> RangeInclusive<(JobId, StageId)> {
    (job, StageId(0))..=(job, StageId(u32::MAX))
}
