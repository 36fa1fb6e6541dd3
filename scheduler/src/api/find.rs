//! Finds the job that a call names.

use gangway_common::JobId;
use gangway_lifecycle::Job;
use tonic::Status;

use crate::core::Core;

pub fn job_id(id: &str) -> Result<JobId, Status> {
    let not_an_id = |_| {
        Status::not_found(format!(
            "there is no job {id:.40}: jobs go by the numbers that `gangway jobs` lists"
        ))
    };
    id.parse().map(JobId).map_err(not_an_id)
}

pub fn find(core: &Core, id: JobId) -> Result<&Job, Status> {
    core.cluster.job(id).ok_or_else(|| match id {
        JobId(1..) if id <= core.cluster.last_job() => {
            Status::not_found(format!("job {id} is no longer kept"))
        }
        _ => Status::not_found(format!("there is no job {id}")),
    })
}
