//! Applies `defaults` to a stage, and checks its fields.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::error::Fault;
use super::files::{self, Uploads};
use super::located::Located;
use super::names::{check_name, check_variable};
use super::scalars::Whole;
use super::shapes::{Words, entries};
use super::{placement, syntax};
use crate::placement::Rules;
use crate::plan::{Destination, Each, Run, Stage};
use crate::{Amounts, GPU, limits, resource_name};

const SET_BY_GANGWAY: [&str; 7] = ["JOB", "STAGE", "TASK", "TASKS", "ATTEMPT", "VCORES", "EXECUTOR"];
const SET_IN_A_GANG: [&str; 6] =
    ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK", "MASTER_ADDR"];

/// Roughly what the stage takes in memory, for all that `defaults` can copy into it.
pub fn text_bytes(stage: &Stage) -> usize {
    let command = match &stage.run {
        Run::Script(script) => std::slice::from_ref(script),
        Run::Arguments(arguments) => arguments,
    };
    let env = stage.env.iter().flat_map(|(name, value)| [name, value]);
    let output = stage.output.as_ref().map(|output| &output.folder);
    let texts =
        command.iter().chain(env).chain(&stage.input).chain([&stage.workdir, &stage.subfolder]).chain(output);
    let items = match &stage.each {
        Some(Each::List(texts) | Each::Glob(texts)) => texts,
        Some(Each::Lines(file)) => std::slice::from_ref(file),
        None => &[],
    };
    let texts = texts.chain(items).chain(&stage.secrets).chain(stage.resources.named.keys());
    // These hold texts at many depths, and are journaled as JSON.
    let nested = match placement::size(&stage.rules) + stage.artifacts.len() + stage.success.iter().len() {
        0 => 0,
        entries => {
            let json =
                serde_json::to_vec(&(&stage.rules, &stage.artifacts, &stage.success)).unwrap_or_default();
            json.len().max(128 * entries)
        }
    };
    texts.map(|text| size_of::<String>() + text.len()).sum::<usize>() + nested
}

/// A stage's own fields, over the job's defaults.
pub struct Written<'a> {
    pub own: &'a Located<syntax::Stage>,
    pub defaults: &'a syntax::Stage,
}

impl<'a> Written<'a> {
    pub fn get<T>(&self, field: fn(&'a syntax::Stage) -> &'a Option<T>) -> Option<&'a T> {
        field(&self.own.value).as_ref().or(field(self.defaults).as_ref())
    }

