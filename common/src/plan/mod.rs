//! A job that has passed validation, with names resolved and defaults applied.

mod data;
mod files;
mod regions;
mod slots;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use data::{Edge, Format, Partition, Reader, Records};
pub use files::{
    Artifact, Destination, Each, OBJECT_SCHEMES, RemoteFile, is_archive, is_object_uri, is_uri,
    split_object_uri,
};
pub use regions::{Region, regions};
pub use slots::{SlotGroup, slots};

use crate::placement::Rules;
use crate::{Amounts, Digest, StageId};

/// Stands for the submitter's stdin, in `input` and in `each`.
pub const STDIN: &str = "-";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub name: String,
    pub mode: Mode,
    pub priority: i32,
    pub fallback_after: Option<Duration>,
    pub on_failure: OnFailure,
    pub stages: Vec<Stage>,
    /// The upload that holds the submitter's stdin.
    pub stdin: Option<Digest>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Blocking,
    Pipelined,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnFailure {
    #[default]
    Stop,
    Continue,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stage {
    pub name: String,
    pub run: Run,
    /// It is 1 until the items that decide it are resolved.
    pub tasks: u32,
    pub each: Option<Each>,
    /// The stage whose count and items this one has: itself, if it has `each`.
    pub follows: Option<StageId>,
    pub max_parallel: Option<u32>,
    /// Globs, relative to `workdir`, and URIs.
    pub input: Vec<String>,
    /// How the files of `input` are cut.
    pub records: Records,
    pub separator: Option<u8>,
    pub from: Vec<Edge>,
    /// The other ends of the edges that name this stage in `from`.
    pub readers: Vec<Reader>,
    pub after: Vec<StageId>,
    /// Task i waits only for task i of these.
    pub after_each: Vec<StageId>,
    pub output: Option<Destination>,
    pub gang: bool,
    pub tasks_per_executor: Option<u32>,
    pub exclusive: bool,
    pub resources: Amounts,
    pub rules: Arc<Rules>,
    pub pausable: bool,
    pub restartable: bool,
    pub rerun: bool,
    pub retries: u32,
    pub time_limit: Option<Duration>,
    /// The exit codes that count as success, if not just 0.
    pub success: Option<Vec<u8>>,
    pub env: BTreeMap<String, String>,
    pub secrets: Vec<String>,
    pub artifacts: Vec<Artifact>,
    /// Where tasks run within the folder that holds `artifacts`.
    pub subfolder: String,
    /// Empty for the executor's own folder.
    pub workdir: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Run {
    Script(String),
    Arguments(Vec<String>),
}

impl Plan {
    pub fn stage_ids(&self) -> impl DoubleEndedIterator<Item = StageId> + use<> {
        (0..self.stages.len() as u32).map(StageId)
    }

    /// Every upload that it refers to.
    pub fn uploads(&self) -> impl Iterator<Item = Digest> {
        let artifacts = self.stages.iter().flat_map(|stage| &stage.artifacts);
        let uploaded = artifacts.filter(|artifact| matches!(artifact.remote, RemoteFile::Upload(..)));
        uploaded.filter_map(|artifact| artifact.remote.digest()).chain(self.stdin)
    }

    /// Whether the stage's count of tasks is known only once an executor has found its items.
    pub fn has_open_count(&self, stage: StageId) -> bool {
        self[stage]
            .follows
            .is_some_and(|first| matches!(self[first].each, Some(Each::Glob(_) | Each::Lines(_))))
    }

    /// For each stage, those that read it or come after it.
    pub fn downstream(&self) -> Vec<Vec<StageId>> {
        let mut downstream = vec![Vec::new(); self.stages.len()];
        for id in self.stage_ids() {
            self[id].upstream().for_each(|earlier| downstream[earlier.index()].push(id));
        }
        downstream
    }

    /// The stages that depend on `stage`, directly or not.
    pub fn all_after(&self, stage: StageId) -> BTreeSet<StageId> {
        let (downstream, mut all, mut next) = (self.downstream(), BTreeSet::new(), vec![stage]);
        while let Some(id) = next.pop() {
            next.extend(downstream[id.index()].iter().filter(|&&later| all.insert(later)));
        }
        all
    }

    pub fn edge(&self, reader: Reader) -> &Edge {
        &self[reader.stage].from[reader.edge as usize]
    }
}

impl Index<StageId> for Plan {
    type Output = Stage;

    fn index(&self, stage: StageId) -> &Stage {
        &self.stages[stage.index()]
    }
}

/// A stage of one task, with every default.
impl Default for Stage {
    fn default() -> Stage {
        Stage {
            name: String::new(),
            run: Run::Arguments(Vec::new()),
            tasks: 1,
            each: None,
            follows: None,
            max_parallel: None,
            input: Vec::new(),
            records: Records::default(),
            separator: None,
            from: Vec::new(),
            readers: Vec::new(),
            after: Vec::new(),
            after_each: Vec::new(),
            output: None,
            gang: false,
            tasks_per_executor: None,
            exclusive: false,
            resources: Amounts::vcores(1),
            rules: Arc::default(),
            pausable: false,
            restartable: false,
            rerun: true,
            retries: 0,
            time_limit: None,
            success: None,
            env: BTreeMap::new(),
            secrets: Vec::new(),
            artifacts: Vec::new(),
            subfolder: String::new(),
            workdir: String::new(),
        }
    }
}

impl Stage {
    /// How the files of `input` are written.
    pub fn format(&self) -> Format {
        self.records.separated_by(self.separator)
    }

    /// Whether task i needs no more of `earlier` than its task i, and so can start before the others end.
    pub fn trails(&self, earlier: StageId) -> bool {
        let reads_all = |edge: &Edge| edge.writer == earlier && edge.partition != Partition::Forward;
        self.after_each.contains(&earlier)
            && !self.after.contains(&earlier)
            && !self.from.iter().any(reads_all)
    }

    /// Whether this stage's stdout is part of the job's output.
    pub fn is_final(&self) -> bool {
        self.readers.is_empty() && self.output.is_none()
    }

    /// The stages that this one reads or comes after.
    pub fn upstream(&self) -> impl Iterator<Item = StageId> + '_ {
        self.from.iter().map(|edge| edge.writer).chain(self.after.iter().chain(&self.after_each).copied())
    }
}
