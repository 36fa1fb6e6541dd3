//! Values that know where in the file they were written.

use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

use super::stand_ins::json_shape;

/// A field that may be left out.
pub type Field<T> = Option<Located<T>>;

pub struct Located<T> {
    pub value: T,
    /// From 1. For a YAML alias, it is the line of the alias and not of its anchor.
    pub line: u64,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value, referenced, .. } = Spanned::deserialize(deserializer)?;
        Ok(Located { value, line: referenced.line() })
    }
}

json_shape!([T: schemars::JsonSchema] Located<T>, like T);
