//! A toy engine with its own clock and its own tasks, which leaves every decision to `gangway-admission`.
//!
//!     cargo run -p gangway-admission --example embed

use std::collections::BTreeSet;
use std::time::Duration;

use gangway_admission::{Admission, Decision, GangRequest, Settings, Slots, TaskRequest, WorkId};
use gangway_common::placement::Traits;
use gangway_common::{Amounts, ExecutorId, JobId, Time};

const SWEEP: WorkId = WorkId { job: JobId(1), part: 0 };
const TRAINING: WorkId = WorkId { job: JobId(2), part: 0 };

/// Returns how long a gang waits for a whole cluster that a sweep keeps full.
fn gang_wait() -> Duration {
    let mut admission = Admission::new(Settings::default());
    for id in 0..2 {
        admission.add_executor(ExecutorId(id), Amounts::vcores(4), Traits::default());
    }
    let each = admission.resources(&Amounts::vcores(1));
    admission.queue_tasks(SWEEP, TaskRequest { each, ..TaskRequest::default() }, 1_000_000);
    let (mut now, mut ends, mut started) = (Time::ZERO, BTreeSet::new(), 0);
    loop {
        let mut decisions = Vec::new();
        admission.revive_offers(now, &mut decisions);
        if started == 0 {
            let slots = vec![Slots::new(each, 8)];
            let gang =
                GangRequest { slots, priority: 0, queued_at: now, time_limit: None, fall_back_at: None };
            admission.queue_gang(TRAINING, gang);
        }
        for decision in decisions {
            match decision {
                Decision::StartTask { grant, .. } => {
                    started += 1;
                    ends.insert((now + Duration::from_millis(500 + started * 137 % 1000), grant));
                }
                Decision::StartGang { .. } => return now - Time::ZERO,
                // Only work that is pausable, restartable or able to fall back gets the others.
                other => unreachable!("{other:?}"),
            }
        }
        // Wake up when a task ends, or when admission asks for it.
        now =
            ends.first().map(|&(at, _)| at).into_iter().chain(admission.next_deadline()).min().unwrap_or(now);
        while let Some(&(_, grant)) = ends.first().filter(|&&(at, _)| at <= now) {
            ends.pop_first();
            admission.release(grant);
        }
    }
}

fn main() {
    println!("The gang started after {:.1?}, ahead of a million waiting tasks.", gang_wait());
}

#[test]
fn the_gang_starts_within_one_task_of_its_threshold() {
    assert!((5.0..=6.5).contains(&gang_wait().as_secs_f64()));
}
