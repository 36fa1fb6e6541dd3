//! How a job's stages are tied to each other, and which of them are admitted together.

use std::collections::BTreeSet;
use std::sync::Arc;

use gangway_common::StageId;
use gangway_common::plan::{Plan, regions};

#[derive(Default)]
struct Links {
    downstream: Vec<StageId>,
    /// The stages whose tasks its own can follow one by one, in order, and those that can follow it so.
    trailed: Vec<StageId>,
    trailing: Vec<StageId>,
    followers: Vec<StageId>,
    /// The stages of its gang, or `None` if it runs task by task.
    gang: Option<Arc<[StageId]>>,
    fell_back: bool,
}

pub(crate) struct Graph {
    stages: Vec<Links>,
}

impl Graph {
    pub fn new(plan: &Plan) -> Graph {
        let link = |downstream| Links { downstream, ..Links::default() };
        let mut stages: Vec<_> = plan.downstream().into_iter().map(link).collect();
        for region in regions(plan).into_iter().filter(|region| region.gang) {
            let members: Arc<[StageId]> = region.stages.into();
            for member in members.iter() {
                stages[member.index()].gang = Some(members.clone());
            }
        }
        for id in plan.stage_ids() {
            let after_each: BTreeSet<_> = plan[id].after_each.iter().copied().collect();
            for earlier in after_each.into_iter().filter(|&earlier| plan[id].trails(earlier)) {
                stages[id.index()].trailed.push(earlier);
                stages[earlier.index()].trailing.push(id);
            }
            if let Some(first) = plan[id].follows {
                stages[first.index()].followers.push(id);
            }
        }
        Graph { stages }
    }

    pub fn is_gang(&self, stage: StageId) -> bool {
        self.stages[stage.index()].gang.is_some()
    }

    /// The stages that are admitted together with `stage`. The first leads them.
    pub fn region(&self, stage: StageId) -> Arc<[StageId]> {
        self.stages[stage.index()].gang.clone().unwrap_or_else(|| Arc::new([stage]))
    }

    pub fn leader(&self, stage: StageId) -> StageId {
        self.stages[stage.index()].gang.as_ref().map_or(stage, |members| members[0])
    }

    pub fn same_region(&self, one: StageId, other: StageId) -> bool {
        self.leader(one) == self.leader(other)
    }

    /// The stages that read this one or come after it.
    pub fn downstream(&self, stage: StageId) -> &[StageId] {
        &self.stages[stage.index()].downstream
    }

    /// The stages that have the items of `first`, itself among them.
    pub fn followers(&self, first: StageId) -> &[StageId] {
        &self.stages[first.index()].followers
    }

    /// Whether `later`, which is downstream of `earlier`, waits for the whole of it.
    pub fn is_prerequisite(&self, earlier: StageId, later: StageId) -> bool {
        let trails =
            !self.is_gang(later) && self.stages[later.index()].trailed.binary_search(&earlier).is_ok();
        !self.same_region(earlier, later) && !trails
    }

    /// The stages of which each task of `later` waits only for its own task.
    pub fn trailed(&self, later: StageId) -> impl Iterator<Item = StageId> {
        self.stages[later.index()].trailed.iter().copied().filter(move |_| !self.is_gang(later))
    }

    /// The stages whose tasks each wait only for their own task of `earlier`.
    pub fn trailing(&self, earlier: StageId) -> impl Iterator<Item = StageId> {
        self.stages[earlier.index()].trailing.iter().copied().filter(|&later| !self.is_gang(later))
    }

    /// Breaks up the region of `stage`. A `gang` stage stays a gang by itself.
    pub fn fall_back(&mut self, stage: StageId, plan: &Plan) {
        for &member in self.region(stage).iter() {
            let links = &mut self.stages[member.index()];
            (links.gang, links.fell_back) = (plan[member].gang.then(|| Arc::from([member])), true);
        }
    }

    pub fn has_fallen_back(&self, stage: StageId) -> bool {
        self.stages[stage.index()].fell_back
    }
}
