//! Folds a gang's tasks into slots, so that it needs its widest stage and not their sum.

use std::ops::Range;

use super::Plan;
use crate::{Resources, StageId};

/// Slots that are alike. There is one for each index in `tasks`, holding that task of every stage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlotGroup {
    pub stages: Vec<StageId>,
    pub tasks: Range<u32>,
    pub each: Resources,
}

pub fn slots(plan: &Plan, stages: &[StageId]) -> Vec<SlotGroup> {
    let (exclusive, mut shared): (Vec<_>, Vec<_>) = stages.iter().partition(|&&id| plan[id].exclusive);
    let mut groups = Vec::new();
    let mut first = 0;
    while let Some(end) = shared.iter().map(|&id| plan[id].tasks).min() {
        groups.push(group(plan, shared.clone(), first..end));
        shared.retain(|&id| plan[id].tasks > end);
        first = end;
    }
    groups.extend(exclusive.into_iter().map(|id| group(plan, vec![id], 0..plan[id].tasks)));
    groups
}

fn group(plan: &Plan, stages: Vec<StageId>, tasks: Range<u32>) -> SlotGroup {
    let needs = || stages.iter().map(|&id| plan[id].resources);
    let vcores = needs().map(|need| need.vcores).max().unwrap_or(0);
    SlotGroup { each: Resources { vcores, ..needs().sum() }, stages, tasks }
}
