//! The first page's data. Only its list of executors grows with the cluster.

use gangway_admission::{WaitingGang, WorkId};
use gangway_common::{JobId, StageId};
use gangway_lifecycle::{Cluster, Job};
use gangway_proto::v1;
use serde::Serialize;
use serde_json::{Value, json};

use super::timeline::{Timeline, Vcores, seconds};
use crate::api::{pools, views, why};
use crate::core::Core;

const ROWS: usize = 20;
/// Explaining a wait takes a pass over all that runs.
const EXPLAINED: usize = 5;

#[derive(Serialize)]
pub struct Overview {
    now: f64,
    threshold: f64,
    total: Vcores,
    /// Each one's name, state, vcores, what is wrong with it, and its version.
    executors: Vec<(String, String, Vcores, Option<String>, String)>,
    waiting_gangs: u64,
    waiting_tasks: u64,
    gangs: Vec<Value>,
    blocking: Vec<Value>,
    pools: Vec<v1::Pool>,
    jobs: Vec<Value>,
    timeline: Timeline,
}

pub fn of(Core { cluster, timeline, .. }: &Core) -> Overview {
    let (admission, now) = (cluster.admission(), cluster.now());
    let executor = |id| {
        let vcores = if cluster.fleet().has(id) { Vcores::of(cluster, id) } else { Vcores::default() };
        let state = views::executor_state(cluster, id).to_string();
        let version = cluster.fleet().registration(id).version.clone();
        (cluster.fleet().name(id), state, vcores, views::executor_reason(cluster, id), version)
    };
    let gang = |(place, WaitingGang { work, vcores, queued_at })| {
        queued(cluster, work, place, vcores, (now - queued_at).as_secs_f64())
    };
    let blocking = |(place, (work, tasks))| queued(cluster, work, place, tasks, 0.0);
    let executors: Vec<_> = cluster.fleet().listed().into_iter().map(executor).collect();
    let depth = admission.depth();
    let first_recent = JobId(cluster.last_job().0.saturating_sub(ROWS as u64));
    Overview {
        now: seconds(now),
        threshold: cluster.settings().admission.starvation_threshold.as_secs_f64(),
        total: executors.iter().map(|&(_, _, vcores, ..)| vcores).sum(),
        executors,
        waiting_gangs: depth.gangs,
        waiting_tasks: depth.tasks,
        gangs: admission.waiting_gangs().take(ROWS).enumerate().filter_map(gang).collect(),
        blocking: admission.waiting_tasks().take(ROWS).enumerate().filter_map(blocking).collect(),
        pools: cluster.pools().iter().map(|pool| pools::view(pool, "")).collect(),
        jobs: cluster.jobs(first_recent).map(recent).collect(),
        timeline: timeline.clone(),
    }
}

/// `size` is a gang's vcores, or a count of tasks.
fn queued(cluster: &Cluster, work: WorkId, place: usize, size: u32, waited: f64) -> Option<Value> {
    let (job, stage) = (cluster.job(work.job)?, StageId(work.part));
    let name = (job.plan().stages.len() > 1).then_some(&job.plan()[stage].name);
    let why = (place < EXPLAINED).then(|| why::summary(cluster, job, stage)).flatten();
    Some(
        json!({ "id": job.id(), "name": job.plan().name, "stage": name, "size": size, "waited": waited, "why": why }),
    )
}

fn recent(job: &Job) -> Value {
    let sum = |count: &dyn Fn(StageId) -> u32| job.plan().stage_ids().map(count).map(u64::from).sum::<u64>();
    json!({
        "id": job.id(),
        "name": job.plan().name,
        "state": views::job_state(job).to_string(),
        "tasks": sum(&|stage| job.plan()[stage].tasks),
        "succeeded": sum(&|stage| job[stage].succeeded()),
        "failed": sum(&|stage| job[stage].failed()),
    })
}
