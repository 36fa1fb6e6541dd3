//! Turns a YAML or JSON job file into a [`Plan`], or into an error with the file, line and cause.

mod error;
mod extensions;
mod files;
mod graph;
mod links;
mod located;
mod names;
mod placement;
mod pod_spec;
mod scalars;
mod schema;
mod shapes;
mod stage;
mod stand_ins;
mod syntax;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytesize::ByteSize;

pub use error::JobFileError;
pub use files::{Upload, Uploads, check_items};
pub use graph::{check_job_size, check_region_size};
pub use names::check_name;
pub use schema::schema;
pub use yaml::read_yaml;

use self::error::Fault;
use self::shapes::Words;
use self::stage::Written;
use crate::plan::{Each, Mode, Plan, STDIN, Stage, is_uri};
use crate::{StageId, limits};

/// A job file with what its submitter knows about it.
#[derive(Clone, Debug, Default)]
pub struct JobFile<'a> {
    pub text: &'a str,
    /// For messages. Empty if the text was generated.
    pub file_name: &'a str,
    /// The folder that a stage's `workdir` is relative to.
    pub workdir: &'a str,
    pub overrides: Overrides,
    pub uploads: Uploads,
}

/// Values that replace the file's own.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub name: Option<String>,
    pub mode: Option<Mode>,
    pub priority: Option<i32>,
    pub fallback_after: Option<Duration>,
}

impl JobFile<'_> {
    pub fn compile(&self) -> Result<Plan, JobFileError> {
        self.plan().map_err(|fault| JobFileError::new(self.file_name, fault))
    }

    /// The paths that must be uploaded with it, as they are written. One can be [`STDIN`].
    pub fn local_paths(&self) -> Result<BTreeSet<String>, JobFileError> {
        let job = yaml::parse(self.text).map_err(|fault| JobFileError::new(self.file_name, fault))?;
        let mut paths = BTreeSet::new();
        for stage in job.defaults.iter().chain(&job.stages.value).map(|stage| &stage.value) {
            let artifacts =
                shapes::entries(stage.artifacts.as_ref()).into_iter().map(|(_, artifact)| &artifact.uri);
            let lines = stage
                .each
                .iter()
                .filter_map(|each| if let Each::Lines(file) = &each.value.0 { Some(file) } else { None });
            let files = stage.input.iter().flat_map(|input| input.value.items()).chain(lines);
            paths.extend(
                artifacts.filter(|text| !is_uri(text)).chain(files.filter(|&file| file == STDIN)).cloned(),
            );
        }
        Ok(paths)
    }

    /// YAML takes the `!` of `run: ! grep ...` for a tag and drops it, which would invert the check.
    fn refuse_tagged_scripts(&self, job: &syntax::Job) -> Result<(), Fault> {
        let is_tagged =
            |text: &str| text.split_once("run:").map_or(text, |(_, run)| run).trim_start().starts_with("! ");
        let tagged: Vec<u64> =
            (1..).zip(self.text.lines()).filter(|(_, text)| is_tagged(text)).map(|(line, _)| line).collect();
        let mut runs =
            job.defaults.iter().chain(&job.stages.value).filter_map(|stage| stage.value.run.as_ref());
        let is_kept = |run: &Words| run.items().first().is_some_and(|script| script.starts_with('!'));
        match runs.find(|run| !is_kept(&run.value) && tagged.binary_search(&run.line).is_ok()) {
            Some(run) => Err(Fault::at(run, "put quotes around a `run` that starts with `!`")),
            None => Ok(()),
        }
    }

    fn plan(&self) -> Result<Plan, Fault> {
        let job = yaml::parse(self.text)?;
        if job.stages.value.is_empty() {
            return Err(Fault::at(&job.stages, "a job needs at least one stage"));
        }
        if job.stages.value.len() > limits::STAGES {
            return Err(Fault::at(&job.stages, format!("a job may have at most {} stages", limits::STAGES)));
        }
        self.refuse_tagged_scripts(&job)?;
        let no_defaults = syntax::Stage::default();
        let defaults = job.defaults.as_ref().map_or(&no_defaults, |defaults| &defaults.value);
        let written: Vec<_> = job.stages.value.iter().map(|own| Written { own, defaults }).collect();
        let stages = self.stages(&job, &written)?;
        let overrides = self.overrides.clone();
        let name_line = job.name.as_ref().map_or(0, |name| name.line);
        let name = overrides.name.or(job.name.as_ref().map(|name| name.value.clone())).unwrap_or_else(|| {
            let stem = std::path::Path::new(self.file_name).file_stem().and_then(|stem| stem.to_str());
            stem.filter(|stem| check_name(stem).is_ok()).unwrap_or(&stages[0].name).to_owned()
        });
        check_name(&name).map_err(|cause| Fault { line: name_line, cause })?;
        let mut plan = Plan {
            name,
            mode: overrides.mode.or(job.mode).unwrap_or_default(),
            priority: overrides.priority.or(job.priority).unwrap_or(0),
            fallback_after: overrides.fallback_after.or(job.fallback_after.map(|after| after.0)),
            on_failure: job.on_failure.unwrap_or_default(),
            stages,
            stdin: self.uploads.get(STDIN).map(|upload| upload.digest),
        };
        let at_stage = |(stage, cause): (StageId, String)| Fault::at(written[stage.index()].own, cause);
        let order = graph::order(&plan).map_err(at_stage)?;
        links::inherit_counts(&mut plan, &written, &order);
        plan.stage_ids().try_for_each(|id| links::check_counts(&plan, id, &written[id.index()]))?;
        graph::check_regions(&plan)
            .and_then(|()| graph::check_sizes(&plan, |id| plan.has_open_count(id)))
            .map_err(at_stage)?;
        Ok(plan)
    }

    fn stages(&self, job: &syntax::Job, written: &[Written]) -> Result<Vec<Stage>, Fault> {
        let defaults = written[0].defaults;
        if let Some(name) = &defaults.name {
            return Err(Fault::at(name, "`name` cannot have a default: each stage needs its own"));
        }
        let rules = placement::of_job(job, defaults)?;
        let (mut stages, mut bytes, mut outputs) = (Vec::new(), 0, BTreeMap::new());
        for written in written {
            let stage = written.resolve(self.workdir, &self.uploads, &rules)?;
            bytes += written.link_bytes() + stage::text_bytes(&stage);
            if bytes > limits::EXPANDED_BYTES {
                let most = ByteSize(limits::EXPANDED_BYTES as u64);
                return Err(Fault::at(
                    written.own,
                    format!("a job's commands, `env` and lists may total at most {most}"),
                ));
            }
            let folder = stage.output.as_ref().map(|output| std::path::PathBuf::from(&output.folder));
            if let Some(other) = folder.and_then(|folder| outputs.insert(folder, stage.name.clone())) {
                return Err(Fault::at(
                    written.own,
                    format!("stage `{other}` has the same `output`; give each its own"),
                ));
            }
            stages.push(stage);
        }
        links::connect(&mut stages, written)?;
        Ok(stages)
    }
}
