//! `revive_offers`: one pass over what has changed, from the highest priority down.

use std::time::Duration;

use fixedbitset::FixedBitSet;
use gangway_common::{ExecutorId, Time};

use crate::blocking_queue::Head;
use crate::executors::Executors;
use crate::fit::{Placement, demand};
use crate::gang_queue::{Rank, Shape, Walk};
use crate::turn::Parts;
use crate::{Admission, Decision, GangRequest, Resources, Share, TaskRequest, WorkId};

impl Admission {
    /// Starts all that may start at `now`, and appends what the caller must do to `decisions`.
    pub fn revive_offers(&mut self, now: Time, decisions: &mut Vec<Decision>) {
        self.executors.kinds.begin_offers();
        self.advance(now, decisions);
        self.offer(decisions);
        let blocking_waits = !self.blocking.is_empty() || !self.grants.long_pauses.is_empty();
        if !blocking_waits || !self.settings.is_fair() {
            let was_active = self.turn.active;
            self.turn.forgive();
            if was_active {
                self.executors.kinds.reopen_all();
                self.offer(decisions);
            }
        } else {
            let part = |vcores: u64| vcores as f64 / self.executors.total.vcores.max(1) as f64;
            let parts =
                Parts { gangs: part(self.grants.gang_weight), blocking: part(self.grants.task_weight) };
            self.turn.observe(parts);
        }
        // After the offers, so that a gang which fits at its last moment still runs as a gang.
        while let Some(work) = self.gangs.due_to_fall_back(self.now) {
            self.dequeue_gang(work);
            decisions.push(Decision::FallBack(work));
        }

        while !self.executors.kinds.reopened.is_clear() {
            self.offer(decisions);
        }
        self.watch_drains();
    }

    fn advance(&mut self, now: Time, decisions: &mut Vec<Decision>) {
        self.now = self.now.max(now);
        if self.turn.advance(self.now, 2.0 * self.settings.debt_for_a_turn()) {
            self.executors.kinds.reopen_all();
        }
        while let Some(gang) = self.gangs.next_starved(self.now) {
            self.executors.kinds.reopen_for(&gang.shape.slots);
        }
        while let Some(&(_, id)) = self.avoided.first().filter(|&&(until, _)| until <= self.now) {
            self.avoided.pop_first();
            self.executors[id].avoided = false;
            self.usability_changed(id);
        }
        self.review_long_pauses(decisions);
        self.move_reservations();
        self.watch_drains();
        self.end_stalled_drains();
        if self.reservations.is_empty() {
            self.begin_turn_if_owed();
        }
    }

    fn offer(&mut self, decisions: &mut Vec<Decision>) {
        self.move_reservations();
        self.note_top_priority();
        let (mut above, mut reopened, mut for_next_pass) = (None, FixedBitSet::new(), FixedBitSet::new());
        while let Some(priority) = self.gangs.next_priority(above).max(self.blocking.next_priority(above)) {
            let first = decisions.len();
            self.serve_starved(priority, &mut reopened, decisions);
            if !self.turn.active {
                self.start_gangs_that_fit(priority, decisions);
            }
            self.resume_paused(decisions);
            let too_large = self.start_tasks(priority, decisions);
            if self.turn.active {
                self.start_gangs_that_fit(priority, decisions);
            }
            self.notice_passed_over(priority, too_large, &decisions[first..]);
            for_next_pass.union_with(&self.executors.kinds.reopened);
            above = Some(priority);
        }
        self.resume_paused(decisions);
        self.executors.kinds.reopened = for_next_pass;
        self.note_top_priority();
    }

    /// Gangs give way to a turn only while blocking work of their priority or higher waits.
    fn note_top_priority(&mut self) {
        let top = self.blocking.next_priority(None);
        if std::mem::replace(&mut self.turn.top_priority, top) != top && self.turn.active {
            self.executors.kinds.reopen_all();
        }
    }

