//! The first job of every line, in the order in which they are served.

use std::collections::BTreeMap;

use gangway_common::JobId;
use itertools::{Either, Itertools};

use crate::request::RulesId;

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

/// A job changes its place at each start, and may stand alone in thousands of lines, one for each of its
/// stages. So the heads of those lines are kept together, and move in one step.
#[derive(Default)]
pub(super) struct Heads {
    shared: BTreeMap<Head, RulesId>,
    /// By priority and place, and then by line.
    alone: BTreeMap<(i32, Place), BTreeMap<usize, RulesId>>,
}

impl Heads {
    /// The highest priority, below `above` if given.
    pub fn next_priority(&self, above: Option<i32>) -> Option<i32> {
        let (shared, alone) = match above {
            Some(priority) => (
                self.shared.range(..Head::first_of(priority)).next_back(),
                self.alone.range(..(priority, Place::default())).next_back(),
            ),
            None => (self.shared.last_key_value(), self.alone.last_key_value()),
        };
        shared.map(|(head, _)| head.priority).max(alone.map(|(&(priority, _), _)| priority))
    }

    /// Those of one priority, from `first` on, each with its line's rules.
    pub fn starting_at(&self, first: Head) -> impl Iterator<Item = (Head, RulesId)> {
        let shared = self.shared.range(first..).map(|(&head, &rules)| (head, rules));
        let all = if self.alone.is_empty() {
            Either::Left(shared)
        } else {
            let start = (first.priority, first.place);
            let alone = self.alone.range(start..).flat_map(move |(&(priority, place), lines)| {
                let first_line = if (priority, place) == start { first.line } else { 0 };
                lines.range(first_line..).map(move |(&line, &rules)| (Head { priority, place, line }, rules))
            });
            Either::Right(shared.merge(alone))
        };
        all.take_while(move |(head, _)| head.priority == first.priority)
    }

    /// The lines of all priorities, from the last head to the first.
    pub fn lines_in_reverse(&self) -> impl Iterator<Item = usize> {
        let alone = self.alone.iter().flat_map(|(&(priority, place), lines)| {
            lines.keys().map(move |&line| Head { priority, place, line })
        });
        self.shared
            .keys()
            .copied()
            .rev()
            .merge_by(alone.rev(), |one, other| one > other)
            .map(|head| head.line)
    }

    pub fn insert_shared(&mut self, head: Head, rules: RulesId) {
        self.shared.insert(head, rules);
    }

    pub fn remove_shared(&mut self, head: Head) {
        self.shared.remove(&head);
    }

    pub fn insert_alone(&mut self, head: Head, rules: RulesId) {
        self.alone.entry((head.priority, head.place)).or_default().insert(head.line, rules);
    }

    pub fn remove_alone(&mut self, head: Head) {
        let key = (head.priority, head.place);
        let Some(lines) = self.alone.get_mut(&key) else { return };
        lines.remove(&head.line);
        if lines.is_empty() {
            self.alone.remove(&key);
        }
    }

    /// Moves a job in all the lines of one priority in which it stands alone.
    pub fn move_alone(&mut self, priority: i32, from: Place, to: Place) {
        if let Some(lines) = self.alone.remove(&(priority, from)) {
            self.alone.insert((priority, to), lines);
        }
    }
}
