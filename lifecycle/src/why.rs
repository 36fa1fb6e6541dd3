//! Why each part of a job is not running.

use std::collections::BTreeSet;

use gangway_admission::{Explanation, Prospect, Wait};
use gangway_common::placement::Exclusion;
use gangway_common::questions::Question;
use gangway_common::{ExecutorId, StageId, Time};

use crate::attempt::Kind;
use crate::gang::Phase;
use crate::queueing::{can_fall_back, work};
use crate::{Cluster, Job, Pool};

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

impl Cluster {
    pub fn why(&self, job: &Job) -> Vec<Waiting> {
        let whole = |reason| Waiting { stages: Vec::new(), reason };
        if job.finished_at.is_some() {
            return Vec::new();
        }
        if let Some(until) = self.recovery.gathers_until(self.now) {
            return vec![whole(Reason::Recovering(self.recovery.awaited().collect(), until))];
        }
        let silent = self.executors_of(job).into_iter().filter(|id| !self.executors[id].is_answering());
        let mut waits: Vec<_> =
            silent.map(|id| whole(Reason::ExecutorSilent(id, self.gives_up_at(id)))).collect();
        let awaited = self.recovery.awaited_for(job.id);
        let until = awaited.iter().map(|&id| self.gives_up_at(id)).max();
        waits.extend(until.map(|until| whole(Reason::Recovering(awaited, until))));
        if job.ending.is_some() {
            waits.push(whole(Reason::Stopping));
            return waits;
        }
        for leader in job.plan.stage_ids().filter(|&stage| {
            job.leader(stage) == stage && !job.region(stage).iter().all(|&member| job.is_complete(member))
        }) {
            let paused = Some(self.paused_tasks(job, leader)).filter(|&tasks| tasks > 0).map(Reason::Paused);
            let reasons = paused.into_iter().chain(self.why_region(job, leader));
            waits.extend(reasons.map(|reason| Waiting { stages: job.region(leader).to_vec(), reason }));
            if waits.len() >= MOST_REASONS {
                break;
            }
        }
        waits
    }

    pub fn why_region(&self, job: &Job, leader: StageId) -> Option<Reason> {
        let region = job.region(leader);
        if let Some(explanation) = self.admission.why(work(job.id, leader)) {
            return Some(self.queued(job, leader, explanation));
        }
        if let Some(Kind::Gang(gang)) = job[leader].running.values().next().map(|id| &self.attempts[id].kind)
        {
            let Phase::Preparing { awaited, .. } = &gang.phase else { return None };
            return Some(Reason::Starting(awaited.iter().copied().collect()));
        }
        let prerequisites = region.iter().flat_map(|&stage| job.prerequisites(stage));
        let unsettled: BTreeSet<_> = prerequisites.filter(|&earlier| !job.is_complete(earlier)).collect();
        let question = region.iter().filter_map(|&stage| Some((job.open_question(stage)?, stage))).min();
        match (job[leader].waiting_count, question) {
            (1.., _) if !unsettled.is_empty() => Some(Reason::Upstream(unsettled.into_iter().collect())),
            (1.., Some((question, stage))) | (_, Some((question @ Question::Manifest, stage))) => {
                let impossible = self
                    .admission
                    .why_impossible(&[self.task_request(job, stage).one_slot()])
                    .filter(|_| !self.questions.is_asked(job.id, stage));
                Some(
                    impossible.map_or(Reason::Asking(question), |explanation| {
                        self.queued(job, leader, explanation)
                    }),
                )
            }
            (1.., None) => job.plan[leader].max_parallel.map(Reason::AtMost),
            (0, _) => (!job[leader].held.is_empty()).then(|| Reason::Trailing(job.trailed(leader).collect())),
        }
    }

    fn queued(&self, job: &Job, leader: StageId, explanation: Explanation) -> Reason {
        let (gang, slots) = (job[leader].is_gang(), self.slots_to_start(job, leader));
        let at_most = |pool: &Pool| {
            pool.settings.max_executors.saturating_sub(pool.executors().filter(|id| self.executors[id].is_available()).count() as u32)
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
            can_fall_back: gang && can_fall_back(&job.plan, &job.region(leader)),
            pools,
            shunned: self.blame.shunned(job.id, leader),
        }
    }
}

/// A job can have many thousands of stages, and the first reasons are the ones that matter.
const MOST_REASONS: usize = 50;
