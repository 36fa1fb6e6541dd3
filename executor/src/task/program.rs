//! The command line and environment of a task.

use std::io;
use std::sync::{Arc, OnceLock};

use gangway_common::plan::{Plan, RemoteFile, Run};
use gangway_common::{Digest, GPU, StageId};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::OnceCell;

use super::Task;
use super::script::ScriptFile;
use crate::counted_plan::CountedPlan;
use crate::keeper::Spawn;
use crate::off_loop;
use crate::work_dir::WorkDir;

/// A job's plan, with each stage's script written when it is first needed.
pub struct Program {
    pub plan: Arc<CountedPlan>,
    scripts: Vec<OnceLock<ScriptFile>>,
    /// For each stage with `output`, what marks the folder as this job's.
    pub claims: Vec<OnceLock<Arc<str>>>,
    /// What each URI has been found to hold.
    pins: Mutex<FxHashMap<RemoteFile, Arc<OnceCell<Digest>>>>,
}

impl Program {
    pub fn new(plan: Arc<Plan>) -> Program {
        Program {
            claims: vec![OnceLock::new(); plan.stages.len()],
            scripts: plan.stages.iter().map(|_| OnceLock::new()).collect(),
            plan: Arc::new(CountedPlan::new(plan)),
            pins: Mutex::default(),
        }
    }

    pub fn claim(&self, stage: StageId) -> Arc<str> {
        self.claims[stage.index()].get().cloned().unwrap_or_default()
    }

    pub fn pin_of(&self, remote: &RemoteFile) -> Arc<OnceCell<Digest>> {
        self.pins.lock().entry(remote.clone()).or_default().clone()
    }

    fn script(&self, stage: StageId, work_dir: &WorkDir) -> &ScriptFile {
        self.scripts[stage.index()].get_or_init(|| ScriptFile::new(work_dir, &self.plan[stage].name))
    }
}

impl Task {
    /// For just before the task starts, so that a cleaner has no time to take the file.
    pub(super) async fn write_script(&self) -> io::Result<()> {
        if let Run::Arguments(_) = self.stage().run {
            return Ok(());
        }
        let (program, work_dir, stage) =
            (self.program.clone(), self.worker.work_dir.clone(), self.id.task.stage);
        let write = move || match &program.plan[stage].run {
            Run::Script(text) => program.script(stage, &work_dir).keep(text, &work_dir),
            Run::Arguments(_) => Ok(()),
        };
        off_loop(write).await.map_err(|error| io::Error::other(format!("cannot write its script: {error}")))
    }

    fn arguments(&self) -> Vec<String> {
        match &self.stage().run {
            Run::Arguments(arguments) => arguments.clone(),
            Run::Script(text) => {
                self.program.script(self.id.task.stage, &self.worker.work_dir).command_line(text)
            }
        }
    }

    pub(super) fn workdir(&self) -> String {
        let private = self.provisions.folder.as_ref().map(|folder| {
            folder.root().join(&self.stage().subfolder).components().collect::<std::path::PathBuf>()
        });
        private.map_or_else(|| self.stage().workdir.clone(), |path| path.to_string_lossy().into_owned())
    }

    pub(super) fn spawn(&self, ports: &[(StageId, u16)]) -> Spawn {
        let (stage, task, workdir) = (self.stage(), self.id.task, self.workdir());
        // A stage's `env` replaces these, and cannot replace `own`.
        let mut defaults = Vec::from(crate::threads::variables(stage));
        defaults.push((gangway_common::VISIBLE_GPUS, self.provisions.visible_gpus.clone()));
        let mut own = vec![
            ("GANGWAY_JOB", self.id.job.to_string()),
            ("GANGWAY_STAGE", stage.name.clone()),
            ("GANGWAY_TASK", task.index.to_string()),
            ("GANGWAY_TASKS", stage.tasks.to_string()),
            ("GANGWAY_ATTEMPT", self.number.to_string()),
            ("GANGWAY_VCORES", stage.resources.vcores.to_string()),
            ("GANGWAY_EXECUTOR", self.worker.name.clone()),
        ];
        own.extend(self.item.clone().map(|item| ("GANGWAY_ITEM", item)));
        own.extend(workdir.starts_with('/').then(|| ("PWD", workdir.clone())));
        if let Some(ranks) = self.ranks() {
            let free = ports.iter().find(|(id, _)| *id == task.stage).map_or(0, |&(_, port)| port);
            let port = stage.env.get("MASTER_PORT").and_then(|port| port.parse().ok()).unwrap_or(free);
            own.extend(ranks.variables(task.index, port));
            defaults.extend(ranks.torchrun_variables(task.index, port, stage.resources.of(GPU)));
        }
        let owned = |(name, value): (&str, String)| (name.to_owned(), value);
        let given = stage.env.clone().into_iter().chain(self.provisions.secrets.iter().cloned());
        let memory = Some(stage.resources.memory).filter(|&bytes| bytes > 0);
        Spawn {
            arguments: self.arguments(),
            env: defaults.into_iter().map(owned).chain(given).chain(own.into_iter().map(owned)).collect(),
            workdir,
            inputs: Vec::new(),
            memory: memory.and_then(|bytes| Some((self.worker.work_dir.cgroup.clone()?, bytes))),
            time_limit: stage.time_limit,
            kill_grace: self.worker.kill_grace,
            fenced: stage.rerun,
            streams: !stage.is_final(),
        }
    }
}
