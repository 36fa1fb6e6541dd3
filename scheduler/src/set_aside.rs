//! What is left of a job that makes the core panic.

use std::fmt::Display;

use gangway_common::plan::{Plan, Stage};

/// For the job's status.
pub fn cause(panic: impl Display) -> String {
    format!("it was set aside, because {panic}")
}

/// Stands in for a plan that the core cannot take. It has the names that logs go by, and keeps the job's uploads.
pub fn outline(plan: &Plan) -> Plan {
    let stage = |stage: &Stage| Stage {
        name: stage.name.clone(),
        tasks: stage.tasks,
        artifacts: stage.artifacts.clone(),
        ..Stage::default()
    };
    let stages = plan.stages.iter().map(stage).collect();
    Plan { name: plan.name.clone(), priority: plan.priority, stages, stdin: plan.stdin, ..Plan::default() }
}
