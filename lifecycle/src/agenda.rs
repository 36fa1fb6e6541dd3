//! The time, and all that a room leaves for someone else to do.
//!
//! A room never calls one that stands above it. It notes here what has changed, and the cluster passes that on.

use std::collections::{BTreeSet, VecDeque};

use gangway_common::protocol::Order;
use gangway_common::{AttemptId, ExecutorId, JobId, StageId, Time};

use crate::effects::{Change, Effects};
use crate::region::RegionId;
use crate::settings::Settings;
use crate::timers::Timers;

/// Ids of attempts and executors hold the epoch above this many bits.
const EPOCH_SHIFT: u32 = 40;

/// Something that has happened in one room and matters to others. They hear of it before the next event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Consequence {
    /// What the attempt does no longer counts.
    AttemptDoomed(AttemptId),
    JobStopping(JobId),
    /// What executors were told of the stage's files, or are finding out about them, no longer holds.
    AnswersOutdated(JobId, StageId),
    /// Nothing needs the stage's materialized output any more.
    OutputSpent(JobId, StageId),
    /// The executor may have begun or ceased to take work.
    Availability(ExecutorId),
    /// Some executor may have become fit or unfit for some work.
    Eligibility,
    /// What pools should have may have changed.
    Demand,
}

pub(crate) struct Agenda {
    settings: Settings,
    now: Time,
    last_id: u64,
    timers: Timers,
    consequences: VecDeque<Consequence>,
    /// Regions whose place in the queues may be out of date.
    changed: BTreeSet<RegionId>,
    effects: Effects,
}

impl Agenda {
    pub fn new(settings: Settings, epoch: u32, now: Time) -> Agenda {
        Agenda {
            settings,
            now,
            last_id: u64::from(epoch) << EPOCH_SHIFT,
            timers: Timers::default(),
            consequences: VecDeque::new(),
            changed: BTreeSet::new(),
            effects: Effects::default(),
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn advance_to(&mut self, now: Time) {
        self.now = self.now.max(now);
    }

    pub fn epoch(&self) -> u64 {
        self.last_id >> EPOCH_SHIFT
    }

    /// For an attempt or an executor.
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn is_of_an_earlier_epoch(&self, attempt: AttemptId) -> bool {
        attempt.0 >> EPOCH_SHIFT < self.epoch()
    }

    pub fn timers(&mut self) -> &mut Timers {
        &mut self.timers
    }

    pub fn next_timer(&self, offers_are_made: bool) -> Option<Time> {
        self.timers.next_deadline(offers_are_made)
    }

    pub fn announce(&mut self, consequence: Consequence) {
        self.consequences.push_back(consequence);
    }

    pub fn next_consequence(&mut self) -> Option<Consequence> {
        self.consequences.pop_front()
    }

    /// Has the region looked at again before the next offers.
    pub fn mark_changed(&mut self, region: RegionId) {
        self.changed.insert(region);
    }

    pub fn next_changed(&mut self) -> Option<RegionId> {
        self.changed.pop_first()
    }

    /// Whether nothing is left to pass on or to look at.
    pub fn is_clear(&self) -> bool {
        self.changed.is_empty() && self.consequences.is_empty()
    }

    pub fn journal(&mut self, change: Change) {
        self.effects.commit_first |= change.holds_orders();
        self.effects.changes.push(change);
    }

    /// Has orders wait for the next commit, for a reason that no change shows by itself.
    pub fn hold_orders(&mut self) {
        self.effects.commit_first = true;
    }

    pub fn order(&mut self, executor: ExecutorId, order: Order) {
        self.effects.orders.push((executor, order));
    }

    pub fn drop_orders(&mut self, is_for: impl Fn(ExecutorId) -> bool) {
        self.effects.orders.retain(|&(executor, _)| !is_for(executor));
    }

    /// The executor's reports up to this number are applied.
    pub fn count_report(&mut self, executor: ExecutorId, number: u64) {
        match self.effects.reports.last_mut() {
            Some((last, reports)) if *last == executor => *reports = number,
            _ => self.effects.reports.push((executor, number)),
        }
    }

    /// The job's status has changed.
    pub fn touch(&mut self, job: JobId) {
        if self.effects.touched.last() != Some(&job) {
            self.effects.touched.push(job);
            self.announce(Consequence::Demand);
        }
    }

    pub fn warn(&mut self, warning: String) {
        self.effects.warnings.push(warning);
    }

    pub fn count_gang_wait(&mut self, since: Time) {
        self.effects.gang_waits.push(self.now - since);
    }

    pub fn count_stage_wait(&mut self, since: Time) {
        self.effects.stage_waits.push(self.now - since);
    }

    pub fn take_effects(&mut self) -> Effects {
        std::mem::take(&mut self.effects)
    }
}
