//! Why work is waiting, and when it is likely to start.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use gangway_common::{JobId, Resources, Time};

use crate::gang_queue::{Gang, Rank};
use crate::grants::{Grant, State};
use crate::{Admission, Slots, WorkId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    NoExecutors,
    /// It would not fit even if the cluster were idle, so it holds nothing.
    Impossible(Shortfall),
    /// The gang has not waited long enough to reserve, and other work may pass it.
    Queued {
        missing: u32,
        reserves_at: Option<Time>,
    },
    /// The gang is starved, and an older one has reserved what it could use.
    Behind {
        holder: WorkId,
    },
    /// The gang has a reservation, of which this many vcores are still busy.
    Draining {
        missing: u32,
    },
    /// The gang's reservation is covered, and evicted tasks are ending.
    MakingWay,
    /// The gang's drain stalled behind tasks that do not end. It reserves again when one does.
    Stalled,
    /// Blocking work has its turn, so gangs do not reserve.
    BlockingTurn {
        until: Option<Time>,
    },
    /// No executor has room for one more of the tasks.
    Busy,
    /// There is room for the tasks, but it is reserved for a gang.
    Reserved {
        holder: WorkId,
    },
}

/// What is asked for, beside what the usable executors have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortfall {
    pub needs: Resources,
    pub cluster: Resources,
    pub largest_slot: Resources,
    pub largest_executor: Resources,
    /// How many of the largest slot the idle cluster could hold.
    pub slots_that_fit: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explanation {
    pub wait: Wait,
    /// How many gangs, or blocking jobs, are served first.
    pub ahead: usize,
    /// The jobs in the way, with their vcores, most first.
    pub holders: Vec<(JobId, u32)>,
    /// From time limits and from how long sibling tasks took, where those are known.
    pub estimated_start: Option<Time>,
}

impl Explanation {
    pub fn without_executors() -> Self {
        Explanation { wait: Wait::NoExecutors, ahead: 0, holders: Vec::new(), estimated_start: None }
    }
}

impl Admission {
    /// `None` if nothing of `work` is waiting.
    pub fn why(&self, work: WorkId) -> Option<Explanation> {
        let gang = self.gangs.get(work);
        let slots = match gang {
            Some(gang) => gang.shape.slots.clone(),
            None => {
                let tasks = self.blocking.get(work).filter(|tasks| tasks.waiting > 0)?;
                vec![Slots { each: tasks.request.each, count: 1 }]
            }
        };
        if self.executors.vcores == 0 {
            return Some(Explanation::without_executors());
        }
        if let Some(shortfall) = self.shortfall(&slots) {
            return Some(Explanation {
                wait: Wait::Impossible(shortfall),
                ..Explanation::without_executors()
            });
        }
        Some(match gang {
            Some(gang) => self.explain_gang(gang),
            None => self.explain_tasks(work, slots[0].each),
        })
    }

    /// `None` if the slots could fit.
    pub fn shortfall(&self, slots: &[Slots]) -> Option<Shortfall> {
        let capacities = || self.executors.usable().map(|(_, executor)| executor.capacity);
        let largest_slot = slots.iter().map(|slots| slots.each).fold(Resources::NONE, Resources::most);
        (!self.could_fit(slots)).then(|| Shortfall {
            needs: Slots::total(slots),
            cluster: capacities().sum(),
            largest_slot,
            largest_executor: capacities().max().unwrap_or_default(),
            slots_that_fit: capacities()
                .map(|capacity| capacity.times(largest_slot))
                .fold(0, u32::saturating_add),
        })
    }

