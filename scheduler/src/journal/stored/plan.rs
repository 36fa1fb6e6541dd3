//! A job's plan, in JSON.

use std::collections::BTreeMap;
use std::time::Duration;

use gangway_common::plan;
use serde::{Deserialize, Serialize};

use super::convert::{Stores, stores_enum, stores_struct};
use super::ids::{Digest, StageId};
use super::placement::{Amounts, Rules};

#[derive(Serialize, Deserialize)]
pub struct Plan {
    name: String,
    mode: Mode,
    priority: i32,
    fallback_after: Option<Duration>,
    on_failure: OnFailure,
    stages: Vec<Stage>,
    #[serde(default)]
    stdin: Option<Digest>,
}
stores_struct!(Plan, plan::Plan { name, mode, priority, fallback_after, on_failure, stages, stdin });

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Blocking,
    Pipelined,
}
stores_enum!(Mode, plan::Mode { Blocking, Pipelined });

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnFailure {
    Stop,
    Continue,
}
stores_enum!(OnFailure, plan::OnFailure { Stop, Continue });

#[derive(Serialize, Deserialize)]
#[serde(default)]
pub struct Stage {
    name: String,
    run: Run,
    tasks: u32,
    each: Option<Each>,
    follows: Option<StageId>,
    max_parallel: Option<u32>,
    input: Vec<String>,
    records: Records,
    separator: Option<u8>,
    from: Vec<Edge>,
    readers: Vec<Reader>,
    after: Vec<StageId>,
    after_each: Vec<StageId>,
    output: Option<Destination>,
    gang: bool,
    tasks_per_executor: Option<u32>,
    exclusive: bool,
    resources: Amounts,
    rules: Rules,
    pausable: bool,
    restartable: bool,
    rerun: bool,
    retries: u32,
    time_limit: Option<Duration>,
    success: Option<Vec<u8>>,
    env: BTreeMap<String, String>,
    secrets: Vec<String>,
    artifacts: Vec<Artifact>,
    subfolder: String,
    workdir: String,
}
stores_struct! {
    Stage, plan::Stage {
        name, run, tasks, each, follows, max_parallel, input, records, separator, from, readers, after,
        after_each, output, gang, tasks_per_executor, exclusive, resources, rules, pausable, restartable, rerun,
        retries, time_limit, success, env, secrets, artifacts, subfolder, workdir,
    }
}

/// What a stage means that was stored before a field existed. It stays so when the defaults of job files change.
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
            records: Records::Lines,
            separator: None,
            from: Vec::new(),
            readers: Vec::new(),
            after: Vec::new(),
            after_each: Vec::new(),
            output: None,
            gang: false,
            tasks_per_executor: None,
            exclusive: false,
            resources: Amounts { vcores: 1, ..Amounts::default() },
            rules: Rules::default(),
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

#[derive(Serialize, Deserialize)]
pub enum Run {
    Script(String),
    Arguments(Vec<String>),
}
stores_enum!(Run, plan::Run { Script(script), Arguments(arguments) });

#[derive(Serialize, Deserialize)]
pub enum Each {
    List(Vec<String>),
    Glob(Vec<String>),
    Lines(String),
}
stores_enum!(Each, plan::Each { List(items), Glob(patterns), Lines(file) });

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Records {
    Lines,
    Nul,
    Bytes,
    Jsonl,
    Csv,
}
stores_enum!(Records, plan::Records { Lines, Nul, Bytes, Jsonl, Csv });

#[derive(Serialize, Deserialize)]
struct Edge {
    writer: StageId,
    partition: Partition,
    records: Records,
    materialize: bool,
    #[serde(default)]
    key: Option<String>,
    #[serde(default)]
    separator: Option<u8>,
    #[serde(default)]
    name: Option<String>,
}
stores_struct!(Edge, plan::Edge { writer, partition, records, materialize, key, separator, name });

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Partition {
    Hash,
    Spread,
    Broadcast,
    Forward,
}
stores_enum!(Partition, plan::Partition { Hash, Spread, Broadcast, Forward });

#[derive(Serialize, Deserialize)]
struct Reader {
    stage: StageId,
    edge: u32,
}
stores_struct!(Reader, plan::Reader { stage, edge });

#[derive(Serialize, Deserialize)]
struct Destination {
    folder: String,
    overwrite: bool,
}
stores_struct!(Destination, plan::Destination { folder, overwrite });

#[derive(Serialize, Deserialize)]
struct Artifact {
    source: RemoteFile,
    path: String,
    unpack: bool,
}
stores_struct!(Artifact, plan::Artifact { source = remote, path, unpack });

/// Answers hold it too, in postcard, so both the names and the order of its variants are stored.
#[derive(Serialize, Deserialize)]
pub enum RemoteFile {
    Uri(String, Option<Digest>),
    Upload(String, Digest),
}
stores_enum!(RemoteFile, plan::RemoteFile { Uri(uri, digest), Upload(name, digest) });
