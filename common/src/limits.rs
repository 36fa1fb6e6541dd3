//! The limits on a job, as `docs/job-files.md` states them.

pub const JOB_FILE_BYTES: usize = 16 << 20;
/// Commands and `env`, after `defaults` have been copied into every stage.
pub const EXPANDED_BYTES: usize = 64 << 20;
pub const NAME_BYTES: usize = 200;
pub const STAGES: usize = 100_000;
pub const TASKS: u64 = 10_000_000;
pub const GANG_TASKS: u64 = 1_000_000;
/// Tasks of a stage that reads by `hash` or `spread`.
pub const PARTITIONS: u32 = 100_000;
pub const VCORES: u32 = 65_536;
pub const RETRIES: u32 = 10_000;
pub const INPUT_FILES: usize = 1_000_000;
/// How often one task may be lost with its executor or its input before the job fails.
pub const LOSSES: u8 = 10;
/// The items of one `each`, how long each may be, and all together.
pub const ITEMS: usize = 1_000_000;
pub const ITEM_BYTES: usize = 64 << 10;
pub const ALL_ITEMS_BYTES: usize = 128 << 20;
/// All lists of items and of input files in one job, and one list of input files.
pub const LISTS_BYTES: usize = 1 << 30;
pub const INPUT_LIST_BYTES: usize = 512 << 20;
/// In one stage.
pub const ARTIFACTS: usize = 1000;
pub const NAMED_INPUTS: usize = 64;
/// Labels, requirements, values and tolerations in the placement rules of one stage.
pub const RULES: usize = 10_000;
/// The labels, the taints or the named resources of one executor.
pub const TRAITS: usize = 1000;
/// An attempt's log keeps this much of its start, and this much of its end.
pub const LOG_HEAD_BYTES: usize = 8 << 20;
pub const LOG_TAIL_BYTES: usize = 1 << 20;
/// Of each stream of a failed task, for its job's status.
pub const LAST_WORDS_BYTES: usize = 2 << 10;
/// A record that has to be read whole: one of `csv` or `jsonl`, or one with a key.
pub const RECORD_BYTES: usize = 128 << 20;
/// How long the scheduler keeps an upload that no job refers to.
pub const UPLOAD_GRACE: std::time::Duration = std::time::Duration::from_secs(3600);
