//! Why work is waiting, and when it is likely to start.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use gangway_common::placement::Exclusion;
use gangway_common::{Amounts, ExecutorId, JobId, Time};

use crate::gang_queue::{Gang, Rank};
use crate::grants::{Grant, State};
use crate::{Admission, Resources, Slots, WorkId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    NoExecutors,
    /// It would not fit even if the cluster were idle, so it holds nothing.
    Impossible(Box<Shortfall>),
    /// The gang has not waited long enough to reserve, and other work may pass it. No vcores are
    /// `missing` if it lacks only other resources, or room in the right places.
    Queued {
        missing: u32,
        reserves_at: Option<Time>,
    },
    /// The gang is starved, and an older one has reserved what it could use.
    Behind {
        holder: WorkId,
    },
    /// The gang has a reservation, of which this many vcores or devices are still busy.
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

/// What is asked for, beside what the usable executors have that its rules allow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortfall {
    pub needs: Amounts,
    pub cluster: Amounts,
    pub largest_slot: Amounts,
    pub largest_executor: Amounts,
    /// How many of the largest slot the idle cluster could hold.
    pub slots_that_fit: u32,
    /// How many executors it needs for slots that are kept apart.
    pub executors_apart: u32,
    pub eligible_executors: usize,
}

/// The usable executors that rules keep some work from, by the reason.
pub type Exclusions = BTreeMap<Exclusion, Vec<ExecutorId>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explanation {
    pub wait: Wait,
    /// How many gangs, or blocking jobs, are served first.
    pub ahead: usize,
    /// The jobs in the way, with their vcores, most first.
    pub holders: Vec<(JobId, u32)>,
    /// From time limits and from how long sibling tasks took, where those are known.
    pub estimated_start: Option<Time>,
    pub excluded: Exclusions,
}

impl Admission {
    /// `None` if nothing of `work` is waiting.
    pub fn why(&self, work: WorkId) -> Option<Explanation> {
        let gang = self.gangs.get(work);
        let slots = match gang {
            Some(gang) => gang.shape.slots.clone(),
            None => {
                let tasks = self.blocking.get(work).filter(|tasks| tasks.waiting > 0)?;
                vec![tasks.request.one_slot()]
            }
        };
        self.why_impossible(&slots).or_else(|| {
            Some(gang.map_or_else(|| self.explain_tasks(work, &slots), |gang| self.explain_gang(gang)))
        })
    }

    /// `None` if the slots could fit.
    pub fn why_impossible(&self, slots: &[Slots]) -> Option<Explanation> {
        let wait = Wait::Impossible(self.shortfall(slots)?);
        let wait = if self.executors.total.vcores == 0 { Wait::NoExecutors } else { wait };
        Some(Explanation {
            wait,
            ahead: 0,
            holders: Vec::new(),
            estimated_start: None,
            excluded: self.exclusions(slots),
        })
    }

    fn shortfall(&self, slots: &[Slots]) -> Option<Box<Shortfall>> {
        if self.could_fit(slots) {
            return None;
        }
        // Where one group cannot fit even by itself, the others only blur the picture.
        let slots = slots
            .chunks(1)
            .find(|alone| slots.iter().any(|other| other.rules != alone[0].rules) && !self.could_fit(alone))
            .unwrap_or(slots);
        let capacities = || self.executors.usable_for(slots).map(|(_, executor)| executor.capacity);
        let largest_slot = slots.iter().map(|slots| slots.each).fold(Resources::NONE, Resources::most);
        // What is not asked for is left out.
        let asked = |has: Resources| self.executors.names.amounts(has.least(largest_slot * u32::MAX));
        let most_of_it = |capacity: &Resources| (capacity.least(largest_slot), *capacity);
        Some(Box::new(Shortfall {
            needs: asked(Slots::total(slots)),
            cluster: asked(capacities().sum()),
            largest_slot: asked(largest_slot),
            largest_executor: asked(capacities().max_by_key(most_of_it).unwrap_or_default()),
            slots_that_fit: capacities()
                .map(|capacity| capacity.times(largest_slot))
                .fold(0, u32::saturating_add),
            executors_apart: slots
                .iter()
                .filter(|slots| slots.apart)
                .map(|slots| slots.count)
                .max()
                .unwrap_or(0),
            eligible_executors: capacities().count(),
        }))
    }

    fn exclusions(&self, slots: &[Slots]) -> Exclusions {
        let mut excluded = Exclusions::new();
        for (id, executor) in self.executors.iter().filter(|(_, executor)| executor.is_usable()) {
            for exclusion in
                slots.iter().filter_map(|slots| self.executors.kinds.exclusion(slots.rules, executor.kind))
            {
                excluded.entry(exclusion).or_default().push(id);
            }
        }
        for executors in excluded.values_mut() {
            executors.sort_unstable();
            executors.dedup();
        }
        excluded
    }

