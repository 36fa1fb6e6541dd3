//! Giving up, for now, on a drain that waits for tasks which do not end.

use std::time::Duration;

use gangway_common::Time;

use crate::grants::{Grant, State};
use crate::reservation::Reservation;
use crate::{Admission, WorkId};

/// How many times longer than usual a task must have run to count as stuck.
const OVERDUE: u32 = 4;

impl Admission {
    /// Starts, restarts or stops each reservation's stall clock.
    pub(crate) fn watch_drains(&mut self) {
        let tasks_wait = !self.blocking.is_empty();
        for reservation in self.reservations.values_mut() {
            // Gangs with time limits are served by lending, and need no stall.
            let gangs_wait = self.gangs.without_limit > usize::from(reservation.shape.time_limit.is_none());
            let wasting =
                self.settings.is_fair() && (tasks_wait || gangs_wait) && !reservation.idle.is_empty();
            reservation.wasting = match reservation.wasting {
                _ if !wasting || reservation.missing == 0 => None,
                Some((since, missing)) if missing <= reservation.missing => {
                    Some((since, reservation.missing))
                }
                _ => Some((self.now, reservation.missing)),
            };
        }
    }

    pub(crate) fn stall_deadline(&self) -> Option<Time> {
        self.reservations.values().filter_map(|reservation| self.stalls_at(reservation)).min()
    }

    fn stalls_at(&self, reservation: &Reservation) -> Option<Time> {
        let (since, _) = reservation.wasting?;
        Some(since + self.settings.patience_of_drains(self.gangs[reservation.rank.work].stalls?))
    }

    /// Marks what a stalled drain waits for as stuck. Its gang then reserves around that, if it can.
    pub(crate) fn end_stalled_drains(&mut self) {
        let now = self.now;
        while let Some(rank) = self
            .reservations
            .values()
            .find(|reservation| self.stalls_at(reservation).is_some_and(|at| at <= now))
            .map(|reservation| reservation.rank)
            && let Some((since, _)) =
                self.reservations.get_mut(&rank).and_then(|reservation| reservation.wasting.take())
        {
            let stuck =
                self.grants.iter().filter(|(_, grant)| grant.started <= since && self.is_overdue(grant));
            let stuck: Vec<_> = stuck.map(|(id, _)| id).collect();
            if !stuck.iter().any(|&id| self.executors[self.grants[id].executor].holder == Some(rank)) {
                continue;
            }
            let work = rank.work;
            self.drop_reservation(rank);
            for id in stuck {
                self.change(id, |grant| _ = grant.stuck_at.get_or_insert(now));
            }
            self.gangs.stalled.insert(work, now);
            if let Some(stalls) = self.gangs.get_mut(work).and_then(|gang| gang.stalls.as_mut()) {
                *stalls += 1;
            }
        }
    }

    /// A task that has not yet run much longer than its siblings did, or than any task here lately, is
    /// slow and not stuck.
    fn is_overdue(&self, grant: &Grant) -> bool {
        let siblings = self.blocking.get(grant.work).filter(|_| !grant.gang);
        let usual = siblings.map(|tasks| tasks.longest_run).unwrap_or_default().max(self.recent_long_run());
        grant.state == State::Running && self.now - grant.started > usual.saturating_mul(OVERDUE)
    }

    pub(crate) fn note_long_run(&mut self, ran: Duration) {
        if ran >= self.recent_long_run() {
            self.long_run = (ran.min(self.settings.longest_usual_run()), self.now);
        }
    }

    /// A long run is remembered for some multiples of its own length.
    fn recent_long_run(&self) -> Duration {
        let (ran, at) = self.long_run;
        if self.now - at < ran.saturating_mul(2 * OVERDUE) { ran } else { Duration::ZERO }
    }

    /// A gang that reserves for the first time need not learn again what is stuck. It inherits only
    /// once, or an endless line of younger gangs could keep it out.
    pub(crate) fn inherit_stalls(&mut self, work: WorkId) {
        let Some(gang) = self.gangs.get_mut(work).filter(|gang| gang.stalls.is_none()) else { return };
        gang.stalls = Some(0);
        if self.grants.stuck > 0 {
            self.gangs.stalled.insert(work, self.now);
        }
    }

    pub(crate) fn stuck_task_ended(&mut self, stuck_at: Time) {
        self.gangs.stalled.retain(|_, stalled_at| *stalled_at < stuck_at);
        self.executors.kinds.reopen_all();
    }
}
