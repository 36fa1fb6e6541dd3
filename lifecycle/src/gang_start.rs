//! Starts a gang in two steps: all its executors accept their shares, and only then do all start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gangway_admission::Share;
use gangway_common::plan::slots;
use gangway_common::protocol::{GangLayout, Order};
use gangway_common::{AttemptId, ExecutorId, JobId, StageId};

use crate::attempt::{Attempt, Kind};
use crate::gang::{Gang, Phase};
use crate::{Cluster, Record};

impl Cluster {
    pub(crate) fn prepare_gang(&mut self, id: JobId, leader: StageId, shares: Vec<Share>) {
        let attempt = AttemptId(self.next_id());
        self.job_mut(id)[leader].queued = false;
        let job = &self.jobs[&id];
        let region = job.region(leader);
        self.effects.gang_waits.push(self.now - job.region_ready_at(&region));
        let mut stages: BTreeMap<StageId, Vec<ExecutorId>> = BTreeMap::new();
        for (index, group) in slots(&job.plan, &region).iter().enumerate() {
            let tasks = |share: &Share| (share.counts[index] * group.per_executor.unwrap_or(1)) as usize;
            for &stage in &group.stages {
                let executors = shares.iter().flat_map(|share| vec![share.executor; tasks(share)]);
                stages.entry(stage).or_default().extend(executors);
            }
        }
        let attempts = region.iter().flat_map(|&stage| job[stage].tasks()).map(|(_, task)| task.attempts);
        let number = attempts.max().unwrap_or(0) + 1;
        let layout = Arc::new(GangLayout { job: id, attempt, number, stages: stages.into_iter().collect() });
        let deadline = self.now + self.settings.accept_timeout;
        let awaited: BTreeSet<_> = shares.iter().map(|share| share.executor).collect();
        let phase = Phase::Preparing {
            awaited: awaited.clone(),
            silent: awaited.clone(),
            deadline,
            ports: Vec::new(),
            doomed: false,
        };
        let mut gang = Gang::new(&job.plan, &self.admission, layout.clone(), self.now, phase);
        gang.hold(shares.iter().map(|share| (share.executor, share.grant)));
        let mut items: BTreeMap<ExecutorId, Vec<_>> = BTreeMap::new();
        for (task, executor) in layout.members() {
            items.entry(executor).or_default().extend(job.item(task).map(|item| (task, item.to_owned())));
        }
        // Members need each other's addresses only to stream, or to find each other.
        let talks = region.len() > 1 || job.plan[leader].gang;
        self.accept_deadlines.insert((deadline, attempt));
        self.track_gang(gang);
        for &executor in &awaited {
            region.iter().for_each(|&stage| self.send_inputs(executor, id, stage));
            if talks {
                awaited.iter().for_each(|&peer| self.introduce_peer(executor, peer));
            }
            self.order(
                executor,
                Order::Prepare { layout: layout.clone(), items: items.remove(&executor).unwrap_or_default() },
            );
        }
    }

    /// Getting ready can take any time, so from here on only the executor's own timeout applies.
    pub(crate) fn gang_fetching(&mut self, executor: ExecutorId, id: AttemptId) {
        if let Some(Attempt { kind: Kind::Gang(gang), .. }) = self.attempts.get_mut(&id)
            && let Phase::Preparing { silent, deadline, .. } = &mut gang.phase
            && silent.remove(&executor)
            && silent.is_empty()
        {
            self.accept_deadlines.remove(&(*deadline, id));
        }
    }

    pub(crate) fn gang_accepted(
        &mut self,
        executor: ExecutorId,
        id: AttemptId,
        chosen: Vec<(StageId, u16)>,
        has_failed: bool,
    ) {
        self.gang_fetching(executor, id);
        let Some(Attempt { job, kind: Kind::Gang(gang), .. }) = self.attempts.get_mut(&id) else { return };
        let Phase::Preparing { awaited, ports, doomed, .. } = &mut gang.phase else { return };
        if !awaited.remove(&executor) {
            return;
        }
        ports.extend(chosen);
        *doomed |= has_failed;
        if !awaited.is_empty() {
            return;
        }
        let (job, ports, doomed, layout) = (*job, std::mem::take(ports), *doomed, gang.layout.clone());
        (gang.phase, gang.started) = (Phase::Started, self.now);
        let executors: Vec<_> = gang.executors().collect();
        self.note_started(job);
        self.record_first(job, Record::GangStarted { layout, ports: ports.clone(), at: self.now });
        if doomed {
            // The failed member then reports its failure, and it counts like any other.
            return self.stop_attempt(id);
        }
        for executor in executors {
            self.order(executor, Order::Start { job, attempt: id, ports: ports.clone() });
        }
    }

    pub(crate) fn abandon_slow_gangs(&mut self) {
        while let Some(&(_, id)) =
            self.accept_deadlines.first().filter(|&&(deadline, _)| deadline <= self.now)
        {
            if let Kind::Gang(gang) = &self.attempts[&id].kind
                && let Phase::Preparing { silent, .. } = &gang.phase
            {
                let until = self.now + self.settings.accept_timeout * 2;
                silent.iter().for_each(|&executor| self.admission.avoid(executor, until));
            }
            self.abandon_gang(id);
        }
    }

    /// Lets go of a gang that has not started. It goes back to its place in the queue.
    pub(crate) fn abandon_gang(&mut self, id: AttemptId) {
        if let Some(gang) = self.untrack_gang(id) {
            gang.executors().for_each(|executor| self.order(executor, Order::Stop { attempt: id }));
        }
    }
}
