//! The command line and environment of a task.

use gangway_common::{GPU, StageId};

use super::Task;
use crate::sandbox::Spec;

impl Task {
    pub(super) fn workdir(&self) -> String {
        let private = self.provisions.folder.as_ref().map(|folder| {
            folder.root().join(&self.stage().subfolder).components().collect::<std::path::PathBuf>()
        });
        private.map_or_else(|| self.stage().workdir.clone(), |path| path.to_string_lossy().into_owned())
    }

    pub(super) fn spec(&self, ports: &[(StageId, u16)]) -> Spec {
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
            ("GANGWAY_EXECUTOR", self.services.name.clone()),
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
        Spec {
            arguments: self.program.arguments(task.stage, &self.services.work_dir),
            env: defaults.into_iter().map(owned).chain(given).chain(own.into_iter().map(owned)).collect(),
            workdir,
            inputs: Vec::new(),
            pmi: stage.gang,
            memory: Some(stage.resources.memory).filter(|&bytes| bytes > 0),
            time_limit: stage.time_limit,
            fenced: stage.rerun,
            streams: !stage.is_final(),
        }
    }
}