    /// Gives starved gangs their reservations, oldest first, and starts those that are covered.
    /// `reopened` gathers the kinds that it has been through, for the lower priorities.
    fn serve_starved(&mut self, priority: i32, reopened: &mut FixedBitSet, decisions: &mut Vec<Decision>) {
        for covered in self.reservations.values().filter(|reservation| reservation.missing == 0) {
            self.executors.kinds.reopen_for(&covered.shape.slots);
        }
        let (mut walk, mut included) = (Walk::new(|_| Duration::ZERO), FixedBitSet::new());
        loop {
            // Serving one gang can reopen more of the cluster to younger ones.
            reopened.union_with(&self.executors.kinds.reopened);
            self.executors.kinds.reopened.clear();
            let Executors { kinds, total, version, .. } = &self.executors;
            if !reopened.is_subset(&included) {
                let is_new = |shape: &Shape| {
                    kinds.touches(&shape.slots, reopened) && !kinds.touches(&shape.slots, &included)
                };
                walk.include(self.gangs.candidates(priority, total.vcores, *version, is_new));
                included.union_with(reopened);
            }
            let is_starved = |rank: &Rank| self.gangs[rank.work].starved_at.is_some_and(|at| at <= self.now);
            let Some(rank) = walk.next().filter(is_starved) else { return };
            let shape = self.gangs[rank.work].shape.clone();
            let had_turn = self.turn.active;
            if self.serve(rank, &shape, decisions).is_some() {
                walk.continue_with(&self.gangs, &shape);
            }
            if self.turn.active != had_turn {
                // Older gangs have let go, which concerns large tasks that the walk has passed.
                return self.serve_starved(priority, reopened, decisions);
            }
        }
    }

    /// `None` if the gang can neither start nor reserve.
    fn serve(&mut self, rank: Rank, shape: &Shape, decisions: &mut Vec<Decision>) -> Option<()> {
        let mut placement = None;
        if !self.reservations.contains_key(&rank) {
            let kinds = self.kinds_left_for(rank, shape).filter(|_| !self.yields_to_turn(shape))?;
            placement = self.place_gang(&self.gangs[rank.work]);
            if placement.is_none() {
                self.reserve(rank, kinds)?;
            }
        }
        if placement.is_none() && self.reservations[&rank].missing == 0 && self.make_way(rank, decisions) {
            placement = Some(self.reservations[&rank].placement());
        }
        if let Some(placement) = placement {
            self.start_gang(rank, shape, placement, decisions);
            self.move_reservations();
            // A turn that began any earlier would waste the drain that has just paid off.
            self.begin_turn_if_owed();
        }
        Some(())
    }

    fn begin_turn_if_owed(&mut self) {
        if self.turn.begin_if_owed(self.settings.debt_for_a_turn()) {
            while let Some(yielding) =
                self.reservations.values().find(|reservation| self.yields_to_turn(&reservation.shape))
            {
                self.drop_reservation(yielding.rank);
            }
        }
    }

    pub(crate) fn yields_to_turn(&self, shape: &Shape) -> bool {
        self.turn.active
            && !shape.lone_task
            && self.blocking.next_priority(None).is_none_or(|top| top >= shape.priority)
    }

    fn start_gangs_that_fit(&mut self, priority: i32, decisions: &mut Vec<Decision>) {
        // Lending to the shortest first lets the most gangs through before the reservation is due.
        let key: fn(&Shape) -> Duration = if self.settings.is_fair() && !self.reservations.is_empty() {
            |shape| shape.time_limit.unwrap_or(Duration::MAX)
        } else {
            |_| Duration::ZERO
        };
        let kinds = &self.executors.kinds;
        let promising = self.kinds_for_gangs(priority);
        if promising.is_clear() {
            return;
        }
        let may_fit_now = |shape: &Shape| kinds.touches(&shape.slots, &promising);
        let mut walk = Walk::new(key);
        walk.include(self.gangs.candidates(
            priority,
            self.executors.free,
            self.executors.version,
            may_fit_now,
        ));
        while let Some(rank) = walk.next() {
            let gang = &self.gangs[rank.work];
            let shape = gang.shape.clone();
            if self.reservations.contains_key(&rank) {
                walk.continue_with(&self.gangs, &shape);
            } else if let Some(placement) = self.place_gang(gang) {
                walk.continue_with(&self.gangs, &shape);
                self.start_gang(rank, &shape, placement, decisions);
            }
        }
    }

