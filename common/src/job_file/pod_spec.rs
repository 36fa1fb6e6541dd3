//! Affinity and tolerations, as a pod spec writes them.

use schemars::JsonSchema;
use serde::Deserialize;

use super::error::Fault;
use super::located::{Field, Located};
use crate::placement::{Effect, HOSTNAME, Requirement, Rules, Term, Toleration, check_key};

const MOST_WEIGHT: i32 = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Affinity {
    #[serde(rename = "nodeAffinity", alias = "node_affinity", default)]
    #[schemars(extend("aliases" = ["node_affinity"]))]
    node: NodeAffinity,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "node_affinity")]
pub struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    #[serde(alias = "required_during_scheduling_ignored_during_execution", alias = "required")]
    #[schemars(extend("aliases" = ["required_during_scheduling_ignored_during_execution", "required"]))]
    required: Field<Selector>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution", default)]
    #[serde(alias = "preferred_during_scheduling_ignored_during_execution", alias = "preferred")]
    #[schemars(extend("aliases" = ["preferred_during_scheduling_ignored_during_execution", "preferred"]))]
    preferred: Vec<Located<Preference>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Selector {
    #[serde(rename = "nodeSelectorTerms", alias = "node_selector_terms")]
    #[schemars(extend("aliases" = ["node_selector_terms"]))]
    #[schemars(length(min = 1))]
    terms: Vec<WrittenTerm>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Preference {
    #[schemars(range(min = 1, max = MOST_WEIGHT))]
    weight: i32,
    preference: WrittenTerm,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "term")]
pub struct WrittenTerm {
    #[serde(rename = "matchExpressions", alias = "match_expressions", default)]
    #[schemars(extend("aliases" = ["match_expressions"]))]
    expressions: Vec<Located<Requirement>>,
    #[serde(rename = "matchFields", alias = "match_fields", default)]
    #[schemars(extend("aliases" = ["match_fields"]))]
    fields: Vec<Located<Requirement>>,
}

pub type Tolerations = Vec<Located<WrittenToleration>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "toleration")]
pub struct WrittenToleration {
    key: Option<String>,
    #[schemars(extend("enum" = ["Equal", "Exists", "", null]))]
    operator: Option<String>,
    value: Option<String>,
    #[schemars(extend("enum" = ["NoSchedule", "PreferNoSchedule", "NoExecute", "", null]))]
    effect: Option<String>,
    #[serde(rename = "tolerationSeconds", alias = "toleration_seconds")]
    #[schemars(extend("aliases" = ["toleration_seconds"]))]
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
        let check = |written: &Located<Preference>| match written.value.weight {
            weight @ 1..=MOST_WEIGHT => Ok((weight as u32, written.value.preference.check()?)),
            _ => Err(Fault::at(written, format!("`weight` must be from 1 to {MOST_WEIGHT}"))),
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
