//! What some executors can do and others cannot, because they are older or are set up differently.
//!
//! A capability is a label that only Gangway sets, and a need is a `node_selector` for that label. So placement,
//! reservations, pools and `why` treat it as they do any other rule.
//!
//! To add one, name it here and put it in [`BUILT_IN`], or have the executor add its [`label`] if it depends on the
//! machine. Then call `Rules::need` where a job file asks for the feature.

use super::labels::{Labels, parse_label};

/// What every executor of this build can do.
pub const BUILT_IN: &[&str] = &[];

const PREFIX: &str = "capability.gangway/";
const VALUE: &str = "true";

pub fn label(capability: &str) -> (String, String) {
    (format!("{PREFIX}{capability}"), VALUE.into())
}

/// The capability that a label stands for, if any.
pub fn named_by<'a>(key: &'a str, value: &str) -> Option<&'a str> {
    key.strip_prefix(PREFIX).filter(|_| value == VALUE)
}

pub fn among(labels: &Labels) -> impl Iterator<Item = &str> {
    labels.iter().filter_map(|(key, value)| named_by(key, value))
}

pub fn other_labels(labels: &Labels) -> Labels {
    let mut others = labels.clone();
    others.retain(|key, value| named_by(key, value).is_none());
    others
}

/// Parses a label that an operator gives to an executor. With a false capability, it would run work wrongly.
pub fn parse_own_label(text: &str) -> Result<(String, String), String> {
    let (key, value) = parse_label(text)?;
    if key.starts_with(PREFIX) {
        return Err(format!("the label `{key}` stands for a capability, which only Gangway itself can set"));
    }
    Ok((key, value))
}
