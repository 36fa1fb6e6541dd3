//! How records are written, and how they travel between stages.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::StageId;

/// An input of a stage: the stdout of `writer`.
#[derive(Clone, Debug, PartialEq)]
pub struct Edge {
    pub writer: StageId,
    pub partition: Partition,
    pub records: Records,
    pub materialize: bool,
    /// What `hash` goes by, if not the whole record.
    pub key: Option<String>,
    pub separator: Option<u8>,
    /// In upper case. A named input does not arrive on stdin.
    pub name: Option<String>,
}

/// Names an edge from its writer's side: entry `edge` of the `from` list of `stage`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reader {
    pub stage: StageId,
    pub edge: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Partition {
    Hash,
    Spread,
    Broadcast,
    Forward,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Records {
    #[default]
    Lines,
    Nul,
    /// All that one task writes, or one whole file, is a single record.
    Bytes,
    Jsonl,
    /// The first record is a header.
    Csv,
}

/// Records, with what separates their fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    pub records: Records,
    pub separator: u8,
}

impl Records {
    pub fn delimiter(self) -> Option<u8> {
        match self {
            Records::Lines | Records::Jsonl | Records::Csv => Some(b'\n'),
            Records::Nul => Some(0),
            Records::Bytes => None,
        }
    }

    pub fn separated_by(self, separator: Option<u8>) -> Format {
        Format {
            records: self,
            separator: separator.unwrap_or(if self == Records::Csv { b',' } else { b'\t' }),
        }
    }
}

impl Edge {
    /// The tasks at one end of the edge, of `tasks` in all, that task `index` of the other end meets.
    pub fn peers(&self, index: u32, tasks: u32) -> Range<u32> {
        if self.partition == Partition::Forward { index..index + 1 } else { 0..tasks }
    }

    pub fn format(&self) -> Format {
        self.records.separated_by(self.separator)
    }
}
