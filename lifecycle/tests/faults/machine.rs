//! A machine: its executor, its connection to the scheduler, and what is wrong with it.

use std::collections::VecDeque;

use gangway_common::placement::Traits;
use gangway_common::protocol::Registration;
use gangway_common::{Amounts, Time};

use crate::executor::Executor;
use crate::scheduler::{Down, Link, Scheduler, Up};

pub const VCORES: u32 = 2;

/// Whatever is started there fails at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defect {
    LacksThePrograms,
    CannotStartTasks,
    Fails,
    /// Its health check says so, but only once a task has failed.
    FailsItsHealthCheck,
}

#[derive(Default)]
pub struct Machine {
    pub registration: Registration,
    pub executor: Executor,
    pub defect: Option<Defect>,
    /// Nothing gets to or from it until then.
    pub cut_until: Time,
    /// A pool's executor exits when it is given up.
    pub has_exited: bool,
    connection: Option<Connection>,
}

struct Connection {
    id: Link,
    up: VecDeque<Up>,
    down: VecDeque<Down>,
}

/// What the network does in one step.
#[derive(Clone, Copy)]
pub struct Weather {
    pub sends: bool,
    pub hears: bool,
    pub doubles: bool,
}

impl Machine {
    pub fn new(name: &str, traits: Traits, pooled: bool) -> Machine {
        let (name, capacity) = (name.to_owned(), Amounts::vcores(VCORES));
        let registration =
            Registration { home: name.clone(), name, capacity, traits, pooled, ..Registration::default() };
        Machine { registration, ..Machine::default() }
    }

    pub fn hang_up(&mut self) -> Option<Link> {
        self.connection.take().map(|connection| connection.id)
    }

    pub fn is_reachable(&self, now: Time) -> bool {
        now >= self.cut_until && !self.has_exited
    }

    /// `links` counts the connections of all machines.
    pub fn talk(&mut self, scheduler: &mut Scheduler, links: &mut Link, now: Time, weather: Weather) {
        if !self.is_reachable(now) {
            return;
        }
        let link = self.connection.get_or_insert_with(|| {
            *links += 1;
            Connection {
                id: *links,
                up: [self.executor.hello(&self.registration, now)].into(),
                down: VecDeque::new(),
            }
        });
        let said = self.executor.speak(now);
        link.up.extend(said.iter().chain(said.iter().filter(|_| weather.doubles)).cloned());
        while let Some(message) = link.up.pop_front_if(|_| weather.sends) {
            scheduler.receive(link.id, message);
        }
        while let Some(message) = link.down.pop_front_if(|_| weather.hears) {
            let closes = matches!(message, Down::Closed | Down::GivenUp);
            self.has_exited = self.registration.pooled && matches!(message, Down::GivenUp);
            self.executor.hear(message);
            if closes {
                return self.connection = None;
            }
        }
    }
}

/// Lets the scheduler act, and puts what it may send on the wire.
pub fn step_scheduler(scheduler: &mut Scheduler, machines: &mut [Machine]) {
    for (link, message) in scheduler.step() {
        let mut connections = machines.iter_mut().filter_map(|machine| machine.connection.as_mut());
        if let Some(connection) = connections.find(|connection| connection.id == link) {
            connection.down.push_back(message);
        }
    }
}
