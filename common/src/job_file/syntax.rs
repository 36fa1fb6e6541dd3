//! A job file as it is written. This is the one definition of its fields: the parser, the JSON Schema and the Python
//! client's fields all come from it, and users read the doc comments in their editors.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::located::{Field, Located};
use super::pod_spec::{Affinity, Tolerations};
use super::scalars::{Separator, Size, Span, Whole};
use super::shapes::{Entries, Shaped, Words, deserialize_any_shape};
use super::stand_ins::{Either, Name, OneOrList, OneOrSeveral, Path, Several, Variable, json_shape};
use crate::limits;
use crate::placement::Labels;
use crate::plan::{Each, Mode, OnFailure, Partition, Records};

type TaskCount = Whole<1, { limits::TASKS as u32 }>;

/// A graph of stages, each of which runs tasks of one command.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a job, with a list of `stages`")]
#[schemars(title = "Gangway job", extend("patternProperties" = {
    r"^(x-|\$schema$)": {"description": "For anchors and for other tools. Gangway passes over it."}
}))]
pub struct Job {
    /// The job's name in listings. The default is the file's name.
    #[schemars(with = "Option<Name>")]
    pub name: Field<String>,
    /// Whether connected stages run one after another, or together.
    pub mode: Option<Mode>,
    /// Higher goes first. The default is 0.
    pub priority: Option<i32>,
    /// Pipelined stages that have waited this long to start together run one after another instead.
    pub fallback_after: Option<Span>,
    /// Whether a failed task stops the job, or all that does not depend on it goes on.
    pub on_failure: Option<OnFailure>,
    /// Labels that an executor must have.
    #[serde(alias = "nodeSelector")]
    #[schemars(extend("aliases" = ["nodeSelector"]))]
    pub node_selector: Field<Labels>,
    /// Node affinity, as in a pod spec.
    pub affinity: Field<Affinity>,
    /// Taints that do not keep tasks away, as in a pod spec.
    pub tolerations: Field<Tolerations>,
    /// Stage fields that apply to every stage.
    pub defaults: Field<Stage>,
    /// The list of stages.
    #[schemars(with = "Several<ListedStage>", length(max = limits::STAGES))]
    pub stages: Located<Vec<Located<Stage>>>,
}

/// Stands in the schema for an entry of `stages`, which unlike `defaults` needs a name.
struct ListedStage;

json_shape!([] ListedStage, |generator| schemars::json_schema!({
    "allOf": [generator.subschema_for::<Stage>()],
    "required": ["name"],
    "properties": {"name": {"not": {"type": "null"}}, "run": {"not": {"type": "null"}}}
}));

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a stage, with `name` and `run`")]
pub struct Stage {
    /// The stage's name, which must be unique in the job.
    #[schemars(with = "Option<Name>")]
    pub name: Field<String>,
    /// A script, for bash unless it starts with `#!`, or a list that runs with no shell.
    #[schemars(with = "Option<OneOrSeveral<String>>")]
    pub run: Field<Words>,
    /// Globs, URIs or `-`, whose files are divided among the tasks.
    #[schemars(with = "Option<OneOrSeveral<Path>>")]
    pub input: Field<Words>,
    /// How many tasks run the command. The default is 1.
    pub tasks: Field<TaskCount>,
    /// A task for each item, in place of `tasks`: a list, `{glob: PATTERN}` or `{lines: FILE}`.
    pub each: Field<Items>,
    /// The most of its tasks that may run at a time.
    pub max_parallel: Field<TaskCount>,
    /// The stages whose stdout it reads.
    pub from: Field<Entries<WrittenEdge>>,
    /// Which task gets which record of `from`.
    pub partition: Option<Partition>,
    /// The field or column that `hash` goes by.
    #[schemars(with = "Option<Either<String, i64>>")]
    pub key: Option<String>,
    /// The character that separates the fields of a record.
    pub separator: Option<Separator>,
    /// In a pipelined job, sends the data of `from` through files.
    pub materialize: Option<bool>,
    /// The format of its records.
    pub records: Option<Records>,
    /// Stages that must succeed first, and pass no data.
    pub after: Field<Entries<After>>,
    /// A folder, or a URI in an object store, for its stdout.
    #[schemars(with = "Option<Path>")]
    pub output: Field<String>,
    /// Replaces an earlier result in `output`.
    pub overwrite: Option<bool>,
    /// Its tasks talk to each other, so they start together.
    pub gang: Option<bool>,
    /// For a `gang` stage, exactly how many tasks go on each executor.
    pub tasks_per_executor: Field<TaskCount>,
    /// In a pipelined region, gives its tasks slots of their own.
    pub exclusive: Option<bool>,
    /// The vcores of each task. The default is 1.
    pub vcores: Field<Whole<1, { limits::VCORES }>>,
    /// The memory of each task, with a unit, such as 512MiB.
    pub memory: Option<Size>,
    /// The named resources of each task, such as `gpu`.
    pub resources: Field<BTreeMap<String, Whole<0, { u32::MAX }>>>,
    /// Labels that an executor must have.
    #[serde(alias = "nodeSelector")]
    #[schemars(extend("aliases" = ["nodeSelector"]))]
    pub node_selector: Field<Labels>,
    /// Node affinity, as in a pod spec.
    pub affinity: Field<Affinity>,
    /// Taints that do not keep tasks away, as in a pod spec.
    pub tolerations: Field<Tolerations>,
    /// Its tasks may be stopped and continued later, to make way for a gang.
    pub pausable: Option<bool>,
    /// Its tasks may be ended and run again, to make way for a gang.
    pub restartable: Option<bool>,
    /// Whether a task that is lost with its executor may run again. The default is true.
    pub rerun: Option<bool>,
    /// Extra attempts after a failure. The default is 0.
    pub retries: Field<Whole<0, { limits::RETRIES }>>,
    /// How long each attempt may run, not counting time spent paused.
    pub time_limit: Field<Span>,
    /// The exit codes that count as success. The default is 0 alone.
    #[schemars(with = "Option<OneOrSeveral<Whole<0, 255>>>")]
    pub success: Field<Words>,
    /// Names of variables whose values the executor looks up.
    #[schemars(with = "Option<OneOrList<Variable>>")]
    pub secrets: Field<Words>,
    /// Files to upload or fetch into a private folder, in which the tasks then run.
    #[schemars(with = "Option<OneOrList<Either<Path, Artifact>>>")]
    pub artifacts: Field<Entries<Artifact>>,
    /// Variables to add to the task's environment.
    pub env: Field<BTreeMap<String, String>>,
    /// The folder that the tasks run in.
    #[schemars(with = "Option<Path>")]
    pub workdir: Field<String>,
}

