//! [`Admission`] itself. It holds the parts and calls them in the right order, and they make the choices.

use std::collections::BTreeSet;
use std::time::Duration;

use gangway_common::placement::{Exclusion, Rules, Traits};
use gangway_common::{Amounts, ExecutorId, Time};

use crate::agenda::Agenda;
use crate::deadlines::Deadlines;
use crate::explain::{self, Depth, Explainer, Explanation, Usage, Vcores, WaitingGang, census};
use crate::fit::{Placement, demand};
use crate::grow::{Growth, Planner, Prospect};
use crate::inventory::{Edit, Grant, Inventory, TooManyNames};
use crate::order::{Gang, GangOrder, GangWalk, Queues, Rank, TaskWalk};
use crate::place::Placer;
use crate::preempt::{self, Preemption};
use crate::request::{Decision, GangRequest, GrantId, RulesId, Share, Slots, TaskRequest, WorkId};
use crate::reserve::{Refusal, Reservations};
use crate::resources::Resources;
use crate::settings::Settings;
use crate::strategy::Strategy;

pub struct Admission {
    strategy: Strategy,
    now: Time,
    inventory: Inventory,
    queues: Queues,
    reservations: Reservations,
    agenda: Agenda,
    deadlines: Deadlines,
}

/// What callers tell it.
impl Admission {
    pub fn new(settings: Settings) -> Self {
        let strategy = Strategy::new(settings);
        Admission {
            strategy,
            now: Time::ZERO,
            inventory: Inventory::default(),
            queues: Queues::new(strategy),
            reservations: Reservations::new(strategy),
            agenda: Agenda::default(),
            deadlines: Deadlines::default(),
        }
    }

    pub fn add_executor(&mut self, id: ExecutorId, capacity: Amounts, traits: Traits) {
        self.edit_inventory(|inventory| inventory.add_executor(id, capacity, traits));
    }

    /// Forgets an executor, with any grants that are still on it.
    pub fn remove_executor(&mut self, id: ExecutorId) {
        self.set_available(id, false);
        while let Some(&grant) = self.inventory[id].grants().last() {
            self.release(grant);
        }
        self.edit_inventory(|inventory| inventory.remove_executor(id));
    }

    /// An executor that is not available keeps its grants, and gets no new ones.
    pub fn set_available(&mut self, id: ExecutorId, available: bool) {
        self.edit_inventory(|inventory| inventory.set_available(id, available));
    }

    /// Gives an executor no new grants until `until`.
    pub fn avoid(&mut self, id: ExecutorId, until: Time) {
        self.edit_inventory(|inventory| inventory.avoid(id, until));
    }

    /// What runs there stays. It is for the caller to end work that a `NoExecute` taint evicts.
    pub fn set_traits(&mut self, id: ExecutorId, traits: Traits) {
        // Who is next in line for its reservation is judged by the kinds as they were.
        self.edit_reservations(|reservations, inventory, _| reservations.drop_from(id, inventory));
        self.edit_inventory(|inventory| inventory.set_traits(id, traits));
    }

    /// Prepares for work that has these rules and needs these resources. Release the id once that work
    /// neither waits nor runs.
    pub fn hold_rules(&mut self, rules: &Rules, needs: &Amounts) -> Result<RulesId, TooManyNames> {
        Ok(self.hold_all_rules([(rules, needs)])?[0])
    }

