//! Identifiers.

use std::fmt;

use serde::Serialize;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id!(
    /// Jobs are numbered from 1, in order of submission.
    JobId(u64)
);
id!(
    /// A stage's position in its job file.
    StageId(u32)
);
id!(
    /// One life of an executor. One that restarts, or returns after it was given up, gets a new id.
    ExecutorId(u64)
);
id!(
    /// One run of a task, or of a whole gang. It carries the scheduler's epoch, so it never repeats.
    AttemptId(u64)
);

impl ExecutorId {
    /// The object store, as a holder of materialized output.
    pub const OBJECTS: ExecutorId = ExecutorId(u64::MAX);
}

impl StageId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A task within its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId {
    pub stage: StageId,
    pub index: u32,
}

impl TaskId {
    pub const FIRST: TaskId = TaskId { stage: StageId(0), index: 0 };
}

/// One attempt of one task. The members of a gang share `attempt`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskAttempt {
    pub job: JobId,
    pub attempt: AttemptId,
    pub task: TaskId,
}
