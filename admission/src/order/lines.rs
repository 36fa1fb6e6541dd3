//! One line of jobs for each different request, so that only the first job of each line is ever tried.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gangway_common::JobId;
use rustc_hash::FxHashMap;
use slab::Slab;

use crate::request::{RulesId, TaskRequest, WorkId};

/// A job's place in every line that it stands in. The least is served next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    /// What it has running, in vcores or their worth in other resources, times its size.
    pub load: u64,
    /// Renewed each time that the job is served, so that equal jobs alternate.
    pub ticket: u64,
    pub job: JobId,
}

/// The first job of one line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Head {
    pub priority: i32,
    pub place: Place,
    pub line: usize,
}

impl Head {
    /// It comes before every head of this priority.
    pub fn first_of(priority: i32) -> Head {
        Head { priority, ..Head::default() }
    }
}

struct Line {
    request: TaskRequest,
    places: BTreeSet<Place>,
}

/// A job that stands in some lines.
struct Member {
    place: Place,
    /// Each line, with the parts of the job that wait in it.
    lines: Vec<(usize, BTreeSet<u32>)>,
}

#[derive(Default)]
pub(super) struct Lines {
    lines: Slab<Line>,
    by_request: FxHashMap<TaskRequest, usize>,
    members: FxHashMap<JobId, Member>,
    heads: BTreeMap<Head, RulesId>,
}

impl Line {
    /// Takes one place out and puts another in, and keeps `heads` in step.
    fn replace(
        &mut self,
        line: usize,
        old: Option<Place>,
        new: Option<Place>,
        heads: &mut BTreeMap<Head, RulesId>,
    ) {
        let before = self.places.first().copied();
        if let Some(old) = old {
            self.places.remove(&old);
        }
        self.places.extend(new);
        let after = self.places.first().copied();
        if after != before {
            let head = |place| Head { priority: self.request.priority, place, line };
            if let Some(before) = before {
                heads.remove(&head(before));
            }
            heads.extend(after.map(|after| (head(after), self.request.rules)));
        }
    }
}

impl Lines {
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// How many stand before `place` in the line for this request.
    pub fn ahead_of(&self, place: Place, request: &TaskRequest) -> usize {
        self.lines[self.by_request[request]].places.range(..place).count()
    }

    /// The highest priority that is waiting, below `above` if given.
    pub fn next_priority(&self, above: Option<i32>) -> Option<i32> {
        let last = match above {
            Some(priority) => self.heads.range(..Head::first_of(priority)).next_back(),
            None => self.heads.last_key_value(),
        };
        last.map(|(head, _)| head.priority)
    }

    /// The heads of one priority, in the order in which they are served, from `first` on.
    pub fn heads(&self, first: Head) -> impl Iterator<Item = (Head, RulesId)> {
        let heads = self.heads.range(first..).map(|(&head, &rules)| (head, rules));
        heads.take_while(move |(head, _)| head.priority == first.priority)
    }

    pub fn work_of(&self, head: Head) -> Option<(WorkId, TaskRequest)> {
        Some((self.works(head.place.job, head.line).next()?, self.lines[head.line].request))
    }

    /// Each line's request with the work that waits in it, from the highest priority down.
    pub fn by_priority(&self) -> impl Iterator<Item = (TaskRequest, impl Iterator<Item = WorkId>)> {
        self.heads.keys().rev().map(move |&Head { line, .. }| {
            let Line { request, places } = &self.lines[line];
            (*request, places.iter().flat_map(move |place| self.works(place.job, line)))
        })
    }

    /// All the work, in the order in which it would be served now.
    pub fn in_order(&self) -> impl Iterator<Item = WorkId> {
        let lines = self.lines.iter().map(|(line, Line { request, places })| {
            places.iter().map(move |place| (Reverse(request.priority), place, line))
        });
        itertools::kmerge(lines).flat_map(|(_, place, line)| self.works(place.job, line))
    }

    fn works(&self, job: JobId, line: usize) -> impl Iterator<Item = WorkId> {
        let found = self.members[&job].lines.iter().find(|(known, _)| *known == line);
        found.into_iter().flat_map(|(_, parts)| parts).map(move |&part| WorkId { job, part })
    }

    /// `place` is that of the work's job.
    pub fn join(&mut self, work: WorkId, request: TaskRequest, place: Place) {
        let new_line = || self.lines.insert(Line { request, places: BTreeSet::new() });
        let line = *self.by_request.entry(request).or_insert_with(new_line);
        let member = self.members.entry(work.job).or_insert(Member { place, lines: Vec::new() });
        if let Some((_, parts)) = member.lines.iter_mut().find(|(known, _)| *known == line) {
            parts.insert(work.part);
            return;
        }
        member.lines.reserve_exact(1);
        member.lines.push((line, BTreeSet::from([work.part])));
        self.lines[line].replace(line, None, Some(place), &mut self.heads);
    }

    pub fn leave(&mut self, work: WorkId, request: &TaskRequest) {
        let line = self.by_request[request];
        let Some(member) = self.members.get_mut(&work.job) else { return };
        let Some(position) = member.lines.iter().position(|(known, _)| *known == line) else { return };
        let (_, parts) = &mut member.lines[position];
        parts.remove(&work.part);
        if !parts.is_empty() {
            return;
        }
        member.lines.swap_remove(position);
        self.lines[line].replace(line, Some(member.place), None, &mut self.heads);
        if member.lines.is_empty() {
            self.members.remove(&work.job);
        }
        if self.lines[line].places.is_empty() {
            self.lines.remove(line);
            self.by_request.remove(request);
        }
    }

    /// Moves the place's job there, in all its lines.
    pub fn move_to(&mut self, place: Place) {
        let Some(member) = self.members.get_mut(&place.job) else { return };
        let before = std::mem::replace(&mut member.place, place);
        for &(line, _) in &member.lines {
            self.lines[line].replace(line, Some(before), Some(place), &mut self.heads);
        }
    }
}
