//! What each executor has been told, so that it is sent a plan, an address or a list only once.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gangway_common::plan::Partition;
use gangway_common::protocol::{GangLayout, Order};
use gangway_common::{ExecutorId, JobId, StageId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::agenda::Agenda;
use crate::fleet::Fleet;
use crate::jobs::{Job, Jobs};

#[derive(Default)]
struct Briefing {
    /// The unfinished jobs that the executor keeps anything for.
    hosted: BTreeSet<JobId>,
    /// What it has been sent on this connection.
    sent: FxHashMap<JobId, Sent>,
    peers: FxHashSet<ExecutorId>,
}

#[derive(Default)]
struct Sent {
    /// How many of the job's counted stages it has the counts of.
    counted: usize,
    answers: BTreeSet<StageId>,
    /// The version of each list of locations.
    outputs: BTreeMap<StageId, u32>,
}

#[derive(Default)]
pub(crate) struct Briefings {
    by_executor: FxHashMap<ExecutorId, Briefing>,
    hosts: FxHashMap<JobId, BTreeSet<ExecutorId>>,
}

impl Briefings {
    /// The executors that keep something for an unfinished job.
    pub fn hosts(&self, job: JobId) -> impl Iterator<Item = ExecutorId> {
        self.hosts.get(&job).into_iter().flatten().copied()
    }

    pub fn is_host(&self, executor: ExecutorId, job: JobId) -> bool {
        self.hosts.get(&job).is_some_and(|hosts| hosts.contains(&executor))
    }

    /// The unfinished jobs that the executor keeps something for.
    pub fn hosted(&self, executor: ExecutorId) -> impl Iterator<Item = JobId> {
        self.by_executor.get(&executor).into_iter().flat_map(|briefing| &briefing.hosted).copied()
    }

    /// For a new connection, on which nothing has been sent. The executor says which jobs it `keeps`.
    pub fn begin(&mut self, executor: ExecutorId, keeps: &[JobId], jobs: &Jobs, agenda: &mut Agenda) {
        let briefing = self.briefing(executor);
        briefing.sent.clear();
        briefing.peers.clear();
        for &id in keeps {
            match jobs.get(id) {
                Some(job) if !job.is_finished() => self.add_host(executor, id),
                Some(job) if job.shelvers().contains(&executor) => {
                    agenda.order(executor, Order::Shelve { job: id })
                }
                _ => agenda.order(executor, Order::Forget { job: id }),
            }
        }
    }

    /// Sends the job's plan, or the counts of tasks that have been found since it was sent.
    pub fn send_job(&mut self, executor: ExecutorId, job: &Job, agenda: &mut Agenda) {
        let (id, counted) = (job.id(), job.counted());
        let Some(sent) = self.briefing(executor).sent.get_mut(&id) else {
            self.briefing(executor).sent.insert(id, Sent { counted: counted.len(), ..Sent::default() });
            self.add_host(executor, id);
            return agenda.order(executor, Order::Job { job: id, plan: job.plan().clone() });
        };
        let news = &counted[std::mem::replace(&mut sent.counted, counted.len())..];
        if !news.is_empty() {
            let stages = news.iter().flat_map(|&first| job.graph().followers(first));
            let counts = stages.map(|&stage| (stage, job.plan()[stage].tasks)).collect();
            agenda.order(executor, Order::Counts { job: id, counts });
        }
    }

    /// Sends what has been found out about the stage's files, whether or not the executor has it.
    pub fn send_answers(&mut self, executor: ExecutorId, job: &Job, stage: StageId, agenda: &mut Agenda) {
        for answer in job.answers(stage).to_tell() {
            agenda.order(executor, Order::Tell { job: job.id(), stage, answer });
        }
    }

    /// Sends all that tasks of `stage` need, except where `forward` edges lead a blocking task.
    pub fn send_stage(
        &mut self,
        executor: ExecutorId,
        job: &Job,
        stage: StageId,
        fleet: &Fleet,
        agenda: &mut Agenda,
    ) {
        self.send_job(executor, job, agenda);
        let has_answers = job.answers(stage).to_tell().next().is_some();
        if has_answers && self.sent(executor, job).answers.insert(stage) {
            self.send_answers(executor, job, stage, agenda);
        }
        for edge in &job.plan()[stage].from {
            let comes_with_each_task = edge.partition == Partition::Forward && !job.is_gang(stage);
            if comes_with_each_task || job.graph().same_region(edge.writer, stage) {
                continue;
            }
            let (version, locations) = job[edge.writer].locations();
            if self.sent(executor, job).outputs.insert(edge.writer, version) != Some(version) {
                locations.iter().for_each(|at| self.send_peer(executor, at.executor, fleet, agenda));
                let locations = locations.clone();
                agenda.order(executor, Order::Outputs { job: job.id(), stage: edge.writer, locations });
            }
        }
    }

    /// Asks each executor of a gang to accept its share, after all that it needs for that.
    pub fn send_gang(&mut self, job: &Job, layout: &Arc<GangLayout>, fleet: &Fleet, agenda: &mut Agenda) {
        let mut items: BTreeMap<ExecutorId, Vec<_>> = BTreeMap::new();
        for (task, executor) in layout.members() {
            items.entry(executor).or_default().extend(job.item(task).map(|item| (task, item.to_owned())));
        }
        // Members need each other's addresses only to stream, or to find each other.
        let talks = layout.stages.len() > 1 || layout.stages.iter().any(|&(stage, _)| job.plan()[stage].gang);
        let peers: Vec<_> = items.keys().copied().filter(|_| talks).collect();
        for (executor, items) in items {
            layout.stages.iter().for_each(|&(stage, _)| self.send_stage(executor, job, stage, fleet, agenda));
            peers.iter().for_each(|&peer| self.send_peer(executor, peer, fleet, agenda));
            agenda.order(executor, Order::Prepare { layout: layout.clone(), items });
        }
    }

    pub fn send_peer(&mut self, executor: ExecutorId, peer: ExecutorId, fleet: &Fleet, agenda: &mut Agenda) {
        if executor != peer
            && self.briefing(executor).peers.insert(peer)
            && let Some(address) = fleet.address(peer)
        {
            agenda.order(executor, Order::Peer { id: peer, address: address.to_owned() });
        }
    }

    /// Each executor is sent the job again, and all that goes with it, before its next task.
    pub fn outdate(&mut self, job: JobId) {
        for executor in self.hosts(job).collect::<Vec<_>>() {
            self.briefing(executor).sent.remove(&job);
        }
    }

    /// Tells its hosts that the job has finished.
    pub fn end_job(&mut self, job: &Job, agenda: &mut Agenda) {
        let (id, shelvers) = (job.id(), job.shelvers());
        for executor in self.hosts.remove(&id).unwrap_or_default() {
            let briefing = self.briefing(executor);
            briefing.sent.remove(&id);
            briefing.hosted.remove(&id);
            let shelves = shelvers.contains(&executor);
            agenda
                .order(executor, if shelves { Order::Shelve { job: id } } else { Order::Forget { job: id } });
        }
    }

    /// Tells those who know of the executor that it has gone. Returns the jobs that it kept something for.
    pub fn end_executor(&mut self, gone: ExecutorId, agenda: &mut Agenda) -> BTreeSet<JobId> {
        let hosted = self.by_executor.remove(&gone).unwrap_or_default().hosted;
        for &job in &hosted {
            self.hosts.entry(job).and_modify(|hosts| _ = hosts.remove(&gone));
        }
        for (&executor, briefing) in &mut self.by_executor {
            if briefing.peers.remove(&gone) {
                agenda.order(executor, Order::PeerGone(gone));
            }
        }
        hosted
    }

    fn add_host(&mut self, executor: ExecutorId, job: JobId) {
        self.hosts.entry(job).or_default().insert(executor);
        self.briefing(executor).hosted.insert(job);
    }

    fn sent(&mut self, executor: ExecutorId, job: &Job) -> &mut Sent {
        self.briefing(executor).sent.entry(job.id()).or_default()
    }

    fn briefing(&mut self, executor: ExecutorId) -> &mut Briefing {
        self.by_executor.entry(executor).or_default()
    }
}