    fn explain_gang(&self, gang: &Gang) -> Explanation {
        let reserved = self.reservation_of(gang.rank.work);
        let view = self.viewpoint(gang);
        let older = self.reservations.first().filter(|head| head.rank < gang.rank);
        let wait = match (reserved.map(|index| &self.reservations[index]), older) {
            (Some(reservation), _) if reservation.missing == 0 => Wait::MakingWay,
            (Some(reservation), _) => Wait::Draining { missing: reservation.missing },
            _ if gang.starved_at.is_none_or(|at| at > self.now) => Wait::Queued {
                missing: u64::from(gang.shape.vcores).saturating_sub(self.executors.open).max(1) as u32,
                reserves_at: gang.starved_at,
            },
            _ if self.yields_to_turn(&gang.shape) => Wait::BlockingTurn { until: self.turn.deadline() },
            (None, Some(head)) => Wait::Behind { holder: head.rank.work },
            (None, None) => Wait::Stalled,
        };
        let holders = self.holders(|grant| match wait {
            Wait::Stalled => view.gave_up_on(grant),
            Wait::MakingWay => grant.state == State::Evicted,
            _ => reserved.is_none() || self.executors[grant.executor].holder == reserved,
        });
        let possible = self.gangs.classes().filter(|(shape, _)| self.could_fit(&shape.slots));
        let mut ahead: Vec<Rank> =
            possible.flat_map(|(_, members)| members.range(..gang.rank)).copied().collect();
        ahead.sort_unstable();
        let not_before = match wait {
            Wait::Queued { reserves_at, .. } if !self.blocking.is_empty() => reserves_at,
            Wait::BlockingTurn { until } => until,
            _ => None,
        };
        let estimated_start = (wait != Wait::Stalled).then(|| {
            self.estimate(&ahead, gang.shape.vcores, not_before.unwrap_or(self.now), gang.starved_at)
        });
        Explanation { wait, ahead: ahead.len(), holders, estimated_start }
    }

    fn explain_tasks(&self, work: WorkId, each: Resources) -> Explanation {
        let has_room = |&id: &_| self.executors[id].free().covers(each);
        let holder = self.reservations.iter().find(|reservation| reservation.idle.iter().any(has_room));
        let reserved: Vec<Rank> = self.reservations.iter().map(|reservation| reservation.rank).collect();
        Explanation {
            wait: holder.map_or(Wait::Busy, |reservation| Wait::Reserved { holder: reservation.rank.work }),
            ahead: self.blocking.jobs_ahead(work),
            holders: self.holders(|_| true),
            estimated_start: Some(self.estimate(&reserved, each.vcores, self.now, None)),
        }
    }

    fn holders(&self, in_the_way: impl Fn(&Grant) -> bool) -> Vec<(JobId, u32)> {
        let mut by_job = BTreeMap::new();
        for (_, grant) in self.grants.iter().filter(|(_, grant)| grant.holds.vcores > 0 && in_the_way(grant))
        {
            *by_job.entry(grant.work.job).or_default() += grant.holds.vcores;
        }
        let mut holders: Vec<_> = by_job.into_iter().collect();
        holders.sort_by_key(|&(_, vcores)| Reverse(vcores));
        holders
    }

    /// Plays the gangs `ahead` forward on a count of vcores, until `vcores` more are free.
    fn estimate(&self, ahead: &[Rank], vcores: u32, not_before: Time, starved_at: Option<Time>) -> Time {
        let running = self.grants.iter().map(|(_, grant)| grant);
        let mut ends: BinaryHeap<_> = running
            .map(|grant| {
                let gives_way = grant.request.pausable || grant.request.restartable;
                let end = self.likely_end(grant).min(starved_at.filter(|_| gives_way).unwrap_or(Time::NEVER));
                Reverse((end, grant.holds.vcores))
            })
            .collect();
        let gangs = self.grants.iter().filter(|(_, grant)| grant.gang);
        let usual = gangs.map(|(_, grant)| self.likely_end(grant) - grant.started).max();
        let usual = usual.unwrap_or(self.settings.starvation_threshold);
        let ahead = ahead.iter().map(|rank| &self.gangs[rank.work].shape);
        let runs = ahead.map(|shape| (shape.vcores, shape.time_limit.unwrap_or(usual)));
        let (mut time, mut free) = (self.now, self.executors.free);
        for (vcores, run) in runs.chain([(vcores, Duration::ZERO)]) {
            while free < vcores.into()
                && let Some(Reverse((end, freed))) = ends.pop()
            {
                (time, free) = (time.max(end), free + u64::from(freed));
            }
            free = free.saturating_sub(vcores.into());
            ends.push(Reverse((time + run, vcores)));
        }
        time.max(not_before)
    }

    /// With nothing else to go by, work is guessed to be halfway through.
    fn likely_end(&self, grant: &Grant) -> Time {
        let siblings = self.blocking.get(grant.work).filter(|tasks| !grant.gang && tasks.finished > 0);
        let like_siblings = siblings.and_then(|tasks| Some(grant.started + tasks.mean_run()?));
        let halfway = self.now + (self.now - grant.started);
        match (like_siblings.filter(|&end| end > self.now), grant.ends_by()) {
            (Some(end), limit) => end.min(limit.unwrap_or(Time::NEVER)),
            (None, Some(limit)) if siblings.is_none() => limit,
            (None, limit) => halfway.min(limit.unwrap_or(Time::NEVER)),
        }
    }
}
