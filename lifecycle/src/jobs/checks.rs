//! What a job must pass: when it is submitted, and again when its files have decided its size.

use std::collections::BTreeSet;

use gangway_admission::{Admission, Explanation, NAMES};
use gangway_common::job_file::{check_job_size, check_region_size};
use gangway_common::plan::Plan;
use gangway_common::questions::Answer;
use gangway_common::{JobId, StageId, limits};

use super::job::Job;
use super::requests::{can_fall_back, gang_slots, task_request};

#[derive(Debug, PartialEq)]
pub enum SubmitError {
    /// The key was used for a job that is not the same.
    KeyTaken(JobId),
    /// The cluster has a fixed size, and these stages could never run on it.
    CannotFit {
        stages: Vec<String>,
        gang: bool,
        can_fall_back: bool,
        explanation: Explanation,
    },
    TooManyNames,
}

impl SubmitError {
    pub const TOO_MANY_NAMES: &str =
        "the jobs that have not finished may ask for at most 12 different named resources";
}

const _: () = assert!(NAMES == 12, "the message above gives the number");

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RetryError {
    #[error("it has not finished; wait for it or cancel it first")]
    Unfinished,
    #[error("it succeeded, so there is nothing to run again")]
    Succeeded,
    #[error("it was set aside, so what is known of it cannot be trusted; submit it again")]
    SetAside,
    #[error("{}", SubmitError::TOO_MANY_NAMES)]
    TooManyNames,
}

/// A retry can have changed the stored plan's limits, and its items its counts, so those are not compared.
pub(super) fn is_same_job(stored: &Plan, mut new: Plan) -> bool {
    for ((id, known), stage) in stored.stage_ids().zip(&stored.stages).zip(&mut new.stages) {
        (stage.resources.memory, stage.time_limit) = (known.resources.memory, known.time_limit);
        if stored.has_open_count(id) {
            stage.tasks = known.tasks;
        }
    }
    *stored == new
}

/// Whether the region could run on the executors that there are, if they were idle.
pub(super) fn check_fit(job: &Job, leader: StageId, admission: &Admission) -> Result<(), SubmitError> {
    let (plan, region) = (job.plan(), job.region(leader));
    let check = |stages: &[_], gang: bool| {
        let slots = if gang {
            gang_slots(job, stages, admission)
        } else {
            vec![task_request(job, stages[0], admission).one_slot()]
        };
        let Some(explanation) = admission.why_impossible(&slots) else { return Ok(()) };
        Err(SubmitError::CannotFit {
            stages: stages.iter().map(|&stage| plan[stage].name.clone()).collect(),
            gang,
            can_fall_back: gang && can_fall_back(plan, stages),
            explanation,
        })
    };
    region.iter().try_for_each(|&stage| check(&[stage], plan[stage].gang))?;
    if job.is_gang(leader) && plan.fallback_after.is_none() { check(&region, true) } else { Ok(()) }
}

/// `fixed` is the cluster, if it cannot grow. The job is left as it was.
pub(super) fn check_answer(
    job: &mut Job,
    stage: StageId,
    answer: &Answer,
    fixed: Option<&Admission>,
) -> Result<(), String> {
    let name = &job.plan()[stage].name;
    if job.list_bytes_with(stage, answer) > limits::LISTS_BYTES {
        return Err(format!(
            "stage `{name}`: the items and the names of input files of one job may total at most {} MiB",
            limits::LISTS_BYTES >> 20
        ));
    }
    let Answer::Items(items) = answer else { return Ok(()) };
    match job.items(stage) {
        Some(known) if *known == **items => Ok(()),
        Some(_) => Err(format!(
            "stage `{name}` has other items now that an earlier stage has had to run again; submit the job again"
        )),
        None => {
            // Tried on the plan itself, since a copy would cost as much as all its stages.
            let before = job.plan()[stage].tasks;
            job.set_count(stage, items.len() as u32);
            let checked = check_counts(job, stage, fixed);
            job.set_count(stage, before);
            checked
        }
    }
}

/// For a plan that has just been given the count of `first`.
fn check_counts(job: &Job, first: StageId, fixed: Option<&Admission>) -> Result<(), String> {
    let plan = job.plan();
    let at_stage = |(stage, cause): (StageId, String)| format!("stage `{}`: {cause}", plan[stage].name);
    check_job_size(job.task_count()).map_err(|cause| at_stage((first, cause)))?;
    let is_open = |stage| job.is_uncounted(stage) && plan[stage].follows != Some(first);
    let leaders: BTreeSet<_> = job.graph().followers(first).iter().map(|&stage| job.leader(stage)).collect();
    for leader in leaders {
        let region = job.region(leader);
        // Each region is checked with the last of its counts, which as a rule is that of its last stage.
        if region.iter().copied().rev().any(is_open) {
            continue;
        }
        check_region_size(plan, &region, job.is_gang(leader), is_open).map_err(at_stage)?;
        if fixed.is_some_and(|admission| check_fit(job, leader, admission).is_err()) {
            let (name, items) = (&plan[first].name, plan[first].tasks);
            return Err(format!("stage `{name}` has {items} items, too many to run at once on this cluster"));
        }
    }
    Ok(())
}
