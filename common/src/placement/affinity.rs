//! The terms of a node affinity.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::labels::{Labels, check_key};

/// All its requirements must hold. An empty one matches nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Term(pub Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default)]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl Term {
    pub fn matches(&self, labels: &Labels) -> bool {
        !self.0.is_empty() && self.0.iter().all(|requirement| requirement.holds(labels.get(&requirement.key)))
    }
}

impl Requirement {
    fn holds(&self, value: Option<&String>) -> bool {
        let number = |text: Option<&String>| text?.parse::<i64>().ok();
        let numbers = || number(value).zip(number(self.values.first()));
        match self.operator {
            Operator::In => value.is_some_and(|value| self.values.contains(value)),
            Operator::NotIn => value.is_none_or(|value| !self.values.contains(value)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
        }
    }

    pub fn check(&self) -> Result<(), String> {
        check_key(&self.key)?;
        let needs = match (self.operator, &self.values[..]) {
            (Operator::In | Operator::NotIn, []) => "at least one value",
            (Operator::Exists | Operator::DoesNotExist, [_, ..]) => "no `values`",
            (Operator::Gt | Operator::Lt, [bound]) if bound.parse::<i64>().is_ok() => return Ok(()),
            (Operator::Gt | Operator::Lt, _) => "exactly one value, a whole number",
            _ => return Ok(()),
        };
        Err(format!("the operator {:?} takes {needs}", self.operator))
    }
}