    fn start_gang(&mut self, rank: Rank, shape: &Shape, placement: Placement, decisions: &mut Vec<Decision>) {
        let work = rank.work;
        if shape.lone_task {
            return self.start_task(work, placement[0].0, decisions);
        }
        self.dequeue_gang(work);
        let request =
            TaskRequest { priority: shape.priority, time_limit: shape.time_limit, ..TaskRequest::default() };
        let share = |(executor, counts): (ExecutorId, Vec<u32>)| {
            let request = TaskRequest { each: demand(&shape.slots, &counts), ..request };
            Share { executor, grant: self.grant(work, executor, request, true, self.now), counts }
        };
        decisions.push(Decision::StartGang { work, shares: placement.into_iter().map(share).collect() });
    }

    /// Gives each free vcore to the job that has the fewest. Returns the work whose turn it was but
    /// which was too large.
    fn start_tasks(&mut self, priority: i32, decisions: &mut Vec<Decision>) -> Vec<(WorkId, TaskRequest)> {
        let (mut too_large, mut first) = (Vec::new(), Head { priority, ..Head::default() });
        while self.executors.free > 0
            && let Some(head) = self.next_head_to_try(first)
            && let Some((work, request)) = self.blocking.work_of(head)
        {
            let Some(executor) = self.place_task(request) else {
                too_large.extend((request.each != Resources::vcores(1)).then_some((work, request)));
                first = Head { class: head.class + 1, ..head };
                continue;
            };
            self.start_task(work, executor, decisions);
            // A job that is nearly done can move forward by being served.
            let place = self.blocking.place_of(work.job).map_or(head.place, |place| place.min(head.place));
            first = Head { place, class: 0, priority };
        }
        too_large
    }

    fn next_head_to_try(&self, first: Head) -> Option<Head> {
        let kinds = &self.executors.kinds;
        let may_start = |&(_, rules): &(Head, _)| {
            let eligible = &kinds.verdicts(rules).eligible;
            !eligible.is_disjoint(&kinds.with_free) && !eligible.is_disjoint(&kinds.worth_trying)
        };
        self.blocking.heads(first).find(may_start).map(|(head, _)| head)
    }

    fn start_task(&mut self, work: WorkId, executor: ExecutorId, decisions: &mut Vec<Decision>) {
        let Some(request) = self.blocking.get(work).map(|tasks| tasks.request) else { return };
        self.dequeue_gang(work);
        let grant = self.grant(work, executor, request, false, self.now);
        self.blocking.served(work);
        decisions.push(Decision::StartTask { work, executor, grant });
    }

    /// A large task that smaller work passes would starve as a gang does, so it queues as a gang of one.
    ///
    /// So does a task whose part of the cluster goes to gangs, since turns go by the whole cluster.
    fn notice_passed_over(
        &mut self,
        priority: i32,
        mut waiting: Vec<(WorkId, TaskRequest)>,
        decisions: &[Decision],
    ) {
        let kinds = &self.executors.kinds;
        if kinds.all.len() > 1
            && decisions.iter().any(|decision| matches!(decision, Decision::StartGang { .. }))
        {
            let is_confined =
                |&(_, rules): &(Head, _)| kinds.verdicts(rules).eligible.count_ones(..) < kinds.all.len();
            let heads = self.blocking.heads(Head { priority, ..Head::default() }).filter(is_confined);
            waiting.extend(heads.filter_map(|(head, _)| self.blocking.work_of(head)));
        }
        for (work, request) in waiting {
            let passes = |decision: &Decision| match decision {
                &Decision::StartTask { grant, executor, .. } => {
                    !self.grants[grant].request.each.covers(request.each)
                        && self.is_eligible(executor, request.rules)
                }
                Decision::StartGang { shares, .. } => {
                    shares.iter().any(|share| self.is_eligible(share.executor, request.rules))
                }
                _ => false,
            };
            let waits = self.blocking.get(work).is_some_and(|tasks| tasks.waiting > 0);
            if waits && self.gangs.get(work).is_none() && decisions.iter().any(passes) {
                let gang = GangRequest {
                    slots: vec![request.one_slot()],
                    priority: request.priority,
                    queued_at: self.now,
                    time_limit: request.time_limit,
                    fall_back_at: None,
                };
                self.gangs.insert(work, gang, true, self.settings.patience_of_gangs());
            }
        }
    }
}
