//! Puts the reasons for a wait into words, with what would help.

use gangway_admission::{Explanation, Wait};
use gangway_common::placement::Exclusion;
use gangway_common::questions::Question;
use gangway_common::units::{brief, count};
use gangway_common::{ExecutorId, JobId, StageId, Time};
use gangway_lifecycle::{Cluster, ExecutorState, Job, Prospects, Reason, Waiting};
use gangway_proto::time::to_timestamp;
use gangway_proto::v1::{self, WaitReason};

use super::{pools, shortfall, views};

const NAMED: usize = 5;
const MOST_EXCLUSIONS: usize = 20;
const ADD_EXECUTORS: &str = "add an executor: `gangway-executor --access executor.access`";
const MARK_PAUSABLE: &str = "tasks that are `pausable` or `restartable` make way for a gang at once";
const FALL_BACK: &str = "submit with `--fallback-after 30s` or `--mode blocking` to run it task by task";

pub fn explain(cluster: &Cluster, job: &Job) -> v1::Explanation {
    let words = Words { cluster, job };
    let waits = cluster.why(job).into_iter().map(|waiting| words.wait(waiting));
    v1::Explanation { job: Some(views::job(cluster, job)), waits: waits.collect() }
}

/// Why one region waits, in words.
pub fn summary(cluster: &Cluster, job: &Job, leader: StageId) -> Option<String> {
    let waiting = Waiting { stages: Vec::new(), reason: cluster.why_region(job, leader)? };
    Some(Words { cluster, job }.wait(waiting).summary)
}

/// "stage `a`", or "stages `a`, `b`".
pub fn name_stages(names: &[String]) -> String {
    let list = list(names.iter().map(|name| format!("`{name}`")));
    if names.len() == 1 { format!("stage {list}") } else { format!("stages {list}") }
}

fn list(items: impl ExactSizeIterator<Item = String>) -> String {
    let more = items.len().saturating_sub(NAMED);
    let named = items.take(NAMED).collect::<Vec<_>>().join(", ");
    if more == 0 { named } else { format!("{named} and {more} more") }
}

struct Words<'a> {
    cluster: &'a Cluster,
    job: &'a Job,
}