    fn explain_gang(&self, gang: &Gang) -> Explanation {
        let (slots, kinds) = (&gang.shape.slots, &self.executors.kinds);
        let reserved = self.reservations.get(&gang.rank);
        let view = self.viewpoint(gang);
        let older = self
            .reservations
            .range(..gang.rank)
            .map(|(_, older)| older)
            .find(|older| kinds.compete(&older.shape.slots, slots));
        let (_, open) = self.executors.room_in(&kinds.eligible_for(slots));
        let wait = match (reserved, older) {
            (Some(reservation), _) if reservation.missing == 0 => Wait::MakingWay,
            (Some(reservation), _) => Wait::Draining { missing: reservation.missing },
            _ if gang.starved_at.is_none_or(|at| at > self.now) => Wait::Queued {
                missing: u64::from(gang.shape.vcores).saturating_sub(open) as u32,
                reserves_at: gang.starved_at,
            },
            _ if self.yields_to_turn(&gang.shape) => Wait::BlockingTurn { until: self.turn.deadline() },
            (None, Some(head)) => Wait::Behind { holder: head.rank.work },
            (None, None) => Wait::Stalled,
        };
        let holders = self.holders(slots, |grant| match wait {
            Wait::Stalled => view.gave_up_on(grant),
            Wait::MakingWay => grant.state == State::Evicted,
            _ => reserved.is_none() || self.executors[grant.executor].holder == Some(gang.rank),
        });
        let possible = self
            .gangs
            .classes()
            .filter(|(shape, _)| kinds.compete(&shape.slots, slots) && self.could_fit(&shape.slots));
        let mut ahead: Vec<Rank> =
            possible.flat_map(|(_, members)| members.range(..gang.rank)).copied().collect();
        ahead.sort_unstable();
        let not_before = match wait {
            Wait::Queued { reserves_at, .. } if !self.blocking.is_empty() => reserves_at,
            Wait::BlockingTurn { until } => until,
            _ => None,
        };
        let estimated_start = (wait != Wait::Stalled)
            .then(|| self.estimate(&ahead, slots, not_before.unwrap_or(self.now), gang.starved_at));
        Explanation { wait, ahead: ahead.len(), holders, estimated_start, excluded: self.exclusions(slots) }
    }

    fn explain_tasks(&self, work: WorkId, slots: &[Slots]) -> Explanation {
        let has_room =
            |&id: &_| self.executors[id].free().covers(slots[0].each) && self.is_eligible(id, slots[0].rules);
        let rivals = || {
            self.reservations
                .values()
                .filter(|reservation| self.executors.kinds.compete(&reservation.shape.slots, slots))
        };
        let holder = rivals().find(|reservation| reservation.idle.iter().any(has_room));
        let reserved: Vec<Rank> = rivals().map(|reservation| reservation.rank).collect();
        Explanation {
            wait: holder.map_or(Wait::Busy, |reservation| Wait::Reserved { holder: reservation.rank.work }),
            ahead: self.blocking.jobs_ahead(work),
            holders: self.holders(slots, |_| true),
            estimated_start: Some(self.estimate(&reserved, slots, self.now, None)),
            excluded: self.exclusions(slots),
        }
    }

    /// The grants on executors that the slots may use.
    fn grants_near(&self, slots: &[Slots]) -> impl Iterator<Item = &Grant> {
        let grants = self.grants.iter().map(|(_, grant)| grant);
        grants.filter(|grant| self.executors.kinds.admits(slots, self.executors[grant.executor].kind))
    }

    fn holders(&self, slots: &[Slots], in_the_way: impl Fn(&Grant) -> bool) -> Vec<(JobId, u32)> {
        let mut by_job = BTreeMap::new();
        for grant in self.grants_near(slots).filter(|grant| grant.holds.vcores > 0 && in_the_way(grant)) {
            *by_job.entry(grant.work.job).or_default() += grant.holds.vcores;
        }
        let mut holders: Vec<_> = by_job.into_iter().collect();
        holders.sort_by_key(|&(_, vcores)| Reverse(vcores));
        holders
    }

    /// Plays the gangs `ahead` forward on a count of vcores, until there are enough for the slots.
    fn estimate(&self, ahead: &[Rank], slots: &[Slots], not_before: Time, starved_at: Option<Time>) -> Time {
        let mut ends: BinaryHeap<_> = self
            .grants_near(slots)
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
        let (mut time, mut free) =
            (self.now, self.executors.room_in(&self.executors.kinds.eligible_for(slots)).0);
        for (vcores, run) in runs.chain([(Slots::total(slots).vcores, Duration::ZERO)]) {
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
