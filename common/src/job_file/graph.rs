//! Refuses jobs whose stages or regions would wait for each other, or are too large.

use crate::plan::{Plan, regions};
use crate::{StageId, limits};

/// The stage to blame, and the cause.
type Refusal = (StageId, String);

/// The stages' positions, each after those that it waits for.
pub fn order(plan: &Plan) -> Result<Vec<usize>, Refusal> {
    let upstream: Vec<Vec<usize>> =
        plan.stages.iter().map(|stage| stage.upstream().map(StageId::index).collect()).collect();
    sort(&upstream).map_err(|cycle| {
        let names: Vec<_> = cycle.iter().map(|&stage| format!("`{}`", plan.stages[stage].name)).collect();
        (StageId(cycle[0] as u32), format!("the stages form a cycle: {}", names.join(" waits for ")))
    })
}

/// Checks all that depends on how many tasks there are, which `each` can decide late.
pub fn check_sizes(plan: &Plan, is_open: impl Fn(StageId) -> bool) -> Result<(), Refusal> {
    let mut in_job = 0;
    for id in plan.stage_ids() {
        in_job += u64::from(plan[id].tasks);
        check_job_size(in_job).map_err(|cause| (id, cause))?;
    }
    regions(plan).iter().try_for_each(|region| check_region_size(plan, &region.stages, region.gang, &is_open))
}

pub fn check_job_size(tasks: u64) -> Result<(), String> {
    if tasks > limits::TASKS {
        Err(format!("a job may have at most {} tasks", limits::TASKS))
    } else {
        Ok(())
    }
}

pub fn check_region_size(
    plan: &Plan,
    stages: &[StageId],
    gang: bool,
    is_open: impl Fn(StageId) -> bool,
) -> Result<(), Refusal> {
    let mut in_region = 0;
    for &id in stages {
        let (stage, tasks) = (&plan[id], plan[id].tasks);
        in_region += u64::from(tasks);
        let cause = match (stage.tasks_per_executor, stage.max_parallel) {
            _ if gang && in_region > limits::GANG_TASKS => {
                format!("a gang may have at most {} tasks", limits::GANG_TASKS)
            }
            (Some(each), _) if !tasks.is_multiple_of(each) && !is_open(id) => {
                format!("its {tasks} tasks cannot be divided into {each} for each executor")
            }
            (_, Some(most)) if gang && most < tasks => {
                format!("`max_parallel` is below its {tasks} tasks, which as a gang must all run at once")
            }
            _ => continue,
        };
        return Err((id, cause));
    }
    Ok(())
}

pub fn check_regions(plan: &Plan) -> Result<(), Refusal> {
    let name = |stage: StageId| format!("`{}`", plan[stage].name);
    let regions = regions(plan);
    let mut region_of = vec![0; plan.stages.len()];
    for (index, region) in regions.iter().enumerate() {
        region.stages.iter().for_each(|stage| region_of[stage.index()] = index);
    }
    let mut upstream = vec![Vec::new(); regions.len()];
    for id in plan.stage_ids() {
        let materialized = plan[id].from.iter().filter(|edge| edge.materialize).map(|edge| edge.writer);
        for earlier in materialized.chain(plan[id].after.iter().chain(&plan[id].after_each).copied()) {
            if region_of[earlier.index()] == region_of[id.index()] {
                let cause = format!(
                    "{} waits for {} to finish, but pipelined edges join them in one region, which runs \
                     all at once; set `materialize: true` on those edges too, or use `mode: blocking`",
                    name(id),
                    name(earlier)
                );
                return Err((id, cause));
            }
            upstream[region_of[id.index()]].push(region_of[earlier.index()]);
        }
    }
    let Err(cycle) = sort(&upstream) else { return Ok(()) };
    let firsts: Vec<_> = cycle.iter().map(|&region| regions[region].stages[0]).collect();
    let names: Vec<_> = firsts.iter().map(|&stage| format!("the region of {}", name(stage))).collect();
    let cause = format!(
        "regions would wait for each other: {}; set `materialize: true` on more edges, or use `mode: blocking`",
        names.join(" waits for ")
    );
    Err((firsts[0], cause))
}

/// Orders nodes so that each comes after its `next`, or gives a path that ends where it began. Iterative,
/// since chains of stages can be long.
fn sort(next: &[Vec<usize>]) -> Result<Vec<usize>, Vec<usize>> {
    let (mut order, mut ordered) = (Vec::new(), vec![false; next.len()]);
    let mut followed = vec![0; next.len()];
    let mut on_path = vec![false; next.len()];
    for start in 0..next.len() {
        let mut path = vec![start];
        while let Some(&node) = path.last() {
            on_path[node] = true;
            let Some(&step) = next[node].get(followed[node]) else {
                on_path[node] = false;
                if !ordered[node] {
                    ordered[node] = true;
                    order.push(node);
                }
                path.pop();
                continue;
            };
            followed[node] += 1;
            path.push(step);
            if on_path[step] {
                return Err(path.into_iter().skip_while(|&earlier| earlier != step).collect());
            }
        }
    }
    Ok(order)
}
