//! Names a region: the stages of a job that are admitted together.

use std::ops::RangeInclusive;

use gangway_admission::WorkId;
use gangway_common::{JobId, StageId};

/// A blocking stage is a region by itself. A gang's region is named after its first stage, which leads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RegionId {
    pub job: JobId,
    pub leader: StageId,
}

impl RegionId {
    pub fn all_of(job: JobId) -> RangeInclusive<RegionId> {
        RegionId { job, leader: StageId(0) }..=RegionId { job, leader: StageId(u32::MAX) }
    }
}

impl From<RegionId> for WorkId {
    fn from(RegionId { job, leader }: RegionId) -> WorkId {
        WorkId { job, part: leader.0 }
    }
}

impl From<WorkId> for RegionId {
    fn from(WorkId { job, part }: WorkId) -> RegionId {
        RegionId { job, leader: StageId(part) }
    }
}
