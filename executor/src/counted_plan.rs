//! A job's plan, with the counts of tasks that were found after it was sent.

use std::ops::Index;
use std::sync::{Arc, OnceLock};

use gangway_common::StageId;
use gangway_common::plan::{Plan, Stage};

/// Running tasks share it, so a count is laid over its stage. A copy would cost as much as all stages.
pub struct CountedPlan {
    sent: Arc<Plan>,
    counted: Vec<OnceLock<Box<Stage>>>,
}

impl CountedPlan {
    pub fn new(sent: Arc<Plan>) -> CountedPlan {
        CountedPlan { counted: vec![OnceLock::new(); sent.stages.len()], sent }
    }

    /// A stage's count is found only once.
    pub fn set_count(&self, stage: StageId, tasks: u32) {
        self.counted[stage.index()].get_or_init(|| Box::new(Stage { tasks, ..self.sent[stage].clone() }));
    }

    /// For all but counts of tasks.
    pub fn uncounted(&self) -> &Plan {
        &self.sent
    }
}

impl Index<StageId> for CountedPlan {
    type Output = Stage;

    fn index(&self, stage: StageId) -> &Stage {
        self.counted[stage.index()].get().map_or(&self.sent[stage], Box::as_ref)
    }
}
