//! The one place that says what must be looked at again when a job changes.
//!
//! Whatever is missing here waits for ever. So the fault simulation looks at everything after each step, and
//! fails if that finds something to do.

use gangway_common::{StageId, TaskId};

use super::job::Job;
use super::task::TaskState;
use crate::agenda::{Agenda, Consequence};
use crate::record::{Record, Verdict};

/// For a record that has been applied. `also` are the stages that it changed without naming them.
pub(super) fn after_record(job: &Job, record: &Record, also: &[StageId], agenda: &mut Agenda) {
    mark(job, also, agenda);
    match *record {
        Record::Submitted { .. } | Record::Retried { .. } => mark_all(job, agenda),
        Record::Stopping(_) => {
            mark_all(job, agenda);
            agenda.announce(Consequence::JobStopping(job.id()));
        }
        Record::TaskEnded { task: TaskId { stage, .. }, ref verdict, .. } => {
            let is_trailed = job.graph().trailing(stage).next().is_some();
            // Most ends are plain successes among many, which change nothing for any other task.
            let is_plain = matches!(verdict, Verdict::Succeeded { .. }) && job.is_active();
            if !is_plain || is_trailed || job[stage].is_settled() {
                // What this makes ready must not start on the strength of a result that could be lost.
                agenda.hold_orders();
                mark(job, &[stage], agenda);
            }
            if is_trailed {
                mark(job, job.graph().downstream(stage), agenda);
            }
        }
        Record::Reset { task: TaskId { stage, index }, .. } => {
            mark(job, &[stage], agenda);
            mark(job, job.graph().downstream(stage), agenda);
            if let Some(current) = job[stage].running().get(&index) {
                agenda.announce(Consequence::AttemptDoomed(current.attempt));
            }
        }
        Record::OutputGone { stage, .. } => mark(job, job.graph().downstream(stage), agenda),
        Record::Answered { stage, .. } | Record::Refused { stage, .. } => mark(job, &[stage], agenda),
        Record::AnswersOutdated(stage) => {
            mark(job, &[stage], agenda);
            agenda.announce(Consequence::AnswersOutdated(job.id(), stage));
        }
        Record::Started(_)
        | Record::Dispatched { .. }
        | Record::Entrusted { .. }
        | Record::GangStarted { .. }
        | Record::MemberEnded { .. }
        | Record::GangEnded(_)
        | Record::Paused { .. }
        | Record::Used { .. }
        | Record::FellBack(_)
        | Record::Moved { .. }
        | Record::Delivered(_)
        | Record::Finished(_) => {}
    }
}

/// For a task that has ceased to run, with or without a verdict.
pub(super) fn after_running(job: &Job, TaskId { stage, index }: TaskId, agenda: &mut Agenda) {
    let lets_another_start =
        job[stage].task(index).state != TaskState::Succeeded || job.plan()[stage].max_parallel.is_some();
    let may_finish_the_job = job[stage].is_settled() || !job.is_active();
    if lets_another_start || may_finish_the_job {
        mark(job, &[stage], agenda);
    }
}

/// For a stage that has nothing left to run. It is looked at again once its manifest, if any, is written.
pub(super) fn after_settling(job: &Job, stage: StageId, agenda: &mut Agenda) {
    if job.is_complete(stage) {
        for &later in job.graph().downstream(stage).iter().filter(|&&later| !job[later].is_settled()) {
            agenda.mark_changed(job.region_id(later));
        }
    }
}

pub(super) fn mark_all(job: &Job, agenda: &mut Agenda) {
    job.leaders().for_each(|leader| agenda.mark_changed(job.region_id(leader)));
}

fn mark(job: &Job, stages: &[StageId], agenda: &mut Agenda) {
    stages.iter().for_each(|&stage| agenda.mark_changed(job.region_id(stage)));
}
