//! The gate, which holds what the scheduler says until the changes that it relies on are committed.
//!
//! Changes gather in an open batch, which is handed over to be committed when something waits for it, or after a
//! moment. Three rules say what waits:
//!
//! - A message to an executor waits for every earlier change that was added with `commit_first`, and for earlier messages.
//! - An answer to a client waits for every earlier change, so that no client learns what could be lost.
//! - A report is acknowledged once its batch is committed, since its executor then drops it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use gangway_common::{ExecutorId, Time};

use crate::effects::Change;

/// How long changes that nothing waits for may gather. A commit costs more than running a short task.
const GATHER: Duration = Duration::from_millis(50);

/// How many of each executor's reports are applied.
pub type Reports = BTreeMap<ExecutorId, u64>;

/// What is to be committed together, and after all batches with a lower number.
#[derive(Debug)]
pub struct Batch {
    /// From 1.
    pub number: u64,
    pub changes: Vec<Change>,
    pub reports: Reports,
}

pub struct Gate<Message, Answer> {
    /// It takes what is added until it is handed over. There is none while nothing has been added.
    open: Option<Batch>,
    /// When the open batch is handed over even if nothing waits for it.
    due: Option<Time>,
    /// These three are numbers of batches.
    handed_over: u64,
    committed: u64,
    messages_wait_for: u64,
    /// In order, each with the batch that it waits for.
    messages: VecDeque<(u64, Message)>,
    answers: VecDeque<(u64, Answer)>,
    unacknowledged: VecDeque<(u64, Reports)>,
}

impl<Message, Answer> Default for Gate<Message, Answer> {
    fn default() -> Self {
        Gate {
            open: None,
            due: None,
            handed_over: 0,
            committed: 0,
            messages_wait_for: 0,
            messages: VecDeque::new(),
            answers: VecDeque::new(),
            unacknowledged: VecDeque::new(),
        }
    }
}

impl<Message, Answer> Gate<Message, Answer> {
    /// Takes these parts of the core's effects. Their orders are to be held after this call.
    pub fn add(&mut self, changes: Vec<Change>, reports: Vec<(ExecutorId, u64)>, commit_first: bool) {
        if !changes.is_empty() || !reports.is_empty() {
            let batch = self.open_batch();
            batch.changes.extend(changes);
            batch.reports.extend(reports);
        }
        if commit_first {
            self.messages_wait_for = self.latest();
        }
    }

    /// Notes that the caller has something of its own, such as tasks' output, to commit with the next batch.
    pub fn add_other(&mut self, is_urgent: bool) {
        self.open_batch();
        if is_urgent {
            self.due = Some(Time::ZERO);
        }
    }

    pub fn hold_message(&mut self, message: Message) {
        self.messages.push_back((self.messages_wait_for, message));
    }

    /// All that the client's call saw or did must have been added.
    pub fn hold_answer(&mut self, answer: Answer) {
        self.answers.push_back((self.latest(), answer));
    }

    /// Gives the open batch if something waits for it, or if it has gathered for long enough.
    pub fn hand_over(&mut self, now: Time) -> Option<Batch> {
        let number = self.open.as_ref()?.number;
        let is_due = *self.due.get_or_insert(now + GATHER) <= now;
        let is_awaited = self.messages_wait_for == number
            || self.answers.back().is_some_and(|(batch, _)| *batch == number);
        if is_due || is_awaited { self.hand_over_now() } else { None }
    }

    /// For a scheduler that is stopping.
    pub fn hand_over_now(&mut self) -> Option<Batch> {
        let batch = self.open.take()?;
        (self.handed_over, self.due) = (batch.number, None);
        self.unacknowledged.push_back((batch.number, batch.reports.clone()));
        Some(batch)
    }

    /// When [`Self::hand_over`] must next be called if nothing else happens.
    pub fn deadline(&self) -> Option<Time> {
        self.due
    }

    /// Notes that all batches up to `number` are durable. Returns the reports that may now be acknowledged.
    #[must_use]
    pub fn committed(&mut self, number: u64) -> Reports {
        self.committed = number;
        let mut reports = Reports::new();
        while let Some((_, more)) = self.unacknowledged.pop_front_if(|(batch, _)| *batch <= number) {
            reports.extend(more);
        }
        reports
    }

    /// The next message that may be sent.
    pub fn release_message(&mut self) -> Option<Message> {
        self.messages.pop_front_if(|(batch, _)| *batch <= self.committed).map(|(_, message)| message)
    }

    /// The next answer that may be given.
    pub fn release_answer(&mut self) -> Option<Answer> {
        self.answers.pop_front_if(|(batch, _)| *batch <= self.committed).map(|(_, answer)| answer)
    }

    /// The answers that are left, once their commit has failed.
    pub fn into_answers(self) -> impl Iterator<Item = Answer> {
        self.answers.into_iter().map(|(_, answer)| answer)
    }

    fn open_batch(&mut self) -> &mut Batch {
        let number = self.handed_over + 1;
        self.open.get_or_insert_with(|| Batch { number, changes: Vec::new(), reports: Reports::new() })
    }

    /// The batch that has the last thing which was added.
    fn latest(&self) -> u64 {
        self.open.as_ref().map_or(self.handed_over, |batch| batch.number)
    }
}