    /// As [`Self::hold_rules`], for all or for none. Executors are sorted anew only once.
    pub fn hold_all_rules<'a>(
        &mut self,
        all: impl IntoIterator<Item = (&'a Rules, &'a Amounts)>,
    ) -> Result<Vec<RulesId>, TooManyNames> {
        self.edit_inventory(|inventory| inventory.hold_rules(all))
    }

    /// Holds rules that are like `rules`, and also keep work off the `shunned` executors.
    pub fn hold_rules_without(&mut self, rules: RulesId, shunned: &BTreeSet<ExecutorId>) -> RulesId {
        self.edit_inventory(|inventory| inventory.hold_rules_without(rules, shunned))
    }

    pub fn release_rules(&mut self, id: RulesId) {
        self.edit_inventory(|inventory| inventory.release_rules(id));
    }

    /// Queues a gang. Its place comes from `queued_at`, so one that is queued again gets its old place.
    pub fn queue_gang(&mut self, work: WorkId, request: GangRequest) {
        self.edit_queues(|queues| queues.queue_gang(work, request));
    }

    /// Says how many tasks of `work` are ready to start. All tasks of one `work` must be alike, and
    /// their request may change only while none of them is waiting.
    pub fn queue_tasks(&mut self, work: WorkId, request: TaskRequest, waiting: u32) {
        self.edit_queues(|queues| queues.queue_tasks(work, request, waiting));
    }

    /// Takes `work` out of whichever queue it is in. Its grants stay.
    pub fn withdraw(&mut self, work: WorkId) {
        self.edit_queues(|queues| queues.withdraw(work));
    }

    /// Takes more tasks of `work` out of the queue, to follow one that has just been given a grant.
    /// That saves very short tasks a round trip each.
    ///
    /// The caller must queue again any that has not started `within` this time from now. No gang can become
    /// starved before then, so none is delayed.
    pub fn prefetch(&mut self, work: WorkId, within: Duration) -> u32 {
        let could_delay_a_gang = !self.reservations.is_empty()
            || within > self.strategy.starvation_threshold
            || self.deadlines.is_gang_due(self.now + within);
        if could_delay_a_gang { 0 } else { self.edit_queues(|queues| queues.prefetch(work, within)) }
    }

    /// Counts a task that is already running, as after a restart of the caller.
    pub fn adopt_task(
        &mut self,
        work: WorkId,
        executor: ExecutorId,
        request: TaskRequest,
        started: Time,
    ) -> GrantId {
        self.add_grant(Grant::task(work, executor, request, started).adopted())
    }

    /// Counts a gang's share that is already running. `request.each` is the whole share.
    pub fn adopt_share(
        &mut self,
        work: WorkId,
        executor: ExecutorId,
        request: TaskRequest,
        started: Time,
    ) -> GrantId {
        self.add_grant(Grant::share(work, executor, request, started).adopted())
    }

    /// Frees a grant whose work has gone.
    pub fn release(&mut self, id: GrantId) {
        self.edit_inventory(|inventory| inventory.release(id));
    }

    /// Frees part of a gang's share, when some of its slots have finished.
    pub fn shrink(&mut self, id: GrantId, by: Resources) {
        self.edit_grant(id, Edit::Shrink(by));
    }

    /// Says that the caller is ending a grant's work, so that it is not paused, resumed or evicted.
    pub fn mark_ending(&mut self, id: GrantId) {
        self.edit_grant(id, Edit::End);
    }

    /// Counts a task as paused. Callers need this only for a task that they adopt in that state.
    pub fn mark_paused(&mut self, id: GrantId, now: Time) {
        self.edit_grant(id, Edit::Pause { now, review_at: now + self.strategy.longest_pause });
    }

    /// Says how much memory a task really holds. It counts where it is more than the task declared.
    pub fn observe_memory(&mut self, id: GrantId, bytes: u64) {
        self.edit_grant(id, Edit::MeasureMemory(bytes));
    }

    /// Says how long a task of `work` took, which tells slow siblings from stuck ones.
    pub fn observe_run(&mut self, work: WorkId, ran: Duration) {
        self.queues.observe_run(work, ran);
        self.reservations.observe_run(ran, self.now);
    }
}

/// What callers ask it.
impl Admission {
    /// When [`Self::revive_offers`] must next be called if nothing else happens.
    pub fn next_deadline(&self) -> Option<Time> {
        self.deadlines.next()
    }

    /// It is right only while rules are held for these needs.
    pub fn resources(&self, needs: &Amounts) -> Resources {
        self.inventory.kinds().resources(needs)
    }

