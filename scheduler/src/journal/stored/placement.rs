//! What executors offer and what stages ask of them, in JSON.

use std::collections::BTreeMap;

use gangway_common::placement;
use serde::{Deserialize, Serialize};

use super::convert::{Stores, store, stores_enum, stores_struct};

#[derive(Default, Serialize, Deserialize)]
pub struct Amounts {
    pub vcores: u32,
    pub memory: u64,
    #[serde(default)]
    pub named: BTreeMap<String, u32>,
}
stores_struct!(Amounts, gangway_common::Amounts { vcores, memory, named });

#[derive(Default, Serialize, Deserialize)]
pub struct Traits {
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
}
stores_struct!(Traits, placement::Traits { labels, taints });

#[derive(Serialize, Deserialize)]
pub struct Taint {
    key: String,
    value: String,
    effect: Effect,
}
stores_struct!(Taint, placement::Taint { key, value, effect });

#[derive(Serialize, Deserialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}
stores_enum!(Effect, placement::Effect { NoSchedule, PreferNoSchedule, NoExecute });

#[derive(Default, Serialize, Deserialize)]
pub struct Rules {
    node_selector: BTreeMap<String, String>,
    required: Vec<Term>,
    preferred: Vec<(u32, Term)>,
    tolerations: Vec<Toleration>,
}
stores_struct!(Rules, placement::Rules { node_selector, required, preferred, tolerations });

#[derive(Serialize, Deserialize)]
struct Term(Vec<Requirement>);

impl Stores<placement::Term> for Term {
    fn store(placement::Term(requirements): &placement::Term) -> Self {
        Term(store(requirements))
    }

    fn load(self) -> placement::Term {
        placement::Term(self.0.load())
    }
}

#[derive(Serialize, Deserialize)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}
stores_struct!(Requirement, placement::Requirement { key, operator, values });

#[derive(Serialize, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}
stores_enum!(Operator, placement::Operator { In, NotIn, Exists, DoesNotExist, Gt, Lt });

#[derive(Serialize, Deserialize)]
struct Toleration {
    key: Option<String>,
    value: Option<String>,
    effect: Option<Effect>,
    seconds: Option<u64>,
}
stores_struct!(Toleration, placement::Toleration { key, value, effect, seconds });
