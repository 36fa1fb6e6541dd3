//! The command line and environment of a task.

use std::sync::{Arc, OnceLock};

use gangway_common::StageId;
use gangway_common::plan::{Plan, Run};

use super::{Task, script};
use crate::keeper::Spawn;

/// A job's plan, with each stage's command line worked out when it is first needed.
pub struct Program {
    pub plan: Arc<Plan>,
    arguments: Vec<OnceLock<Vec<String>>>,
}

impl Program {
    pub fn new(plan: Arc<Plan>) -> Program {
        Program { arguments: vec![OnceLock::new(); plan.stages.len()], plan }
    }

    fn arguments(&self, stage: StageId) -> &[String] {
        self.arguments[stage.index()].get_or_init(|| match &self.plan[stage].run {
            Run::Arguments(arguments) => arguments.clone(),
            Run::Script(text) => script::command_line(text, &self.plan[stage].name),
        })
    }
}

impl Task {
    pub(super) fn spawn(&self, ports: &[(StageId, u16)]) -> Spawn {
        let (stage, task) = (self.stage(), self.id.task);
        let mut own = vec![
            ("GANGWAY_JOB", self.id.job.to_string()),
            ("GANGWAY_STAGE", stage.name.clone()),
            ("GANGWAY_TASK", task.index.to_string()),
            ("GANGWAY_TASKS", stage.tasks.to_string()),
            ("GANGWAY_ATTEMPT", self.number.to_string()),
            ("GANGWAY_VCORES", stage.resources.vcores.to_string()),
            ("GANGWAY_EXECUTOR", self.worker.name.clone()),
        ];
        if stage.workdir.starts_with('/') {
            own.push(("PWD", stage.workdir.clone()));
        }
        if let Some(ranks) = self.member.as_ref().and_then(|member| member.ranks.as_ref()) {
            own.extend(ranks.variables(task.index));
            own.extend(
                ports
                    .iter()
                    .find(|(id, _)| *id == task.stage)
                    .map(|(_, port)| ("MASTER_PORT", port.to_string())),
            );
        }
        Spawn {
            arguments: self.program.arguments(task.stage).to_vec(),
            env: stage
                .env
                .clone()
                .into_iter()
                .chain(own.into_iter().map(|(name, value)| (name.to_owned(), value)))
                .collect(),
            workdir: stage.workdir.clone(),
            time_limit: stage.time_limit,
            kill_grace: self.worker.kill_grace,
            fenced: stage.rerun,
        }
    }
}