/// An entry of `from`. What it leaves out is taken from its stage.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "edge")]
pub struct WrittenEdge {
    /// The stage whose stdout is read.
    pub stage: String,
    /// Which task gets which record.
    pub partition: Option<Partition>,
    /// The field or column that `hash` goes by.
    pub key: Option<String>,
    /// The character that separates the fields of a record.
    pub separator: Option<Separator>,
    /// Offers the input as a file of its own with this name, and not on stdin.
    #[serde(rename = "as")]
    pub name: Option<String>,
    /// In a pipelined job, sends the data through files.
    pub materialize: Option<bool>,
    /// The format of the records.
    pub records: Option<Records>,
}

impl From<String> for WrittenEdge {
    fn from(stage: String) -> Self {
        WrittenEdge { stage, ..WrittenEdge::default() }
    }
}

/// An entry of `after`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct After {
    /// The stage that must succeed first.
    pub stage: String,
    /// Task i waits only for task i of that stage.
    #[serde(default)]
    pub each: bool,
}

impl From<String> for After {
    fn from(stage: String) -> Self {
        After { stage, each: false }
    }
}

/// An entry of `artifacts`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Artifact {
    /// A URI to fetch, or a path to upload.
    #[serde(alias = "path")]
    #[schemars(extend("aliases" = ["path"]))]
    pub uri: String,
    /// The digest that the file must have.
    pub sha256: Option<String>,
    /// Where it goes in the task's folder.
    #[serde(rename = "as")]
    pub name: Option<String>,
    /// Whether it is unpacked. By default, a file with the name of an archive is.
    pub unpack: Option<bool>,
}

impl From<String> for Artifact {
    fn from(uri: String) -> Self {
        Artifact { uri, ..Artifact::default() }
    }
}

pub struct Items(pub Each);

json_shape!([] Items, like Either<Several<Either<Path, i64>>, ItemFiles>);

/// Where the items of `each` are found.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "item_files", extend("minProperties" = 1, "maxProperties" = 1))]
struct ItemFiles {
    /// Each file or folder that matches is an item.
    #[schemars(with = "Words", default)]
    glob: Option<Words>,
    /// Each line of this file is an item, unless it is blank.
    #[schemars(with = "Path", default, skip_serializing_if = "Option::is_none")]
    lines: Option<String>,
}

impl<'de> Shaped<'de> for Items {
    const EXPECTED: &'static str = "a list of items, `{glob: PATTERN}` or `{lines: FILE}`";

    fn from_list<D: Deserializer<'de>>(list: D) -> Option<Result<Self, D::Error>> {
        Some(Vec::deserialize(list).map(|items| Items(Each::List(items))))
    }

    fn from_map<D: Deserializer<'de>>(map: D) -> Option<Result<Self, D::Error>> {
        match ItemFiles::deserialize(map) {
            Ok(ItemFiles { glob: Some(globs), lines: None }) => {
                Some(Ok(Items(Each::Glob(globs.items().to_vec()))))
            }
            Ok(ItemFiles { glob: None, lines: Some(file) }) => Some(Ok(Items(Each::Lines(file)))),
            Ok(_) => None,
            Err(error) => Some(Err(error)),
        }
    }
}

deserialize_any_shape!(Items);
