//! Guesses when running work will end, and so when waiting work will start.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use gangway_common::Time;

use crate::inventory::{Grant, Inventory};
use crate::order::{BlockingQueue, Shape, Tasks};
use crate::request::Slots;

pub(super) struct Forecast<'a> {
    inventory: &'a Inventory,
    queue: &'a BlockingQueue,
    /// How long a gang is guessed to run when there is nothing to go by.
    default_run: Duration,
    now: Time,
}

impl<'a> Forecast<'a> {
    pub fn new(inventory: &'a Inventory, queue: &'a BlockingQueue, default_run: Duration, now: Time) -> Self {
        Forecast { inventory, queue, default_run, now }
    }

    /// Plays the gangs `ahead` forward on a count of vcores, until there are enough for the slots. Tasks
    /// that can make way are counted as doing so at `starved_at`.
    pub fn start<'s>(
        &self,
        slots: &[Slots],
        ahead: impl Iterator<Item = &'s Shape>,
        starved_at: Option<Time>,
    ) -> Time {
        let gives_back = |grant: &Grant| {
            let makes_way_at = starved_at.filter(|_| grant.request().can_make_way()).unwrap_or(Time::NEVER);
            Reverse((self.likely_end(grant).min(makes_way_at), grant.holds().vcores))
        };
        let mut ends: BinaryHeap<_> = self.inventory.grants_near(slots).map(gives_back).collect();
        let usual = self.usual_run_of_gangs();
        let runs = ahead.map(|shape| (shape.vcores, shape.time_limit.unwrap_or(usual)));
        let mut time = self.now;
        let mut free = self.inventory.executors().free_vcores_in(&self.inventory.kinds().eligible_for(slots));
        for (vcores, run) in runs.chain([(Slots::total(slots).vcores, Duration::ZERO)]) {
            while free < vcores.into()
                && let Some(Reverse((end, freed))) = ends.pop()
            {
                time = time.max(end);
                free += u64::from(freed);
            }
            free = free.saturating_sub(vcores.into());
            ends.push(Reverse((time + run, vcores)));
        }
        time
    }

    fn usual_run_of_gangs(&self) -> Duration {
        let shares = self.inventory.grants().iter().filter(|(_, grant)| grant.is_gang());
        shares.map(|(_, share)| self.likely_end(share) - share.started()).max().unwrap_or(self.default_run)
    }

    /// With nothing else to go by, work is guessed to be halfway through.
    fn likely_end(&self, grant: &Grant) -> Time {
        let siblings = self.queue.get(grant.work()).filter(|_| !grant.is_gang());
        let like_siblings = siblings.and_then(Tasks::mean_run).map(|mean| grant.started() + mean);
        let halfway = self.now + (self.now - grant.started());
        let guess = match like_siblings {
            Some(end) if end > self.now => end,
            Some(_) => halfway,
            None => grant.ends_by().unwrap_or(halfway),
        };
        guess.min(grant.ends_by().unwrap_or(Time::NEVER))
    }
}
