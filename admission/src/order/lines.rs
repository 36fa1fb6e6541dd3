//! One line of jobs for each different request, so that only the first job of each line is ever tried.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use gangway_common::JobId;
use itertools::Either;
use rustc_hash::FxHashMap;
use slab::Slab;

use super::heads::{Head, Heads, Place};
use crate::request::{TaskRequest, WorkId};

struct Line {
    request: TaskRequest,
    jobs: Jobs,
}

enum Jobs {
    /// Its place is not kept here, so the line need not be touched when that changes.
    Alone(JobId),
    /// At least two.
    Shared(BTreeSet<Place>),
}

/// A job that has a place, whether or not it stands in any line now.
struct Member<T> {
    place: Place,
    record: T,
    /// Each of its waiting parts, after the line that it waits in.
    parts: BTreeSet<(usize, u32)>,
    /// The lines that it shares with other jobs.
    shared: Vec<usize>,
    /// The priorities of the lines that it stands alone in, or has.
    priorities: Vec<i32>,
}

impl<T> Member<T> {
    fn parts_in(&self, line: usize) -> impl Iterator<Item = u32> {
        self.parts.range((line, 0)..).take_while(move |&&(known, _)| known == line).map(|&(_, part)| part)
    }
}

/// `T` is the owner's record of each job. It is kept beside the place, so that a start touches less memory.
#[derive(Default)]
pub(super) struct Lines<T> {
    lines: Slab<Line>,
    by_request: FxHashMap<TaskRequest, usize>,
    members: FxHashMap<JobId, Member<T>>,
    heads: Heads,
}

impl<T> Lines<T> {
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn heads(&self) -> &Heads {
        &self.heads
    }

    pub fn job(&self, job: JobId) -> Option<(Place, &T)> {
        self.members.get(&job).map(|member| (member.place, &member.record))
    }

    pub fn job_mut(&mut self, job: JobId) -> Option<(Place, &mut T)> {
        self.members.get_mut(&job).map(|member| (member.place, &mut member.record))
    }

    /// How many stand before the job in the line for this request.
    pub fn ahead_of(&self, job: JobId, request: &TaskRequest) -> usize {
        let place = self.members[&job].place;
        self.places(self.by_request[request]).take_while(|&other| other < place).count()
    }

    pub fn work_of(&self, head: Head) -> Option<(WorkId, TaskRequest)> {
        Some((self.works(head.place.job, head.line).next()?, self.lines[head.line].request))
    }

    /// Each line's request with the work that waits in it, from the highest priority down.
    pub fn by_priority(&self) -> impl Iterator<Item = (TaskRequest, impl Iterator<Item = WorkId>)> {
        self.heads.lines_in_reverse().map(move |line| {
            (self.lines[line].request, self.places(line).flat_map(move |place| self.works(place.job, line)))
        })
    }

    /// All the work, in the order in which it would be served now.
    pub fn in_order(&self) -> impl Iterator<Item = WorkId> {
        let lines = self.lines.iter().map(move |(line, Line { request, .. })| {
            self.places(line).map(move |place| (Reverse(request.priority), place, line))
        });
        itertools::kmerge(lines).flat_map(move |(_, place, line)| self.works(place.job, line))
    }

    fn places(&self, line: usize) -> impl Iterator<Item = Place> {
        match &self.lines[line].jobs {
            Jobs::Alone(job) => Either::Left(std::iter::once(self.members[job].place)),
            Jobs::Shared(places) => Either::Right(places.iter().copied()),
        }
    }

    fn works(&self, job: JobId, line: usize) -> impl Iterator<Item = WorkId> {
        self.members[&job].parts_in(line).map(move |part| WorkId { job, part })
    }

    /// Gives a job its place, which it needs before it joins a line.
    pub fn add_job(&mut self, place: Place, record: T) {
        let member =
            Member { place, record, parts: BTreeSet::new(), shared: Vec::new(), priorities: Vec::new() };
        self.members.insert(place.job, member);
    }

    /// It must stand in no line.
    pub fn remove_job(&mut self, job: JobId) {
        self.members.remove(&job);
    }

    pub fn join(&mut self, work: WorkId, request: TaskRequest) {
        let member = self.members.get_mut(&work.job).expect("the job has been added");
        let place = member.place;
        let Some(&line) = self.by_request.get(&request) else {
            let line = self.lines.insert(Line { request, jobs: Jobs::Alone(work.job) });
            self.by_request.insert(request, line);
            member.parts.insert((line, work.part));
            return self.make_alone(work.job, line);
        };
        let stands_there = member.parts_in(line).next().is_some();
        member.parts.insert((line, work.part));
        if !stands_there {
            member.shared.push(line);
            self.share(line);
            self.lines[line].replace(line, None, Some(place), &mut self.heads);
        }
    }

