//! The command line and environment of a task.

use gangway_common::{GPU, StageId};

use super::assignment::Assignment;
use super::provisions::Provisions;
use crate::sandbox::Spec;

/// All but its inputs.
pub fn of(assignment: &Assignment, provisions: &Provisions, ports: &[(StageId, u16)]) -> Spec {
    let Assignment { services, program, id, number, item, ranks, .. } = assignment;
    let (stage, task) = (assignment.stage(), id.task);
    let workdir = provisions.workdir(stage);
    // A stage's `env` replaces these, and cannot replace `own`.
    let mut defaults = Vec::from(crate::threads::variables(stage));
    defaults.push((gangway_common::VISIBLE_GPUS, provisions.visible_gpus.clone()));
    let mut own = vec![
        ("GANGWAY_JOB", id.job.to_string()),
        ("GANGWAY_STAGE", stage.name.clone()),
        ("GANGWAY_TASK", task.index.to_string()),
        ("GANGWAY_TASKS", stage.tasks.to_string()),
        ("GANGWAY_ATTEMPT", number.to_string()),
        ("GANGWAY_VCORES", stage.resources.vcores.to_string()),
        ("GANGWAY_EXECUTOR", services.name.clone()),
    ];
    own.extend(item.clone().map(|item| ("GANGWAY_ITEM", item)));
    own.extend(workdir.starts_with('/').then(|| ("PWD", workdir.clone())));
    if let Some(ranks) = ranks {
        let free = ports.iter().find(|(id, _)| *id == task.stage).map_or(0, |&(_, port)| port);
        let port = stage.env.get("MASTER_PORT").and_then(|port| port.parse().ok()).unwrap_or(free);
        own.extend(ranks.variables(task.index, port));
        defaults.extend(ranks.torchrun_variables(task.index, port, stage.resources.of(GPU)));
    }
    let owned = |(name, value): (&str, String)| (name.to_owned(), value);
    let given = stage.env.clone().into_iter().chain(provisions.secrets.iter().cloned());
    Spec {
        arguments: program.arguments(task.stage, &services.work_dir),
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
