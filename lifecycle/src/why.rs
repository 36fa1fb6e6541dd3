//! Why each part of a job is not running.

use std::collections::BTreeSet;

use gangway_admission::{Admission, Explanation, Prospect, Wait};
use gangway_common::placement::Exclusion;
use gangway_common::questions::Question;
use gangway_common::{ExecutorId, StageId, Time};

use crate::agenda::Agenda;
use crate::attempts::Attempts;
use crate::autoscale::Pool;
use crate::blame::Blame;
use crate::fleet::Fleet;
use crate::jobs::Job;
use crate::jobs::requests::{can_fall_back, slots_to_start, task_request};
use crate::questions::Questions;

/// A job can have many thousands of stages, and the first reasons are the ones that matter.
const MOST_REASONS: usize = 50;

#[derive(Clone, Debug, PartialEq)]
pub struct Waiting {
    /// Empty if the reason holds for the whole job.
    pub stages: Vec<StageId>,
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    /// It is ready, and waits to be admitted.
    Queued {
        explanation: Explanation,
        gang: bool,
        can_fall_back: bool,
        pools: Prospects,
        /// The executors that it keeps off, each with how it last failed there.
        shunned: Vec<(ExecutorId, String)>,
    },
    /// These stages must finish first.
    Upstream(Vec<StageId>),
    /// Its tasks wait for their own tasks of these stages.
    Trailing(Vec<StageId>),
    /// As many of its tasks run as `max_parallel` allows.
    AtMost(u32),
    /// An executor is at work on this.
    Asking(Question),
    /// Its gang is placed, and these executors have not accepted their shares yet.
    Starting(Vec<ExecutorId>),
    /// This many of its tasks are paused for a gang.
    Paused(u32),
    /// It has tasks on an executor that is not connected, which is given up at this time.
    ExecutorSilent(ExecutorId, Time),
    /// The scheduler has restarted, and waits until this time to hear from these executors.
    Recovering(Vec<ExecutorId>, Time),
    /// The job is ending, and some of its processes have not gone yet.
    Stopping,
}

/// What pools can do for some waiting work.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prospects {
    /// For each pool, what keeps the work off it.
    pub excluded: Vec<Option<Exclusion>>,
    /// Whether the work does not fit the cluster as it is, and will once pools have grown.
    pub awaits_growth: bool,
}

/// A look into every room that can hold a job up.
pub(crate) struct Inquiry<'a> {
    pub agenda: &'a Agenda,
    pub admission: &'a Admission,
    pub fleet: &'a Fleet,
    pub attempts: &'a Attempts,
    pub questions: &'a Questions,
    pub blame: &'a Blame,
    pub pools: &'a [Pool],
}

impl Inquiry<'_> {
    pub fn about_job(&self, job: &Job) -> Vec<Waiting> {
        let (whole, recovery) = (|reason| Waiting { stages: Vec::new(), reason }, self.fleet.recovery());
        if job.is_finished() {
            return Vec::new();
        }
        if let Some(until) = recovery.gathers_until(self.agenda.now()) {
            return vec![whole(Reason::Recovering(recovery.awaited().collect(), until))];
        }
        let gives_up_at = |id| self.fleet.executor(id).gives_up_at(self.agenda.settings().executor_timeout);
        let executors = self.attempts.executors_of(job.id()).into_iter();
        let silent = executors.filter(|&id| !self.fleet.executor(id).is_answering());
        let mut waits: Vec<_> = silent.map(|id| whole(Reason::ExecutorSilent(id, gives_up_at(id)))).collect();
        let awaited = recovery.awaited_for(job.id());
        if let Some(until) = awaited.iter().copied().map(gives_up_at).max() {
            waits.push(whole(Reason::Recovering(awaited, until)));
        }
        if !job.is_active() {
            waits.push(whole(Reason::Stopping));
            return waits;
        }
        let is_complete = |leader| job.region(leader).iter().all(|&stage| job.is_complete(stage));
        for leader in job.leaders().filter(|&leader| !is_complete(leader)) {
            let paused = Some(self.attempts.paused_tasks(job, leader)).filter(|&tasks| tasks > 0);
            let reasons = paused.map(Reason::Paused).into_iter().chain(self.about_region(job, leader));
            waits.extend(reasons.map(|reason| Waiting { stages: job.region(leader).to_vec(), reason }));
            if waits.len() >= MOST_REASONS {
                break;
            }
        }
        waits
    }

    pub fn about_region(&self, job: &Job, leader: StageId) -> Option<Reason> {
        if let Some(explanation) = self.admission.why(job.region_id(leader).into()) {
            return Some(self.queued(job, leader, explanation));
        }
        if job.is_gang(leader) && !job[leader].running().is_empty() {
            let awaited = self.attempts.awaited_by(job, leader)?;
            return Some(Reason::Starting(awaited.iter().copied().collect()));
        }
        let region = job.region(leader);
        let prerequisites = region.iter().flat_map(|&stage| job.prerequisites(stage));
        let unsettled: BTreeSet<_> = prerequisites.filter(|&earlier| !job.is_complete(earlier)).collect();
        let question = region.iter().filter_map(|&stage| Some((job.open_question(stage)?, stage))).min();
        match (job[leader].waiting(), question) {
            (1.., _) if !unsettled.is_empty() => Some(Reason::Upstream(unsettled.into_iter().collect())),
            (1.., Some((question, stage))) | (_, Some((question @ Question::Manifest, stage))) => {
                match self.admission.why_impossible(&[task_request(job, stage, self.admission).one_slot()]) {
                    Some(explanation) if !self.questions.is_asked(job.id(), stage) => {
                        Some(self.queued(job, leader, explanation))
                    }
                    _ => Some(Reason::Asking(question)),
                }
            }
            (1.., None) => job.plan()[leader].max_parallel.map(Reason::AtMost),
            (0, _) if job[leader].has_held_tasks() => {
                Some(Reason::Trailing(job.graph().trailed(leader).collect()))
            }
            (0, _) => None,
        }
    }

    fn queued(&self, job: &Job, leader: StageId, explanation: Explanation) -> Reason {
        let (gang, slots) = (job.is_gang(leader), slots_to_start(job, leader, self.admission));
        let at_most = |pool: &Pool| {
            let available = pool.executors().filter(|&id| self.fleet.executor(id).is_available());
            pool.settings().max_executors.saturating_sub(available.count() as u32)
        };
        let prospects: Vec<_> =
            self.pools.iter().map(|pool| Prospect { pending: 0, ..pool.prospect(at_most(pool)) }).collect();
        let cannot_fit = matches!(explanation.wait, Wait::NoExecutors | Wait::Impossible(_));
        let pools = Prospects {
            excluded: prospects
                .iter()
                .map(|prospect| self.admission.would_exclude(prospect, &slots))
                .collect(),
            awaits_growth: cannot_fit && self.admission.could_grow_to_fit(&prospects, &slots),
        };
        Reason::Queued {
            explanation,
            gang,
            can_fall_back: gang && can_fall_back(job.plan(), &job.region(leader)),
            pools,
            shunned: self.blame.shunned(job.region_id(leader)),
        }
    }
}
