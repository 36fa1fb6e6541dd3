//! The lowest rooms, set up for the tests of those that stand on them.

use std::time::Duration;

use gangway_admission::Admission;
use gangway_common::job_file::JobFile;
use gangway_common::protocol::{Hello, Order, Outcome, Registration};
use gangway_common::{Amounts, AttemptId, ExecutorId, JobId, StageId, TaskId, Time};

use crate::agenda::{Agenda, Consequence};
use crate::fleet::Fleet;
use crate::jobs::Jobs;
use crate::jobs::verdicts::{Ended, judge_task};
use crate::record::{Cause, Dispatched, End};
use crate::settings::Settings;

pub const SHUFFLE: &str =
    "{name: map, tasks: 2, run: a}, {name: sum, from: [{stage: map, materialize: true}], run: b}";

pub struct Floor {
    pub agenda: Agenda,
    pub admission: Admission,
    pub jobs: Jobs,
    pub fleet: Fleet,
}

pub fn task(stage: u32, index: u32) -> TaskId {
    TaskId { stage: StageId(stage), index }
}

pub fn end(outcome: Outcome) -> End {
    End { cause: Cause::Reported(outcome), ran: Duration::ZERO, at: Time::ZERO }
}

impl Floor {
    pub fn new() -> Floor {
        let settings = Settings::default();
        let (agenda, admission) = (Agenda::new(settings, 1, Time::ZERO), Admission::new(settings.admission));
        Floor { agenda, admission, jobs: Jobs::default(), fleet: Fleet::default() }
    }

    /// Adds a connected executor of one vcore.
    pub fn executor(&mut self, name: &str) -> ExecutorId {
        let registration =
            Registration { name: name.into(), capacity: Amounts::vcores(1), ..Default::default() };
        let id = self.fleet.register(registration.clone(), &mut self.admission, &mut self.agenda);
        self.fleet.connect(id, &Hello { registration, ..Hello::default() }, &mut self.agenda);
        id
    }

    pub fn submit(&mut self, stages: &str) -> JobId {
        let plan = JobFile { text: &format!("stages: [{stages}]"), ..JobFile::default() }.compile().unwrap();
        self.jobs.submit(plan, String::new(), &mut self.admission, &mut self.agenda).unwrap()
    }

    /// The task's next attempt, as if it had run on the executor.
    pub fn ended(&mut self, job: JobId, task: TaskId, executor: ExecutorId, outcome: Outcome) -> Ended {
        let (attempt, number) =
            (AttemptId(self.agenda.next_id()), self.jobs[job][task.stage].task(task.index).attempts + 1);
        Ended {
            task,
            dispatched: Dispatched { attempt, number, executor, started: Time::ZERO },
            end: end(outcome),
        }
    }

    pub fn run(&mut self, job: JobId, task: TaskId, executor: ExecutorId, outcome: Outcome) {
        let ended = self.ended(job, task, executor, outcome);
        let verdict = judge_task(&self.jobs[job], &ended, |id| self.fleet.name(id)).unwrap();
        self.jobs.pass_verdict(job, &ended, verdict, &mut self.agenda);
    }

    pub fn succeed(&mut self, job: JobId, task: TaskId, executor: ExecutorId) {
        self.run(job, task, executor, Outcome::Succeeded { digest: 1 });
    }

    pub fn pass(&mut self, seconds: u64) {
        self.agenda.advance_to(self.agenda.now() + Duration::from_secs(seconds));
    }

    pub fn orders(&mut self) -> Vec<(ExecutorId, Order)> {
        self.agenda.take_effects().orders
    }

    pub fn consequences(&mut self) -> Vec<Consequence> {
        std::iter::from_fn(|| self.agenda.next_consequence()).collect()
    }

    /// The leaders of the regions that have been marked since this was last called.
    pub fn changed(&mut self) -> Vec<u32> {
        std::iter::from_fn(|| self.agenda.next_changed()).map(|region| region.leader.0).collect()
    }
}