    pub fn is_eligible(&self, executor: ExecutorId, rules: RulesId) -> bool {
        self.inventory.is_eligible(executor, rules)
    }

    /// Whether the slots would fit if the usable executors had nothing else to do.
    pub fn could_fit(&self, slots: &[Slots]) -> bool {
        self.inventory.could_fit(slots)
    }

    /// As [`Self::could_fit`], on the executors that the caller counts, whether or not they are usable now.
    pub fn could_fit_on(&self, slots: &[Slots], counts: impl Fn(ExecutorId) -> bool) -> bool {
        self.inventory.could_fit_on(slots, counts)
    }

    /// `None` if nothing of `work` is waiting.
    pub fn why(&self, work: WorkId) -> Option<Explanation> {
        Explainer::new(&self.inventory, &self.queues, &self.reservations, &self.strategy, self.now).why(work)
    }

    /// `None` if the slots could fit.
    pub fn why_impossible(&self, slots: &[Slots]) -> Option<Explanation> {
        explain::why_impossible(slots, &self.inventory)
    }

    pub fn usage(&self, id: ExecutorId) -> Usage {
        census::usage(id, &self.inventory, &self.reservations)
    }

    pub fn vcores(&self, id: ExecutorId) -> Vcores {
        census::vcores(id, &self.inventory, self.queues.gangs(), &self.reservations)
    }

    /// It takes a pass over the waiting jobs.
    pub fn depth(&self) -> Depth {
        census::depth(&self.queues, &self.reservations)
    }

    pub fn waiting_gang_count(&self) -> u64 {
        census::waiting_gang_count(self.queues.gangs())
    }

    /// In the order in which they are served.
    pub fn waiting_gangs(&self) -> impl Iterator<Item = WaitingGang> {
        census::waiting_gangs(self.queues.gangs())
    }

    /// Blocking work with how many of its tasks wait, in the order in which it would be served now.
    pub fn waiting_tasks(&self) -> impl Iterator<Item = (WorkId, u32)> {
        self.queues.blocking().in_order()
    }

    /// Earlier prospects are preferred. `unqueued` is work that needs an executor before it can be queued.
    pub fn plan_growth(&self, prospects: &[Prospect], unqueued: &[Vec<Slots>]) -> Growth {
        Planner::new(&self.inventory, prospects).plan(&self.queues, unqueued)
    }

    /// Whether the slots would fit if every prospect arrived and nothing else ran.
    pub fn could_grow_to_fit(&self, prospects: &[Prospect], slots: &[Slots]) -> bool {
        Planner::new(&self.inventory, prospects).could_fit(slots)
    }

    /// What would keep some of the slots off a prospect's executors.
    pub fn would_exclude(&self, prospect: &Prospect, slots: &[Slots]) -> Option<Exclusion> {
        prospect.exclusion(slots, self.inventory.kinds())
    }

    /// Panics if the state is not consistent. It visits everything, so it is slow.
    pub fn assert_invariants(&self) {
        self.inventory.assert_invariants();
        self.reservations.assert_invariants(&self.inventory, &self.queues);
        if !self.agenda.needs_a_pass() && !self.deadlines.is_gang_due(self.now) {
            self.reservations.assert_starved_gangs_reserve(&self.inventory, &self.queues, self.now);
        }
    }
}

/// The offers.
impl Admission {
    /// Starts all that may start at `now`, and appends what the caller must do to `decisions`.
    pub fn revive_offers(&mut self, now: Time, decisions: &mut Vec<Decision>) {
        self.agenda.begin_offers();
        self.advance_to(self.now.max(now), decisions);
        self.pass(decisions);
        let turn_ended = self.queues.review_debt(&self.inventory);
        self.hand_down_from_queues();
        if turn_ended {
            self.pass(decisions);
        }
        // After the first pass, so that a gang which fits at its last moment still runs as a gang.
        while let Some(work) = self.deadlines.take_fall_back(self.now) {
            self.edit_queues(|queues| queues.remove_gang(work));
            decisions.push(Decision::FallBack(work));
        }
        while self.agenda.needs_a_pass() {
            self.pass(decisions);
        }
        self.watch_drains();
        self.deadlines.set_turn_end(self.queues.turn_ends_at());
    }

