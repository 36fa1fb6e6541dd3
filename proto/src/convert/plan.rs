//! A job, as an executor is told it.

use std::sync::Arc;
use std::time::Duration;

use gangway_common::StageId;
use gangway_common::placement::Rules;
use gangway_common::plan::{
    Artifact, Destination, Each, Edge, Mode, OnFailure, Partition, Plan, Reader, Records, RemoteFile, Run,
    Stage,
};

use super::basics::{
    Result, Unreadable, enum_numbers, known, nanos, narrow, read_all, read_digest, required, write_all,
    write_digest,
};
use crate::executor::remote_file::Place;
use crate::executor::{self as wire, Strings, each, stage};

enum_numbers!(write_mode, read_mode, "a job's `mode`", Mode = wire::plan::Mode {
    Blocking = Blocking, Pipelined = Pipelined
});
enum_numbers!(write_on_failure, read_on_failure, "a job's `on_failure`", OnFailure = wire::plan::OnFailure {
    Stop = Stop, Continue = Continue
});
enum_numbers!(write_records, read_records, "a stage's `records`", Records = wire::Records {
    Lines = Lines, Nul = Nul, Bytes = Bytes, Jsonl = Jsonl, Csv = Csv
});
enum_numbers!(write_partition, read_partition, "a stage's `partition`", Partition = wire::edge::Partition {
    Hash = Hash, Spread = Spread, Broadcast = Broadcast, Forward = Forward
});

impl From<&Plan> for wire::Plan {
    fn from(Plan { name, mode, priority, fallback_after, on_failure, stages, stdin }: &Plan) -> Self {
        wire::Plan {
            name: name.clone(),
            mode: write_mode(*mode),
            priority: *priority,
            fallback_after_nanos: fallback_after.map(nanos),
            on_failure: write_on_failure(*on_failure),
            stages: write_all(stages),
            stdin: stdin.as_ref().map(write_digest),
        }
    }
}

impl TryFrom<wire::Plan> for Plan {
    type Error = Unreadable;

    fn try_from(plan: wire::Plan) -> Result<Self> {
        let wire::Plan { name, mode, priority, fallback_after_nanos, on_failure, stages, stdin } = plan;
        let plan = Plan {
            name,
            mode: read_mode(mode)?,
            priority,
            fallback_after: fallback_after_nanos.map(Duration::from_nanos),
            on_failure: read_on_failure(on_failure)?,
            stages: read_all(stages)?,
            stdin: stdin.map(read_digest).transpose()?,
        };
        plan.stages.iter().try_for_each(|stage| check_links(&plan, stage))?;
        Ok(plan)
    }
}

/// A plan is indexed with these, unchecked.
fn check_links(plan: &Plan, stage: &Stage) -> Result<()> {
    let find = |id: StageId| plan.stages.get(id.index());
    let has_edge =
        |reader: &Reader| find(reader.stage).is_some_and(|other| other.from.len() > reader.edge as usize);
    if stage.upstream().chain(stage.follows).all(|id| find(id).is_some())
        && stage.readers.iter().all(has_edge)
    {
        return Ok(());
    }
    Err(Unreadable(format!(
        "stage `{:.200}` names a stage or an edge that its plan does not have",
        stage.name
    )))
}

impl From<&Stage> for wire::Stage {
    #[rustfmt::skip]
    fn from(stage: &Stage) -> Self {
        let Stage {
            name, run, tasks, each, follows, max_parallel, input, records, separator, from, readers, after,
            after_each, output, gang, tasks_per_executor, exclusive, resources, rules, pausable, restartable,
            rerun, retries, time_limit, success, env, secrets, artifacts, subfolder, workdir,
        } = stage;
        wire::Stage {
            name: name.clone(),
            needs: rules.needs().map(str::to_owned).collect(),
            run: Some(run.into()),
            tasks: *tasks,
            each: each.as_ref().map(Into::into),
            follows: follows.map(|stage| stage.0),
            max_parallel: *max_parallel,
            input: input.clone(),
            records: write_records(*records),
            separator: separator.map(u32::from),
            from: write_all(from),
            readers: write_all(readers),
            after: after.iter().map(|stage| stage.0).collect(),
            after_each: after_each.iter().map(|stage| stage.0).collect(),
            output: output.as_ref().map(Into::into),
            gang: *gang,
            tasks_per_executor: *tasks_per_executor,
            exclusive: *exclusive,
            resources: Some(resources.into()),
            pausable: *pausable,
            restartable: *restartable,
            rerun: *rerun,
            retries: *retries,
            time_limit_nanos: time_limit.map(nanos),
            success: success.clone().map(Into::into),
            env: env.clone(),
            secrets: secrets.clone(),
            artifacts: write_all(artifacts),
            subfolder: subfolder.clone(),
            workdir: workdir.clone(),
        }
    }
}

impl TryFrom<wire::Stage> for Stage {
    type Error = Unreadable;

