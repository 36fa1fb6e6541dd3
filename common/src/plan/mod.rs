//! A job that has passed validation, with names resolved and defaults applied.

mod regions;
mod slots;

use std::collections::BTreeMap;
use std::ops::{Index, Range};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use regions::{Region, regions};
pub use slots::{SlotGroup, slots};

use crate::{Resources, StageId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub name: String,
    pub mode: Mode,
    pub priority: i32,
    pub fallback_after: Option<Duration>,
    pub on_failure: OnFailure,
    pub stages: Vec<Stage>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Blocking,
    Pipelined,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnFailure {
    #[default]
    Stop,
    Continue,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub name: String,
    pub run: Run,
    pub tasks: u32,
    /// Globs, relative to `workdir`.
    pub input: Vec<String>,
    /// How the files of `input` are cut.
    pub records: Records,
    pub from: Vec<Edge>,
    /// The other ends of the edges that name this stage in `from`.
    pub readers: Vec<Reader>,
    pub after: Vec<StageId>,
    pub gang: bool,
    pub exclusive: bool,
    pub resources: Resources,
    pub pausable: bool,
    pub restartable: bool,
    pub rerun: bool,
    pub retries: u32,
    pub time_limit: Option<Duration>,
    pub env: BTreeMap<String, String>,
    /// Empty for the executor's own folder.
    pub workdir: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Run {
    Script(String),
    Arguments(Vec<String>),
}

/// An input of a stage: the stdout of `writer`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edge {
    pub writer: StageId,
    pub partition: Partition,
    pub records: Records,
    pub materialize: bool,
}

/// Names an edge from its writer's side: entry `edge` of the `from` list of `stage`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reader {
    pub stage: StageId,
    pub edge: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Partition {
    Hash,
    Spread,
    Broadcast,
    Forward,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Records {
    #[default]
    Lines,
    Nul,
    /// All that one task writes, or one whole file, is a single record.
    Bytes,
}

impl Records {
    pub fn delimiter(self) -> Option<u8> {
        match self {
            Records::Lines => Some(b'\n'),
            Records::Nul => Some(0),
            Records::Bytes => None,
        }
    }
}

impl Plan {
    pub fn stage_ids(&self) -> impl DoubleEndedIterator<Item = StageId> + use<> {
        (0..self.stages.len() as u32).map(StageId)
    }

    pub fn edge(&self, reader: Reader) -> Edge {
        self[reader.stage].from[reader.edge as usize]
    }
}

impl Index<StageId> for Plan {
    type Output = Stage;

    fn index(&self, stage: StageId) -> &Stage {
        &self.stages[stage.index()]
    }
}

impl Edge {
    /// The tasks at one end of the edge, of `tasks` in all, that task `index` of the other end meets.
    pub fn peers(&self, index: u32, tasks: u32) -> Range<u32> {
        if self.partition == Partition::Forward { index..index + 1 } else { 0..tasks }
    }
}

impl Stage {
    /// A stage of one task with every default.
    pub fn new(name: impl Into<String>, run: Run) -> Stage {
        Stage {
            name: name.into(),
            run,
            tasks: 1,
            input: Vec::new(),
            records: Records::default(),
            from: Vec::new(),
            readers: Vec::new(),
            after: Vec::new(),
            gang: false,
            exclusive: false,
            resources: Resources::vcores(1),
            pausable: false,
            restartable: false,
            rerun: true,
            retries: 0,
            time_limit: None,
            env: BTreeMap::new(),
            workdir: String::new(),
        }
    }

    /// Whether this stage's stdout is part of the job's output.
    pub fn is_final(&self) -> bool {
        self.readers.is_empty()
    }

    /// The stages that this one reads or comes after.
    pub fn upstream(&self) -> impl Iterator<Item = StageId> + '_ {
        self.from.iter().map(|edge| edge.writer).chain(self.after.iter().copied())
    }
}
