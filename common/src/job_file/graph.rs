//! Refuses jobs whose stages or regions would wait for each other.

use crate::plan::{Plan, regions};
use crate::{StageId, limits};

/// On failure, gives the stage to blame and the cause.
pub fn check(plan: &Plan) -> Result<(), (StageId, String)> {
    let name = |stage: StageId| format!("`{}`", plan[stage].name);
    let upstream: Vec<Vec<usize>> =
        plan.stages.iter().map(|stage| stage.upstream().map(StageId::index).collect()).collect();
    if let Some(cycle) = find_cycle(&upstream) {
        let names: Vec<_> = cycle.iter().map(|&stage| name(StageId(stage as u32))).collect();
        return Err((
            StageId(cycle[0] as u32),
            format!("the stages form a cycle: {}", names.join(" waits for ")),
        ));
    }

    let regions = regions(plan);
    let mut region_of = vec![0; plan.stages.len()];
    for (index, region) in regions.iter().enumerate() {
        region.stages.iter().for_each(|stage| region_of[stage.index()] = index);
        let tasks: u64 = region.stages.iter().map(|&stage| u64::from(plan[stage].tasks)).sum();
        if region.gang && tasks > limits::GANG_TASKS {
            return Err((region.stages[0], format!("a gang may have at most {} tasks", limits::GANG_TASKS)));
        }
    }
    let mut upstream = vec![Vec::new(); regions.len()];
    for id in plan.stage_ids() {
        let materialized = plan[id].from.iter().filter(|edge| edge.materialize).map(|edge| edge.writer);
        for earlier in materialized.chain(plan[id].after.iter().copied()) {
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
    let Some(cycle) = find_cycle(&upstream) else { return Ok(()) };
    let firsts: Vec<_> = cycle.iter().map(|&region| regions[region].stages[0]).collect();
    let names: Vec<_> = firsts.iter().map(|&stage| format!("the region of {}", name(stage))).collect();
    let cause = format!(
        "regions would wait for each other: {}; set `materialize: true` on more edges, or use `mode: blocking`",
        names.join(" waits for ")
    );
    Err((firsts[0], cause))
}

/// A path along `next` that ends where it began. Iterative, since chains of stages can be long.
fn find_cycle(next: &[Vec<usize>]) -> Option<Vec<usize>> {
    let mut followed = vec![0; next.len()];
    let mut on_path = vec![false; next.len()];
    for start in 0..next.len() {
        let mut path = vec![start];
        while let Some(&node) = path.last() {
            on_path[node] = true;
            let Some(&step) = next[node].get(followed[node]) else {
                on_path[node] = false;
                path.pop();
                continue;
            };
            followed[node] += 1;
            path.push(step);
            if on_path[step] {
                return Some(path.into_iter().skip_while(|&earlier| earlier != step).collect());
            }
        }
    }
    None
}
