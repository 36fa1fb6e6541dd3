//! Turns a YAML or JSON job file into a [`Plan`], or into an error with the file, line and cause.

mod error;
mod graph;
mod stage;
mod syntax;

use std::time::Duration;

pub use error::JobFileError;

use self::error::{Fault, line};
use crate::limits;
use crate::plan::{Mode, Plan};

/// A job file with what its submitter knows about it.
#[derive(Clone, Debug, Default)]
pub struct JobFile<'a> {
    pub text: &'a str,
    /// The file's name, for messages. Empty if the text was generated.
    pub source: &'a str,
    /// The folder that a stage's `workdir` is relative to.
    pub workdir: &'a str,
    pub overrides: Overrides,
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
        self.plan().map_err(|fault| JobFileError::new(self.source, fault))
    }

    /// YAML takes the `!` of `run: ! grep ...` for a tag and drops it, which would invert the check.
    fn refuse_tagged_scripts(&self, job: &syntax::Job) -> Result<(), Fault> {
        let is_tagged =
            |text: &str| text.split_once("run:").is_some_and(|(_, run)| run.trim_start().starts_with("! "));
        let tagged: Vec<u64> =
            (1..).zip(self.text.lines()).filter(|(_, text)| is_tagged(text)).map(|(line, _)| line).collect();
        let mut runs =
            job.defaults.iter().chain(&job.stages.value).filter_map(|stage| stage.value.run.as_ref());
        let found = runs.find(|run| tagged.binary_search(&line(run)).is_ok());
        found.map_or(Ok(()), |run| Err(Fault::at(run, "put quotes around a `run` that starts with `!`")))
    }

    fn plan(&self) -> Result<Plan, Fault> {
        let job = syntax::parse(self.text)?;
        if job.stages.value.is_empty() {
            return Err(Fault::at(&job.stages, "a job needs at least one stage"));
        }
        if job.stages.value.len() > limits::STAGES {
            return Err(Fault::at(&job.stages, format!("a job may have at most {} stages", limits::STAGES)));
        }
        self.refuse_tagged_scripts(&job)?;
        let stages = stage::resolve_all(&job, self.workdir)?;
        let overrides = self.overrides.clone();
        let name_line = job.name.as_ref().map_or(0, line);
        let name = overrides.name.or(job.name.map(|name| name.value)).unwrap_or_else(|| {
            let stem = std::path::Path::new(self.source).file_stem().and_then(|stem| stem.to_str());
            stem.filter(|stem| check_name(stem).is_ok()).unwrap_or(&stages[0].name).to_owned()
        });
        check_name(&name).map_err(|cause| Fault { line: name_line, cause })?;
        let plan = Plan {
            name,
            mode: overrides.mode.or(job.mode).unwrap_or_default(),
            priority: overrides.priority.or(job.priority).unwrap_or(0),
            fallback_after: overrides.fallback_after.or(job.fallback_after.map(|after| after.0)),
            on_failure: job.on_failure.unwrap_or_default(),
            stages,
        };
        graph::check(&plan).map_err(|(stage, cause)| Fault::at(&job.stages.value[stage.index()], cause))?;
        Ok(plan)
    }
}

/// Checks the name of a job, a stage or an executor. Names are printed on terminals.
pub fn check_name(name: &str) -> Result<(), String> {
    if name.trim().is_empty() || name.len() > limits::NAME_BYTES || name.contains(char::is_control) {
        return Err(format!("a name needs 1 to {} bytes and no control characters", limits::NAME_BYTES));
    }
    Ok(())
}
