//! Who an executor is, and what it holds.

use std::time::Duration;

use gangway_common::placement::{Effect, Taint, Traits, capabilities};
use gangway_common::protocol::{HeldAttempt, HeldState, Hello, Registration};
use gangway_common::{ExecutorId, JobId};

use super::basics::{Result, Unreadable, enum_numbers, known, nanos, read_all, required, write_all};
use crate::executor::held_attempt::State;
use crate::executor::{self as wire, Nothing};

/// The key is the session's to add.
impl From<&Hello> for wire::Hello {
    fn from(Hello { registration, id, jobs, leaving, unhealthy, attempts, restart }: &Hello) -> Self {
        wire::Hello {
            registration: Some(registration.into()),
            id: id.map(|id| id.0),
            jobs: jobs.iter().map(|job| job.0).collect(),
            leaving: *leaving,
            unhealthy: unhealthy.clone(),
            attempts: write_all(attempts),
            restart: (*restart != Default::default()).then(|| restart.clone().into()),
            public_key: Default::default(),
        }
    }
}

impl TryFrom<wire::Hello> for Hello {
    type Error = Unreadable;

    fn try_from(hello: wire::Hello) -> Result<Self> {
        let wire::Hello { registration, id, jobs, leaving, unhealthy, attempts, public_key: _, restart } =
            hello;
        Ok(Hello {
            registration: required(registration, "a hello's registration")?.try_into()?,
            id: id.map(ExecutorId),
            jobs: jobs.into_iter().map(JobId).collect(),
            leaving,
            unhealthy,
            attempts: read_all(attempts)?,
            restart: restart.unwrap_or_default().into(),
        })
    }
}

impl From<&Registration> for wire::Registration {
    fn from(registration: &Registration) -> Self {
        let Registration { name, home, life, address, capacity, traits, pooled, version, protocol } =
            registration;
        let Traits { labels, taints } = traits;
        wire::Registration {
            name: name.clone(),
            home: home.clone(),
            life: *life,
            address: address.clone(),
            capacity: Some(capacity.into()),
            labels: capabilities::other_labels(labels),
            taints: write_all(taints),
            pooled: *pooled,
            version: version.clone(),
            protocol: *protocol,
            capabilities: capabilities::among(labels).map(str::to_owned).collect(),
        }
    }
}

impl TryFrom<wire::Registration> for Registration {
    type Error = Unreadable;

    fn try_from(registration: wire::Registration) -> Result<Self> {
        let wire::Registration {
            name,
            home,
            life,
            address,
            capacity,
            mut labels,
            taints,
            pooled,
            version,
            protocol,
            capabilities: can,
        } = registration;
        labels.extend(can.iter().map(|name| capabilities::label(name)));
        let capacity = required(capacity, "an executor's capacity")?.into();
        let traits = Traits { labels, taints: read_all(taints)? };
        Ok(Registration { name, home, life, address, capacity, traits, pooled, version, protocol })
    }
}

enum_numbers!(write_effect, read_effect, "a taint's effect", Effect = wire::taint::Effect {
    NoSchedule = NoSchedule, PreferNoSchedule = PreferNoSchedule, NoExecute = NoExecute
});

impl From<&Taint> for wire::Taint {
    fn from(Taint { key, value, effect }: &Taint) -> Self {
        wire::Taint { key: key.clone(), value: value.clone(), effect: write_effect(*effect) }
    }
}

impl TryFrom<wire::Taint> for Taint {
    type Error = Unreadable;

    fn try_from(wire::Taint { key, value, effect }: wire::Taint) -> Result<Self> {
        Ok(Taint { key, value, effect: read_effect(effect)? })
    }
}

impl From<&HeldAttempt> for wire::HeldAttempt {
    fn from(&HeldAttempt { ref id, number, gang, ran, state }: &HeldAttempt) -> Self {
        let state = match state {
            HeldState::Prepared => State::Prepared(Nothing {}),
            HeldState::Running => State::Running(Nothing {}),
            HeldState::Paused => State::Paused(Nothing {}),
            HeldState::Ended(report) => State::Ended(report),
        };
        wire::HeldAttempt { id: Some(id.into()), number, gang, ran_nanos: nanos(ran), state: Some(state) }
    }
}

impl TryFrom<wire::HeldAttempt> for HeldAttempt {
    type Error = Unreadable;

    fn try_from(wire::HeldAttempt { id, number, gang, ran_nanos, state }: wire::HeldAttempt) -> Result<Self> {
        let state = match known(state, "the state of an attempt")? {
            State::Prepared(Nothing {}) => HeldState::Prepared,
            State::Running(Nothing {}) => HeldState::Running,
            State::Paused(Nothing {}) => HeldState::Paused,
            State::Ended(report) => HeldState::Ended(report),
        };
        let id = required(id, "the id of an attempt")?.into();
        Ok(HeldAttempt { id, number, gang, ran: Duration::from_nanos(ran_nanos), state })
    }
}