    #[rustfmt::skip]
    fn try_from(stage: wire::Stage) -> Result<Self> {
        let wire::Stage {
            name, needs, run, tasks, each, follows, max_parallel, input, records, separator, from, readers, after,
            after_each, output, gang, tasks_per_executor, exclusive, resources, pausable, restartable, rerun,
            retries, time_limit_nanos, success, env, secrets, artifacts, subfolder, workdir,
        } = stage;
        let mut rules = Rules::default();
        needs.iter().for_each(|capability| rules.need(capability));
        Ok(Stage {
            name,
            run: known(run, "a stage's `run`")?.into(),
            tasks,
            each: each.map(Each::try_from).transpose()?,
            follows: follows.map(StageId),
            max_parallel,
            input,
            records: read_records(records)?,
            separator: read_separator(separator)?,
            from: read_all(from)?,
            readers: readers.into_iter().map(Into::into).collect(),
            after: after.into_iter().map(StageId).collect(),
            after_each: after_each.into_iter().map(StageId).collect(),
            output: output.map(Into::into),
            gang,
            tasks_per_executor,
            exclusive,
            resources: required(resources, "a stage's `resources`")?.into(),
            rules: Arc::new(rules),
            pausable,
            restartable,
            rerun,
            retries,
            time_limit: time_limit_nanos.map(Duration::from_nanos),
            success: success.map(Into::into),
            env,
            secrets,
            artifacts: read_all(artifacts)?,
            subfolder,
            workdir,
        })
    }
}

fn read_separator(separator: Option<u32>) -> Result<Option<u8>> {
    separator.map(|byte| narrow(byte, "a separator")).transpose()
}

impl From<&Run> for stage::Run {
    fn from(run: &Run) -> Self {
        match run {
            Run::Script(script) => Self::Script(script.clone()),
            Run::Arguments(values) => Self::Arguments(Strings { values: values.clone() }),
        }
    }
}

impl From<stage::Run> for Run {
    fn from(run: stage::Run) -> Self {
        match run {
            stage::Run::Script(script) => Run::Script(script),
            stage::Run::Arguments(Strings { values }) => Run::Arguments(values),
        }
    }
}

impl From<&Each> for wire::Each {
    fn from(each: &Each) -> Self {
        let kind = match each {
            Each::List(values) => each::Kind::List(Strings { values: values.clone() }),
            Each::Glob(values) => each::Kind::Glob(Strings { values: values.clone() }),
            Each::Lines(file) => each::Kind::Lines(file.clone()),
        };
        wire::Each { kind: Some(kind) }
    }
}

impl TryFrom<wire::Each> for Each {
    type Error = Unreadable;

    fn try_from(wire::Each { kind }: wire::Each) -> Result<Self> {
        Ok(match known(kind, "the kind of a stage's `each`")? {
            each::Kind::List(Strings { values }) => Each::List(values),
            each::Kind::Glob(Strings { values }) => Each::Glob(values),
            each::Kind::Lines(file) => Each::Lines(file),
        })
    }
}

impl From<&Edge> for wire::Edge {
    fn from(Edge { writer, partition, records, materialize, key, separator, name }: &Edge) -> Self {
        wire::Edge {
            writer: writer.0,
            partition: write_partition(*partition),
            records: write_records(*records),
            materialize: *materialize,
            key: key.clone(),
            separator: separator.map(u32::from),
            name: name.clone(),
        }
    }
}

impl TryFrom<wire::Edge> for Edge {
    type Error = Unreadable;

    fn try_from(edge: wire::Edge) -> Result<Self> {
        let wire::Edge { writer, partition, records, materialize, key, separator, name } = edge;
        let (partition, records) = (read_partition(partition)?, read_records(records)?);
        let (writer, separator) = (StageId(writer), read_separator(separator)?);
        Ok(Edge { writer, partition, records, materialize, key, separator, name })
    }
}

impl From<&Reader> for wire::Reader {
    fn from(&Reader { stage, edge }: &Reader) -> Self {
        wire::Reader { stage: stage.0, edge }
    }
}

impl From<wire::Reader> for Reader {
    fn from(wire::Reader { stage, edge }: wire::Reader) -> Self {
        Reader { stage: StageId(stage), edge }
    }
}

impl From<&Destination> for wire::Destination {
    fn from(Destination { folder, overwrite }: &Destination) -> Self {
        wire::Destination { folder: folder.clone(), overwrite: *overwrite }
    }
}

impl From<wire::Destination> for Destination {
    fn from(wire::Destination { folder, overwrite }: wire::Destination) -> Self {
        Destination { folder, overwrite }
    }
}

impl From<&Artifact> for wire::Artifact {
    fn from(Artifact { remote, path, unpack }: &Artifact) -> Self {
        wire::Artifact { remote: Some(remote.into()), path: path.clone(), unpack: *unpack }
    }
}

impl TryFrom<wire::Artifact> for Artifact {
    type Error = Unreadable;

    fn try_from(wire::Artifact { remote, path, unpack }: wire::Artifact) -> Result<Self> {
        Ok(Artifact { remote: required(remote, "an artifact's file")?.try_into()?, path, unpack })
    }
}

impl From<&RemoteFile> for wire::RemoteFile {
    fn from(file: &RemoteFile) -> Self {
        let (place, digest) = match file {
            RemoteFile::Uri(uri, digest) => (Place::Uri(uri.clone()), digest.as_ref()),
            RemoteFile::Upload(name, digest) => (Place::Upload(name.clone()), Some(digest)),
        };
        wire::RemoteFile { place: Some(place), sha256: digest.map(write_digest) }
    }
}

impl TryFrom<wire::RemoteFile> for RemoteFile {
    type Error = Unreadable;

    fn try_from(wire::RemoteFile { place, sha256 }: wire::RemoteFile) -> Result<Self> {
        let digest = sha256.map(read_digest).transpose()?;
        Ok(match known(place, "the place of a file")? {
            Place::Uri(uri) => RemoteFile::Uri(uri, digest),
            Place::Upload(name) => RemoteFile::Upload(name, required(digest, "an upload's SHA-256")?),
        })
    }
}
