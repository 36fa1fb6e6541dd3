//! How enums and times of the public API read in JSON and in tables.

use prost_types::Timestamp;
use serde::{Serialize, Serializer};

use crate::v1::{ExecutorState, JobState, Mode, TaskState, WaitReason};

pub fn time<S: Serializer>(time: &Option<Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.to_string()).serialize(serializer)
}

/// `JOB_STATE_RUNNING` reads `running`.
macro_rules! as_word {
    ($($function:ident: $name:ident, $prefix:literal;)*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.as_str_name()[$prefix.len()..].to_ascii_lowercase())
            }
        }

        pub fn $function<S: Serializer>(value: &i32, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_str(&$name::try_from(*value).unwrap_or_default())
        }
    )*};
}

as_word! {
    job_state: JobState, "JOB_STATE_";
    mode: Mode, "MODE_";
    task_state: TaskState, "TASK_STATE_";
    wait_reason: WaitReason, "WAIT_REASON_";
    executor_state: ExecutorState, "EXECUTOR_STATE_";
}
