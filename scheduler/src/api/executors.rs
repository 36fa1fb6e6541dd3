//! Calls that change an executor.

use gangway_common::placement::{Taint, Toleration};
use gangway_common::{ExecutorId, limits};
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