    pub fn flag(&self, field: fn(&'a syntax::Stage) -> &'a Option<bool>) -> bool {
        self.get(field) == Some(&true)
    }

    pub fn resolve(&self, job_workdir: &str, uploads: &Uploads, rules: &Arc<Rules>) -> Result<Stage, Fault> {
        let own = &self.own.value;
        let name = own.name.as_ref().ok_or_else(|| Fault::at(self.own, "this stage needs a `name`"))?;
        check_name(&name.value).map_err(|cause| Fault::at(name, cause))?;
        if self.get(|stage| &stage.from).is_none()
            && (own.partition.is_some() || own.key.is_some() || own.materialize.is_some())
        {
            let cause =
                "`partition`, `key` and `materialize` belong on the stage that reads, beside its `from`";
            return Err(Fault::at(self.own, cause));
        }
        let time_limit = self.get(|stage| &stage.time_limit);
        if let Some(zero) = time_limit.filter(|limit| limit.value.0.is_zero()) {
            return Err(Fault::at(zero, "`time_limit` must be above zero; leave it out for no limit"));
        }
        let mut stage = Stage {
            name: name.value.clone(),
            run: self.run(&name.value)?,
            retries: number("retries", self.get(|stage| &stage.retries))?.unwrap_or(0),
            resources: self.resources()?,
            rules: placement::of_stage(rules, own)?,
            input: self.input(uploads)?,
            records: self.get(|stage| &stage.records).copied().unwrap_or_default(),
            separator: self.get(|stage| &stage.separator).map(|separator| separator.0),
            gang: self.flag(|stage| &stage.gang),
            exclusive: self.flag(|stage| &stage.exclusive),
            pausable: self.flag(|stage| &stage.pausable),
            restartable: self.flag(|stage| &stage.restartable),
            rerun: self.get(|stage| &stage.rerun) != Some(&false),
            time_limit: time_limit.map(|limit| limit.value.0),
            success: self.success()?,
            env: self.env()?,
            secrets: self.secrets()?,
            ..Stage::default()
        };
        if stage.resources.of(GPU) > 0 && stage.env.contains_key("CUDA_VISIBLE_DEVICES") {
            return Err(Fault::at(
                self.own,
                "`env` cannot set CUDA_VISIBLE_DEVICES for a task that is given GPUs",
            ));
        }
        let is_set = |name: &&str| stage.gang && stage.env.contains_key(*name);
        if let Some(name) = SET_IN_A_GANG.into_iter().find(is_set) {
            return Err(Fault::at(
                self.own,
                format!("`env` cannot set {name} in a gang, since Gangway does"),
            ));
        }
        self.count(&mut stage, uploads)?;
        self.folders(&mut stage, job_workdir, uploads)?;
        Ok(stage)
    }

    fn count(&self, stage: &mut Stage, uploads: &Uploads) -> Result<(), Fault> {
        let own = &self.own.value;
        let layer = if own.tasks.is_some() || own.each.is_some() { own } else { self.defaults };
        stage.tasks = number("tasks", layer.tasks.as_ref())?.unwrap_or(1);
        if let Some(each) = &layer.each {
            if layer.tasks.is_some() {
                return Err(Fault::at(each, "give `tasks` or `each`, and not both"));
            }
            stage.each = Some(files::each(&each.value.0, uploads).map_err(|cause| Fault::at(each, cause))?);
        }
        if let Some(Each::List(items)) = &stage.each {
            stage.tasks = items.len() as u32;
        }
        stage.max_parallel = number("max_parallel", self.get(|stage| &stage.max_parallel))?;
        let per_executor = self.get(|stage| &stage.tasks_per_executor);
        if let Some(written) = own.tasks_per_executor.as_ref().filter(|_| !stage.gang) {
            return Err(Fault::at(written, "`tasks_per_executor` is for a stage with `gang: true`"));
        }
        stage.tasks_per_executor = number("tasks_per_executor", per_executor.filter(|_| stage.gang))?;
        Ok(())
    }

    fn folders(&self, stage: &mut Stage, job_workdir: &str, uploads: &Uploads) -> Result<(), Fault> {
        for (position, (line, written)) in entries(self.get(|stage| &stage.artifacts)).into_iter().enumerate()
        {
            let too_many = || format!("a stage may have at most {} artifacts", limits::ARTIFACTS);
            let artifact = if position < limits::ARTIFACTS {
                files::artifact(written, uploads)
            } else {
                Err(too_many())
            };
            stage.artifacts.push(artifact.map_err(|cause| Fault { line, cause })?);
        }
        stage.workdir = job_workdir.to_owned();
        match self.get(|stage| &stage.workdir) {
            Some(own) if !stage.artifacts.is_empty() => {
                let outside = || {
                    Fault::at(own, "with `artifacts`, `workdir` must be within the folder that holds them")
                };
                stage.subfolder = files::inner_path(&own.value).ok_or_else(outside)?;
            }
            Some(own) => {
                stage.workdir = Path::new(job_workdir).join(&own.value).to_string_lossy().into_owned()
            }
            None => {}
        }
        if let Some(output) = self.get(|stage| &stage.output) {
            let folder =
                files::output(&output.value, &stage.workdir).map_err(|cause| Fault::at(output, cause))?;
            stage.output = Some(Destination { folder, overwrite: self.flag(|stage| &stage.overwrite) });
        }
        Ok(())
    }

    fn resources(&self) -> Result<Amounts, Fault> {
        let vcores = number("vcores", self.get(|stage| &stage.vcores))?.unwrap_or(1);
        let (memory, mut named) = (self.get(|stage| &stage.memory).map_or(0, |size| size.0), BTreeMap::new());
        for layer in self.defaults.resources.iter().chain(&self.own.value.resources) {
            for (name, units) in &layer.value {
                let at_layer = |cause| Fault::at(layer, cause);
                let name = resource_name(name).map_err(at_layer)?;
                let units = units.parse(&name).map_err(at_layer)?;
                named.insert(name, units);
            }
        }
        named.retain(|_, units| *units > 0);
        Ok(Amounts { vcores, memory, named })
    }

    fn success(&self) -> Result<Option<Vec<u8>>, Fault> {
        let Some(codes) = self.get(|stage| &stage.success) else { return Ok(None) };
        let parsed: Option<Vec<u8>> = codes.value.items().iter().map(|code| code.parse().ok()).collect();
        let unfit = || Fault::at(codes, "`success` must list exit codes, from 0 to 255");
        parsed.filter(|codes| !codes.is_empty()).ok_or_else(unfit).map(Some)
    }

    fn secrets(&self) -> Result<Vec<String>, Fault> {
        let Some(secrets) = self.get(|stage| &stage.secrets) else { return Ok(Vec::new()) };
        let names = secrets.value.items();
        names
            .iter()
            .try_for_each(|name| check_variable("secrets", name))
            .map_err(|cause| Fault::at(secrets, cause))?;
        Ok(names.to_vec())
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
            Words::One(script) => {
                check_first_line(script).map_err(|cause| Fault::at(run, cause))?;
                Run::Script(script.clone())
            }
            Words::Many(arguments) => Run::Arguments(arguments.clone()),
        })
    }

    fn input(&self, uploads: &Uploads) -> Result<Vec<String>, Fault> {
        let Some(input) = self.get(|stage| &stage.input) else { return Ok(Vec::new()) };
        if input.value.items().is_empty() {
            return Err(Fault::at(input, "`input` is empty"));
        }
        let checked = input.value.items().iter().map(|text| files::input(text, uploads));
        checked.collect::<Result<_, _>>().map_err(|cause| Fault::at(input, cause))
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

    /// Roughly what its `from` and `after` take in memory, once they are resolved.
    pub fn link_bytes(&self) -> usize {
        let key = self.get(|stage| &stage.key).map_or(0, String::len);
        let edge = |(_, entry): (u64, &syntax::WrittenEdge)| {
            128 + entry.key.as_ref().map_or(key, String::len) + entry.name.as_ref().map_or(0, String::len)
        };
        self.edges().into_iter().map(edge).sum::<usize>() + 16 * entries(self.get(|stage| &stage.after)).len()
    }

    /// The entries of `from`, each with its line.
    pub fn edges(&self) -> Vec<(u64, &'a syntax::WrittenEdge)> {
        entries(self.get(|stage| &stage.from))
    }
}

/// Such a `#!` line could run nowhere, for a reason that cannot be seen in it.
fn check_first_line(script: &str) -> Result<(), &'static str> {
    let line = script.split('\n').next().unwrap_or_default();
    match line.strip_prefix("#!") {
        Some(rest) if rest.contains('\r') => {
            Err("the `#!` line of `run` ends in CRLF; give the script LF line ends")
        }
        Some(rest) if rest.trim().is_empty() => Err("the `#!` line of `run` names no program"),
        None if line.starts_with("\u{feff}#!") => {
            Err("`run` has a byte order mark before its `#!`; take it out")
        }
        _ => Ok(()),
    }
}

fn number<const LEAST: u32, const MOST: u32>(
    field: &str,
    written: Option<&Located<Whole<LEAST, MOST>>>,
) -> Result<Option<u32>, Fault> {
    let Some(written) = written else { return Ok(None) };
    written.value.parse(field).map(Some).map_err(|cause| Fault::at(written, cause))
}
