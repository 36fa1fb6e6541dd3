//! The order in which the blocking tasks of one priority are tried, and which of them others pass.

use fixedbitset::FixedBitSet;

use super::blocking_queue::BlockingQueue;
use super::heads::Head;
use crate::inventory::Inventory;
use crate::request::{Decision, TaskRequest, WorkId};
use crate::resources::Resources;

/// Offers each free vcore to the job that has the fewest. After each visit, say what came of it.
pub(crate) struct TaskWalk {
    /// The head that was visited last, or from which to look for the next.
    cursor: Head,
    /// Work that was next in line, but found no room.
    too_large: Vec<(WorkId, TaskRequest)>,
}

impl TaskWalk {
    pub fn new(priority: i32) -> TaskWalk {
        TaskWalk { cursor: Head::first_of(priority), too_large: Vec::new() }
    }

    /// Leaves out work that may use no free vcore, or none of the kinds that are `worth_trying`.
    pub fn next(
        &mut self,
        queue: &BlockingQueue,
        inventory: &Inventory,
        worth_trying: &FixedBitSet,
    ) -> Option<(WorkId, TaskRequest)> {
        if inventory.executors().free_vcores() == 0 {
            return None;
        }
        let (head, _) = queue.lines().heads().starting_at(self.cursor).find(|&(_, rules)| {
            let eligible = inventory.kinds().eligible(rules);
            !eligible.is_disjoint(inventory.executors().kinds_with_free())
                && !eligible.is_disjoint(worth_trying)
        })?;
        self.cursor = head;
        queue.lines().work_of(head)
    }

    pub fn found_no_room(&mut self, work: WorkId, request: TaskRequest) {
        // No task is smaller than one vcore, so none can pass it.
        if request.each != Resources::vcores(1) {
            self.too_large.push((work, request));
        }
        self.cursor.line += 1;
    }

    pub fn started(&mut self, queue: &BlockingQueue) {
        // A job that is nearly done can move forward by being served.
        if let Some(place) = queue.place_of(self.cursor.place.job) {
            self.cursor.place = self.cursor.place.min(place);
        }
        self.cursor.line = 0;
    }

    /// The work that could starve because of these decisions: a large task that smaller work has passed,
    /// or one whose own part of the cluster has gone to a gang, since turns go by the whole cluster.
    pub fn passed_over(
        self,
        decisions: &[Decision],
        queue: &BlockingQueue,
        inventory: &Inventory,
    ) -> Vec<(WorkId, TaskRequest)> {
        let (kinds, mut waiting) = (inventory.kinds(), self.too_large);
        if kinds.count() > 1
            && decisions.iter().any(|decision| matches!(decision, Decision::StartGang { .. }))
        {
            let heads = queue.lines().heads().starting_at(Head::first_of(self.cursor.priority));
            let confined = heads.filter(|&(_, rules)| kinds.eligible(rules).count_ones(..) < kinds.count());
            waiting.extend(confined.filter_map(|(head, _)| queue.lines().work_of(head)));
        }
        waiting.retain(|(work, request)| {
            let still_waits = queue.get(*work).is_some_and(|tasks| tasks.waiting() > 0);
            still_waits && decisions.iter().any(|decision| passes(decision, request, inventory))
        });
        waiting
    }
}

/// Whether a decision gives smaller work, or a gang, an executor that the waiting task may use.
fn passes(decision: &Decision, waiting: &TaskRequest, inventory: &Inventory) -> bool {
    let is_eligible = |executor| inventory.is_eligible(executor, waiting.rules);
    match decision {
        &Decision::StartTask { grant, executor, .. } => {
            !inventory[grant].request().each.covers(waiting.each) && is_eligible(executor)
        }
        Decision::StartGang { shares, .. } => shares.iter().any(|share| is_eligible(share.executor)),
        _ => false,
    }
}