    /// Does what has come due.
    fn advance_to(&mut self, now: Time, decisions: &mut Vec<Decision>) {
        self.now = now;
        self.edit_queues(|queues| queues.accrue_debt(now));
        while let Some(work) = self.deadlines.take_starvation(now) {
            self.edit_queues(|queues| queues.gang_starved(work));
        }
        while let Some(id) = self.deadlines.take_avoidance(now) {
            self.edit_inventory(|inventory| inventory.stop_avoiding(id));
        }
        // A task that has been paused for too long starts again elsewhere if it can, or else earns a turn.
        while let Some(id) = self.deadlines.take_long_pause(now) {
            if self.inventory[id].request().restartable {
                self.evict(id, decisions);
            } else {
                self.edit_grant(id, Edit::StayPaused { review_at: now + self.strategy.longest_pause });
                self.edit_queues(Queues::owe_turn);
            }
        }
        self.move_reservations();
        self.watch_drains();
        while let Some(rank) = self.deadlines.take_stall(now) {
            let stuck =
                self.edit_reservations(|all, inventory, queues| all.give_up(rank, inventory, queues, now));
            stuck.into_iter().for_each(|id| self.edit_grant(id, Edit::FoundStuck { now }));
        }
        if self.reservations.is_empty() {
            self.edit_queues(Queues::begin_turn_if_owed);
        }
    }

    /// Goes once through what is on the agenda, from the highest priority down.
    fn pass(&mut self, decisions: &mut Vec<Decision>) {
        self.move_reservations();
        self.edit_queues(Queues::review_top_priority);
        let (now, mut above) = (self.now, None);
        while let Some(priority) = self.queues.next_priority(above) {
            let first = decisions.len();
            self.serve_starved_gangs(priority, decisions);
            if !self.queues.is_turn() {
                self.start_gangs_that_fit(priority, decisions);
            }
            self.resume_paused(decisions);
            let walk = self.start_tasks(priority, decisions);
            if self.queues.is_turn() {
                self.start_gangs_that_fit(priority, decisions);
            }
            let passed_over = walk.passed_over(&decisions[first..], self.queues.blocking(), &self.inventory);
            for (work, request) in passed_over {
                self.edit_queues(|queues| queues.queue_lone_task(work, request, now));
            }
            self.agenda.finish_priority();
            above = Some(priority);
        }
        self.resume_paused(decisions);
        self.agenda.finish_pass();
        self.edit_queues(Queues::review_top_priority);
    }

    /// Gives starved gangs their reservations, oldest first, and starts those that are covered.
    fn serve_starved_gangs(&mut self, priority: i32, decisions: &mut Vec<Decision>) {
        self.agenda.reopen_covered(&self.reservations, self.inventory.kinds());
        let (mut walk, was_turn) = (GangWalk::new(priority, GangOrder::OldestFirst), self.queues.is_turn());
        let vcores = self.inventory.executors().total().vcores();
        loop {
            // Serving one gang can reopen more of the cluster to younger ones.
            walk.include(self.agenda.take_up_reopened(), vcores, self.queues.gangs(), &self.inventory);
            let Some(gang) = walk.next(self.queues.gangs()).filter(|gang| gang.is_starved(self.now)) else {
                return;
            };
            if self.serve(&gang, decisions) {
                walk.continue_with(&gang.shape, self.queues.gangs());
            }
            if self.queues.is_turn() != was_turn {
                // Older gangs have let go, which concerns large tasks that the walk has passed.
                return self.serve_starved_gangs(priority, decisions);
            }
        }
    }

