//! Cuts a job into the parts that are admitted separately.

use super::{Mode, Plan};
use crate::StageId;

/// Stages that are admitted together: as one gang, or task by task if it is a lone blocking stage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    /// In file order.
    pub stages: Vec<StageId>,
    pub gang: bool,
}

/// The job's regions, in the order of their first stages.
pub fn regions(plan: &Plan) -> Vec<Region> {
    let pipelined = plan.mode == Mode::Pipelined;
    let mut seen = vec![false; plan.stages.len()];
    let mut regions = Vec::new();
    for first in plan.stage_ids() {
        let mut stages = Vec::new();
        let mut reached = vec![first];
        while let Some(id) = reached.pop() {
            if std::mem::replace(&mut seen[id.index()], true) {
                continue;
            }
            stages.push(id);
            if pipelined {
                let writers = plan[id].from.iter().filter(|edge| !edge.materialize);
                let readers = plan[id].readers.iter().filter(|&&reader| !plan.edge(reader).materialize);
                reached.extend(writers.map(|edge| edge.writer).chain(readers.map(|reader| reader.stage)));
            }
        }
        if !stages.is_empty() {
            stages.sort();
            regions.push(Region { stages, gang: pipelined || plan[first].gang });
        }
    }
    regions
}