    pub fn leave(&mut self, work: WorkId, request: &TaskRequest) {
        let line = self.by_request[request];
        let Some(member) = self.members.get_mut(&work.job) else { return };
        member.parts.remove(&(line, work.part));
        if member.parts_in(line).next().is_some() {
            return;
        }
        let place = member.place;
        member.shared.retain(|&shared| shared != line);
        if let Jobs::Alone(_) = self.lines[line].jobs {
            self.heads.remove_alone(Head { priority: request.priority, place, line });
            self.lines.remove(line);
            self.by_request.remove(request);
            return;
        }
        self.lines[line].replace(line, Some(place), None, &mut self.heads);
        if let Jobs::Shared(places) = &self.lines[line].jobs
            && places.len() == 1
            && let Some(&last) = places.first()
        {
            self.heads.remove_shared(Head { priority: request.priority, place: last, line });
            self.make_alone(last.job, line);
        }
    }

    /// Moves the place's job there, in all its lines.
    pub fn move_to(&mut self, place: Place) {
        let Some(member) = self.members.get_mut(&place.job) else { return };
        let before = std::mem::replace(&mut member.place, place);
        for &priority in &member.priorities {
            self.heads.move_alone(priority, before, place);
        }
        for &line in &member.shared {
            self.lines[line].replace(line, Some(before), Some(place), &mut self.heads);
        }
    }

    /// Makes a job the only one in a line that has no head.
    fn make_alone(&mut self, job: JobId, line: usize) {
        let (Line { request, jobs }, Some(member)) = (&mut self.lines[line], self.members.get_mut(&job))
        else {
            return;
        };
        *jobs = Jobs::Alone(job);
        member.shared.retain(|&shared| shared != line);
        if !member.priorities.contains(&request.priority) {
            member.priorities.push(request.priority);
        }
        self.heads
            .insert_alone(Head { priority: request.priority, place: member.place, line }, request.rules);
    }

    /// Readies a line for one more job.
    fn share(&mut self, line: usize) {
        let Line { request, jobs } = &mut self.lines[line];
        if let Jobs::Alone(job) = *jobs
            && let Some(member) = self.members.get_mut(&job)
        {
            let head = Head { priority: request.priority, place: member.place, line };
            self.heads.remove_alone(head);
            self.heads.insert_shared(head, request.rules);
            member.shared.push(line);
            *jobs = Jobs::Shared(BTreeSet::from([member.place]));
        }
    }
}

impl Line {
    /// Takes one place out of a shared line and puts another in, and keeps `heads` in step.
    fn replace(&mut self, line: usize, old: Option<Place>, new: Option<Place>, heads: &mut Heads) {
        let Jobs::Shared(places) = &mut self.jobs else { unreachable!("the line is shared") };
        let before = places.first().copied();
        if let Some(old) = old {
            places.remove(&old);
        }
        places.extend(new);
        if let (Some(before), Some(&after)) = (before, places.first())
            && after != before
        {
            let head = |place| Head { priority: self.request.priority, place, line };
            heads.remove_shared(head(before));
            heads.insert_shared(head(after), self.request.rules);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::task;

    #[test]
    fn lines_that_a_job_has_to_itself_keep_their_order_among_those_that_it_shares() {
        let mut lines = Lines::default();
        let place = |job, load| Place { load, ticket: 0, job: JobId(job) };
        let work = |job, part| WorkId { job: JobId(job), part };
        let heads = |lines: &Lines<()>| {
            let heads = lines.heads().starting_at(Head::first_of(0));
            Vec::from_iter(heads.map(|(head, _)| lines.work_of(head).unwrap().0))
        };
        (1..=2).for_each(|job| lines.add_job(place(job, 0), ()));
        // Each part asks for as many vcores as its number, so only the line for 2 is shared.
        for (job, part) in [(1, 1), (1, 2), (1, 3), (2, 2), (2, 4)] {
            lines.join(work(job, part), task(part));
        }
        assert_eq!(heads(&lines), [work(1, 1), work(1, 2), work(1, 3), work(2, 4)]);
        lines.move_to(place(1, 5));
        assert_eq!(heads(&lines), [work(2, 2), work(2, 4), work(1, 1), work(1, 3)]);

        lines.leave(work(2, 2), &task(2));
        assert_eq!(heads(&lines), [work(2, 4), work(1, 1), work(1, 2), work(1, 3)]);
        assert_eq!(lines.members[&JobId(1)].shared, [0usize; 0]);
        lines.move_to(place(1, 0));
        assert_eq!(heads(&lines), [work(1, 1), work(1, 2), work(1, 3), work(2, 4)]);
    }
}
