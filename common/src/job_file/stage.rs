//! Applies `defaults` to each stage, checks its fields and resolves the names of its inputs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::Path;

use bytesize::ByteSize;
use serde_saphyr::Spanned;

use super::check_name;
use super::error::{Fault, line, unknown};
use super::syntax::{self, OneOrMany, SourceFields};
use crate::plan::{Edge, Partition, Reader, Run, Stage};
use crate::{Resources, StageId, limits};

const SET_BY_GANGWAY: [&str; 7] = ["JOB", "STAGE", "TASK", "TASKS", "ATTEMPT", "VCORES", "EXECUTOR"];

pub fn resolve_all(job: &syntax::Job, workdir: &str) -> Result<Vec<Stage>, Fault> {
    let no_defaults = syntax::Stage::default();
    let defaults = job.defaults.as_ref().map_or(&no_defaults, |defaults| &defaults.value);
    if let Some(name) = &defaults.name {
        return Err(Fault::at(name, "`name` cannot have a default: each stage needs its own"));
    }
    let written: Vec<_> = job.stages.value.iter().map(|own| Written { own, defaults }).collect();
    let mut stages = Vec::new();
    let mut ids = BTreeMap::new();
    let (mut tasks, mut bytes) = (0, 0);
    for (id, written) in (0..).map(StageId).zip(&written) {
        let stage = written.resolve(workdir)?;
        tasks += u64::from(stage.tasks);
        bytes += text_bytes(&stage);
        let cause = if ids.insert(stage.name.clone(), id).is_some() {
            format!("two stages are named `{}`", stage.name)
        } else if tasks > limits::TASKS {
            format!("a job may have at most {} tasks", limits::TASKS)
        } else if bytes > limits::EXPANDED_BYTES {
            format!(
                "a job's commands and `env` may total at most {}",
                ByteSize(limits::EXPANDED_BYTES as u64)
            )
        } else {
            stages.push(stage);
            continue;
        };
        return Err(Fault::at(written.own, cause));
    }
    let sources: Vec<_> = written.iter().map(Written::sources).collect();
    let read: BTreeSet<&str> = sources.iter().flatten().map(|(_, source)| source.stage.as_str()).collect();
    for (id, (reader, sources)) in (0..).map(StageId).zip(written.iter().zip(&sources)) {
        let find = |name: &str, line: u64| {
            let cause = || unknown("stage", name, ids.keys().map(String::as_str));
            ids.get(name).copied().ok_or_else(|| Fault { line, cause: cause() })
        };
        // A stage's `records` describes what it writes. Where nothing reads it, the field can only
        // be meant for what it reads.
        let is_final = !read.contains(stages[id.index()].name.as_str());
        let reader_records = reader.get(|stage| &stage.records).filter(|_| is_final);
        for (edge, (line, source)) in (0..).zip(sources) {
            let writer = find(&source.stage, *line)?;
            let partition = source.partition.as_ref().or(reader.get(|stage| &stage.partition)).copied();
            let partition = check_edge(&stages[writer.index()], id, &stages[id.index()], partition)
                .map_err(|cause| Fault { line: *line, cause })?;
            let writer_records = written[writer.index()].get(|stage| &stage.records);
            let records = source.records.or(writer_records.or(reader_records).copied()).unwrap_or_default();
            let materialize = source.materialize.unwrap_or(reader.flag(|stage| &stage.materialize));
            stages[id.index()].from.push(Edge { writer, partition, records, materialize });
            stages[writer.index()].readers.push(Reader { stage: id, edge });
        }
        if let Some(after) = reader.get(|stage| &stage.after) {
            let found = after.value.items().iter().map(|name| find(name, line(after)));
            stages[id.index()].after = found.collect::<Result<BTreeSet<_>, _>>()?.into_iter().collect();
        }
    }
    Ok(stages)
}

fn check_edge(
    writer: &Stage,
    reader_id: StageId,
    reader: &Stage,
    partition: Option<Partition>,
) -> Result<Partition, String> {
    let (from, name, tasks) = (&writer.name, &reader.name, reader.tasks);
    match partition {
        _ if from == name => Err(format!("stage `{name}` cannot read itself")),
        _ if writer.readers.last().is_some_and(|last| last.stage == reader_id) => {
            Err(format!("stage `{name}` reads `{from}` twice"))
        }
        None if tasks > 1 => Err(format!(
            "stage `{name}` has {tasks} tasks, so it needs `partition` to say which gets what from \
             `{from}`: hash, spread, broadcast or forward"
        )),
        Some(Partition::Forward) if writer.tasks != tasks => Err(format!(
            "`forward` needs equal numbers of tasks, but `{from}` has {} and `{name}` has {tasks}",
            writer.tasks
        )),
        Some(Partition::Hash | Partition::Spread) if tasks > limits::PARTITIONS => {
            Err(format!("`hash` and `spread` may feed at most {} tasks", limits::PARTITIONS))
        }
        _ => Ok(partition.unwrap_or(Partition::Broadcast)),
    }
}

fn text_bytes(stage: &Stage) -> usize {
    let command = match &stage.run {
        Run::Script(script) => std::slice::from_ref(script),
        Run::Arguments(arguments) => arguments,
    };
    let env = stage.env.iter().flat_map(|(name, value)| [name, value]);
    let texts = command.iter().chain(env).chain(&stage.input).chain([&stage.workdir]);
    texts.map(|text| size_of::<String>() + text.len()).sum()
}

/// A stage's own fields, over the job's defaults.
struct Written<'a> {
    own: &'a Spanned<syntax::Stage>,
    defaults: &'a syntax::Stage,
}

