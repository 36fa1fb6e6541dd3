//! What the tasks of one job share on this executor.

mod script;

use std::io;
use std::sync::{Arc, OnceLock};

use gangway_common::plan::{Plan, RemoteFile, Run};
use gangway_common::{Digest, StageId};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::OnceCell;

use self::script::ScriptFile;
use crate::counted_plan::CountedPlan;
use crate::off_loop::off_loop;
use crate::saved::{self, Packer, Unpacker};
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

    /// For just before a task starts, so that a cleaner has no time to take the file.
    pub async fn write_script(self: &Arc<Self>, stage: StageId, work_dir: &Arc<WorkDir>) -> io::Result<()> {
        if let Run::Arguments(_) = self.plan[stage].run {
            return Ok(());
        }
        let (program, work_dir) = (self.clone(), work_dir.clone());
        let write = move || match &program.plan[stage].run {
            Run::Script(text) => program.script(stage, &work_dir).keep(text, &work_dir),
            Run::Arguments(_) => Ok(()),
        };
        off_loop(write).await.map_err(|error| io::Error::other(format!("cannot write its script: {error}")))
    }

    pub fn arguments(&self, stage: StageId, work_dir: &WorkDir) -> Vec<String> {
        match &self.plan[stage].run {
            Run::Arguments(arguments) => arguments.clone(),
            Run::Script(text) => self.script(stage, work_dir).command_line(text),
        }
    }

    fn script(&self, stage: StageId, work_dir: &WorkDir) -> &ScriptFile {
        self.scripts[stage.index()].get_or_init(|| ScriptFile::new(work_dir, &self.plan[stage].name))
    }

    pub fn save(&self, packer: &Packer) -> saved::Program {
        // Pins serve only questions, and the scheduler sends the job again before it asks another.
        let Program { plan, scripts, claims, pins: _ } = self;
        let stage = |id: StageId| saved::ProgramStage {
            tasks: plan[id].tasks,
            script: scripts[id.index()].get().map(|script| packer.path(script.path())),
            claim: claims[id.index()].get().map(|claim| claim.to_string()),
        };
        saved::Program {
            plan: plan.uncounted().into(),
            stages: plan.uncounted().stage_ids().map(stage).collect(),
        }
    }

    pub fn restore(
        saved::Program { plan, stages }: saved::Program,
        unpacker: &Unpacker,
    ) -> io::Result<Program> {
        let program = Program::new(Arc::new(plan.try_into().map_err(io::Error::other)?));
        for (id, saved::ProgramStage { tasks, script, claim }) in
            program.plan.uncounted().stage_ids().zip(stages)
        {
            if tasks != program.plan[id].tasks {
                program.plan.set_count(id, tasks);
            }
            if let Some(script) = script {
                _ = program.scripts[id.index()].set(ScriptFile::at(unpacker.path(script)?));
            }
            if let Some(claim) = claim {
                _ = program.claims[id.index()].set(claim.into());
            }
        }
        Ok(program)
    }
}
