//! Jobs and executors as the API shows them.

use gangway_common::placement::capabilities;
use gangway_common::plan::Mode;
use gangway_common::protocol::RestartStatus;
use gangway_common::units::brief;
use gangway_common::{ExecutorId, JobId};
use gangway_lifecycle::{Cluster, Ending, ExecutorState, Job, JobState};
use gangway_proto::time::to_timestamp;
use gangway_proto::v1;

pub fn job(cluster: &Cluster, job: &Job) -> v1::Job {
    #[cfg(debug_assertions)]
    crate::panics::trap::pass(format_args!("view"), Some(job.plan()));
    let stage = |id| {
        let (progress, paused) = (&job[id], cluster.attempts().paused_tasks(job, id));
        let ended = progress.succeeded() + progress.failed() + progress.skipped();
        v1::Stage {
            name: job.plan()[id].name.clone(),
            tasks: job.plan()[id].tasks,
            running: cluster.attempts().live_tasks(job, id) - paused,
            paused,
            succeeded: progress.succeeded(),
            failed: progress.failed(),
            skipped: progress.skipped(),
            cancelled: job.finished_at().map_or(0, |_| job.plan()[id].tasks.saturating_sub(ended)),
            gang: job.is_gang(id),
            fell_back: job.has_fallen_back(id),
            region: job.plan()[job.leader(id)].name.clone(),
            ready_at: job.ready_at(id).map(to_timestamp),
            vcores: job.plan()[id].resources.vcores,
            pausable: job.plan()[id].pausable,
            restartable: job.plan()[id].restartable,
            time_limit_seconds: job.plan()[id].time_limit.map(|limit| limit.as_secs_f64()),
            memory_bytes: job.plan()[id].resources.memory,
            resources: job.plan()[id].resources.named.clone(),
            uncounted: job.is_uncounted(id),
            peak_memory_bytes: u64::from(progress.peak_memory_kib()) << 10,
            cpu_seconds: seconds(progress.cpu_seconds()),
        }
    };
    v1::Job {
        id: job.id().to_string(),
        name: job.plan().name.clone(),
        state: job_state(job).into(),
        mode: match job.plan().mode {
            Mode::Blocking => v1::Mode::Blocking,
            Mode::Pipelined => v1::Mode::Pipelined,
        }
        .into(),
        priority: job.plan().priority,
        queued_at: Some(to_timestamp(job.queued_at())),
        started_at: job.started_at().map(to_timestamp),
        finished_at: job.finished_at().map(to_timestamp),
        num_executors: cluster.attempts().executors_of(job.id()).len() as u32,
        error: match job.ending() {
            Some(Ending::Failed(cause) | Ending::SetAside(cause)) => Some(cause.clone()),
            _ => None,
        },
        stages: job.plan().stage_ids().map(stage).collect(),
        failed_task: None,
    }
}

pub fn job_state(job: &Job) -> v1::JobState {
    match job.state() {
        JobState::Queued => v1::JobState::Queued,
        JobState::Running => v1::JobState::Running,
        JobState::Succeeded => v1::JobState::Succeeded,
        JobState::Failed => v1::JobState::Failed,
        JobState::Cancelled => v1::JobState::Cancelled,
    }
}

/// To the microsecond, which is what the kernel counts.
pub fn seconds(exact: f64) -> f64 {
    (exact * 1e6).round() / 1e6
}

pub fn holder(cluster: &Cluster, job: JobId, vcores: u32) -> v1::Holder {
    let name = cluster.job(job).map(|job| job.plan().name.clone()).unwrap_or_default();
    v1::Holder { job: job.to_string(), name, vcores }
}

pub fn executor_state(cluster: &Cluster, id: ExecutorId) -> v1::ExecutorState {
    match cluster.executor_state(id) {
        ExecutorState::Avoided => v1::ExecutorState::Avoided,
        ExecutorState::SetAside => v1::ExecutorState::SetAside,
        ExecutorState::Unhealthy => v1::ExecutorState::Unhealthy,
        ExecutorState::Down => v1::ExecutorState::Down,
        ExecutorState::Ready => v1::ExecutorState::Ready,
        ExecutorState::Emptying => v1::ExecutorState::Draining,
        ExecutorState::Emptied => v1::ExecutorState::Drained,
        ExecutorState::Disconnected => v1::ExecutorState::Disconnected,
    }
}

/// What is wrong with an executor, in words.
pub fn executor_reason(cluster: &Cluster, id: ExecutorId) -> Option<String> {
    let (stored, now) = (cluster.fleet().stored(id), cluster.now());
    if let Some(departure) = &stored.departure {
        let drained = if stored.cordoned { ", and is drained" } else { "" };
        return Some(format!("it {}, {} ago{drained}", departure.how, brief(now - departure.at)));
    }
    let Some(fault) = cluster.fleet().fault(id) else {
        return match cluster.fleet().restart_status(id) {
            Some(RestartStatus { waits_for: Some(what), .. }) => {
                Some(format!("its restart waits for {what}"))
            }
            _ if cluster.executor_usage(id).avoided => Some("it did not accept a gang in time".into()),
            // Whoever asked for it may have stopped listening.
            Some(RestartStatus { refusal: Some(cause), .. }) => {
                Some(format!("its last restart failed: {cause}"))
            }
            _ => None,
        };
    };
    let back =
        cluster.fleet().set_aside_until(id).map(|at| format!("; it is tried again in {}", brief(at - now)));
    Some(format!("{fault}{}", back.unwrap_or_default()))
}

pub fn executor(cluster: &Cluster, id: ExecutorId) -> v1::Executor {
    let (registration, usage) = (cluster.fleet().registration(id), cluster.executor_usage(id));
    let reserved_for = usage.reserved.map(|(gang, vcores)| holder(cluster, gang.job, vcores));
    v1::Executor {
        name: registration.name.clone(),
        state: executor_state(cluster, id).into(),
        address: registration.address.clone(),
        vcores: registration.capacity.vcores,
        used_vcores: usage.used.vcores,
        memory_bytes: registration.capacity.memory,
        used_memory_bytes: usage.used.memory,
        paused_tasks: usage.paused_tasks,
        reserved_vcores: reserved_for.as_ref().map_or(0, |holder| holder.vcores),
        reserved_for,
        labels: capabilities::other_labels(&registration.traits.labels),
        taints: registration.traits.taints.iter().map(ToString::to_string).collect(),
        resources: registration.capacity.named.clone(),
        used_resources: usage.used.named,
        pool: cluster.pool_of(&registration.name).map(|pool| cluster.pools()[pool].settings().name.clone()),
        reason: executor_reason(cluster, id),
        version: registration.version.clone(),
        protocol: registration.protocol,
        capabilities: registration.traits.capabilities().map(str::to_owned).collect(),
    }
}
