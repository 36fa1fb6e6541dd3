//! Lays a stage's placement rules over the job's.

use std::sync::Arc;

use super::error::Fault;
use super::located::Field;
use super::pod_spec::{Affinity, Tolerations};
use super::syntax;
use crate::limits;
use crate::placement::{Labels, Rules, Term, check_key};

/// The rules of a job, with those of its `defaults`.
pub fn of_job(job: &syntax::Job, defaults: &syntax::Stage) -> Result<Arc<Rules>, Fault> {
    of_stage(&layer(&Arc::default(), &job.node_selector, &job.affinity, &job.tolerations)?, defaults)
}

pub fn of_stage(job: &Arc<Rules>, stage: &syntax::Stage) -> Result<Arc<Rules>, Fault> {
    layer(job, &stage.node_selector, &stage.affinity, &stage.tolerations)
}

/// How many labels, values and tolerations there are.
pub fn size(rules: &Rules) -> usize {
    let terms = rules.required.iter().chain(rules.preferred.iter().map(|(_, term)| term));
    let in_term =
        |term: &Term| 1 + term.0.iter().map(|requirement| 1 + requirement.values.len()).sum::<usize>();
    rules.node_selector.len() + rules.tolerations.len() + terms.map(in_term).sum::<usize>()
}

fn layer(
    below: &Arc<Rules>,
    selector: &Field<Labels>,
    affinity: &Field<Affinity>,
    tolerations: &Field<Tolerations>,
) -> Result<Arc<Rules>, Fault> {
    let mut rules = below.clone();
    if let Some(selector) = selector {
        selector
            .value
            .keys()
            .try_for_each(|key| check_key(key))
            .map_err(|cause| Fault::at(selector, cause))?;
        Arc::make_mut(&mut rules).node_selector.extend(selector.value.clone());
    }
    if let Some(affinity) = affinity {
        affinity.value.apply(Arc::make_mut(&mut rules))?;
    }
    if let Some(tolerations) = tolerations {
        let checked =
            tolerations.value.iter().map(|one| one.value.check().map_err(|cause| Fault::at(one, cause)));
        Arc::make_mut(&mut rules).tolerations = checked.collect::<Result<_, _>>()?;
    }
    if size(&rules) > limits::RULES {
        let cause =
            format!("placement rules may have at most {} labels, values and tolerations", limits::RULES);
        return Err(Fault { line: 0, cause });
    }
    Ok(rules)
}
