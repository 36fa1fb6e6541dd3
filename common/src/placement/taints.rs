//! Taints, and the tolerations that match them.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use super::labels::parse_label;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

/// Each part that is `None` matches anything.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Toleration {
    pub key: Option<String>,
    pub value: Option<String>,
    pub effect: Option<Effect>,
    /// For how long a `NoExecute` taint is borne, if not for ever.
    pub seconds: Option<u64>,
}

impl Toleration {
    pub fn matches(&self, taint: &Taint) -> bool {
        self.effect.is_none_or(|effect| effect == taint.effect)
            && self.key.as_ref().is_none_or(|key| *key == taint.key)
            && self.value.as_ref().is_none_or(|value| *value == taint.value)
    }
}

/// Parses `KEY[=VALUE][:EFFECT]`, where what is left out matches anything.
impl FromStr for Toleration {
    type Err = String;

    fn from_str(text: &str) -> Result<Toleration, String> {
        let (label, effect) =
            text.split_once(':').map_or((text, None), |(label, effect)| (label, Some(effect)));
        let ((key, value), effect) = (parse_label(label)?, effect.map(str::parse).transpose()?);
        Ok(Toleration { key: Some(key), value: label.contains('=').then_some(value), effect, seconds: None })
    }
}

/// Parses `KEY[=VALUE]:EFFECT`.
impl FromStr for Taint {
    type Err = String;

    fn from_str(text: &str) -> Result<Taint, String> {
        let no_effect =
            || format!("the taint `{text:.80}` has no effect; write it like spot=true:NoSchedule");
        let (label, effect) = text.split_once(':').ok_or_else(no_effect)?;
        let (key, value) = parse_label(label)?;
        Ok(Taint { key, value, effect: effect.parse()? })
    }
}

impl FromStr for Effect {
    type Err = String;

    fn from_str(text: &str) -> Result<Effect, String> {
        let effects = [Effect::NoSchedule, Effect::PreferNoSchedule, Effect::NoExecute];
        effects.into_iter().find(|effect| format!("{effect:?}") == text).ok_or_else(|| {
            format!("`{text:.80}` is not an effect; those are NoSchedule, PreferNoSchedule and NoExecute")
        })
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{:?}", self.key, self.value, self.effect)
    }
}