    /// Returns whether the starved gang has started, or has a reservation.
    fn serve(&mut self, gang: &Gang, decisions: &mut Vec<Decision>) -> bool {
        if self.reservations.get(gang.rank).is_none() {
            let kinds = self.reservations.kinds_left_for(gang, self.inventory.kinds());
            let Some(kinds) = kinds.filter(|_| !self.queues.yields_to_turn(&gang.shape)) else {
                return false;
            };
            if let Some(placement) = self.placer().place_gang(gang) {
                self.start_starved_gang(gang, placement, decisions);
                return true;
            }
            let now = self.now;
            let result = self.edit_reservations(|all, inventory, _| all.reserve(gang, kinds, inventory, now));
            if result == Err(Refusal::Impossible) {
                self.queues.mark_impossible(&gang.shape, &self.inventory);
            }
            if result.is_err() {
                return false;
            }
        }
        if self.reservations[gang.rank].is_covered() && self.make_way(gang.rank, decisions) {
            self.start_starved_gang(gang, self.reservations[gang.rank].placement(), decisions);
        }
        true
    }

    /// Evicts and pauses tasks for a covered reservation. Returns whether its gang can start now.
    fn make_way(&mut self, rank: Rank, decisions: &mut Vec<Decision>) -> bool {
        let mut preemption = Preemption::new(&self.reservations[rank], &self.inventory);
        while let Some(victim) = preemption.next_to_evict(&self.inventory) {
            self.evict(victim, decisions);
        }
        self.reservations.set_clearing(rank, preemption.waits_for_evictions());
        while let Some(victim) = preemption.next_to_pause(&self.inventory, self.queues.blocking()) {
            self.mark_paused(victim, self.now);
            decisions.push(Decision::Pause(victim));
        }
        !preemption.waits_for_evictions()
    }

    fn start_gangs_that_fit(&mut self, priority: i32, decisions: &mut Vec<Decision>) {
        if self.queues.gangs().is_empty() {
            return;
        }
        let kinds = self.placer().kinds_for_gangs(priority, self.agenda.worth_trying());
        let mut walk = GangWalk::new(priority, self.placer().order_for_gangs());
        walk.include(&kinds, self.inventory.executors().free_vcores(), self.queues.gangs(), &self.inventory);
        while let Some(gang) = walk.next(self.queues.gangs()) {
            if self.reservations.get(gang.rank).is_none() {
                let Some(placement) = self.placer().place_gang(&gang) else { continue };
                self.start_gang(&gang, placement, decisions);
            }
            walk.continue_with(&gang.shape, self.queues.gangs());
        }
    }

    fn start_tasks(&mut self, priority: i32, decisions: &mut Vec<Decision>) -> TaskWalk {
        let mut walk = TaskWalk::new(priority);
        while let Some((work, request)) =
            walk.next(self.queues.blocking(), &self.inventory, self.agenda.worth_trying())
        {
            if let Some(executor) = self.placer().place_task(&request) {
                self.start_task(work, executor, decisions);
                walk.started(self.queues.blocking());
            } else {
                walk.found_no_room(work, request);
            }
        }
        walk
    }

    fn start_starved_gang(&mut self, gang: &Gang, placement: Placement, decisions: &mut Vec<Decision>) {
        self.start_gang(gang, placement, decisions);
        self.move_reservations();
        // A turn that began any earlier would waste the drain that has just paid off.
        self.edit_queues(Queues::begin_turn_if_owed);
    }

    fn start_gang(&mut self, gang: &Gang, placement: Placement, decisions: &mut Vec<Decision>) {
        let (work, shape) = (gang.rank.work, &gang.shape);
        if shape.lone_task {
            return self.start_task(work, placement[0].0, decisions);
        }
        self.edit_queues(|queues| queues.remove_gang(work));
        let share = |(executor, counts): (ExecutorId, Vec<u32>)| {
            let request = shape.request(demand(&shape.slots, &counts));
            Share { executor, grant: self.add_grant(Grant::share(work, executor, request, self.now)), counts }
        };
        decisions.push(Decision::StartGang { work, shares: placement.into_iter().map(share).collect() });
    }

