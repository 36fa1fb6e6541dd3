use super::*;
use crate::testing::{Floor, SHUFFLE, task};

struct Story {
    floor: Floor,
    briefings: Briefings,
    handovers: Handovers,
    giver: ExecutorId,
}

impl Story {
    /// An executor is cordoned while it holds output that has not been read.
    fn begin() -> Story {
        let (mut floor, mut briefings, mut handovers) =
            (Floor::new(), Briefings::default(), Handovers::default());
        let (giver, job) = (floor.executor("giver"), floor.submit(SHUFFLE));
        briefings.send_job(giver, &floor.jobs[job], &mut floor.agenda);
        floor.succeed(job, task(0, 0), giver);
        floor.fleet.set_cordoned(giver, true, &mut floor.agenda);
        handovers.begin(giver, &mut floor.agenda);
        Story { floor, briefings, handovers, giver }
    }

    /// Has the next copy ordered, and reports it. Returns who copied, and where the output now is if it moved.
    fn copy(&mut self, result: Result<(), String>) -> Option<(ExecutorId, Option<ExecutorId>)> {
        let Floor { agenda, admission, jobs, fleet } = &mut self.floor;
        self.handovers.go_on(jobs, fleet, &Attempts::default(), &mut self.briefings, admission, agenda);
        let (copier, Order::Copy(handover) | Order::Park(handover)) = agenda.take_effects().orders.pop()?
        else {
            return None;
        };
        let moved = self.handovers.finish(copier, (handover, result), jobs, fleet, &self.briefings, agenda);
        Some((copier, moved.map(|(_, to)| to)))
    }

    fn giver_is_needed(&self) -> bool {
        holds_needed_output(self.giver, &self.floor.jobs, &self.briefings)
    }
}

#[test]
fn output_goes_to_a_peer_and_one_that_fails_to_take_it_gets_a_rest() {
    let mut story = Story::begin();
    assert_eq!(story.copy(Ok(())), None);
    let peer = story.floor.executor("peer");
    assert_eq!(story.copy(Err("full".into())), Some((peer, None)));
    assert_eq!((story.copy(Ok(())), story.giver_is_needed()), (None, true));
    story.floor.pass(AFTER_A_FAILURE.as_secs());
    assert_eq!((story.copy(Ok(())), story.giver_is_needed()), (Some((peer, Some(peer))), false));
}

#[test]
fn with_no_peer_the_giver_parks_its_output_in_the_object_store() {
    let mut story = Story::begin();
    story.floor.fleet.set_parking("s3://bucket/parked".into());
    assert_eq!(story.copy(Ok(())), Some((story.giver, Some(ExecutorId::OBJECTS))));
    assert!(!story.giver_is_needed());
}
