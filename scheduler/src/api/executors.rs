//! Calls that change an executor.

use gangway_common::placement::{Taint, Toleration};
use gangway_common::protocol::RestartStatus;
use gangway_common::{ExecutorId, limits};
use gangway_lifecycle::Fault;
use gangway_proto::v1;
use tonic::Status;

use super::views;
use crate::core::Core;

fn find(core: &Core, name: &str) -> Result<ExecutorId, Status> {
    core.cluster
        .fleet()
        .listed_as(name)
        .ok_or_else(|| Status::not_found(format!("there is no executor named `{name:.200}`")))
}

pub fn drain(core: &mut Core, request: &v1::DrainExecutorRequest) -> Result<v1::Executor, Status> {
    let id = find(core, &request.name)?;
    core.cluster.set_cordoned(id, !request.undo);
    Ok(views::executor(&core.cluster, id))
}

pub fn taint(core: &mut Core, request: &v1::TaintExecutorRequest) -> Result<v1::Executor, Status> {
    let id = find(core, &request.name)?;
    let present = &core.cluster.fleet().registration(id).traits.taints;
    if present.len() + request.add.len() > limits::TRAITS || request.remove.len() > limits::TRAITS {
        return Err(Status::invalid_argument(format!(
            "an executor may have at most {} taints",
            limits::TRAITS
        )));
    }
    let add: Result<Vec<Taint>, _> = request.add.iter().map(|text| text.parse()).collect();
    // What is to go is matched just as a toleration is.
    let remove: Result<Vec<Toleration>, _> = request.remove.iter().map(|text| text.parse()).collect();
    let (add, remove) = (add.map_err(Status::invalid_argument)?, remove.map_err(Status::invalid_argument)?);
    if let Some(unmatched) =
        remove.iter().position(|pattern| !present.iter().any(|taint| pattern.matches(taint)))
    {
        return Err(Status::not_found(format!(
            "executor {} has no taint {}",
            request.name, request.remove[unmatched]
        )));
    }
    core.cluster.retaint(id, |taint| remove.iter().any(|pattern| pattern.matches(taint)), add);
    Ok(views::executor(&core.cluster, id))
}

/// A ticket names one life of an executor, and one of its restarts. So the scheduler has nothing to remember.
pub fn restart(core: &mut Core, request: &v1::RestartExecutorRequest) -> Result<v1::Restart, Status> {
    let v1::RestartExecutorRequest { name, ticket } = request;
    let (id, fleet) = (find(core, name)?, core.cluster.fleet());
    let parsed = ticket
        .split_once('-')
        .and_then(|(id, number)| Some((ExecutorId(id.parse().ok()?), number.parse().ok()?)));
    match parsed {
        None if !ticket.is_empty() => return Err(Status::invalid_argument("that is not a restart's ticket")),
        None if !fleet.has(id) => {
            return Err(Status::failed_precondition(format!("executor {name} is down")));
        }
        Some((asked, _)) if asked != id || !fleet.has(id) => {
            return Err(Status::failed_precondition(format!(
                "executor {name} was lost or has left before its restart was done; see its log"
            )));
        }
        _ => {}
    }
    let version = fleet.registration(id).version.clone();
    let Some(RestartStatus { finished, refusal, waits_for, .. }) = fleet.restart_status(id).cloned() else {
        if let Some(Fault::Refused(cause)) = fleet.fault(id) {
            let refusal = Some(format!("{cause}; on its machine, SIGUSR2 restarts it"));
            return Ok(v1::Restart { ticket: ticket.clone(), done: true, waits_for: None, refusal, version });
        }
        let waits_for = Some("its connection to the scheduler".into());
        return Ok(v1::Restart { ticket: ticket.clone(), done: false, waits_for, refusal: None, version });
    };
    let number = parsed.map_or(finished.saturating_add(1), |(_, number)| number);
    let (ticket, done) = (format!("{}-{number}", id.0), finished >= number);
    if !done && waits_for.is_none() {
        core.cluster.order_restart(id, number);
    }
    Ok(v1::Restart {
        ticket,
        done,
        waits_for: waits_for.filter(|_| !done),
        refusal: refusal.filter(|_| done),
        version,
    })
}
