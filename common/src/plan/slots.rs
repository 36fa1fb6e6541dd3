//! Folds a gang's tasks into slots, so that it needs its widest stage and not their sum.

use std::ops::Range;

use super::Plan;
use crate::{Amounts, StageId};

/// Slots that are alike. Together they hold the `tasks` of every stage, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlotGroup {
    pub stages: Vec<StageId>,
    pub tasks: Range<u32>,
    /// If set, a slot has this many tasks and an executor of its own. Otherwise it has one of each stage.
    pub per_executor: Option<u32>,
    /// What one task of each stage takes.
    pub each: Amounts,
}

pub fn slots(plan: &Plan, stages: &[StageId]) -> Vec<SlotGroup> {
    let (alone, mut left): (Vec<StageId>, Vec<StageId>) =
        stages.iter().partition(|&&id| plan[id].exclusive || plan[id].tasks_per_executor.is_some());
    let mut groups = Vec::new();
    while let Some(rules) = left.first().map(|&id| &plan[id].rules) {
        let mut shared: Vec<_> = left.extract_if(.., |&mut id| plan[id].rules == *rules).collect();
        let mut first = 0;
        while let Some(end) = shared.iter().map(|&id| plan[id].tasks).min() {
            groups.push(group(plan, shared.clone(), first..end));
            shared.retain(|&id| plan[id].tasks > end);
            first = end;
        }
    }
    groups.extend(alone.into_iter().map(|id| group(plan, vec![id], 0..plan[id].tasks)));
    groups
}

fn group(plan: &Plan, stages: Vec<StageId>, tasks: Range<u32>) -> SlotGroup {
    let (needs, mut each) = (stages.iter().map(|&id| &plan[id].resources), Amounts::default());
    needs.clone().for_each(|need| each.add(need, 1));
    each.vcores = needs.map(|need| need.vcores).max().unwrap_or(0);
    SlotGroup { each, per_executor: plan[stages[0]].tasks_per_executor, stages, tasks }
}
