//! Affinity and tolerations, as a pod spec writes them.

use serde::Deserialize;
use serde_saphyr::Spanned;

use super::error::Fault;
use super::shapes::Field;
use crate::placement::{Effect, HOSTNAME, Requirement, Rules, Term, Toleration, check_key};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Affinity {
    #[serde(rename = "nodeAffinity", alias = "node_affinity", default)]
    node: NodeAffinity,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    #[serde(alias = "required_during_scheduling_ignored_during_execution", alias = "required")]
    required: Field<Selector>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution", default)]
    #[serde(alias = "preferred_during_scheduling_ignored_during_execution", alias = "preferred")]
    preferred: Vec<Spanned<Preference>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Selector {
    #[serde(rename = "nodeSelectorTerms", alias = "node_selector_terms")]
    terms: Vec<WrittenTerm>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Preference {
    weight: i32,
    preference: WrittenTerm,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenTerm {
    #[serde(rename = "matchExpressions", alias = "match_expressions", default)]
    expressions: Vec<Spanned<Requirement>>,
    #[serde(rename = "matchFields", alias = "match_fields", default)]
    fields: Vec<Spanned<Requirement>>,
}

pub type Tolerations = Vec<Spanned<WrittenToleration>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WrittenToleration {
    key: Option<String>,
    operator: Option<String>,
    value: Option<String>,
    effect: Option<String>,
    #[serde(rename = "tolerationSeconds", alias = "toleration_seconds")]
    seconds: Option<i64>,
}

impl Affinity {
    pub fn apply(&self, rules: &mut Rules) -> Result<(), Fault> {
        // A stage's preference leaves the job's requirement in force. One that says nothing lifts both.
        if self.node.required.is_some() || self.node.preferred.is_empty() {
            rules.required = self.node.required()?;
        }
        rules.preferred = self.node.preferred()?;
        Ok(())
    }
}

impl NodeAffinity {
    fn required(&self) -> Result<Vec<Term>, Fault> {
        match &self.required {
            None => Ok(Vec::new()),
            Some(none) if none.value.terms.is_empty() => {
                Err(Fault::at(none, "`nodeSelectorTerms` needs a term"))
            }
            Some(selector) => selector.value.terms.iter().map(WrittenTerm::check).collect(),
        }
    }

    fn preferred(&self) -> Result<Vec<(u32, Term)>, Fault> {
        let check = |written: &Spanned<Preference>| match written.value.weight {
            weight @ 1..=100 => Ok((weight as u32, written.value.preference.check()?)),
            _ => Err(Fault::at(written, "`weight` must be from 1 to 100")),
        };
        self.preferred.iter().map(check).collect()
    }
}

impl WrittenTerm {
    fn check(&self) -> Result<Term, Fault> {
        for requirement in self.expressions.iter().chain(&self.fields) {
            requirement.value.check().map_err(|cause| Fault::at(requirement, cause))?;
        }
        if let Some(other) = self.fields.iter().find(|field| field.value.key != "metadata.name") {
            return Err(Fault::at(other, "the only key of `matchFields` is metadata.name"));
        }
        let names =
            self.fields.iter().map(|field| Requirement { key: HOSTNAME.into(), ..field.value.clone() });
        Ok(Term(self.expressions.iter().map(|requirement| requirement.value.clone()).chain(names).collect()))
    }
}

impl WrittenToleration {
    pub fn check(&self) -> Result<Toleration, String> {
        let [key, operator, value, effect] = [&self.key, &self.operator, &self.value, &self.effect]
            .map(|field| field.clone().filter(|text| !text.is_empty()));
        key.as_deref().map(check_key).transpose()?;
        let effect = effect.map(|effect| effect.parse()).transpose()?;
        let value = match operator.as_deref() {
            Some("Exists") if value.is_some() => {
                return Err("a toleration with `Exists` takes no `value`".into());
            }
            Some("Exists") => None,
            Some("Equal") | None if key.is_none() => {
                return Err("a toleration with no `key` needs `operator: Exists`".into());
            }
            Some("Equal") | None => Some(value.unwrap_or_default()),
            Some(other) => {
                return Err(format!("a toleration's `operator` is Equal or Exists, not `{other:.40}`"));
            }
        };
        if self.seconds.is_some() && effect != Some(Effect::NoExecute) {
            return Err("`tolerationSeconds` needs `effect: NoExecute`".into());
        }
        Ok(Toleration { key, value, effect, seconds: self.seconds.map(|seconds| seconds.max(0) as u64) })
    }
}