impl<'a> Written<'a> {
    fn get<T>(&self, field: fn(&'a syntax::Stage) -> &'a Option<T>) -> Option<&'a T> {
        field(&self.own.value).as_ref().or(field(self.defaults).as_ref())
    }

    fn flag(&self, field: fn(&'a syntax::Stage) -> &'a Option<bool>) -> bool {
        self.get(field) == Some(&true)
    }

    fn resolve(&self, workdir: &str) -> Result<Stage, Fault> {
        let own = &self.own.value;
        let name = own.name.as_ref().ok_or_else(|| Fault::at(self.own, "this stage needs a `name`"))?;
        check_name(&name.value).map_err(|cause| Fault::at(name, cause))?;
        if self.get(|stage| &stage.from).is_none() && (own.partition.is_some() || own.materialize.is_some()) {
            let cause = "`partition` and `materialize` belong on the stage that reads, beside its `from`";
            return Err(Fault::at(self.own, cause));
        }
        let time_limit = self.get(|stage| &stage.time_limit);
        if let Some(zero) = time_limit.filter(|limit| limit.value.0.is_zero()) {
            return Err(Fault::at(zero, "`time_limit` must be above zero; leave it out for no limit"));
        }
        let mut stage = Stage::new(&name.value, self.run(&name.value)?);
        stage.tasks = number("tasks", self.get(|stage| &stage.tasks), 1..=limits::TASKS as u32)?;
        stage.retries = number("retries", self.get(|stage| &stage.retries), 0..=limits::RETRIES)?;
        stage.resources = Resources {
            vcores: number("vcores", self.get(|stage| &stage.vcores), 1..=limits::VCORES)?,
            memory: self.get(|stage| &stage.memory).map_or(0, |size| size.0),
        };
        stage.input = self.input()?;
        stage.records = self.get(|stage| &stage.records).copied().unwrap_or_default();
        stage.gang = self.flag(|stage| &stage.gang);
        stage.exclusive = self.flag(|stage| &stage.exclusive);
        stage.pausable = self.flag(|stage| &stage.pausable);
        stage.restartable = self.flag(|stage| &stage.restartable);
        stage.rerun = self.get(|stage| &stage.rerun) != Some(&false);
        stage.time_limit = time_limit.map(|limit| limit.value.0);
        stage.env = self.env()?;
        stage.workdir = match self.get(|stage| &stage.workdir) {
            Some(own) => Path::new(workdir).join(&own.value).to_string_lossy().into_owned(),
            None => workdir.to_owned(),
        };
        Ok(stage)
    }

    fn run(&self, name: &str) -> Result<Run, Fault> {
        let missing = || Fault::at(self.own, format!("stage `{name}` needs `run`"));
        let run = self.get(|stage| &stage.run).ok_or_else(missing)?;
        let words = run.value.items();
        if words.first().is_none_or(|first| first.trim().is_empty()) {
            return Err(Fault::at(run, "`run` is empty"));
        }
        if words.iter().any(|word| word.contains('\0')) {
            return Err(Fault::at(run, "`run` cannot hold a NUL character"));
        }
        Ok(match &run.value {
            OneOrMany::One(script) => Run::Script(script.clone()),
            OneOrMany::Many(arguments) => Run::Arguments(arguments.clone()),
        })
    }

    fn input(&self) -> Result<Vec<String>, Fault> {
        let Some(input) = self.get(|stage| &stage.input) else { return Ok(Vec::new()) };
        if input.value.items().is_empty() {
            return Err(Fault::at(input, "`input` is empty"));
        }
        for pattern in input.value.items() {
            if pattern.contains("://") {
                return Err(Fault::at(input, format!("`input` takes local paths, and `{pattern}` is a URI")));
            }
            glob::Pattern::new(pattern).map_err(|error| {
                Fault::at(input, format!("`{pattern}` is not a valid glob: {}", error.msg))
            })?;
        }
        Ok(input.value.items().to_vec())
    }

    fn env(&self) -> Result<BTreeMap<String, String>, Fault> {
        let mut merged = BTreeMap::new();
        for env in self.defaults.env.iter().chain(&self.own.value.env) {
            for (name, value) in &env.value {
                if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                    let cause =
                        format!("`env` cannot set {name:?}: names need a character, and no `=` or NUL");
                    return Err(Fault::at(env, cause));
                }
                if SET_BY_GANGWAY.iter().any(|own| name.strip_prefix("GANGWAY_") == Some(own)) {
                    return Err(Fault::at(env, format!("`env` cannot set {name}, since Gangway does")));
                }
                merged.insert(name.clone(), value.clone());
            }
        }
        Ok(merged)
    }

    /// The entries of `from`, each with its line.
    fn sources(&self) -> Vec<(u64, SourceFields)> {
        let Some(from) = self.get(|stage| &stage.from) else { return Vec::new() };
        match &from.value {
            OneOrMany::One(name) => {
                vec![(line(from), SourceFields { stage: name.clone(), ..SourceFields::default() })]
            }
            OneOrMany::Many(sources) => {
                sources.iter().map(|source| (line(source), source.value.0.clone())).collect()
            }
        }
    }
}

/// A whole number in `range`, whose start is the default.
fn number(field: &str, value: Option<&Spanned<String>>, range: RangeInclusive<u32>) -> Result<u32, Fault> {
    let Some(value) = value else { return Ok(*range.start()) };
    value.value.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        Fault::at(
            value,
            format!(
                "`{field}` must be a whole number from {} to {}, not {:.40}",
                range.start(),
                range.end(),
                value.value
            ),
        )
    })
}