#[cfg(test)]
mod tests {
    use gangway_common::JobId;
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    const NOW: Time = Time(1000);
    const EXECUTOR: ExecutorId = ExecutorId(1);

    fn change(number: u64) -> Vec<Change> {
        vec![Change::JobRemoved(JobId(number))]
    }

    #[test]
    fn a_change_that_nothing_waits_for_gathers_and_holds_no_message_back() {
        let mut gate = Gate::<_, ()>::default();
        gate.add(change(1), Vec::new(), false);
        gate.hold_message("order");
        assert_eq!(gate.release_message(), Some("order"));
        assert!(gate.hand_over(NOW).is_none());
        gate.add(change(2), Vec::new(), false);
        assert!(gate.hand_over(NOW + GATHER / 2).is_none());
        assert_eq!(gate.deadline(), Some(NOW + GATHER));
        assert_eq!(gate.hand_over(NOW + GATHER).unwrap().changes.len(), 2);
        assert_eq!(gate.deadline(), None);
    }

    #[test]
    fn a_welcome_waits_for_earlier_batches_even_if_it_changes_nothing() {
        let mut gate = Gate::<_, ()>::default();
        gate.add(Vec::new(), vec![(EXECUTOR, 7)], false);
        let number = gate.hand_over_now().unwrap().number;
        gate.add(Vec::new(), Vec::new(), true);
        gate.hold_message("welcome");
        assert!(gate.hand_over(NOW).is_none() && gate.release_message().is_none());
        assert_eq!(gate.committed(number), Reports::from([(EXECUTOR, 7)]));
        assert_eq!(gate.release_message(), Some("welcome"));
    }

    #[test]
    fn an_answer_waits_for_output_and_is_left_over_if_the_commit_fails() {
        let mut gate = Gate::<(), _>::default();
        gate.hold_answer("nothing yet");
        assert_eq!(gate.release_answer(), Some("nothing yet"));
        gate.add_other(false);
        gate.hold_answer("a line of output");
        assert!(gate.hand_over(NOW).is_some() && gate.release_answer().is_none());
        assert_eq!(gate.into_answers().collect::<Vec<_>>(), ["a line of output"]);
    }

    #[test]
    fn urgent_output_does_not_gather() {
        let mut gate = Gate::<(), ()>::default();
        gate.add_other(true);
        assert!(gate.hand_over(NOW).is_some());
        gate.add_other(false);
        assert!(gate.hand_over(NOW).is_none());
    }

    /// Changes are numbered from 1 and each comes with the report of that number. A message or an answer is its place in
    /// line, and the last change that it relies on.
    #[test]
    fn everything_leaves_in_order_and_as_soon_as_what_it_relies_on_is_committed() {
        for seed in 0..300 {
            let (mut rng, mut gate) = (ChaCha8Rng::seed_from_u64(seed), Gate::default());
            let (mut now, mut added, mut relied_on, mut handed_over, mut durable) = (NOW, 0, 0, 0, 0);
            let (mut messages, mut answers, mut in_flight) =
                (VecDeque::new(), VecDeque::new(), VecDeque::new());
            let mut gathers_since = None;
            for step in 0..300 {
                match rng.random_range(0..6) {
                    0 | 1 => {
                        let commit_first = rng.random_ratio(1, 4);
                        added += 1;
                        relied_on = if commit_first { added } else { relied_on };
                        gate.add(change(added), vec![(EXECUTOR, added)], commit_first);
                    }
                    2 => {
                        gate.hold_message((step, relied_on));
                        messages.push_back((step, relied_on));
                    }
                    3 if rng.random_ratio(1, 3) => {
                        gate.hold_answer((step, added));
                        answers.push_back((step, added));
                    }
                    4 if !in_flight.is_empty() => {
                        let count = rng.random_range(1..=in_flight.len());
                        let (number, last) = in_flight.drain(..count).next_back().unwrap();
                        durable = last;
                        assert_eq!(gate.committed(number), Reports::from([(EXECUTOR, last)]), "seed {seed}");
                    }
                    _ => now = now + GATHER / rng.random_range(1..5),
                }
                let awaited = answers.back().map_or(0, |&(_, change)| change).max(relied_on);
                let is_due = added > handed_over && *gathers_since.get_or_insert(now) + GATHER <= now;
                let batch = gate.hand_over(now);
                assert_eq!(batch.is_some(), is_due || awaited > handed_over, "seed {seed}");
                if let Some(batch) = batch {
                    let expected: Vec<_> = (handed_over + 1..=added).flat_map(change).collect();
                    assert_eq!(format!("{:?}", batch.changes), format!("{expected:?}"), "seed {seed}");
                    in_flight.push_back((batch.number, added));
                    (handed_over, gathers_since) = (added, None);
                }
                assert_eq!(gate.deadline(), gathers_since.map(|since| since + GATHER), "seed {seed}");
                while let Some(message) = messages.pop_front_if(|(_, change)| *change <= durable) {
                    assert_eq!(gate.release_message(), Some(message), "seed {seed}");
                }
                while let Some(answer) = answers.pop_front_if(|(_, change)| *change <= durable) {
                    assert_eq!(gate.release_answer(), Some(answer), "seed {seed}");
                }
                assert_eq!((gate.release_message(), gate.release_answer()), (None, None), "seed {seed}");
            }
        }
    }
}