    fn start_task(&mut self, work: WorkId, executor: ExecutorId, decisions: &mut Vec<Decision>) {
        let Some(&request) = self.queues.blocking().get(work).map(|tasks| tasks.request()) else { return };
        // It may have been waiting as a gang of one too.
        self.edit_queues(|queues| queues.remove_gang(work));
        let grant = self.add_grant(Grant::task(work, executor, request, self.now));
        self.queues.take_task(work);
        decisions.push(Decision::StartTask { work, executor, grant });
    }

    fn evict(&mut self, id: GrantId, decisions: &mut Vec<Decision>) {
        self.edit_grant(id, Edit::Evict);
        decisions.push(Decision::Evict(id));
    }

    fn resume_paused(&mut self, decisions: &mut Vec<Decision>) {
        for executor in self.inventory.executors().resumable().clone() {
            while let Some(id) = preempt::next_to_resume(executor, &self.inventory, &self.reservations) {
                self.edit_grant(id, Edit::Resume { now: self.now });
                decisions.push(Decision::Resume(id));
            }
        }
    }

    fn move_reservations(&mut self) {
        // A move can displace a younger reservation, which frees more.
        while self.agenda.visit_freed(|freed, kinds| self.reservations.move_to(freed, kinds, &self.inventory))
        {
            self.hand_down_from_reservations();
        }
    }

    fn watch_drains(&mut self) {
        self.reservations.watch_drains(&self.queues, self.now);
        self.hand_down_from_reservations();
    }

    fn placer(&self) -> Placer<'_> {
        Placer::new(&self.inventory, &self.reservations, &self.strategy, self.now)
    }
}

/// After an edit, its changes are handed down: from the inventory to the queues, from both to the
/// reservations, and from all three to the agenda and the deadlines.
impl Admission {
    fn add_grant(&mut self, grant: Grant) -> GrantId {
        self.edit_inventory(|inventory| inventory.add_grant(grant))
    }

    fn edit_grant(&mut self, id: GrantId, edit: Edit) {
        self.edit_inventory(|inventory| inventory.edit_grant(id, edit));
    }

    fn edit_inventory<T>(&mut self, edit: impl FnOnce(&mut Inventory) -> T) -> T {
        let result = edit(&mut self.inventory);
        while let Some(change) = self.inventory.next_change() {
            self.queues.follow(change, &self.inventory);
            self.reservations.follow_inventory(change, &self.inventory);
            self.agenda.follow_inventory(change, &self.inventory);
            self.deadlines.follow_inventory(change);
        }
        self.hand_down_from_reservations();
        result
    }

    fn edit_queues<T>(&mut self, edit: impl FnOnce(&mut Queues) -> T) -> T {
        let result = edit(&mut self.queues);
        self.hand_down_from_queues();
        result
    }

    fn edit_reservations<T>(&mut self, edit: impl FnOnce(&mut Reservations, &Inventory, &Queues) -> T) -> T {
        let result = edit(&mut self.reservations, &self.inventory, &self.queues);
        self.hand_down_from_reservations();
        result
    }

    fn hand_down_from_queues(&mut self) {
        while let Some(change) = self.queues.next_change() {
            self.reservations.follow_queues(&change, &self.queues, &self.inventory);
            self.agenda.follow_queues(&change, self.inventory.kinds());
            self.deadlines.follow_queues(&change);
            self.hand_down_from_reservations();
        }
    }

    fn hand_down_from_reservations(&mut self) {
        while let Some(change) = self.reservations.next_change() {
            self.agenda.follow_reservations(&change, self.inventory.kinds());
            self.deadlines.follow_reservations(&change);
        }
    }
}

#[cfg(test)]
mod rescan;
#[cfg(test)]
mod trial;