impl Words<'_> {
    fn wait(&self, Waiting { stages, reason }: Waiting) -> v1::Wait {
        let plain =
            |reason: WaitReason, summary| v1::Wait { reason: reason.into(), summary, ..v1::Wait::default() };
        let wait = match reason {
            Reason::Queued { explanation, gang, can_fall_back, pools, shunned } => {
                self.with_pools(self.queued(explanation, gang, can_fall_back, &shunned), &pools)
            }
            Reason::Upstream(earlier) => plain(
                WaitReason::Upstream,
                format!("waiting for {} to finish", name_stages(&self.names(&earlier))),
            ),
            Reason::Trailing(earlier) => plain(
                WaitReason::Upstream,
                format!("each task is waiting for its own task of {}", name_stages(&self.names(&earlier))),
            ),
            Reason::AtMost(tasks) => plain(
                WaitReason::MaxParallel,
                format!("`max_parallel` allows {} at a time", count(tasks, "task")),
            ),
            Reason::Asking(question) => {
                let (reason, doing) = match question {
                    Question::Artifacts => (WaitReason::ResolvingInput, "fetching its `artifacts`"),
                    Question::Items => (WaitReason::ResolvingInput, "listing the items of `each`"),
                    Question::Input => (WaitReason::ResolvingInput, "going through the files of `input`"),
                    Question::Output => (WaitReason::ResolvingInput, "readying its `output`"),
                    Question::Manifest => {
                        (WaitReason::WritingManifest, "writing the manifest of its `output`")
                    }
                };
                plain(reason, format!("an executor is {doing}"))
            }
            Reason::Starting(executors) => plain(
                WaitReason::Starting,
                format!(
                    "placed, and waiting for {} to fetch what it needs and accept it",
                    self.executors(&executors)
                ),
            ),
            Reason::Paused(tasks) => plain(
                WaitReason::Paused,
                format!(
                    "{} paused for a gang; each continues when its executor has a free vcore",
                    count(tasks, "task")
                ),
            ),
            Reason::ExecutorSilent(executor, given_up_at) => plain(
                WaitReason::ExecutorSilent,
                format!(
                    "executor {} is disconnected; unless it returns within {}, its tasks are given up and run again",
                    self.executors(&[executor]),
                    self.until(given_up_at)
                ),
            ),
            Reason::Recovering(executors, until) => plain(
                WaitReason::Recovering,
                format!(
                    "the scheduler has restarted, and waits up to {} more to hear what is running on {}",
                    self.until(until),
                    self.executors(&executors)
                ),
            ),
            Reason::Stopping => plain(
                WaitReason::Stopping,
                "the job is ending, and some of its processes have not gone yet".into(),
            ),
        };
        v1::Wait { stages: self.names(&stages), ..wait }
    }

    fn with_pools(&self, mut wait: v1::Wait, prospects: &Prospects) -> v1::Wait {
        let all = self.cluster.pools().iter().zip(&prospects.excluded);
        wait.pools = all
            .map(|(pool, exclusion)| pools::describe(pool, exclusion.as_ref(), self.cluster.now()))
            .collect();
        if prospects.awaits_growth {
            wait.set_reason(WaitReason::Growing);
            (wait.summary, wait.advice) =
                ("it needs more executors, which pools are adding".into(), Vec::new());
        } else if !wait.pools.is_empty()
            && matches!(wait.reason(), WaitReason::NoExecutors | WaitReason::Impossible)
        {
            wait.set_reason(WaitReason::Impossible);
            wait.summary = "it cannot fit even with every pool at its maximum, so it holds nothing".into();
            wait.advice.insert(0, "ask for less, or change a pool's `max_executors`, size or taints".into());
        }
        wait
    }

    fn queued(
        &self,
        explanation: Explanation,
        gang: bool,
        can_fall_back: bool,
        shunned: &[(ExecutorId, String)],
    ) -> v1::Wait {
        let Explanation { wait, ahead, holders, estimated_start, excluded } = explanation;
        let (reason, summary) = self.summary(&wait, gang);
        let mut advice = Vec::new();
        match wait {
            Wait::Impossible(ref lack) if lack.eligible_executors == 0 => {} Wait::Impossible(_) => advice.push("ask for fewer tasks at once, or for smaller ones".to_owned()),
            Wait::Stalled => advice.extend(holders.first().map(|(job, _)| format!("end what is in the way: `gangway cancel {job}`"))),
            Wait::Queued { .. } | Wait::Draining { .. } => advice.push(MARK_PAUSABLE.to_owned()),
            Wait::Behind { .. } => advice.push("a short `time_limit` lets a gang borrow reserved vcores, and a higher `priority` goes first".to_owned()),
            Wait::Reserved { .. } => advice.push("tasks that are `pausable`, `restartable` or have a short `time_limit` may borrow reserved vcores".to_owned()),
            Wait::NoExecutors | Wait::MakingWay | Wait::BlockingTurn { .. } | Wait::Busy => {}
        }
        if excluded.keys().any(|exclusion| matches!(exclusion, Exclusion::Taint(_))) {
            advice.push(
                "add `tolerations` to the job, or take a taint off with `gangway taint EXECUTOR KEY-`"
                    .to_owned(),
            );
        }
        let exclusion = |(cause, executors): (Exclusion, Vec<ExecutorId>)| v1::Exclusion {
            cause: match shunned
                .iter()
                .find(|(id, _)| cause == Exclusion::FailedThere && executors.contains(id))
            {
                Some((_, failure)) => format!("{cause} ({failure:.500})"),
                None => cause.to_string(),
            },
            count: executors.len() as u32,
            executors: executors.iter().take(NAMED).map(|&id| self.cluster.fleet().name(id)).collect(),
        };
        if can_fall_back && self.job.plan().fallback_after.is_none() && wait != Wait::NoExecutors {
            advice.push(FALL_BACK.to_owned());
        }
        let absent = |&id: &ExecutorId| self.cluster.executor_state(id) != ExecutorState::Ready;
        let absent: Vec<_> = self.cluster.fleet().listed().into_iter().filter(absent).collect();
        if !absent.is_empty() {
            let names = list(absent.iter().map(|&id| self.absentee(id)));
            advice
                .push(format!("not counted, since they take no work now: {names}; see `gangway executors`"));
        }
        advice.push(ADD_EXECUTORS.to_owned());
        v1::Wait {
            stages: Vec::new(),
            reason: reason.into(),
            summary,
            place: (!matches!(wait, Wait::NoExecutors | Wait::Impossible(_))).then_some(ahead as u32 + 1),
            missing_vcores: match wait {
                Wait::Queued { missing, .. } | Wait::Draining { missing } => Some(missing),
                Wait::Impossible(lack) => {
                    lack.needs.vcores.checked_sub(lack.cluster.vcores).filter(|&vcores| vcores > 0)
                }
                _ => None,
            },
            holders: holders
                .into_iter()
                .take(NAMED)
                .map(|(job, vcores)| views::holder(self.cluster, job, vcores))
                .collect(),
            estimated_start: estimated_start.map(to_timestamp),
            advice,
            pools: Vec::new(),
            excluded: excluded.into_iter().take(MOST_EXCLUSIONS).map(exclusion).collect(),
        }
    }

    fn summary(&self, wait: &Wait, gang: bool) -> (WaitReason, String) {
        match *wait {
            Wait::NoExecutors => (WaitReason::NoExecutors, self.no_executors()),
            Wait::Impossible(ref shortfall) => (
                WaitReason::Impossible,
                format!(
                    "it cannot fit even an idle cluster, so it holds nothing: {}",
                    shortfall::describe(shortfall, gang)
                ),
            ),
            Wait::Queued { missing, reserves_at } => {
                let short = (missing > 0).then(|| count(missing, "vcore"));
                let reserves =
                    reserves_at.map(|at| format!("; in {} it reserves what it needs", self.until(at)));
                (
                    WaitReason::Queued,
                    format!(
                        "it is short of {}{}",
                        short.unwrap_or("room on the right executors".into()),
                        reserves.unwrap_or_default()
                    ),
                )
            }
            Wait::Behind { holder } => (
                WaitReason::Behind,
                format!("{} is ahead of it, and has reserved what it could use", self.name(holder.job)),
            ),
            Wait::Draining { missing } => (
                WaitReason::Draining,
                format!("what it needs is reserved and draining: {missing} vcores or devices are still busy"),
            ),
            Wait::MakingWay => {
                (WaitReason::MakingWay, "restartable tasks are being ended to make way for it".into())
            }
            Wait::Stalled => (
                WaitReason::Stalled,
                "its drain stalled behind tasks that do not end, so the idle vcores went back to work; it \
                 reserves again when one of those tasks ends"
                    .into(),
            ),
            Wait::BlockingTurn { until } => {
                let left = until.map(|at| format!(", for about {} more", self.until(at))).unwrap_or_default();
                (
                    WaitReason::BlockingTurn,
                    format!("gangs have kept blocking work out for long, so that has a turn{left}"),
                )
            }
            Wait::Busy => (WaitReason::Busy, "no executor has room for another of its tasks".into()),
            Wait::Reserved { holder } => (
                WaitReason::Reserved,
                format!("the free vcores are reserved for the gang of {}", self.name(holder.job)),
            ),
        }
    }

    fn no_executors(&self) -> String {
        match self.cluster.fleet().ids().collect::<Vec<_>>() {
            all if all.is_empty() => "no executor is connected and taking work".into(),
            all => format!("no executor is taking work: {}", list(all.iter().map(|&id| self.absentee(id)))),
        }
    }

    /// An executor that takes no work, and why.
    fn absentee(&self, id: ExecutorId) -> String {
        let reason =
            views::executor_reason(self.cluster, id).map(|reason| format!(": {reason}")).unwrap_or_default();
        format!("{} ({}{reason})", self.cluster.fleet().name(id), views::executor_state(self.cluster, id))
    }

    fn name(&self, job: JobId) -> String {
        format!("job {job} ({})", views::holder(self.cluster, job, 0).name)
    }

    fn names(&self, stages: &[StageId]) -> Vec<String> {
        stages.iter().map(|&stage| self.job.plan()[stage].name.clone()).collect()
    }

    fn executors(&self, executors: &[ExecutorId]) -> String {
        list(executors.iter().map(|&id| self.cluster.fleet().name(id)))
    }

    fn until(&self, time: Time) -> String {
        brief(time - self.cluster.now())
    }
}
